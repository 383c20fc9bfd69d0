//! What each coordinator of a pair does, leader or not. With two voters there is no leader once either dies.
//!
//! | module | decides |
//! |---|---|
//! | [`right`] | whether this box may go on alone. One writer rests on it |
//! | `turns`, `link` | when it may switch the other off |
//! | `takeover` | reading and switching the peer's power, up to a warrant |
//! | `forming` | whether the two are a pair, and handing over at a clean stop |
//! | `reunion` | etcd's part, and the way back |

mod effect;
mod errands;
mod forming;
mod link;
mod reunion;
pub mod right;
mod takeover;
mod turns;

use std::time::Duration;

use picket_spec::Timing;

pub use self::{
    effect::{Abdication, Effect, Errand, Intent, Job, Reply},
    link::{News, Progress, Word},
    turns::Turns,
};
use self::{
    errands::Errands,
    link::Link,
    right::{Footing, Right, Vote},
    takeover::Takeover,
};
use crate::{
    coordinator::Coordinator,
    hearing::{LastHeard, StillHeard},
    message::Member,
    names::{Name, Nonce},
    proof::{Unproved, manual},
    rules::{Command, PairChange, Refusal, Warrant},
    state::{Node, State},
    time::Instant,
};

/// What one step sees.
#[derive(Clone, Copy)]
pub struct Scene<'a> {
    /// Its state is the committed one.
    pub me: &'a Coordinator,
    /// That state with the tail of this box's log applied.
    pub whole: &'a State,
    /// By the last membership in the log, committed or not: one set, or two while they change.
    pub voters: &'a [Vec<Member>],
    pub has_learners: bool,
    pub leads: bool,
    pub now: Instant,
}

/// Whether an effect is under way, and when the next of its kind is due.
#[derive(Clone, Copy, Debug, Default)]
struct Pace {
    is_busy: bool,
    due: Instant,
}

#[derive(Clone, Debug)]
pub struct Pairing {
    /// This coordinator's.
    name: Name,
    link: Link,
    news: News,
    takeover: Takeover,
    errands: Errands,
    telling: Pace,
    proposing: Pace,
    going: Pace,
    stopping_since: Option<Instant>,
    alone_since: Option<Instant>,
    /// What this box waits for, in words.
    waiting_for: Option<String>,
    effects: Vec<Effect>,
}

impl Scene<'_> {
    fn timing(&self) -> &Timing {
        &self.whole.spec.timing
    }

    /// The node that runs in this boot.
    fn node_in(&self, boot_id: &str) -> Option<(&Name, &Node)> {
        self.whole.nodes.iter().find(|(_, node)| node.current.boot_id == boot_id && node.current.is_live())
    }
}

impl Pace {
    /// Whether to begin one now.
    fn begin(&mut self, now: Instant, pause: Duration) -> bool {
        let is_due = !self.is_busy && self.due <= now;
        if is_due {
            *self = Self { is_busy: true, due: now + pause };
        }
        is_due
    }
}

impl Pairing {
    /// `boot_id` is that of the host's kernel, and `intent` what [`Effect::Remember`] last stored. `run` must be random.
    pub fn new(name: Name, boot_id: String, run: Nonce, intent: Option<Intent>, now: Instant) -> Self {
        Self {
            name,
            link: Link::new(run, now),
            news: News { boot_id, lacks: Some("it has only just started".into()), ..News::default() },
            takeover: Takeover::new(intent, now),
            errands: Errands::default(),
            telling: Pace::default(),
            proposing: Pace::default(),
            going: Pace::default(),
            stopping_since: None,
            alone_since: None,
            waiting_for: None,
            effects: Vec::new(),
        }
    }

    /// Whether [`Self::step`] has anything to do in a cluster that has this state.
    pub fn is_wanted(state: &State) -> bool {
        state.spec.pair.is_some() || state.cluster.pair.is_some()
    }

    /// Due every [`crate::observer::Observer::period`], and worth doing after each reply.
    pub fn step(&mut self, scene: Scene) -> Vec<Effect> {
        self.link.follow(Turns::of(scene.whole), scene.now);
        self.check_fitness(scene);
        let of_takeover = self.take_over(scene);
        let of_reunion = self.reunite(scene);
        self.keep_record(scene);
        self.meet_a_rival(scene);
        self.waiting_for = of_takeover.or(of_reunion).or_else(|| self.missing(scene, scene.whole.spec.pair.as_ref()?));
        if let Some(peer) = self.peer(scene).cloned()
            && self.telling.begin(scene.now, scene.timing().heartbeat)
        {
            self.effects.push(Effect::Tell(peer, self.word(scene.now)));
        }
        std::mem::take(&mut self.effects)
    }

    pub fn reply(&mut self, reply: Reply, now: Instant) {
        match reply {
            Reply::Told(answer) => {
                self.telling.is_busy = false;
                answer.into_iter().for_each(|word| self.link.hear(*word, now));
            }
            Reply::Read(device, result) => self.takeover.read(&device, result, now),
            Reply::Switched(result) => self.takeover.switched(result, now),
            Reply::Remembered(is_stored) => self.takeover.remembered(is_stored),
            Reply::Etcd(job, result) => self.errands.returned(job, result, now),
            Reply::Proposed => self.proposing.is_busy = false,
            Reply::WentAlone => self.going.is_busy = false,
        }
    }

