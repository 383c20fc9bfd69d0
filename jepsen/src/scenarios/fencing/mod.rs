//! Picket end to end on light hosts: that it fences what is dead, and harms nothing else.

pub mod boot;
pub mod departures;
pub mod devices;
pub mod maintenance;
pub mod membership;
pub mod outages;
pub mod proofs;
pub mod small;
pub mod storms;
pub mod tie;
pub mod unhealthy;
