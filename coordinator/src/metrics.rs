//! `/metrics`, `/healthz` and `/readyz`, over plain HTTP. They show names and states, and take no orders.

use std::{fmt, sync::Arc, time::SystemTime};

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header},
    routing::get,
};
use picket_core::state::{self, Event, Kind, Phase};
use picket_proto::clock;
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric, text},
    metrics::{
        MetricType,
        counter::Counter,
        family::Family,
        gauge::ConstGauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};
use tokio::net::TcpListener;

use crate::{
    device_checks::DeviceChecks,
    engine::Engine,
    report::{
        status::{DeviceStatus, NodeStatus, status},
        words::phase_name,
    },
};

/// The encoder does not escape, so a value is only ever a checked name, a number or a word of Picket's own.
type Labels = Vec<(&'static str, String)>;

#[derive(Clone)]
pub struct Metrics {
    registry: Arc<Registry>,
    events: Family<Labels, Counter>,
    proving: Histogram,
    releasing: Histogram,
    engine: Engine,
}

impl Metrics {
    pub fn new(engine: Engine, device_checks: DeviceChecks) -> Self {
        let events = Family::<Labels, Counter>::default();
        // A counter that first appears at 1 has no increase.
        for proof in ["power", "lease", "reboot", "manual"] {
            drop(events.get_or_create(&labels(Kind::Fenced, proof)));
        }
        let [proving, releasing] = [(); 2].map(|()| Histogram::new(exponential_buckets(0.05, 2.0, 14)));
        let mut registry = Registry::with_prefix("picket");
        registry.register("events", "Events applied since this process started", events.clone());
        registry.register("proof_duration_seconds", "From a condemnation to its proof", proving.clone());
        registry.register("release_duration_seconds", "From a proof to its release", releasing.clone());
        registry.register_collector(Box::new(Gauges { engine: engine.clone(), device_checks }));
        Self { registry: Arc::new(registry), events, proving, releasing, engine }
    }

    pub fn count(&self, event: &Event, state: &state::State) {
        // A series for each serial would have no bound.
        let value = event.value.as_deref().filter(|_| event.kind.key() != Some("serial"));
        self.events.get_or_create(&labels(event.kind, value.unwrap_or_default())).inc();
        let node = event.node.as_ref().and_then(|name| state.nodes.get(name));
        let mut incarnations = node.into_iter().flat_map(state::Node::incarnations);
        let Some(incarnation) = incarnations.find(|incarnation| Some(incarnation.epoch) == event.epoch) else { return };
        // A later round's time runs from the same proof, and says nothing of Picket's speed.
        let first_round = incarnation.fence().filter(|fence| fence.release.released_at() == Some(event.time));
        let (histogram, since) = match event.kind {
            Kind::Fenced => (&self.proving, incarnation.condemnation().map(|condemnation| condemnation.at)),
            Kind::Released => (&self.releasing, first_round.map(|fence| fence.at)),
            _ => return,
        };
        if let Some(since) = since {
            histogram.observe(event.time.0.saturating_sub(since.0) as f64 / 1000.0);
        }
    }

    pub async fn serve(self, listener: TcpListener) {
        let page = async |State(metrics): State<Self>| {
            let mut page = String::new();
            let kind = [(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")];
            text::encode(&mut page, &metrics.registry).map(|()| (kind, page)).or(Err(StatusCode::INTERNAL_SERVER_ERROR))
        };
        // Taking the core's lock shows that heartbeats can be answered.
        let alive = async |State(metrics): State<Self>| metrics.engine.read(|_, _| "ok\n");
        let ready = async |State(metrics): State<Self>| {
            let view = metrics.engine.raft().watch().borrow().clone();
            match (view.fatal, view.leader) {
                (Some(_), _) => (StatusCode::SERVICE_UNAVAILABLE, "its storage has failed\n"),
                (_, None) => (StatusCode::SERVICE_UNAVAILABLE, "no leader\n"),
                _ => (StatusCode::OK, "ok\n"),
            }
        };
        let routes =
            Router::new().route("/metrics", get(page)).route("/healthz", get(alive)).route("/readyz", get(ready));
        if let Err(error) = axum::serve(listener, routes.with_state(self)).await {
            tracing::error!("metrics are no longer served: {error}");
        }
    }
}

fn labels(kind: Kind, value: &str) -> Labels {
    vec![("event", kind.name().into()), ("value", value.into())]
}

/// What is read from the state at each scrape.
struct Gauges {
    engine: Engine,
    device_checks: DeviceChecks,
}

impl fmt::Debug for Gauges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Gauges")
    }
}

impl Collector for Gauges {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let (engine, mut page) = (&self.engine, Page(encoder));
        let (raft, progress) = (engine.raft().watch().borrow().clone(), engine.raft().progress());
        let status = status(engine, &self.device_checks, raft.leading.is_some());
        let lost = engine.read(|_, leader| leader.is_some_and(|leader| leader.has_lost_kubernetes(clock::now())));
        let expiry = engine.credentials().expires().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let down = status.coordinators.iter().filter(|member| member.answering == Some(false)).count();
        let witnesses = status.nodes.iter().filter(|node| node.witness && node.is_up()).count();

        page.family("info", "The version", [(vec![("version", env!("CARGO_PKG_VERSION").into())], 1.0)])?;
        page.one("format", "The format that the cluster speaks", status.format)?;
        page.one("leader", "1 on the leader", raft.leading.is_some())?;
        page.one("has_leader", "1 while this coordinator knows of a leader", raft.leader.is_some())?;
        page.one("raft_term", "The Raft term", progress.term as f64)?;
        page.one("raft_applied_index", "The last entry that was applied", progress.applied as f64)?;
        page.one("storage_failed", "1 after a write to the data directory failed", raft.fatal.is_some())?;
        page.one(
            "storage_writing_seconds",
            "How long the current write has taken",
            progress.writing_for.as_secs_f64(),
        )?;
        page.one("coordinators_down", "On the leader, the voters that do not answer", down as f64)?;
        page.one("witnesses", "Seats on the panel", status.witnesses.len() as f64)?;
        page.one("witnesses_up", "Witnesses that are heard", witnesses as f64)?;
        page.one("paused", "1 while the whole cluster is paused", status.pause.is_some())?;
        page.one("observe_only", "1 while the spec says observeOnly", status.observe_only)?;
        page.one("mass_silence", "1 while too many nodes are silent for silence to count", status.guard.is_some())?;
        page.one("kubernetes_lost", "On the leader, 1 while it cannot write to Kubernetes", lost)?;
        let exposed = status.pair.as_ref().is_some_and(|pair| pair.waiting_for.is_some());
        page.one("pair_exposed", "1 while the spec asks for a pair, and it could not lose either box", exposed)?;
        page.one("certificate_expiry_timestamp_seconds", "When its certificate expires", expiry.as_secs() as f64)?;

        let nodes = || status.nodes.iter().filter(|node| !node.retired);
        let phases = [Phase::Admitted, Phase::Condemned, Phase::Fenced, Phase::Releasing, Phase::Released];
        let count = |phase| {
            (vec![("state", phase_name(phase).into())], nodes().filter(|node| node.state == phase).count() as f64)
        };
        page.family("nodes", "Nodes in each state", phases.map(count))?;

        // Per node, only what is out of the ordinary: 5,000 healthy nodes add no series.
        let name = |node: &NodeStatus| ("node", node.name.to_string());
        let mut flag = |metric, help, set: &dyn Fn(&NodeStatus) -> bool| {
            page.family(metric, help, nodes().filter(|node| set(node)).map(|node| (vec![name(node)], 1.0)))
        };
        flag("node_suspect", "It has missed two heartbeats", &|node| node.suspect)?;
        flag("node_failing", "One of its local checks fails", &|node| node.failing.is_some())?;
        flag("node_unprotected", "Only an operator could prove it dead", &|node| status.is_unprotected(node))?;
        flag("node_paused", "Its fencing is paused", &|node| node.pause.is_some())?;
        flag("node_stopped", "Its agent stopped cleanly", &|node| node.stopped)?;
        flag("node_halted", "It ran after its proof", &|node| node.halted)?;
        flag("node_release_waiting", "Its pods stay, for lack of evidence", &|node| node.lacks_evidence)?;
        flag("node_left_off", "It failed too often, and stays off", &|node| node.left_off)?;
        let unwell = nodes().filter(|node| node.state != Phase::Admitted);
        let states = unwell.map(|node| (vec![name(node), ("state", phase_name(node.state).into())], 1.0));
        page.family("node_state", "The state of a node that is not admitted", states)?;
        let held = nodes().filter(|node| !node.left_off);
        let held = held.filter_map(|node| Some((vec![name(node), ("guard", node.guard.as_ref()?.name().into())], 1.0)));
        page.family("node_held", "The guard that keeps it from being condemned", held)?;
        let faults = nodes().flat_map(|node| {
            let fault = move |(level, device): (u32, &DeviceStatus)| {
                Some((vec![name(node), ("level", level.to_string()), ("fault", device.fault()?)], 1.0))
            };
            (1..).zip(&node.devices).filter_map(fault)
        });
        page.family("device_fault", "A level that is unreachable, a mismatch, shared or distrusted", faults)
    }
}

struct Page<'a>(DescriptorEncoder<'a>);

impl Page<'_> {
    fn one(&mut self, name: &str, help: &str, value: impl Into<f64>) -> fmt::Result {
        ConstGauge::new(value.into()).encode(self.0.encode_descriptor(name, help, None, MetricType::Gauge)?)
    }

    fn family(&mut self, name: &str, help: &str, series: impl IntoIterator<Item = (Labels, f64)>) -> fmt::Result {
        let mut metric = self.0.encode_descriptor(name, help, None, MetricType::Gauge)?;
        series.into_iter().try_for_each(|(labels, value)| ConstGauge::new(value).encode(metric.encode_family(&labels)?))
    }
}
