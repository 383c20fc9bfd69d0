//! What happens in `picket demo --pair`, in order.

use std::time::Instant;

use anyhow::{Result, bail};
use picket_coordinator::report::status::Status;
use tokio::time::sleep;

use super::{
    machine::Machine,
    story::{Story, WATCH},
};

pub const OPENING: &str = "Two simulated machines, each with a coordinator and a BMC, and no third vote.";

impl Story<'_> {
    pub async fn play_pair(&self) -> Result<()> {
        let [first, second] = &self.site.machines[..] else { bail!("a pair is two machines") };
        self.whole().await?;
        self.move_workload(second, 0).await?;
        sleep(WATCH).await;

        self.voice
            .heading("1. One hangs, and the quorum goes with it. The other switches it off, and goes on alone.")?;
        second.say("hangs");
        self.lose(second, Machine::hang, first, 1).await?;
        self.whole().await?;

        self.voice.heading("2. The other's plug is pulled. Its BMC reads off, so there is nothing to wait for.")?;
        first.say("loses power");
        self.lose(first, Machine::switch_off, second, 2).await?;
        first.switch_on();
        self.whole().await?;
        self.judge(3)
    }

    async fn lose(&self, victim: &Machine, fault: fn(&Machine), survivor: &Machine, turn: usize) -> Result<()> {
        let known = self.events.borrow().len();
        fault(victim);
        self.released(victim, "power", Instant::now(), known).await?;
        self.move_workload(survivor, turn).await?;
        // It comes to nothing if the machine was really switched off.
        victim.end_hang();
        Ok(())
    }

    async fn whole(&self) -> Result<()> {
        let is_whole = |status: &Status| status.pair.as_ref().is_some_and(|pair| pair.waiting_for.is_none());
        self.until("the pair to be whole", self.status_shows(is_whole)).await?;
        self.voice.say("picket", "the pair is whole: either machine could die")
    }
}
