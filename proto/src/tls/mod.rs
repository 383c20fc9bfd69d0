//! Mutual TLS 1.3 under every gRPC connection. Both ends are verified by cluster, role and name, never by host name.

mod adopting;
mod client;
mod credentials;
pub mod joining;
mod loaded;
mod server;
mod verify;

pub(crate) use self::loaded::certificates;
pub use self::{
    adopting::Renewal,
    client::{ConnectError, Dial, channel, channel_over, connect},
    credentials::Credentials,
    server::{Connection, incoming, incoming_with, server},
};
pub use crate::identity::{Identity, Peer, Role};

const ALPN: &[u8] = b"h2";
