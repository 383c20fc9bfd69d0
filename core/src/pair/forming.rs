//! Whether two coordinators are a pair, what they lack to be one, and handing over when a box shuts down.

use std::time::Duration;

use picket_spec::{Etcd, PairSpec};

use super::{Errand, Pairing, Scene};
use crate::{
    names::Name,
    rules::PairChange,
    state::{Half, Node, Pair, Stage},
    time::Instant,
};

/// For the peer to go on alone, etcd included.
const HANDOVER: Duration = Duration::from_secs(15);

impl Pairing {
    /// Finds what this box lacks, were its peer to die.
    pub(super) fn check_fitness(&mut self, scene: Scene) {
        let state = &scene.me.state;
        let away = state.cluster.pair.as_ref().and_then(|pair| Some((pair.etcd, pair.away.as_ref()?)));
        self.errands.follow(match away {
            Some((etcd, away)) => (etcd, Some((away.number, away.stage))),
            None => (state.spec.pair.as_ref().map_or(Etcd::None, |wish| wish.etcd), None),
        });
        self.news.lacks = match self.peer_node(scene) {
            _ if away.is_some_and(|(_, away)| away.stage < Stage::CaughtUp) => Some("the pair is not whole".into()),
            None => Some("its peer runs on no admitted node; start the agent there".into()),
            Some(peer) => {
                let etcd = self.errands.want(Errand::Check, scene.now, &mut self.effects);
                let etcd = etcd.map_err(|why| format!("its etcd could not go on alone: {why}"));
                self.takeover.verify(scene, peer, &mut self.effects).and(etcd).err()
            }
        };
    }

    /// What keeps these coordinators from being the pair that `wish` asks for.
    pub(super) fn missing(&self, scene: Scene, wish: &PairSpec) -> Option<String> {
        self.proposed(scene, wish).err()
    }

    fn proposed(&self, scene: Scene, wish: &PairSpec) -> Result<Pair, String> {
        let voters = &scene.whole.cluster.members;
        let Some(peer) = voters.iter().find(|member| member.name != self.name).filter(|_| voters.len() == 2) else {
            return Err(format!("a pair is two coordinators that vote, and this cluster has {}", voters.len()));
        };
        let news = self.peers_news(scene).ok_or_else(|| format!("the coordinator {} does not answer", peer.name))?;
        let half = |coordinator: &Name, boot_id| match scene.node_in(boot_id) {
            Some((node, _)) => Ok(Half { coordinator: coordinator.clone(), node: node.clone() }),
            None => Err(format!("the coordinator {coordinator} runs on no admitted node; start the agent on its host")),
        };
        let mut halves = [half(&self.name, &self.news.boot_id)?, half(&peer.name, &news.boot_id)?];
        if halves[0].node == halves[1].node {
            return Err(format!("both coordinators run on {}", halves[0].node));
        }
        if let Some((half, what)) = halves.iter().zip([&self.news.lacks, &news.lacks]).find(|(_, what)| what.is_some())
        {
            return Err(format!("on {}, {}", half.node, what.as_deref().unwrap_or_default()));
        }
        halves.sort_by_key(|half| (Some(&half.node) != wish.preferred.as_ref(), half.node.clone()));
        let [preferred, other] = halves;
        match wish.preferred.as_ref().filter(|wanted| **wanted != preferred.node) {
            Some(wanted) => {
                Err(format!("pair.preferred is {wanted}, and neither {} nor {}", preferred.node, other.node))
            }
            None => Ok(Pair { preferred, other, etcd: wish.etcd, away: None }),
        }
    }

    /// The leader's part, whichever box that is.
    pub(super) fn keep_record(&mut self, scene: Scene) {
        let state = &scene.me.state;
        let wanted = state.spec.pair.as_ref().and_then(|wish| self.proposed(scene, wish).ok());
        let Some(pair) = &state.cluster.pair else {
            return wanted.into_iter().for_each(|pair| self.propose(scene, PairChange::Form(pair)));
        };
        let voters = &state.cluster.members;
        let has_stranger = voters.iter().any(|voter| pair.sides(|half| half.coordinator == voter.name).is_none());
        let both_vote = voters.len() == 2 && pair.away.as_ref().is_none_or(|away| away.stage == Stage::CaughtUp);
        // A box that is away is first brought back, since only that mends its etcd.
        let is_awaited = pair.away.is_some() && !both_vote && (state.spec.pair.is_some() || scene.has_learners);
        if has_stranger || !is_awaited && (!both_vote || state.spec.pair.is_none()) {
            self.propose(scene, PairChange::Dissolve);
        } else if let Some(node) = self.leaver(scene, pair).filter(|_| both_vote) {
            self.propose(scene, PairChange::HandOver { node });
        } else if let Some(wanted) = wanted.filter(|wanted| both_vote && wanted != pair) {
            self.propose(scene, PairChange::Form(wanted));
        }
    }

    /// The node of the one box that is shutting down. A coordinator that stops while its agent runs is only restarting,
    /// and where an agent has left for good, Picket is being removed, and would never bring the box back.
    fn leaver(&self, scene: Scene, pair: &Pair) -> Option<Name> {
        let (own, peer) = pair.sides(|half| half.coordinator == self.name)?;
        let stays = |half: &Half| scene.whole.nodes.get(&half.node).is_some_and(|node| node.current.is_live());
        let leaver = match (self.stopping_since.is_some(), self.peers_news(scene)?.stopping) {
            _ if !stays(own) || !stays(peer) => return None,
            (true, false) => own,
            (false, true) => peer,
            _ => return None,
        };
        scene.whole.nodes.get(&leaver.node).filter(|node| has_stopped(scene, node)).map(|_| leaver.node.clone())
    }

    /// Begins a clean stop. Keep stepping until [`Self::has_handed_over`] says something.
    pub fn stop(&mut self, now: Instant) {
        self.stopping_since.get_or_insert(now);
        self.telling.due = now;
    }

    /// Whether the peer goes on without this box. `None` while that may yet come about.
    pub fn has_handed_over(&self, scene: Scene) -> Option<bool> {
        let Some(pair) = &scene.me.state.cluster.pair else { return Some(false) };
        let Some((own, _)) = pair.sides(|half| half.coordinator == self.name) else { return Some(false) };
        let stage = pair.absence_of(own).map(|away| away.stage);
        let both_vote = pair.away.as_ref().is_none_or(|away| away.stage == Stage::CaughtUp);
        let is_coming = match stage {
            Some(Stage::Out) => return Some(true),
            Some(_) => self.peers_news(scene).is_some_and(|news| !news.stopping),
            None => both_vote && self.leaver(scene, pair).is_some(),
        };
        let is_late = self.stopping_since.is_some_and(|since| scene.now.since(since) >= HANDOVER);
        (is_late || !is_coming).then_some(false)
    }
}

/// Whether its agent has said that it is stopping.
pub(super) fn has_stopped(scene: Scene, node: &Node) -> bool {
    let said = scene.me.observer().silence(node.current.epoch, scene.now).is_some_and(|silence| silence.stopping);
    said || node.current.stopped().is_some()
}
