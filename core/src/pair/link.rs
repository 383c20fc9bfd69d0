//! The words that the two boxes exchange each heartbeat, and what each learns from them of the other's clock.

use std::{ops::Range, time::Duration};

use super::Turns;
use crate::{
    message::Stamp,
    mutant::Mutant,
    names::{Name, Nonce},
    time::{Instant, with_drift},
};

/// A question and its answer are both one of these.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Word {
    pub sent: Stamp,
    /// The last stamp heard from the peer. A box holds it back while a command of its own may land.
    pub echo: Option<Stamp>,
    pub turns: Option<Turns>,
    /// The most that the sender's origin can be older than this word.
    pub origin_age: Duration,
    pub news: News,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct News {
    pub boot_id: String,
    /// Its coordinator was told to stop.
    pub stopping: bool,
    /// What it lacks to go on alone, in words. `None` if nothing.
    pub lacks: Option<String>,
    /// If it has gone on alone, whether that was on an operator's word.
    pub alone_by_word: Option<bool>,
    /// With the number of the absence that it is about.
    pub progress: Option<(u64, Progress)>,
}

/// How far the return of a box's etcd has come. The texts mean nothing to Picket.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress {
    Described(String),
    Invited(String),
    Joined,
    CaughtUp,
}

#[derive(Clone, Debug)]
pub(super) struct Link {
    run: Nonce,
    /// When the peer was last heard or, if never, when this process began.
    pub heard_at: Instant,
    pub last: Option<Word>,
    turns: Option<Turns>,
    /// When this box took up those turns.
    since: Instant,
    /// The newest of its own stamps that came back under them.
    origin: Option<Instant>,
    /// The earliest that the peer's origin can be.
    peers_origin: Option<Instant>,
}

impl Link {
    pub fn new(run: Nonce, now: Instant) -> Self {
        Self { run, heard_at: now, last: None, turns: None, since: now, origin: None, peers_origin: None }
    }

    pub fn follow(&mut self, turns: Option<Turns>, now: Instant) {
        if self.turns != turns {
            (self.turns, self.since, self.origin, self.peers_origin) = (turns, now, None, None);
        }
    }

    pub fn word(&self, news: News, may_echo: bool, now: Instant) -> Word {
        Word {
            sent: Stamp { run: self.run, at: now },
            echo: self.last.as_ref().map(|word| word.sent).filter(|_| may_echo),
            turns: self.turns.clone(),
            origin_age: now.since(self.origin.unwrap_or(self.since)),
            news,
        }
    }

    /// When this process sent the word that the peer's last one answers.
    pub fn echoed(&self) -> Option<Instant> {
        self.last.as_ref()?.echo.filter(|stamp| stamp.run == self.run).map(|stamp| stamp.at)
    }

    pub fn hear(&mut self, word: Word, now: Instant) {
        self.heard_at = now;
        if self.last.as_ref().is_some_and(|last| last.sent.run == word.sent.run && last.sent.at > word.sent.at) {
            return;
        }
        let (agrees, age) = (word.turns == self.turns, word.origin_age);
        self.last = Some(word);
        if let Some(echoed) = self.echoed().filter(|&at| agrees && self.since <= at && at <= now) {
            self.origin = self.origin.max(Some(echoed));
            self.peers_origin = self.peers_origin.max(Some(echoed.back(with_drift(age))));
        }
    }

    /// Whether the peer can have no command in flight during `span`. A process that has had no exchange has no turn.
    pub fn is_turn_of(&self, coordinator: &Name, span: Range<Instant>) -> bool {
        let (Some(turns), Some(origin), Some(peers_origin)) = (&self.turns, self.origin, self.peers_origin) else {
            return false;
        };
        if turns.preferred == *coordinator || Mutant::NoTurns.is_on() {
            turns.covers(origin, span)
        } else {
            turns.leaves(peers_origin..self.heard_at, span)
        }
    }
}
