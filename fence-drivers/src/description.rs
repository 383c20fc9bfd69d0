//! What devices say of their model and firmware. It only reads, and proves nothing.

use picket_spec::Device;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::{Drivers, Purpose, call::Call};

/// In the device's own words. A cloud's instance and a fence agent tell neither.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Description {
    pub model: Option<String>,
    pub firmware: Option<String>,
}

impl Drivers {
    /// It logs in as a standing check does, so it repeats no login that was refused.
    pub async fn describe(&self, device: &Device, deadline: Instant) -> Result<Description, String> {
        let call = Call::new(&self.0.secrets, Purpose::Routine, None, deadline);
        let mut driver = call.bounded(self.guarded(device, &call)).await.map_err(|fault| fault.cause)?;
        let ask = async {
            driver.observe().await?;
            driver.describe().await
        };
        let answer = call.bounded(ask).await;
        driver.close().await;
        let Description { model, firmware } = answer.map_err(|fault| fault.cause)?;
        let quote = |text: Option<String>| text.map(|text| call.quote(text)).filter(|text| !text.is_empty());
        Ok(Description { model: quote(model), firmware: quote(firmware) })
    }
}
