//! A coordinator that cannot do all of a leader's work, the trials that find that out, and the handover.

use std::time::Duration;

use picket_core::{
    leader::Reply,
    names::CoordinatorId,
    reach::{Ability, Trial},
};

use super::{SECOND, World, coordinator::Caller, index, network::API, trace};
use crate::Handicap;

impl World {
    pub fn suffers(&self, c: usize, handicap: Handicap) -> bool {
        self.weather.handicapped && self.plan.is_handicapped(c, handicap)
    }

    pub fn can_dial(&self, from: usize, to: usize) -> bool {
        from == to || !(self.suffers(0, Handicap::Deaf) && to == self.seats[0].host)
    }

    pub fn lacks_route(&self, from: usize, to: usize) -> bool {
        let joins = |other| [(from, to), (to, from)].contains(&(self.seats[0].host, other));
        self.suffers(0, Handicap::NoApi) && joins(API)
            || self.suffers(0, Handicap::DeafToOne) && joins(self.machines.len() - 1)
    }

    pub fn run_trials(&mut self, c: usize) {
        let (pid, began) = (self.member(c).pid, self.seat_time(c));
        for Trial { ability, device } in self.member(c).core.take_trials() {
            let worked = match (ability, device) {
                (Ability::Use(_, level), Some((node, ..))) => self.device_answers(c, index(&node), level as usize),
                _ => self.reaches_api(self.seats[c].host),
            };
            let takes = if worked { Duration::from_millis(50) } else { 3 * SECOND };
            self.on(pid, takes, move |w| w.member(c).core.tried(ability, began, worked));
        }
    }

    pub fn hand_over(&mut self, caller: Caller, to: CoordinatorId, why: &str) {
        trace!(self, "c{} hands over: {why}", caller.seat);
        let successor = self.log.voters.iter().copied().find(|&c| self.seats[c].member.id == to);
        let can_win = |&c: &usize| self.seats_talk(caller.seat, c) && self.reaches_majority(c, &self.log.voters);
        if let Some(c) = successor.filter(can_win).filter(|_| caller.term == self.log.term) {
            self.reached("a leader hands over");
            self.member(caller.seat).leader = None;
            self.elect_seat(c);
        }
        self.reply(caller, Reply::HandedOver);
    }
}