    /// Answers the coordinator `from`, if that is the peer.
    pub fn answer(&mut self, scene: Scene, from: &Name, word: Word) -> Option<Word> {
        (self.peer(scene) == Some(from)).then(|| {
            self.link.hear(word, scene.now);
            self.word(scene.now)
        })
    }

    /// Why the pair is not whole, or could not lose a box now.
    pub fn waiting_for(&self) -> Option<&str> {
        self.waiting_for.as_deref()
    }

    /// The command by which this box goes on alone, if the log as it is now still lets it.
    pub fn go_alone(&self, scene: Scene, warrant: Warrant) -> Result<Command, Refusal> {
        let (committed, whole, vote) = self.standing(scene);
        let holds = match (&warrant, right::right(committed, whole, vote)) {
            (Warrant::Power { epoch, .. }, Right::OnProof(peer)) => *epoch == peer,
            (Warrant::Away(number), Right::Outright(since)) => *number == since,
            (Warrant::Operator(_), _) => right::may_be_current(committed, whole, vote),
            _ => false,
        };
        let absent = self.peer_node(scene).filter(|_| holds).ok_or(Refusal::MayBeStale)?;
        let commands = self.takeover.sent_offs(scene.now);
        Ok(Command::Pair(PairChange::GoAlone { absent: absent.0.clone(), warrant, commands }))
    }

    /// An operator's word that `node` is off, where there is no quorum.
    pub fn confirmation(&self, scene: Scene, node: &Name, by: String) -> Result<Warrant, Refusal> {
        let peer = self.peer_node(scene).filter(|(name, _)| *name == node && scene.whole.cluster.pair.is_some());
        let silent_for = scene.now.since(self.last_heard(scene, peer.ok_or(Refusal::NotThePeer)?));
        if silent_for < scene.timing().heartbeat * 4 {
            Err(Unproved::from(StillHeard { by: self.name.clone() }).into())
        } else if self.takeover.may_be_switching_on(scene.now) {
            Err(Refusal::MayBeSwitchingOn)
        } else {
            Ok(Warrant::Operator(manual::Grounds { by, heard: self.heard(silent_for) }))
        }
    }

    fn word(&self, now: Instant) -> Word {
        let news = News { stopping: self.stopping_since.is_some(), ..self.news.clone() };
        self.link.word(news, !self.takeover.command_may_land(now), now)
    }

    /// The other coordinator: the pair's, or else the other of two voters.
    fn peer<'a>(&self, scene: Scene<'a>) -> Option<&'a Name> {
        let cluster = &scene.whole.cluster;
        match (&cluster.pair, &cluster.members[..]) {
            (Some(pair), _) => pair.sides(|half| half.coordinator == self.name).map(|(_, peer)| &peer.coordinator),
            (None, [one, other]) if one.name == self.name => Some(&other.name),
            (None, [one, other]) if other.name == self.name => Some(&one.name),
            _ => None,
        }
    }

    /// Before there is a pair, it is the node in whose boot the peer says that it runs.
    fn peer_node<'a>(&self, scene: Scene<'a>) -> Option<(&'a Name, &'a Node)> {
        let mut nodes = scene.whole.nodes.iter();
        match &scene.whole.cluster.pair {
            Some(pair) => scene.whole.nodes.get_key_value(&pair.sides(|half| half.coordinator == self.name)?.1.node),
            None => nodes.find(|(_, node)| self.link.last.iter().any(|word| word.news.boot_id == node.current.boot_id)),
        }
    }

    /// What the peer said, if that was within `silence`.
    fn peers_news(&self, scene: Scene) -> Option<&News> {
        let is_fresh = scene.now.since(self.link.heard_at) < scene.timing().silence;
        self.link.last.as_ref().filter(|_| is_fresh).map(|word| &word.news)
    }

    /// When anything on the peer's box was last heard: its coordinator, its agent, or the agent of a new boot.
    fn last_heard(&self, scene: Scene, (name, node): (&Name, &Node)) -> Instant {
        let observer = scene.me.observer();
        let agent = observer.heard(node.current.epoch).map(|heard| heard.at);
        let claims = observer.claimants_of(name, scene.now).map(|claimant| claimant.at);
        claims.chain(agent).fold(self.link.heard_at, Instant::max)
    }

    fn heard(&self, silent_for: Duration) -> Vec<LastHeard> {
        vec![LastHeard { name: self.name.clone(), witness: false, ago: Some(silent_for) }]
    }

    /// The committed footing, the whole one, and the vote.
    fn standing(&self, scene: Scene) -> (Footing, Footing, Vote) {
        let footing = |state| Footing::of(state, &self.name, &self.news.boot_id);
        let vote = self.peer(scene).map_or(Vote::Dispensable, |peer| Vote::of(scene.voters, scene.me.id, peer));
        (footing(&scene.me.state), footing(scene.whole), vote)
    }

    fn right(&self, scene: Scene) -> Right {
        let (committed, whole, vote) = self.standing(scene);
        right::right(committed, whole, vote)
    }

    fn propose(&mut self, scene: Scene, change: PairChange) {
        if scene.leads && self.proposing.begin(scene.now, scene.timing().heartbeat / 4) {
            self.effects.push(Effect::Propose(Command::Pair(change)));
        }
    }

    fn go(&mut self, scene: Scene, warrant: Warrant) {
        if self.going.begin(scene.now, scene.timing().heartbeat) {
            self.effects.push(Effect::GoAlone(warrant));
        }
    }
}
