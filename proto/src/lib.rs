//! The gRPC and on-disk messages, and the mutual-TLS identities.
