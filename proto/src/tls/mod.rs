//! Mutual TLS 1.3 under every gRPC connection. Both ends are verified by cluster, role and name, never by host name.

mod client;
mod credentials;
mod server;
mod verify;

pub use self::{
    client::{ConnectError, channel, connect},
    credentials::Credentials,
    server::{Connection, incoming, server},
};
pub use crate::identity::{Identity, Peer, Role};

const ALPN: &[u8] = b"h2";
