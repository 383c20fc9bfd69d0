//! Whatever waits on a timer for a dead node is told at once: those who would lead next, and its Services' clients.

use super::Rig;
use crate::{
    kubernetes::{API_SERVER, PODS, is_terminating, meta, workload::idle_pod},
    prelude::*,
    scenarios::script::*,
};

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";
const UNIQUE: &str = "0c5c2bb1-6f0e-4a52-9d0b-3a4f5e6d7c8b";

pub fn run(lab: &Lab) -> Result<()> {
    let [control, n1, n10] = lab.hosts(["control", "n1", "n10"])?;
    let cluster = Kubernetes::start(lab, KubernetesPlan::new([&control]))?;
    cluster.play_node(&n1)?;
    let kubelet = cluster.play_node(&n10)?;
    let rig = &Rig::join(lab, cluster, &control, SitePlan::new([&control], [&n1, &n10]))?;
    let (site, api) = (&rig.site, rig.cluster.api());
    let mut spec = rig.spec();
    spec["guards"]["maxUnhealthy"] = "100%".into();
    site.apply(&spec)?;
    rig.allow_holds()?;

    rig.bind_pod("web", &n1, json!({"metadata": {"labels": {"app": "web", "hold": "mark"}}}))?;
    let service = json!({"metadata": {"name": "web"}, "spec": {"selector": {"app": "web"}, "ports": [{"port": 80}]}});
    api.create("/api/v1/namespaces/default/services", &service)?;
    wait_until("the pod to be an endpoint", || is_served(rig))?;
    // None can be deleted, so no release is committed. The last has the name of the other host.
    let held = json!({"metadata": {"labels": {"hold": "mark"}}});
    ["operator", "twin", "n10"].into_iter().try_for_each(|name| rig.bind_pod(name, &n1, held.clone()).map(drop))?;
    let mut twin = json!({"metadata": {"name": "twin"}, "spec": idle_pod()});
    twin["spec"]["nodeName"] = "n10".into();
    wait_for("a namesake", || api.create("/api/v1/namespaces/kube-public/pods", &twin).map(Some))?;

    let hold = |name: &str, holder: &str, seconds: u32| {
        let spec = json!({"holderIdentity": holder, "leaseDurationSeconds": seconds});
        api.create(LEASES, &json!({"metadata": {"name": name}, "spec": spec}))
    };
    let dead = [
        hold("manager", &format!("n1_{UNIQUE}"), 15)?,
        hold("vip", "n1", 5)?,
        hold("operator", &format!("operator_{UNIQUE}"), 137)?,
    ];
    let kept = [
        hold("neighbour", &format!("n10_{UNIQUE}"), 15)?,
        hold("twin", &format!("twin_{UNIQUE}"), 15)?,
        hold("reboot-lock", "n1", 3600)?,
    ];
    let check_kept = || {
        kept.iter().try_for_each(|lease| {
            let found = api.get(&format!("{LEASES}/{}", meta(lease, "name")))?;
            ensure!(found == *lease, "a Lease that had to stay was written: {found}");
            Ok(())
        })
    };
    let server = control.unit(API_SERVER);

    part(lab, "the API comes back only after the proof", || {
        let victim = Victim::new(site, &n1)?;
        server.kill()?;
        n1.power_cut()?;
        victim.wait_for_proof("power", &[Cause::PowerCut])?;
        server.start()?;
        for lease in &dead {
            let path = format!("{LEASES}/{}", meta(lease, "name"));
            wait_until(&format!("{path} to be vacated"), || Ok(api.get(&path)?["spec"]["holderIdentity"] == ""))?;
        }
        rig.wait_until_held(&n1, "mark")?;
        let pod = api.get(&format!("{PODS}/web"))?;
        let by_picket = |ready: &Value| ready["status"] == "False" && ready["reason"] == "NodeFenced";
        ensure!(!is_terminating(&pod) && items(&pod["status"]["conditions"]).iter().any(by_picket), "it has {pod}");
        wait_until("the pod to leave its Service", || Ok(!is_served(rig)?))?;
        let heartbeat = api.get("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/n1")?;
        ensure!(heartbeat["spec"]["holderIdentity"] == "n1", "the Node's heartbeat was touched: {heartbeat}");
        check_kept()
    })?;

    part(lab, "a boot that Picket does not hear runs by then", || {
        let victim = Victim::new(site, &n10)?;
        kubelet.set_running(false);
        server.kill()?;
        n10.power_cut()?;
        victim.wait_for_proof("power", &[Cause::PowerCut])?;
        lab.network().partition(&[&[&n10], &[&control]])?;
        n10.power_on()?;
        server.start()?;
        site.wait_for_node("n10", "its release to wait", |node| mentions(&node["waitingFor"], "no power device"))?;
        holds_for(secs(3), "its Leases stay", check_kept)
    })?;
    // An API server refuses everyone for a moment as it starts, so the log is not searched for missing rights.
    lab.journal().check_unharmed(&lab.all_hosts())
}

fn is_served(rig: &Rig) -> Result<bool> {
    let slices = "/apis/discovery.k8s.io/v1/endpointslices?labelSelector=kubernetes.io/service-name%3Dweb";
    let slices = rig.cluster.api().list(slices)?;
    let mut endpoints = slices.iter().flat_map(|slice| items(&slice["endpoints"]));
    Ok(endpoints.any(|endpoint| endpoint["conditions"]["serving"] == true))
}
