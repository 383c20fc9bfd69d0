//! The seeded schedule: an endless series of rounds, each of up to three faults that overlap.
//!
//! A round touches at most two nodes. The other three then still make a blocking set of witnesses, so that whatever
//! happens to the coordinators, any harm to them is a violation. A mishap has a round to itself, touches any number of
//! nodes, and may harm none.

use std::time::Duration;

use clap::ValueEnum;
use rand::{Rng, seq::SliceRandom};
use rand_chacha::ChaCha8Rng;

use super::{
    cluster::{NODES, WITH_BMC},
    feed::CLOCK_UNIT,
};
use crate::{choices::Nemesis, time::millis};

/// Coordinators are named by their role when the round begins, and nodes by their place in [`NODES`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    Node(usize),
    Leader,
    Follower,
    Coordinators,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub nemesis: Nemesis,
    pub targets: Vec<Target>,
    /// From the start of the round.
    pub after: Duration,
    pub lasts: Duration,
    /// If it silences nodes, it then goes on until they are released.
    pub to_the_end: bool,
    /// Picks between a nemesis's two forms: the direction, or an agent against its whole host.
    pub flip: bool,
    /// For clocks, in seconds.
    pub offset: i64,
    /// For flapping: how long the link stays down, then up, and so on.
    pub rhythm: Vec<Duration>,
}

/// What a fault takes hold of. Two on the same thing would mend each other.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Slot {
    Network,
    Node,
    Coordinators,
    Clocks,
    Bmc,
}

impl Step {
    pub fn new(nemesis: Nemesis, targets: &[Target]) -> Self {
        let (after, lasts, targets) = (Duration::ZERO, Duration::ZERO, targets.into());
        Self { nemesis, targets, after, lasts, to_the_end: false, flip: false, offset: 0, rhythm: Vec::new() }
    }

    pub fn slot(&self) -> Slot {
        use Nemesis::*;
        match (self.nemesis, self.targets.first()) {
            (Isolate | Majority | Bridge | OneWay | Flapping, _) => Slot::Network,
            (Clock, _) => Slot::Clocks,
            (BmcDead | BmcSlow, _) => Slot::Bmc,
            (_, Some(Target::Node(_))) => Slot::Node,
            _ => Slot::Coordinators,
        }
    }

    /// Whether nothing is heard of its nodes while it lasts.
    pub fn silences(&self) -> bool {
        use Nemesis::*;
        matches!(self.nemesis, Isolate | Majority | OneWay | Kill | Pause | PowerCut)
            && self.targets.iter().any(|target| matches!(target, Target::Node(_)))
    }
}

pub struct Schedule {
    rng: ChaCha8Rng,
    chosen: Vec<Nemesis>,
    /// Dealt to the last card before it is shuffled again, so that every nemesis soon has its turn.
    deck: Vec<Nemesis>,
    rounds: usize,
}

impl Schedule {
    /// With none chosen, it uses them all.
    pub fn new(rng: ChaCha8Rng, chosen: &[Nemesis]) -> Self {
        let all = Nemesis::value_variants().iter().copied();
        Self {
            rng,
            chosen: all.filter(|nemesis| chosen.is_empty() || chosen.contains(nemesis)).collect(),
            deck: vec![],
            rounds: 0,
        }
    }

    pub fn uses(&self, nemesis: Nemesis) -> bool {
        self.chosen.contains(&nemesis)
    }

    pub fn round(&mut self) -> Vec<Step> {
        let mut cards = Vec::new();
        for _ in 0..self.rng.random_range(2..=3) {
            if self.deck.is_empty() {
                self.deck.clone_from(&self.chosen);
                self.deck.shuffle(&mut self.rng);
            }
            cards.extend(self.deck.pop());
        }
        // The first round is kept for a fence.
        let mishaps: Vec<_> = cards.extract_if(.., |card| card.is_mishap()).collect();
        let is_due = self.rounds > 0 || self.chosen.iter().all(|nemesis| nemesis.is_mishap());
        if let Some((&mishap, others)) = mishaps.split_first().filter(|_| is_due) {
            let undealt: Vec<_> = cards.iter().chain(others).filter(|card| !self.deck.contains(card)).collect();
            self.deck.extend(undealt);
            self.rounds += 1;
            return vec![self.mishap(mishap)];
        }
        let needs_bmc = cards.iter().any(|card| matches!(card, Nemesis::BmcDead | Nemesis::BmcSlow));
        let first = self.rng.random_range(0..if needs_bmc { WITH_BMC } else { NODES.len() });
        let victims = [first, (first + self.rng.random_range(1..NODES.len())) % NODES.len()].map(Target::Node);

        let mut steps: Vec<Step> = Vec::new();
        for card in cards {
            let step = self.step(card, victims);
            if steps.iter().all(|other| other.slot() != step.slot()) {
                steps.push(step);
            } else if !self.deck.contains(&card) {
                self.deck.push(card);
            }
        }
        // Other faults matter most while a fence is under way, and even the shortest run must hold one.
        let opening = self.rounds == 0;
        if !steps.iter().any(Step::silences) && (opening || self.rng.random_bool(0.75)) {
            let mut killers: Vec<_> =
                self.chosen.clone().into_iter().map(|nemesis| self.step(nemesis, victims)).collect();
            killers.iter_mut().filter(|step| step.targets.len() == 1).for_each(|step| step.targets = vec![victims[0]]);
            killers.retain(Step::silences);
            killers.shuffle(&mut self.rng);
            let free = |step: &Step| steps.iter().all(|other| other.slot() != step.slot());
            if let Some(killer) = killers.iter().find(|step| free(step)).or(killers.first().filter(|_| opening)) {
                steps.retain(|other| other.slot() != killer.slot());
                steps.truncate(2);
                steps.push(killer.clone());
            }
        }
        steps.iter_mut().for_each(|step| step.to_the_end |= opening);
        self.rounds += 1;
        steps
    }

