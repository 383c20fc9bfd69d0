//! The gRPC and on-disk messages, and the mutual-TLS identities.

pub mod address;
pub mod batching;
pub mod bundle;
pub mod clock;
mod codec;
pub mod identity;
pub mod join;
pub mod listen;
pub mod pki;
pub mod renewal;
pub mod roster;
pub mod site;
pub mod tls;
pub mod trust;
pub mod wire;

/// The messages and services of the `picket.v1` package.
#[allow(clippy::large_enum_variant)]
pub mod v1 {
    tonic::include_proto!("picket.v1");
}

/// The encoded `FileDescriptorSet` of [`v1`], for gRPC reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
