//! What grantors last said of machines that they heard and this leader did not. A lost query must not take that back.
//!
//! Other words add nothing to what is heard here, and a grantor that ends together with a machine must not hold up its
//! proof. So those are not kept.

use std::{collections::BTreeMap, time::Duration};

use picket_spec::Timing;

use super::View;
use crate::{
    coordinator::Coordinator,
    hearing::LastHeard,
    message::{Peer, Silence},
    names::Epoch,
    time::Instant,
};

#[derive(Clone, Debug, Default)]
pub(super) struct LoneWords(BTreeMap<Peer, BTreeMap<Epoch, LoneWord>>);

#[derive(Clone, Copy, Debug)]
struct LoneWord {
    /// The earliest that it can have heard the machine.
    at: Instant,
    ago: Duration,
}

/// How long a word stands after its grantor heard the machine. A new boot is spared force for as long, since such a word
/// keeps it from being admitted.
pub(super) fn lifetime(timing: &Timing) -> Duration {
    timing.silence * 2
}

impl LoneWords {
    /// An answer takes the place of that grantor's last.
    pub fn answered(&mut self, me: &Coordinator, peer: &Peer, asked: Instant, heard: &[(Epoch, Silence)]) {
        let lone = |&(epoch, said): &(Epoch, Silence)| {
            let at = asked.back(said.plain);
            let is_lone = said.ever && me.observer().heard(epoch)?.is_suspect(&me.state.spec.timing, at);
            is_lone.then_some((epoch, LoneWord { at, ago: said.plain }))
        };
        self.0.insert(peer.clone(), heard.iter().filter_map(lone).collect());
        self.0.retain(|_, words| words.keys().any(|&epoch| me.observer().heard(epoch).is_some()));
    }

    /// The words that stand, unaged, of the grantors that have nothing fresh to say. One may have lost its seat since.
    pub fn standing(&self, view: View, epoch: Epoch, is_away: impl Fn(&Peer) -> bool) -> Vec<LastHeard> {
        let stands =
            |(peer, word): &(&Peer, LoneWord)| view.now.since(word.at) < lifetime(view.timing) && is_away(peer);
        let last_heard = |(peer, word): (&Peer, LoneWord)| {
            let (Peer::Coordinator(name) | Peer::Witness(name)) = peer;
            LastHeard { name: name.clone(), witness: matches!(peer, Peer::Witness(_)), ago: Some(word.ago) }
        };
        self.of(epoch).filter(stands).map(last_heard).collect()
    }

    /// A word that no longer stands still shows that the machine was heard then.
    pub fn latest(&self, epoch: Epoch) -> Option<Instant> {
        self.of(epoch).map(|(_, word)| word.at).max()
    }

    fn of(&self, epoch: Epoch) -> impl Iterator<Item = (&Peer, LoneWord)> {
        self.0.iter().filter_map(move |(peer, words)| Some((peer, *words.get(&epoch)?)))
    }
}