    pub fn mishap(&mut self, nemesis: Nemesis) -> Step {
        let mut targets: Vec<_> = (0..NODES.len()).map(Target::Node).collect();
        targets.shuffle(&mut self.rng);
        match nemesis {
            Nemesis::Shutdown => targets.push(Target::Coordinators),
            _ => targets.truncate(self.rng.random_range(2..=NODES.len())),
        }
        let lasts = millis(self.rng.random_range(if nemesis == Nemesis::PowerDip { 200..1500 } else { 4000..8000 }));
        Step { lasts, rhythm: self.rhythm(), ..Step::new(nemesis, &targets) }
    }

    fn rhythm(&mut self) -> Vec<Duration> {
        (0..8).map(|_| millis(self.rng.random_range(300..3500))).collect()
    }

    fn step(&mut self, nemesis: Nemesis, [victim, second]: [Target; 2]) -> Step {
        use {Nemesis::*, Target::*};
        let rng = &mut self.rng;
        let coordinator = if rng.random_bool(0.7) { Leader } else { Follower };
        let either = if rng.random_bool(0.7) { victim } else { second };
        let choices: &[&[Target]] = match nemesis {
            Isolate | BmcDead | BmcSlow => &[&[victim]],
            Majority => &[&[coordinator, victim], &[coordinator, victim, second]],
            Bridge | Flapping => &[&[coordinator, victim]],
            OneWay => &[&[victim], &[Leader]],
            Kill | PowerCut => &[&[either], &[either], &[Leader], &[Coordinators]],
            Pause => &[&[either], &[Leader]],
            Clock => &[&[Leader, victim]],
            DiskFull => &[&[Leader], &[Coordinators]],
            DiskStall | DeafLeader | HubLeader => &[&[Leader]],
            Membership => &[&[coordinator]],
            SwitchReboot | PowerDip | Shutdown => return self.mishap(nemesis),
        };
        let mut step = Step::new(nemesis, choices[rng.random_range(0..choices.len())]);
        // A fault of the coordinators may land at any point of a fence. Short ones end near the edge of a lease.
        step.after = millis(rng.random_range(0..if step.slot() == Slot::Coordinators { 6000 } else { 1500 }));
        step.lasts = millis(rng.random_range(if step.silences() { 1000..7000 } else { 4000..12000 }));
        (step.to_the_end, step.flip) = (rng.random_bool(0.7), rng.random());
        step.offset = CLOCK_UNIT * [-3, -1, 1, 6, 144][rng.random_range(0..5)];
        step.rhythm = self.rhythm();
        step
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::SeedableRng;

    use super::*;

    fn rounds(seed: u64, chosen: &[Nemesis], count: usize) -> Vec<Vec<Step>> {
        let mut schedule = Schedule::new(ChaCha8Rng::seed_from_u64(seed), chosen);
        (0..count).map(|_| schedule.round()).collect()
    }

    fn nemeses(rounds: &[Vec<Step>]) -> BTreeSet<Nemesis> {
        rounds.iter().flatten().map(|step| step.nemesis).collect()
    }

    #[test]
    fn the_seed_decides_the_schedule_and_the_user_its_nemeses() {
        assert_eq!(rounds(7, &[], 20), rounds(7, &[], 20));
        assert_ne!(rounds(7, &[], 20), rounds(8, &[], 20));
        let chosen = [Nemesis::Kill, Nemesis::BmcDead];
        assert_eq!(nemeses(&rounds(7, &chosen, 20)), chosen.into());
    }

    #[test]
    fn every_schedule_opens_with_a_fence_uses_every_nemesis_and_spares_three_nodes() {
        for seed in 0..100 {
            let rounds = rounds(seed, &[], 40);
            assert!(rounds[0].iter().any(|step| step.silences() && step.to_the_end), "seed {seed}");
            assert_eq!(nemeses(&rounds).len(), Nemesis::value_variants().len(), "seed {seed}");
            for round in rounds.iter().filter(|round| !matches!(&round[..], [step] if step.nemesis.is_mishap())) {
                let targets = round.iter().flat_map(|step| &step.targets);
                let nodes: BTreeSet<_> =
                    targets.filter_map(|target| if let Target::Node(n) = target { Some(n) } else { None }).collect();
                assert!(nodes.len() <= 2 && round.len() <= 3, "{round:?}");
                assert!(round.iter().all(|step| round.iter().filter(|other| other.slot() == step.slot()).count() == 1));
            }
        }
    }
}
