//! What happens in the plain demo, in order.

use std::time::Instant;

use anyhow::{Result, bail};
use picket_coordinator::report::status::Status;
use picket_core::state::Phase;
use tokio::time::sleep;

use super::{
    story::{Story, WATCH, poll},
    volume,
};

pub const OPENING: &str =
    "Three coordinators watch three simulated machines. node-1 has a BMC; node-2 and node-3 have only a watchdog.";

impl Story<'_> {
    pub async fn play_fences(&self, without_proof: bool) -> Result<()> {
        let ([first, second, third], voice) = (&self.site.machines[..], self.voice) else {
            bail!("it takes three machines")
        };
        self.protected().await?;
        self.move_workload(first, 0).await?;
        sleep(WATCH).await;

        if without_proof {
            self.stage.run("pause node-1 --for 1h --yes --bundle pki/admin").await?;
        }
        voice.heading("1. A machine hangs. Nobody can tell whether it is dead, or about to write again.")?;
        first.hang();
        first.say("hangs");
        let (fault, known) = (Instant::now(), self.events.borrow().len());
        if without_proof {
            sleep(WATCH * 4).await;
            voice.say("scheduler", "has waited 2 s, and takes node-1 for dead without a proof")?;
        } else {
            self.released(first, "power", fault, known).await?;
        }
        self.move_workload(second, 1).await?;
        // At the worst moment. It comes to nothing if the machine was really switched off.
        first.end_hang();
        if without_proof {
            first.say("wakes up");
            self.until(
                "node-1 to write again",
                poll(|| volume::read(self.stage.dir()).is_ok_and(|runs| runs.len() > 2)),
            )
            .await?;
            return self.judge(2);
        }
        self.event(first, "admitted", known).await?;
        self.protected().await?;

        voice.heading("2. A machine with no BMC is cut off. It still reaches the shared file, and goes on writing.")?;
        self.site.network.cut_off(second);
        second.say("loses its network, and so cannot renew its lease");
        let (fault, known) = (Instant::now(), self.events.borrow().len());
        self.released(second, "lease", fault, known).await?;
        self.move_workload(third, 2).await?;
        self.site.network.heal();
        second.say("has its network back");
        self.event(second, "admitted", known).await?;
        sleep(WATCH).await;
        self.judge(3)
    }

    async fn protected(&self) -> Result<()> {
        let all = self.site.machines.len();
        let ready = |status: &Status| {
            let fit = status
                .nodes
                .iter()
                .filter(|node| node.state == Phase::Admitted && node.settled && !node.proofs.is_empty());
            fit.count() == all && status.witnesses.len() == all
        };
        self.until("every machine to be admitted, with a proof at hand", self.status_shows(ready)).await
    }
}
