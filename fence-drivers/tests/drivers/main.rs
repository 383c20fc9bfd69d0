//! The drivers, through their public interface. Every test runs in a network namespace of its own.
#![cfg(all(feature = "aws", feature = "azure", feature = "gce"))]

mod agent;
mod clouds;
mod counterparts;
mod ipmi;
mod mock;
mod redfish;
mod rig;
mod suite;
