//! The agents' open streams of heartbeats, and which revision of the CAs each agent has.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex, Weak,
        atomic::{AtomicU64, Ordering},
    },
};

use picket_core::names::Name;
use picket_proto::tls::Peer;

use crate::store::locked;

#[derive(Clone, Default)]
pub struct Streams(Arc<Mutex<BTreeMap<Name, Vec<Weak<Stream>>>>>);

/// It counts until it is dropped.
pub struct Stream {
    certificate: Peer,
    revision: AtomicU64,
}

impl Stream {
    pub fn note(&self, revision: u64) {
        self.revision.store(revision, Ordering::Relaxed);
    }
}

impl Streams {
    pub fn open(&self, certificate: &Peer) -> Arc<Stream> {
        let stream = Arc::new(Stream { certificate: certificate.clone(), revision: 0.into() });
        let mut all = locked(&self.0);
        let own = all.entry(certificate.name.clone()).or_default();
        own.retain(|stream| stream.strong_count() > 0);
        own.push(Arc::downgrade(&stream));
        stream
    }

    fn any(&self, node: &Name, wanted: impl Fn(&Stream) -> bool) -> bool {
        locked(&self.0).get(node).into_iter().flatten().filter_map(Weak::upgrade).any(|stream| wanted(&stream))
    }

    pub fn shows(&self, node: &Name, revision: u64) -> bool {
        self.any(node, |stream| stream.revision.load(Ordering::Relaxed) == revision)
    }

    /// Whether one began with a certificate of just this name, key, serial and term.
    pub fn has_one_from(&self, certificate: &Peer) -> bool {
        self.any(&certificate.name, |stream| stream.certificate == *certificate)
    }
}
