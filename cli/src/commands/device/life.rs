//! Whether a machine runs on after its outlet has gone off, as one with a second supply or a battery does.

use std::time::Duration;

use anyhow::{Result, bail};
use tokio::{
    net::TcpStream,
    time::{Instant, sleep, timeout},
};

/// The kubelet's, and SSH's.
const USUAL_PORTS: [u16; 2] = [10250, 22];
const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);
/// No power supply's capacitors last this long.
const HOLD_UP: Duration = Duration::from_secs(3);

/// A port of a machine that accepted a connection.
pub struct Pulse(String);

async fn answers(address: &str) -> bool {
    matches!(timeout(ANSWER_TIMEOUT, TcpStream::connect(address)).await, Ok(Ok(_)))
}

impl Pulse {
    /// `place` is a host, with or without a port.
    pub async fn find(place: &str) -> Option<Self> {
        let has_port = place.contains(':') && !place.ends_with(']');
        let addresses =
            if has_port { vec![place.to_owned()] } else { USUAL_PORTS.map(|port| format!("{place}:{port}")).into() };
        for address in addresses {
            if answers(&address).await {
                return Some(Self(address));
            }
        }
        None
    }

    pub async fn require_stopped(&self) -> Result<()> {
        let (Self(address), end) = (self, Instant::now() + HOLD_UP);
        while answers(address).await {
            if Instant::now() > end {
                bail!(
                    "the device reads off, but {address} still answers: the machine has another supply or a battery, \
                     or this is not its outlet. List every outlet under `all`; with a battery, use no outlet as a level"
                );
            }
            sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    }
}
