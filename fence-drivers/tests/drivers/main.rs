//! The drivers, through their public interface. Every test runs in a network namespace of its own.

mod counterparts;
mod rig;
