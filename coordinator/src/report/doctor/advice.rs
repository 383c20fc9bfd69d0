//! What would make a failover faster. Nothing is wrong without it, so it is no finding.

use std::time::Duration;

use picket_core::{coordinator::Coordinator, names::Name};
use picket_spec::duration;
use serde::{Deserialize, Serialize};

/// What `fastKubelet` sets.
const FAST: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Advice {
    /// Stable, for programs.
    pub code: String,
    pub nodes: Vec<Name>,
    pub message: String,
}

pub fn slow_kubelets(me: &Coordinator) -> Option<Advice> {
    let running = me.state.nodes.iter().filter(|(_, node)| node.current.is_running());
    let periods = running.filter_map(|(name, node)| {
        Some((name.clone(), me.observer().heard(node.current.epoch)?.report()?.kubelet_period?))
    });
    let (nodes, periods): (Vec<_>, Vec<_>) = periods.filter(|(_, period)| *period > FAST).unzip();
    let longest = periods.into_iter().max()?;
    let message = format!(
        "a pod that fails over to one of these waits up to {} for the kubelet to report its volume. The chart's \
         `fastKubelet: true`, or PICKET_FAST_KUBELET=true in /etc/picket/agent.env, saves up to {} from the kubelet's \
         next start",
        duration::format(longest),
        duration::format(longest - FAST),
    );
    Some(Advice { code: "slowKubelet".into(), nodes, message })
}
