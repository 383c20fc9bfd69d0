//! From a silent peer to a warrant: reading its power, and switching it off in this box's turn.

use std::time::Duration;

use super::{Peer, Probe, device, trusted};
use crate::{
    mutant::Mutant,
    names::Epoch,
    pair::{
        Effect, Pairing, Scene,
        forming::has_stopped,
        right::{Right, Vote},
    },
    power::{OFFS_IN_A_ROW, Power, Switch},
    proof::power::{self, Trust},
    reach::Ability,
    rules::{GuardInputs, HealthSummary, Warrant},
    state::{Guard, Reason},
    time::Instant,
};

/// A device that answers again may have come back with the network, or with its machine's power. Spanning tree takes up
/// to 50 s to bring a link back.
const AFTER_OUTAGE: Duration = Duration::from_secs(60);

impl Pairing {
    /// Gives what the takeover waits for, while the peer is silent.
    pub(in crate::pair) fn take_over(&mut self, scene: Scene) -> Option<String> {
        let (name, node) = self.peer_node(scene)?;
        let (peer, pair) = ((name, node), scene.whole.cluster.pair.as_ref()?);
        let heard_at = self.last_heard(scene, peer);
        let is_silent = scene.now.since(heard_at) >= scene.timing().heartbeat * 2;
        let (right, is_alone) = (self.right(scene), self.standing(scene).2 == Vote::Only);
        let takeover = &mut self.takeover;
        takeover.follow(scene, node);

        let logged = node.current.switched_off();
        if !std::mem::replace(&mut takeover.has_inherited, true) && !logged.is_empty() && pair.away.is_none() {
            takeover.intent.get_or_insert_default().levels.extend(logged.iter().cloned());
        }
        // The log has taken the intent over, or the peer has outlived it.
        let has_outlived = !is_silent && self.link.echoed().is_some_and(|asked| takeover.had_landed_by(asked));
        let is_away = matches!(right, Right::Outright(_));
        takeover.intent.take_if(|_| is_away && is_alone || has_outlived);
        if takeover.intent.is_none() {
            takeover.sent.clear();
        }
        if !is_silent {
            (takeover.failures, takeover.accepted) = (0, 0);
        }
        let waiting_for = match right {
            _ if !is_silent || is_away || is_alone => None,
            Right::OnProof(_) if node.has_trusted_level() => self.seek_proof(scene, peer, heard_at).err(),
            _ => {
                self.switch_on_again(scene, peer);
                Some(match pair.away.as_ref().filter(|away| away.node != *name) {
                    Some(_) => format!("{name} to come back, since it went on alone and has the later data"),
                    None => format!("{name} to come back, or `picket confirm {name}`: this box may not judge it now"),
                })
            }
        };
        let takeover = &mut self.takeover;
        if takeover.intent != takeover.stored && takeover.storing.is_none() {
            takeover.storing = Some(takeover.intent.clone());
            self.effects.push(Effect::Remember(takeover.intent.clone()));
        }
        waiting_for
    }

    fn watch_power(&mut self, scene: Scene, peer: Peer, heard_at: Instant) {
        let timing = scene.timing();
        let pause = (scene.now.since(heard_at) / 20).clamp(timing.heartbeat, timing.silence / 2);
        for level in trusted(peer.1) {
            // What was read while the peer still spoke is of no use now.
            let is_old = self.takeover.probes[&level.id()].last.iter().all(|look| look.asked <= heard_at);
            let pause = if is_old { Duration::ZERO } else { pause };
            self.effects.extend(self.takeover.watch(scene, peer, level, pause, false));
        }
    }

    fn seek_proof(&mut self, scene: Scene, peer: Peer, heard_at: Instant) -> Result<(), String> {
        let ((name, node), now) = (peer, scene.now);
        let silent_for = now.since(heard_at);
        self.watch_power(scene, peer, heard_at);
        if scene.me.observer().was_stalled(scene.timing(), now) || self.takeover.command.is_some() {
            return Err(format!("the power of {name} to read off"));
        }
        // An outlet is not known to be this machine's, so it proves nothing of one that has only missed two heartbeats.
        let is_ripe = silent_for >= scene.whole.silence_of(node);
        let mut off = self.takeover.found(node, Power::Off, heard_at);
        let found = off.find(|(level, _)| is_ripe || node.trust(&level.id()) == Ok(Trust::Verified));
        let found = found.and_then(|(level, probe)| Some((level.id(), probe.last.as_ref()?.returned)));
        let unread = || trusted(node).next().filter(|_| is_ripe && Mutant::NoReading.is_on());
        drop(off);
        let Some((level, read_at)) = found.or_else(|| unread().map(|level| (level.id(), now))) else {
            let why = self.switch_off(scene, peer, heard_at).err().unwrap_or_default();
            return Err(format!("the power of {name} to read off, or `picket confirm {name}`{why}"));
        };
        let grounds = power::Grounds { level, read_ago: Some(now.since(read_at)), heard: self.heard(silent_for) };
        self.go(scene, Warrant::Power { epoch: node.current.epoch, grounds });
        Err("this box to go on alone".into())
    }

