//! The drivers, through their public interface. Every test runs in a network namespace of its own.
#![cfg(all(feature = "aws", feature = "azure", feature = "gce"))]

mod agent;
mod clouds;
mod clusterlabs;
mod counterparts;
mod credentials;
mod dead_hosts;
mod descriptions;
mod hypervisors;
mod instances;
mod ipmi;
mod lockout;
mod mock;
mod old_tls;
mod outlets;
mod redfish;
mod redfish_sessions;
mod restarts;
mod rig;
mod servers;
mod speed;
mod suite;
