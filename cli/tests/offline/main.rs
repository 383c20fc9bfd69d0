//! The commands that need no cluster, through the built binary.

mod bundles;
mod chart;
mod check;
mod desk;
mod device;
mod import;
mod manual;
