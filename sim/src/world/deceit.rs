//! The lies that Picket must see through. Each is about the first machine.

use std::time::Duration;

use picket_core::{
    message::{Claim, Facts, Heartbeat, Peer, Report},
    names::Nonce,
    power::Power,
};

use super::{SECOND, World, machine::End, network::API};
use crate::Deceit;

const VICTIM: usize = 0;
/// Long enough for every grace, lease and proof of a plan to run out.
const SPAN: Duration = Duration::from_secs(40);

impl World {
    pub fn deceive(&mut self, deceit: Deceit) {
        match deceit {
            Deceit::LyingDevice => {
                self.fault("a device reads off while its machine runs", SPAN);
                self.machines[VICTIM].devices[0].lies = Some(Power::On);
                if self.dice.percent(40) {
                    self.fault("only its witnesses hear a machine", SPAN);
                    self.hide_behind_witnesses(self.now + SPAN);
                }
                self.insist_on_fence();
            }
            Deceit::DeadWatchdog => {
                self.fault("a watchdog is dead, and its keeper hangs", SPAN);
                self.machines[VICTIM].watchdog_is_dead = true;
                self.boot(VICTIM).watchdog.fires_at = None;
                let keeper = self.process(VICTIM).keeper_pid;
                self.kill(keeper);
                self.insist_on_fence();
            }
            Deceit::Clone => {
                self.fault("a clone claims a name", SPAN);
                let boot = self.judge.new_boot();
                self.claim_as_clone(boot, self.now + SPAN);
                self.after(5 * SECOND, Self::hide_original);
            }
            Deceit::SwappedTwins => {
                self.fault("a machine hangs whose BMC is its twin's", SPAN);
                self.freeze(VICTIM, SPAN);
            }
            Deceit::SkippedGate => {
                self.fault("a boot gate is skipped", SPAN * 2);
                self.machines[VICTIM].next_boot_skips_gate = true;
                self.reset(VICTIM, End::Fault);
            }
        }
    }

    /// Nothing can show up a lie about a machine that nobody hears. So this ends with the boot: the next knows no witness.
    fn hide_behind_witnesses(&mut self, until: Duration) {
        if self.now < until && self.agent_of(VICTIM).is_some() && self.knows_its_witnesses() {
            (0..self.seats.len()).for_each(|c| self.sever(VICTIM, self.seats[c].host, SECOND / 2));
            self.after(SECOND / 4, move |w| w.hide_behind_witnesses(until));
        }
    }

    fn knows_its_witnesses(&mut self) -> bool {
        let now = self.agent_time(VICTIM);
        self.process(VICTIM).agent.peers(now).keys().any(|peer| matches!(peer, Peer::Witness(_)))
    }

    fn insist_on_fence(&mut self) {
        let boot = self.machines[VICTIM].boot.as_ref().map(|boot| boot.id.to_string());
        if self.node(VICTIM).is_some_and(|node| node.current.is_live() && Some(&node.current.boot_id) == boot.as_ref())
        {
            self.request_fence(VICTIM, true);
            self.after(SECOND, |w| {
                if w.now < w.weather.clear_at {
                    w.insist_on_fence();
                }
            });
        }
    }

    /// The clone is switched off at `until`, or as soon as the original is condemned.
    fn claim_as_clone(&mut self, boot: usize, until: Duration) {
        let Some(node) = self.node(VICTIM).filter(|node| self.now < until && node.current.is_live()) else {
            return self.judge.end_boot(boot, self.now);
        };
        let (machine_id, replaces) = (node.current.machine_id.clone(), Some(node.current.epoch));
        let claim = Claim { nonce: Nonce(1), machine_id, boot_id: boot.to_string(), replaces, facts: Facts::default() };
        let (name, period) = (self.machines[VICTIM].name.clone(), self.log.truth.spec.timing.heartbeat);
        for c in 0..self.seats.len() {
            let Some(pid) = self.seats[c].process.as_ref().map(|process| process.pid) else { continue };
            let (name, claim, report) =
                (name.clone(), Some(claim.clone()), Some(Report { heartbeat: period, ..Report::default() }));
            self.send(API, self.seats[c].host, pid, move |w| {
                let sent = w.seat_time(c);
                w.hear(c, &name, Heartbeat { sent, admission: None, claim, echo: None, report });
            });
        }
        self.after(period, move |w| w.claim_as_clone(boot, until));
    }

    /// From the coordinators; and from its witnesses too, if Picket has had the chance to see both machines run.
    fn hide_original(&mut self) {
        if self.node(VICTIM).is_some_and(|node| node.cloned) && self.dice.percent(50) {
            self.fault("a machine is cut off from all but the API", SPAN / 2);
            (0..API).for_each(|host| self.sever(VICTIM, host, SPAN / 2));
        } else {
            self.cut_off_coordinators(VICTIM, SPAN / 4);
        }
    }

    /// What an operator does about each lie, once Picket has named it or the run is over.
    pub fn mend_deceit(&mut self, m: usize) {
        self.machines[m].devices.iter_mut().for_each(|device| device.lies = None);
        let Some(node) = self.node(m) else { return };
        let (distrusted, watchdog) = (node.cloned || !node.distrusted.is_empty(), node.watchdog_distrusted);
        if distrusted {
            self.trust(m);
        }
        if watchdog && std::mem::take(&mut self.machines[m].watchdog_is_dead) {
            self.machines[m].passed_test = Some(self.dice.next());
            self.reset(m, End::Operator);
        }
    }
}
