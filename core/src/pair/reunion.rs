//! While one box is away: making the other's etcd go on alone, and then bringing the first back, stage by stage.

use std::time::Duration;

use picket_spec::Etcd;

use super::{
    Abdication, Effect, Errand, Pairing, Progress, Scene,
    right::{Right, Vote},
};
use crate::{
    mutant::Mutant,
    names::Name,
    rules::{PairChange, Warrant},
    state::{Away, Node, Stage},
};

/// Of two boxes that both went on alone, one that has been up this much longer has been doing the work.
const CLEARLY_OLDER: Duration = Duration::from_secs(60);

impl Pairing {
    /// Gives what the return waits for.
    pub(super) fn reunite(&mut self, scene: Scene) -> Option<String> {
        self.news.progress = None;
        let pair = scene.me.state.cluster.pair.as_ref()?;
        let (away, (own, _)) = (pair.away.as_ref()?, pair.sides(|half| half.coordinator == self.name)?);
        if away.node == own.node { self.come_back(scene, away) } else { self.bring_back(scene, away) }.err()
    }

    fn errand(&mut self, scene: Scene, errand: Errand, what: &str) -> Result<String, String> {
        self.errands.want(errand, scene.now, &mut self.effects).map_err(|why| format!("{what}: {why}"))
    }

    fn peers_progress(&self, scene: Scene, away: &Away) -> Option<Progress> {
        let (number, progress) = self.peers_news(scene)?.progress.clone()?;
        (number == away.number).then_some(progress)
    }

    /// Says it at once, since the peer waits for it.
    fn report(&mut self, scene: Scene, away: &Away, progress: Progress) {
        self.news.progress = Some((away.number, progress));
        self.telling.due = self.telling.due.min(scene.now + scene.timing().heartbeat / 2);
    }

    fn bring_back(&mut self, scene: Scene, away: &Away) -> Result<(), String> {
        let (node, number) = (&away.node, away.number);
        if self.right(scene) != Right::Outright(number) {
            return Ok(());
        }
        let is_silent = scene.now.since(self.link.heard_at) >= scene.timing().silence;
        let is_leaving = self.peers_news(scene).is_some_and(|news| news.stopping);
        let votes_too_soon = away.stage < Stage::CaughtUp && self.standing(scene).2 != Vote::Only;
        if votes_too_soon || away.stage >= Stage::Joining && (is_silent || is_leaving) {
            self.go(scene, Warrant::Away(number));
            return Err(format!("this box to go on without {node}"));
        }
        let progress = self.peers_progress(scene, away).filter(|_| !is_leaving);
        let stage = match (away.stage, progress) {
            (Stage::Parting, _) => self.errand(scene, Errand::GoAlone, "etcd to go on alone").map(|_| Stage::Out)?,
            (Stage::Out, Some(Progress::Joined)) => Stage::Joining,
            (Stage::Out, Some(Progress::Described(member))) => {
                let invitation = self.errand(scene, Errand::Invite(member), &format!("etcd to invite {node}"))?;
                self.report(scene, away, Progress::Invited(invitation));
                return Err(format!("{node} to take up the invitation; its coordinator's log says more"));
            }
            (Stage::Out, _) => return Err(format!("{node} to come back, with its agent and its coordinator")),
            (Stage::Joining, _) if Mutant::VoteBeforeEtcd.is_on() => Stage::CaughtUp,
            (Stage::Joining, progress) => {
                self.errand(scene, Errand::Promote, &format!("the etcd of {node} to catch up"))?;
                let has_caught_up = progress == Some(Progress::CaughtUp);
                has_caught_up.then_some(()).ok_or(format!("the etcd of {node} to learn that it votes"))?;
                match uninformed_agent(scene) {
                    Some(agent) => return Err(format!("the agent of {agent} to learn that {node} is back")),
                    None => Stage::CaughtUp,
                }
            }
            (Stage::CaughtUp, _) => return Ok(()),
        };
        self.propose(scene, PairChange::Advance { number, stage });
        Err("the next stage to be committed".into())
    }

    fn come_back(&mut self, scene: Scene, away: &Away) -> Result<(), String> {
        // A boot that is condemned, or on its way down, is not to be waited for.
        let runs = scene.node_in(&self.news.boot_id).is_some_and(|(_, node)| node.current.is_running());
        match away.stage {
            Stage::Out if runs => {
                let member = self.errand(scene, Errand::Retire(away.number), "this box's etcd to be set aside")?;
                let invitation = match self.peers_progress(scene, away) {
                    Some(Progress::Invited(invitation)) => Some(invitation),
                    _ => None,
                };
                self.report(scene, away, Progress::Described(member));
                self.errand(
                    scene,
                    Errand::Join(invitation.ok_or("an invitation")?),
                    "this box's etcd to take up the invitation",
                )?;
                self.report(scene, away, Progress::Joined);
                Err("the other box".into())
            }
            Stage::Parting | Stage::Out => Err("the other box, and this boot's admission".into()),
            Stage::Joining => {
                self.errand(scene, Errand::Check, "this box's etcd to catch up")?;
                self.report(scene, away, Progress::CaughtUp);
                Err("the other box".into())
            }
            Stage::CaughtUp => Ok(()),
        }
    }

    /// Both boxes are alone only if an operator or a device said "off" of one that had gone on, or still ran. One of
    /// them must give way, and never both: a word's delay only makes its sender look younger.
    pub(super) fn meet_a_rival(&mut self, scene: Scene) {
        let away = scene.me.state.cluster.pair.as_ref().and_then(|pair| pair.away.as_ref());
        let is_alone = matches!(self.right(scene), Right::Outright(_)) && self.standing(scene).2 == Vote::Only;
        self.news.alone_by_word = away.filter(|_| is_alone).map(|away| away.by_word);
        self.alone_since = self.alone_since.or(Some(scene.now)).filter(|_| is_alone);

        let is_since = self.alone_since.is_some() && self.link.echoed() > self.alone_since;
        let Some((word, peer)) = self.link.last.as_ref().zip(self.peer(scene)).filter(|_| is_since) else { return };
        let Some((ours, theirs)) = self.news.alone_by_word.zip(word.news.alone_by_word) else { return };
        let (own_uptime, their_uptime) = (self.link.heard_at, word.sent.at);
        let is_older = own_uptime.since(their_uptime) > CLEARLY_OLDER;
        let is_younger = their_uptime.since(own_uptime) > CLEARLY_OLDER;
        if is_younger || !is_older && (ours, &self.name) > (theirs, peer) {
            let pair = scene.me.state.cluster.pair.as_ref().filter(|pair| pair.etcd != Etcd::None);
            let job = pair.zip(away).map(|(pair, away)| (pair.etcd, Errand::Retire(away.number)));
            let epoch = scene.node_in(&self.news.boot_id).map(|(_, node)| node.current.epoch);
            self.effects.push(Effect::GiveWay(Abdication { job, epoch }));
        }
    }
}

/// One that is heard, and does not yet heartbeat to the box that returns. That would take it for dead, once alone.
fn uninformed_agent<'a>(scene: Scene<'a>) -> Option<&'a Name> {
    let state = &scene.me.state;
    let is_behind = |node: &Node| {
        let heard = scene.me.observer().heard(node.current.epoch);
        let heard = heard.filter(|heard| scene.now.since(heard.at) < heard.allowance(scene.timing()));
        heard
            .is_some_and(|heard| heard.report().is_none_or(|report| report.revision < state.cluster.directory_revision))
    };
    state.nodes.iter().find(|(_, node)| node.current.is_running() && is_behind(node)).map(|(name, _)| name)
}
