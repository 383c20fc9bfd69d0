//! The rows of the report, with their targets.

use self::{Target::*, Unit::*};

#[derive(Clone, Copy)]
pub enum Unit {
    Seconds,
    Mib,
    /// Of one core.
    Percent,
    Bytes,
    Count,
    Times,
}

#[derive(Clone, Copy)]
pub enum Target {
    Median(f64),
    Worst(f64),
    /// It is there to compare with.
    Free,
}

/// Its words, its benchmark, and that one's figure.
pub struct Row(pub &'static str, pub &'static str, pub &'static str, pub Unit, pub Target);

/// How much growth still counts as linear, or as flat.
const FLAT: Target = Worst(1.25);

#[rustfmt::skip]
pub const TABLES: &[(&str, &[Row])] = &[
    ("from the fault to the old pod being gone", &[
        Row("power cut, BMC answering (floor 1 s)", "power-cut", "gone", Seconds, Median(1.3)),
        Row("lone hang, fenced by IPMI (floor 5 s)", "hang", "gone", Seconds, Median(5.3)),
        Row("the leader's own host hangs (floor 5 s)", "leader-hang", "gone", Seconds, Median(5.5)),
        Row("no BMC, lease proof (floor 72.5 s)", "lease", "gone", Seconds, Median(73.0)),
        Row("the same at `lease: 5s` (floor 14.7 s)", "short-lease", "gone", Seconds, Median(15.0)),
        Row("power cut, at heartbeat 50 ms (floor 0.1 s)", "fast-power-cut", "gone", Seconds, Median(0.3)),
        Row("hang, at silence 500 ms (floor 0.5 s)", "fast-hang", "gone", Seconds, Median(0.8)),
    ]),
    ("cost and scale", &[
        Row("idle agent: resident", "idle", "agent memory", Mib, Worst(20.0)),
        Row("idle agent: CPU", "idle", "agent cpu", Percent, Worst(0.5)),
        Row("idle agent that is a witness: resident", "idle", "witness memory", Mib, Worst(20.0)),
        Row("idle agent that is a witness: CPU", "idle", "witness cpu", Percent, Worst(0.5)),
        Row("idle coordinator, 10 nodes: resident", "idle", "coordinator memory", Mib, Worst(25.0)),
        Row("the same, less the pages of its program and libraries", "idle", "coordinator own memory", Mib, Free),
        Row("idle coordinator, 10 nodes: CPU", "idle", "coordinator cpu", Percent, Free),
        Row("coordinator under 5,000 agents: CPU", "scale", "coordinator cpu", Percent, Worst(10.0)),
        Row("coordinator under 5,000 agents: resident", "scale", "coordinator memory", Mib, Worst(200.0)),
        Row("coordinator under 500 to 5,000 agents: disk writes", "scale", "coordinator writes", Bytes, Worst(0.0)),
        Row("coordinator under 500 agents: CPU", "scale", "coordinator cpu at 1/10", Percent, Free),
        Row("coordinator under 500 agents: resident", "scale", "coordinator memory at 1/10", Mib, Free),
        Row("witness under 5,000 agents: CPU", "scale", "witness cpu", Percent, Worst(30.0)),
        Row("witness under 5,000 agents: resident", "scale", "witness memory", Mib, Worst(400.0)),
        Row("witness under 500 to 5,000 agents: disk writes", "scale", "witness writes", Bytes, Worst(0.0)),
        Row("witness under 500 agents: CPU", "scale", "witness cpu at 1/10", Percent, Free),
        Row("witness under 500 agents: resident", "scale", "witness memory at 1/10", Mib, Free),
        Row("linear: CPU and memory for each agent, at 5,000 over that at 500", "scale", "growth", Times, FLAT),
        Row("coordinator under 20,000 agents at `heartbeat: 2s`: CPU", "large", "coordinator cpu", Percent, Free),
        Row("the same: resident", "large", "coordinator memory", Mib, Free),
        Row("linear: CPU and memory for each agent, at 20,000 over that at 2,000", "large", "growth", Times, FLAT),
        Row("1,000 agents, 10 minutes, leader changes: false suspicions", "steady", "suspicions", Count, Worst(0.0)),
        Row("the same: longest that a coordinator did not hear an agent", "steady", "longest silence", Seconds, Free),
        Row("the same: lease lapses", "steady", "lapses", Count, Worst(0.0)),
        Row("the same: from killing the leader to the next", "steady", "election", Seconds, Free),
        Row("1,000 agents join at once, until all are armed", "join", "join", Seconds, Worst(30.0)),
        Row("a witness stops, until all are armed under the new panel", "join", "panel", Seconds, Worst(30.0)),
        Row("lease lapses in both", "join", "lapses", Count, Worst(0.0)),
        Row("the join, with every witness real", "join-all", "join", Seconds, Worst(30.0)),
        Row("the change of panel, with every witness real", "join-all", "panel", Seconds, Worst(30.0)),
        Row("lease lapses in both", "join-all", "lapses", Count, Worst(0.0)),
        Row("100 of 1,000 hang at once, at `startGrace: 0s`, until all are fenced", "storm", "all fenced", Seconds, Worst(8.0)),
        Row("110 pods, from the proof until released", "full-node", "release", Seconds, Worst(2.0)),
        Row("CPU and memory exhausted, 10 minutes: lease lapses", "starved", "lapses", Count, Worst(0.0)),
        Row("the same: most of the 5 s lease that was used", "starved", "lease used", Seconds, Free),
        Row("10,000 fences: resident", "churn", "memory", Mib, Free),
        Row("10,000 fences: growth of that", "churn", "memory growth", Times, FLAT),
        Row("10,000 fences: data directory", "churn", "data", Mib, Free),
        Row("10,000 fences: growth of that", "churn", "data growth", Times, FLAT),
        Row("10,000 fences: restart", "churn", "restart", Seconds, Free),
        Row("10,000 fences: growth of that", "churn", "restart growth", Times, FLAT),
    ]),
    ("from a power cut to the replacement's first write", &[
        Row("Picket", "failover", "wrote", Seconds, Free),
        Row("the same, less the kubelet's wait from the pod's binding", "failover", "beyond the kubelet", Seconds, Median(1.5)),
        Row("Picket, with `fastKubelet`", "failover-tuned", "wrote", Seconds, Median(2.0)),
        Row("the same, until the old pod is out of its Service", "failover-tuned", "unserved", Seconds, Median(1.3)),
        Row("the same, to the first write, when the host led the control plane", "failover-leader", "wrote", Seconds, Median(5.0)),
        Row("the out-of-service taint, added at once with no proof", "failover-taint", "wrote", Seconds, Free),
        Row("Picket, which NodeHealthCheck asks too", "nhc-requester", "power cut", Seconds, Free),
        Row("the same from a kubelet's death, which only NodeHealthCheck minds", "nhc-requester", "kubelet died", Seconds, Free),
        Row("medik8s", "medik8s", "wrote", Seconds, Free),
        Row("medik8s, tuned", "medik8s-tuned", "wrote", Seconds, Free),
        Row("Kubernetes alone: replacements that wrote within 7 minutes", "failover-alone", "replaced", Count, Free),
        Row("Kubernetes alone: until the Node is not Ready", "failover-alone", "not ready", Seconds, Free),
        Row("Kubernetes alone: until the pod is Terminating", "failover-alone", "marked", Seconds, Free),
    ]),
    ("from the death of a pair's box to the next write", &[
        Row("power cut: the API", "pair-power-cut", "api", Seconds, Median(10.0)),
        Row("power cut: the database", "pair-power-cut", "database", Seconds, Median(30.0)),
        Row("hang of the box that is not preferred: the API", "pair-hang", "api", Seconds, Median(15.0)),
        Row("the same: the database", "pair-hang", "database", Seconds, Median(30.0)),
    ]),
    ("a confirmed IPMI power-off", &[
        Row("`picket device off`", "ipmi", "picket", Seconds, Worst(0.15)),
        Row("`ipmitool power off`, then `power status`", "ipmi", "ipmitool", Seconds, Free),
        Row("`fence_ipmilan`", "ipmi", "fence_ipmilan", Seconds, Free),
        Row("`fence_ipmilan`, with `power_wait=0`", "ipmi", "fence_ipmilan, no wait", Seconds, Free),
    ]),
];

/// Its words, two benchmarks, the figure that both have, and the most that the first's median may be of the second's.
pub struct Ratio(pub &'static str, pub [&'static str; 2], pub &'static str, pub Unit, pub Option<f64>);

#[rustfmt::skip]
pub const RATIOS: &[Ratio] = &[
    Ratio("medik8s over Picket, at the defaults: the old pod is gone", ["medik8s", "failover"], "gone", Seconds, None),
    Ratio("the same: the first write", ["medik8s", "failover"], "wrote", Seconds, None),
    Ratio("medik8s over Picket, both tuned: the old pod is gone", ["medik8s-tuned", "failover-tuned"], "gone", Seconds, None),
    Ratio("the same: the first write", ["medik8s-tuned", "failover-tuned"], "wrote", Seconds, None),
    Ratio("a coordinator under 5,000 agents, over one of version 0.1.0: CPU", ["scale", "scale-released"], "coordinator cpu", Percent, Some(10.0 / 19.0)),
    Ratio("the same: resident", ["scale", "scale-released"], "coordinator memory", Mib, Some(200.0 / 341.0)),
];

/// The figures that count from the fault, in their order, each with its words.
pub const STEPS: [(&str, &str); 7] = [
    ("condemned", "condemned"),
    ("fenced", "fenced"),
    ("marked", "marked"),
    ("gone", "old pod gone"),
    ("attached", "volume attached"),
    ("in use", "reported in use"),
    ("wrote", "first write"),
];

impl Unit {
    pub fn show(self, value: f64) -> String {
        match self {
            Seconds if value < 0.1 => format!("{value:.3} s"),
            Seconds => format!("{value:.2} s"),
            Mib => format!("{value:.1} MiB"),
            Percent => format!("{value:.2}%"),
            Bytes => format!("{value} B"),
            Count => format!("{value}"),
            Times => format!("{value:.2}x"),
        }
    }
}
