//! Finding out which machines a device switches, and whose they are. It only reads, and logs in once.

use std::time::Duration;

use picket_core::power::{Belonging, Identity};
use picket_spec::{Device, device::Url};
use tokio::time::Instant;

use crate::{Drivers, Purpose, call::Call, driver::Found, http, identity};

impl Found {
    /// By the same rule as a fence's own check.
    pub fn is(&self, node: &Identity) -> bool {
        identity::compare(node, &self.identity) == Belonging::Matches
    }
}

impl Drivers {
    /// The machines of a BMC or a hypervisor. A `vm` in `device` is ignored.
    pub async fn discover(&self, device: &Device, patience: Duration) -> Result<Vec<Found>, String> {
        let call = Call::new(&self.0.secrets, Purpose::Routine, None, Instant::now() + patience);
        let mut driver = call.bounded(self.prepare(device, &call)).await.map_err(|fault| fault.cause)?;
        let found = call.bounded(driver.list()).await;
        driver.close().await;
        found.map_err(|fault| fault.cause)
    }

    /// Of the certificate that a server shows. Nothing is sent but the handshake.
    pub async fn fingerprint(&self, url: &Url, patience: Duration) -> Result<String, String> {
        let call = Call::new(&self.0.secrets, Purpose::Routine, None, Instant::now() + patience);
        call.bounded(http::fingerprint(url, &call)).await.map_err(|fault| fault.cause)
    }
}
