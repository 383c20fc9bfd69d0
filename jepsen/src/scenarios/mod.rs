//! The table of scenarios. To add one, write its function and give it an entry in [`ALL`].

mod certificates;
mod changes;
mod chaos;
mod controls;
mod fencing;
mod helm_install;
mod kubernetes;
mod lab_check;
mod lab_check_kubernetes;
pub(crate) mod pair;
mod qemu_power_cut;
mod qemu_self_test;
mod qemu_watchdog;
mod script;
mod systemd_gate;
mod upgrade;

use anyhow::{Context, Result};

pub(crate) use self::kubernetes::install_definitions;
use self::{Suite::*, Weight::*};
use crate::{lab::Lab, needs::*};

#[rustfmt::skip]
pub const ALL: &[Scenario] = &[
    Scenario { name: "fence-kubernetes", run: kubernetes::release::run, suite: Ci, weight: Medium, needs: &[PICKET, BMC, CONTROL_PLANE],
        about: "a failed host is switched off and its pod freed, also with the leader killed at each step, and with etcd stopped" },
    Scenario { name: "harm-coordinators", run: fencing::outages::coordinators, suite: Ci, weight: Light, needs: &[PICKET, BMC, DISK],
        about: "coordinators that are killed, frozen, restarted or without disks reset nothing; a cut-off node still resets" },
    Scenario { name: "small-two-nodes", run: fencing::small::two_nodes, suite: Ci, weight: Light, needs: &[PICKET, BMC],
        about: "two nodes and a third coordinator survive the loss of any host, with BMCs and without" },
    Scenario { name: "small-three-nodes", run: fencing::small::three_nodes, suite: Ci, weight: Light, needs: &[PICKET, BMC],
        about: "three nodes that run the coordinators too survive the loss of any host, with BMCs and without" },
    Scenario { name: "harm-nodes", run: fencing::outages::nodes, suite: Ci, weight: Light, needs: &[PICKET, BMC],
        about: "a lost network, a short freeze, and agents that are killed or stopped reset nothing" },
    Scenario { name: "boot", run: fencing::boot::run, suite: Ci, weight: Light, needs: &[PICKET, BMC],
        about: "cold starts in any order, the boot gate, the reboot proof, and a name that is forgotten and reused" },
    Scenario { name: "fence-power", run: fencing::proofs::power, suite: Ci, weight: Light, needs: &[PICKET, BMC],
        about: "a minority or a frozen leader switches nothing off, and a BMC that stays on releases nothing" },
    Scenario { name: "maintenance", run: fencing::maintenance::run, suite: Ci, weight: Light, needs: &[PICKET, BMC],
        about: "observe-only, pauses, clean stops and slow reboots hold a fence for as long as they should" },
    Scenario { name: "storms", run: fencing::storms::run, suite: Ci, weight: Light, needs: &[PICKET, BMC],
        about: "most nodes silent is held, a long freeze heals with no power-off, and a lost zone is fenced" },
    Scenario { name: "fence-lease", run: fencing::proofs::lease, suite: Ci, weight: Light, needs: &[PICKET, BMC],
        about: "the lease proof comes after the real stop: with a dead BMC, for two cut off together, and for crashing agents" },
    Scenario { name: "restore", run: fencing::membership::restores, suite: Ci, weight: Light, needs: &[PICKET, BMC],
        about: "the ways back from a lost quorum reset no armed node" },
    Scenario { name: "unhealthy", run: fencing::unhealthy::run, suite: Ci, weight: Light, needs: &[PICKET, BMC],
        about: "a failing check is fenced, the majority guards hold unless forced, and a node that keeps failing is left off" },
    Scenario { name: "fence-devices", run: fencing::devices::run, suite: Ci, weight: Light, needs: &[PICKET, BMC],
        about: "levels go in order, swapped and lying BMCs are caught, and the password shows nowhere" },
    Scenario { name: "membership", run: fencing::membership::changes, suite: Ci, weight: Light, needs: &[PICKET, BMC],
        about: "leadership is handed over, and coordinators are wiped, added and removed" },
    Scenario { name: "harm-clocks", run: fencing::outages::clocks, suite: Ci, weight: Light, needs: &[PICKET, BMC],
        about: "wall clocks that step by an hour reset nothing" },
    Scenario { name: "lab-check", run: lab_check::run, suite: Ci, weight: Light, needs: &[BMC, DISK, &["ipmitool", "busybox"]],
        about: "the lab's own hosts, networks, BMCs, watchdogs, disks and clocks do what they claim" },
    Scenario { name: "lab-check-exit", run: lab_check::stuck, suite: Ci, weight: Light, needs: &[DISK],
        about: "a lab ends cleanly with a host hung and its disk stalled" },
    Scenario { name: "lab-check-kubelets", run: lab_check_kubernetes::kubelets, suite: All, weight: Medium, needs: &[CONTROL_PLANE, KUBELETS],
        about: "the lab's kubelets wait for their gate, and their pods stop with their host and not with them" },
    Scenario { name: "lab-check-kubernetes", run: lab_check_kubernetes::control_plane, suite: All, weight: Heavy, needs: &[CONTROL_PLANE],
        about: "the lab's three-host control plane survives a host, and its played Nodes follow theirs" },
    Scenario { name: "mixed", run: chaos::mixed, suite: Ci, weight: Medium, needs: &[PICKET, BMC, DISK],
        about: "random faults for --time, judged by all four promises; fails if nothing was fenced" },
    Scenario { name: "bad-day", run: chaos::bad_day, suite: Ci, weight: Light, needs: &[PICKET, BMC],
        about: "a switch's reboot, a power dip and a shutdown of the site end raggedly, and harm no machine" },
    Scenario { name: "handicapped-leader", run: chaos::handicapped_leader, suite: All, weight: Light, needs: &[PICKET, BMC],
        about: "a leader that reaches no BMC, and one that nobody can dial, hand over, and a dead node is fenced" },
    Scenario { name: "tied-vote", run: fencing::tie::run, suite: All, weight: Light, needs: &[PICKET, BMC],
        about: "one coordinator's own outage, while another is down, gives no grace to a node that hangs alone" },
    Scenario { name: "departures", run: fencing::departures::run, suite: Ci, weight: Light, needs: &[PICKET, BMC],
        about: "a reboot that ends the quorum, a stop with no quorum, a new name and a removal harm no machine" },
    Scenario { name: "coordinators-down", run: chaos::coordinators_down, suite: All, weight: Light, needs: &[PICKET, BMC],
        about: "with every coordinator down only a node that is cut off resets, and it is released afterwards" },
    Scenario { name: "stalled-leader", run: chaos::stalled_leader, suite: All, weight: Light, needs: &[PICKET, BMC],
        about: "a leader that is paused mid-fence, and woken after the node is back, harms nothing" },
    Scenario { name: "control-dead-watchdog", run: chaos::dead_watchdog, suite: Ci, weight: Light, needs: &[PICKET, BMC],
        about: "a watchdog that never fires: passes only if the checker finds two writers" },
    Scenario { name: "control-timer", run: chaos::timer, suite: Ci, weight: Light, needs: &[PICKET, BMC],
        about: "a release with no fence, and no Kubernetes: passes only if the checkers find it, and two writers" },
    Scenario { name: "joining", run: certificates::joining, suite: Ci, weight: Light, needs: &[PICKET],
        about: "a node joins by token and takes no other's name; a denied certificate is refused everywhere, renewed or not" },
    Scenario { name: "hosts-replaced", run: changes::hosts::run, suite: Ci, weight: Medium, needs: &[PICKET, CONTROL_PLANE],
        about: "membership follows the control-plane hosts as Cluster API replaces them, with no operator and no reset" },
    Scenario { name: "new-addresses", run: changes::addresses::run, suite: Ci, weight: Light, needs: &[PICKET],
        about: "coordinators that get other addresses, one or all at once, are found again with no reset" },
    Scenario { name: "time-away", run: changes::clocks::run, suite: Ci, weight: Light, needs: &[PICKET],
        about: "a box that boots in the past is admitted, and a site that was off for a year renews its certificates" },
    Scenario { name: "new-ca", run: changes::authority::run, suite: Ci, weight: Light, needs: &[PICKET, &["openssl"]],
        about: "the CA is replaced twice with no reset, a node that was off follows, and the old key is of no more use" },
    Scenario { name: "setup", run: changes::setup::run, suite: Ci, weight: Light, needs: &[PICKET],
        about: "one command on each host makes a cluster, from what the first host printed" },
    Scenario { name: "rolling-upgrade", run: upgrade::run, suite: All, weight: Heavy, needs: &[PICKET, RELEASED, BMC],
        about: "from the released build, with armed nodes and fences under way: nothing resets, exits or diverges" },
    Scenario { name: "helm-install", run: helm_install::run, suite: All, weight: Heavy, needs: &[PICKET, BMC, CONTROL_PLANE, KUBELETS, CHART],
        about: "the chart under real systemd, by the manual: access, the spec, a fence on the gate's evidence, reboots with no API, upgrade, uninstall" },
    Scenario { name: "helm-changes", run: helm_install::changes::run, suite: Ci, weight: Heavy, needs: &[PICKET, CONTROL_PLANE, KUBELETS, CHART],
        about: "the chart starts on three labelled nodes; its CA and a coordinator's host are replaced, and it is uninstalled" },
    Scenario { name: "helm-upgrade", run: helm_install::upgrade::run, suite: All, weight: Heavy, needs: &[PICKET, RELEASED, BMC, CONTROL_PLANE, KUBELETS, CHART],
        about: "the released chart upgrades in place, a host with no systemd keeps its pods, and the image's fence agents run" },
    Scenario { name: "helm-pair", run: helm_install::pair::run, suite: All, weight: Heavy, needs: &[PICKET, BMC, CONTROL_PLANE, KUBELETS, CHART],
        about: "two hosts become a pair by the manual, and outlive a pulled plug and a reboot" },
    Scenario { name: "pair-failover", run: pair::failover::run, suite: All, weight: Heavy, needs: &[PICKET, BMC, CONTROL_PLANE, KUBELETS, &["etcdctl"]],
        about: "20 deaths in a pair, on alternating sides and under every leader, need no operator and lose no write" },
    Scenario { name: "pair-split", run: pair::split::run, suite: Ci, weight: Medium, needs: &[PICKET, BMC, CONTROL_PLANE, KUBELETS, &["etcdctl"]],
        about: "the link of a pair is cut: exactly one box is switched off, and it does nothing once it has booted again" },
    Scenario { name: "pair-cold-start", run: pair::cold_start::run, suite: All, weight: Medium, needs: &[PICKET, BMC, CONTROL_PLANE, KUBELETS],
        about: "a pair's site loses power, and comes back with both boxes, with the one that was last alone, or by `confirm`" },
    Scenario { name: "pair-changes", run: pair::changes::run, suite: Ci, weight: Light, needs: &[PICKET, BMC],
        about: "three coordinators become a pair and three again; a shutdown hands over; with no proof the survivor waits" },
    Scenario { name: "control-no-fence", run: controls::no_fence, suite: Ci, weight: Medium, needs: &[CONTROL_PLANE, KUBELETS],
        about: "a release with no fence, on real kubelets: passes only if the checker finds two writers" },
    Scenario { name: "statefulset-failover", run: kubernetes::failover::statefulset, suite: Ci, weight: Medium, needs: &[PICKET, BMC, CONTROL_PLANE, KUBELETS],
        about: "a host loses power: its pod and volume move, and it takes pods again when it returns" },
    Scenario { name: "drill", run: kubernetes::drill::passes, suite: Ci, weight: Medium, needs: &[PICKET, BMC, CONTROL_PLANE, KUBELETS],
        about: "`picket drill` asks first, obeys the guards, passes a sound failover, and cleans up when interrupted too" },
    Scenario { name: "control-drill", run: kubernetes::drill::catches_lies, suite: Ci, weight: Medium, needs: &[PICKET, BMC, CONTROL_PLANE, KUBELETS],
        about: "`picket drill` catches a BMC that lies and a write that is lost, and leaves nothing even if it is killed" },
    Scenario { name: "kubelet-stopped", run: kubernetes::failover::kubelet_stopped, suite: Ci, weight: Medium, needs: &[PICKET, BMC, CONTROL_PLANE, KUBELETS],
        about: "a kubelet stops while its containers write: the host is fenced before the pod moves" },
    Scenario { name: "etcd-down", run: kubernetes::failover::etcd_down, suite: Ci, weight: Heavy, needs: &[PICKET, BMC, CONTROL_PLANE, KUBELETS],
        about: "with etcd out of quorum a hung host is fenced and rebooted, and no healthy one is reset" },
    Scenario { name: "fast-reboot", run: kubernetes::fast_reboot::run, suite: Ci, weight: Medium, needs: &[PICKET, BMC, CONTROL_PLANE, KUBELETS],
        about: "the fenced host boots again in the middle of each release step" },
    Scenario { name: "delete-node", run: kubernetes::failover::delete_node, suite: Ci, weight: Medium, needs: &[PICKET, BMC, CONTROL_PLANE, KUBELETS],
        about: "the Node is deleted, and comes back with its labels under another leader" },
    Scenario { name: "daemonset-returns", run: kubernetes::failover::daemonset, suite: Ci, weight: Medium, needs: &[PICKET, BMC, CONTROL_PLANE, KUBELETS],
        about: "a daemon's pod is removed from a fenced node, and starts afresh when it returns" },
    Scenario { name: "external-remediation", run: kubernetes::remediation::run, suite: Ci, weight: Medium, needs: &[PICKET, BMC, CONTROL_PLANE, KUBELETS],
        about: "requests as NodeHealthCheck and Cluster API make them cause one fence each" },
    Scenario { name: "release-rules", run: kubernetes::rules::run, suite: Ci, weight: Medium, needs: &[PICKET, BMC, CONTROL_PLANE],
        about: "110 pods, those that are spared, Nodes that go, a dead API address and a restore of etcd" },
    Scenario { name: "release-evidence", run: kubernetes::evidence::run, suite: Ci, weight: Medium, needs: &[PICKET, BMC, CONTROL_PLANE],
        about: "with no evidence, or contradicted evidence, a pod stays until an operator confirms; late pods too" },
    Scenario { name: "release-obstacles", run: kubernetes::obstacles::run, suite: Ci, weight: Medium, needs: &[PICKET, BMC, CONTROL_PLANE],
        about: "a leader with no route to the API, a webhook that never answers and a policy that protects one pod" },
    Scenario { name: "release-leases", run: kubernetes::leases::run, suite: Ci, weight: Medium, needs: &[PICKET, BMC, CONTROL_PLANE],
        about: "a dead node's Leases are vacated and no others, and a pod that cannot be deleted leaves its Service" },
    Scenario { name: "forced-detach", run: kubernetes::forced_detach::rules, suite: Ci, weight: Medium, needs: &[PICKET, BMC, CONTROL_PLANE],
        about: "the policy refuses only the detach of a volume in use, and doctor fails with neither it nor the flag" },
    Scenario { name: "forced-detach-timeout", run: kubernetes::forced_detach::timeout, suite: All, weight: Medium, needs: &[PICKET, BMC, CONTROL_PLANE, KUBELETS],
        about: "after six minutes Kubernetes makes two writers with no policy; with it the volume waits for the release" },
    Scenario { name: "qemu-watchdog", run: qemu_watchdog::run, suite: All, weight: Heavy, needs: &[PICKET, GUESTS],
        about: "on real watchdog drivers a failed guest stops before its proof, and a clean stop resets nothing" },
    Scenario { name: "qemu-power-cut", run: qemu_power_cut::run, suite: All, weight: Heavy, needs: &[PICKET, GUESTS],
        about: "a coordinator's guest loses power again and again, and no acknowledged entry or vote is lost" },
    Scenario { name: "systemd-gate", run: systemd_gate::run, suite: All, weight: Heavy, needs: &[PICKET, GUESTS, &["dpkg-deb", "rpmbuild"]],
        about: "the packages under real systemd: the gate holds the kubelet, and reboot, upgrade and removal reset nothing" },
];

pub struct Scenario {
    pub name: &'static str,
    /// One line.
    pub about: &'static str,
    pub suite: Suite,
    pub weight: Weight,
    /// Groups of programs, from [`crate::needs`] or written out. A scenario that lacks one fails, and says which.
    pub needs: &'static [&'static [&'static str]],
    pub run: fn(&Lab) -> Result<()>,
}

/// Each suite includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Suite {
    /// What `make test` runs
    Ci,
    /// Every scenario
    All,
}

/// How much of the machine a scenario takes.
#[derive(Clone, Copy, Debug)]
pub enum Weight {
    /// Mostly waits. Takes one of `--jobs`.
    Light,
    /// Takes two, as one Kubernetes control plane does.
    Medium,
    /// Runs alone.
    Heavy,
}

/// What `bench run` starts for each benchmark. It is in no suite.
const BENCH: Scenario =
    Scenario { name: "bench", run: crate::bench::play, suite: All, weight: Heavy, needs: &[PICKET], about: "" };

pub fn find(name: &str) -> Result<&'static Scenario> {
    let found = ALL.iter().chain([&BENCH]).find(|scenario| scenario.name == name);
    found.with_context(|| format!("no scenario is called {name:?}; `picket-jepsen list` names them"))
}
