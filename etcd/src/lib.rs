//! What a pair asks of a box's etcd: to go on alone, and to rejoin.
//!
//! That takes root, which a coordinator lacks. So it [`ask`]s a helper on its host, which decides nothing, and does the
//! work itself for kubeadm's etcd or has the operator's command do it.

mod command;
mod kubeadm;
mod socket;

pub use self::socket::{Args, SOCKET, ask, serve};
