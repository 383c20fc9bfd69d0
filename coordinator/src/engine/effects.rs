//! Carrying out what the leader asks for. Each effect gets one reply, in bounded time.

use std::time::Duration;

use picket_core::{
    leader::{Device, Effect, Refused, Reply, Ticket},
    message::{Inquiry, Peer, Testimony},
    names::Name,
    power::{Instance, PowerError, Switch, SwitchError},
    reach::Trial,
};
use picket_fence_drivers::Purpose;
use picket_proto::{
    clock,
    tls::Role,
    v1::{self, grantor_client::GrantorClient},
    wire,
};
use tokio::time::{timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use tonic::{Status, transport::Channel};

use super::Engine;

/// A backstop: each call to the API has a shorter timeout of its own.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(180);
/// Witnesses come and go. Past this many channels, all are dropped and dialled again as needed.
const MOST_CHANNELS: usize = 64;

impl Engine {
    pub(super) async fn carry_out(self, term: u64, over: CancellationToken, ticket: Ticket, effect: Effect) {
        let reply = match effect {
            Effect::Propose(proposal) => {
                let outcome = self.propose(proposal).await;
                Reply::Proposed(outcome.inspect_err(|error| tracing::debug!("a proposal failed: {error}")).ok())
            }
            Effect::Inquire { peer, addresses, inquiry, deadline } => {
                let asked = timeout_at(clock::deadline(deadline), self.inquire(&peer, addresses, inquiry)).await;
                Reply::Testified(asked.ok().and_then(Result::ok))
            }
            Effect::Read { device, routine } => {
                let purpose = if routine { Purpose::Routine } else { Purpose::Fence };
                let began = clock::now();
                let result = self.0.outside.power.read(&device, purpose).await;
                self.note_reading(&device.node, &device.level, began, result.is_ok());
                Reply::Read(result)
            }
            Effect::HandOver { to, why } => {
                tracing::info!("handing over the leadership: {why}");
                if let Err(error) = self.raft().hand_over_to(to).await {
                    tracing::warn!("cannot hand over the leadership: {error}");
                }
                Reply::HandedOver
            }
            Effect::Switch { device, action, switch } => {
                let result = self.switch(term, &device, action, switch).await;
                if let Err(SwitchError { error, .. }) = &result {
                    tracing::warn!(node = %device.node, ?switch, may_land = error.may_land, "{error}");
                }
                Reply::Switched(result)
            }
            Effect::Release { node, step } => Reply::Released(match &self.0.outside.orchestrator {
                Some(orchestrator) => timeout(RELEASE_TIMEOUT, orchestrator.release(&self, term, &node, &step))
                    .await
                    .unwrap_or_else(|_| Err("Kubernetes did not answer in time".into())),
                None => Err("this coordinator has no kubeconfig".into()),
            }),
        };
        let mut core = self.0.shared.lock();
        let refusals = core.leader(term).filter(|_| !over.is_cancelled()).map(|(me, leader)| {
            leader.reply(me, ticket, reply, clock::now());
            leader.take_refusals()
        });
        drop(core);
        for Refused { node, refusal } in refusals.into_iter().flatten() {
            tracing::info!(node = node.as_ref().map(Name::as_str), rule = refusal.rule(), "refused: {refusal}");
        }
        self.0.shared.wake.notify_one();
    }

    pub(super) async fn try_out(self, Trial { ability, device }: Trial) {
        let began = clock::now();
        let worked = match (device, self.orchestrator()) {
            (Some((node, level, identity)), _) => {
                let device =
                    Device { deadline: began + level.timeout(), node, level, identity, instance: Instance::default() };
                self.0.outside.power.read(&device, Purpose::Routine).await.is_ok()
            }
            (None, Some(orchestrator)) => orchestrator.answers().await,
            (None, None) => false,
        };
        self.0.shared.lock().me.tried(ability, began, worked);
    }

    async fn switch(&self, term: u64, device: &Device, action: u64, switch: Switch) -> Result<(), SwitchError> {
        let unsent = |cause: String| PowerError { cause: format!("nothing was sent: {cause}"), may_land: false };
        self.confirm(term).await.map_err(|error| unsent(error.to_string()))?;
        if !self.read(|me, _| me.state.calls_for_action(&device.node, action)) {
            return Err(unsent("the log no longer calls for it".into()).into());
        }
        self.0.outside.power.switch(device, switch).await
    }

    async fn inquire(&self, peer: &Peer, addresses: Vec<String>, inquiry: Inquiry) -> Result<Testimony, Status> {
        if matches!(peer, Peer::Coordinator(name) if name == self.name()) {
            return self.testify(&inquiry).await;
        }
        let mut client = GrantorClient::new(self.channel(peer, addresses)).max_decoding_message_size(wire::MAX_MESSAGE);
        client.inquire(v1::Inquiry::from(inquiry)).await?.into_inner().try_into()
    }

    /// A connection to another coordinator or to a witness, shared by all who ask for it.
    pub fn channel(&self, peer: &Peer, addresses: Vec<String>) -> Channel {
        let mut channels = self.0.channels.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
        if let Some((_, channel)) = channels.get(peer).filter(|(known, _)| *known == addresses) {
            return channel.clone();
        }
        if channels.len() >= MOST_CHANNELS {
            channels.clear();
        }
        let (role, name) = match peer {
            Peer::Coordinator(name) => (Role::Coordinator, name),
            Peer::Witness(name) => (Role::Agent, name),
        };
        let channel = self.0.outside.dial.channel(&addresses, role, name);
        channels.insert(peer.clone(), (addresses, channel.clone()));
        channel
    }
}