    /// The error says why not now.
    fn switch_off(&mut self, scene: Scene, peer: Peer, heard_at: Instant) -> Result<(), String> {
        let (node, timing, now) = (peer.1, scene.timing(), scene.now);
        if let Some(guard) = guard(scene, peer, now.since(heard_at)) {
            return Err(format!("; it is not switched off, since {guard}"));
        }
        let takeover = &mut self.takeover;
        let counted = scene.me.observer().silence(node.current.epoch, now).map(|silence| silence.counted);
        let is_ripe = counted.min(Some(now.since(heard_at))) >= Some(scene.whole.silence_of(node));
        // A machine that is still on after two "offs" may have been restarted, and be booting.
        let rest = if takeover.accepted >= OFFS_IN_A_ROW { timing.start_grace } else { timing.heartbeat };
        let settling = AFTER_OUTAGE.min(timing.start_grace);
        let is_steady = |probe: &Probe| {
            let is_fresh = probe.last.iter().any(|look| now.since(look.returned) < timing.silence);
            is_fresh && probe.outage_at.is_none_or(|at| at <= heard_at || now.since(at) >= settling)
        };
        let on = takeover.found(node, Power::On, heard_at).filter(|(_, probe)| is_steady(probe));
        let on: Vec<_> = on.map(|(level, _)| level).collect();
        if on.is_empty() {
            return Err("; no device has steadily read it on".into());
        }
        let device = device(scene, peer, on[takeover.failures as usize % on.len()]);
        let is_turn = self.link.is_turn_of(&self.name, now..device.deadline);
        if !is_ripe || !is_turn || takeover.failures > 0 && now.since(takeover.failed_at) < rest {
            return Err("; this box switches it off in its turn".into());
        }
        takeover.intent.get_or_insert_default().levels.insert(device.level.id());
        if takeover.stored == takeover.intent && takeover.storing.is_none() {
            self.effects.push(takeover.begin(device, Switch::Off, now));
        }
        Ok(())
    }

    /// This box switched its peer off, but has lost its right since, or its trust in the device. Both boxes are needed now.
    fn switch_on_again(&mut self, scene: Scene, peer: Peer) {
        let Some(intent) = self.takeover.intent.clone() else { return };
        let takeover = &mut self.takeover;
        // Last off, first on: a BMC has no power while its outlet is off.
        let level = peer.1.settings.fence.iter().rfind(|level| intent.levels.contains(&level.id()));
        if let Some(level) = level.filter(|_| !takeover.command_may_land(scene.now))
            && scene.now.since(takeover.failed_at) >= scene.timing().silence * 4
        {
            self.effects.push(takeover.begin(device(scene, peer, level), Switch::On, scene.now));
        }
    }
}

/// The guards hold for a pair's box as for any node. The log's clock stands still without a leader.
fn guard(scene: Scene, (name, node): Peer, silent_for: Duration) -> Option<Guard> {
    let (state, observer) = (scene.whole, scene.me.observer());
    let running = state.nodes.values().filter(|node| node.current.is_running()).map(|node| node.current.epoch);
    let is_quiet =
        |epoch: &Epoch| observer.heard(*epoch).is_none_or(|heard| heard.is_suspect(scene.timing(), scene.now));
    let health = HealthSummary { suspects: running.filter(is_quiet).collect(), ..HealthSummary::default() };
    let held = GuardInputs::count(state, &health).guard(state, name, node, &Reason::Silent, state.clock + silent_for);
    // The API needs both boxes' etcd, so while it answers only Picket has stopped there.
    let may_merely_lack_picket = !scene.me.reach().lacks.contains(&Ability::Kubernetes);
    let is_stopping = has_stopped(scene, node) && (silent_for < scene.timing().stop_grace || may_merely_lack_picket);
    held.or(is_stopping.then_some(Guard::StopGrace)).filter(|_| node.current.is_live())
}
