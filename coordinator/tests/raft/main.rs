//! Raft and its store, as the rest of the coordinator uses them: real files, and mutual TLS on loopback.

mod consensus;
mod disk;
mod format;
mod harness;
mod membership;
mod recovery;
mod store;
mod wire;
