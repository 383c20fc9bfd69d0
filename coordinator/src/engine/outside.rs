//! All that the engine calls beyond its own process, so that a simulation can stand in for it.

use std::sync::Arc;

use picket_core::{
    leader::Device,
    names::Name,
    power::{PowerError, Reading, Switch, SwitchError},
    release::{Progress, Step},
};
use picket_fence_drivers::{Drivers, Purpose};
use picket_proto::{
    clock,
    tls::{Credentials, Dial},
};

use super::Engine;

pub struct Outside {
    pub credentials: Credentials,
    pub drivers: Drivers,
    pub orchestrator: Option<Arc<dyn Orchestrator>>,
    pub dial: Arc<dyn Dial>,
    pub power: Arc<dyn Power>,
}

impl Outside {
    pub fn new(credentials: Credentials, drivers: Drivers, orchestrator: Option<Arc<dyn Orchestrator>>) -> Self {
        let (dial, power) = (Arc::new(credentials.clone()), Arc::new(drivers.clone()));
        Self { credentials, drivers, orchestrator, dial, power }
    }
}

/// Whatever runs the workloads: Kubernetes.
#[tonic::async_trait]
pub trait Orchestrator: Send + Sync + 'static {
    /// Runs while this coordinator leads, and is dropped when it stops leading.
    async fn lead(&self, engine: Engine, term: u64);
    async fn release(&self, engine: &Engine, term: u64, node: &Name, step: &Step) -> Result<Progress, String>;
    /// Whether this coordinator reaches it, and is let in. Any coordinator may ask.
    async fn answers(&self) -> bool;

    /// Whether it is kept from moving a volume off a node that may still write to it.
    async fn prevents_forced_detach(&self) -> Result<bool, String>;
}

#[tonic::async_trait]
pub trait Power: Send + Sync + 'static {
    async fn read(&self, device: &Device, purpose: Purpose) -> Result<Reading, PowerError>;
    async fn switch(&self, device: &Device, switch: Switch) -> Result<(), SwitchError>;
}

#[tonic::async_trait]
impl Power for Drivers {
    async fn read(&self, device: &Device, purpose: Purpose) -> Result<Reading, PowerError> {
        Self::read(self, &device.level, &device.identity, purpose, clock::deadline(device.deadline)).await
    }

    async fn switch(&self, device: &Device, switch: Switch) -> Result<(), SwitchError> {
        let Device { level, identity, instance, deadline, .. } = device;
        Self::switch(self, level, switch, identity, instance, clock::deadline(*deadline)).await
    }
}
