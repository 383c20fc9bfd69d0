//! The history: what happened, for people and for programs that watch.

use std::collections::VecDeque;

use crate::{
    names::{Epoch, Name},
    time::WallTime,
};

/// How many events are kept. They are part of the state, so they outlive compaction.
pub const HISTORY: usize = 10_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    /// Counts the events. A watch resumes from it.
    pub index: u64,
    pub time: WallTime,
    pub node: Option<Name>,
    pub epoch: Option<Epoch>,
    pub kind: Kind,
    /// The reason, proof, guard, evidence, mode or serial, as [`Kind::key`] says.
    pub value: Option<String>,
    /// A sentence for people.
    pub detail: String,
}

macro_rules! kinds {
    ($($variant:ident $name:literal $($key:literal)?,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Kind {
            $($variant,)*
        }

        impl Kind {
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            /// What [`Event::value`] is called in an event of this kind.
            pub fn key(self) -> Option<&'static str> {
                match self {
                    $(Self::$variant => None$(.or(Some($key)))?,)*
                }
            }
        }
    };
}

kinds! {
    Admitted "admitted",
    Rejoined "rejoined",
    Watchdog "watchdog" "mode",
    Stopped "stopped",
    Started "started",
    Held "held" "guard",
    Condemned "condemned" "reason",
    PoweringOff "powering-off",
    PowerFailed "power-failed",
    Fenced "fenced" "proof",
    Alarm "alarm",
    Confirmed "confirmed",
    Trusted "trusted",
    Releasing "releasing" "evidence",
    Released "released",
    LeftOff "left-off" "guard",
    PoweredOn "powered-on",
    Replaced "replaced",
    Lifted "lifted",
    Forgotten "forgotten",
    Paused "paused",
    Resumed "resumed",
    Applied "applied",
    Panel "panel",
    Members "members",
    Joined "joined" "serial",
    Denied "denied" "serial",
    Allowed "allowed" "serial",
    Restored "restored",
    Upgraded "upgraded" "format",
    SharedIdentity "shared-identity",
    LatePods "late-pods",
    Pair "pair" "state",
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct History {
    events: VecDeque<Event>,
}

impl History {
    /// The index of the newest event.
    pub fn last(&self) -> u64 {
        self.events.back().map_or(0, |event| event.index)
    }

    /// Oldest first. If the first one is not `index + 1`, events were dropped.
    pub fn after(&self, index: u64) -> impl DoubleEndedIterator<Item = &Event> {
        self.events.range(self.events.partition_point(|event| event.index <= index)..)
    }

    pub(super) fn push(&mut self, event: Event) {
        if self.events.len() >= HISTORY {
            self.events.pop_front();
        }
        self.events.push_back(event);
    }
}

impl FromIterator<Event> for History {
    fn from_iter<I: IntoIterator<Item = Event>>(events: I) -> Self {
        Self { events: events.into_iter().collect() }
    }
}
