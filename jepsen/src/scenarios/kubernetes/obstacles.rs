//! What gets in the way of a release, all at once. Every pod that can be freed is, and status says what holds the rest.

use std::net::TcpListener;

use super::Rig;
use crate::{
    kubernetes::{PODS, is_terminating, meta},
    prelude::*,
    scenarios::script::*,
};

pub fn run(lab: &Lab) -> Result<()> {
    let [control, c1, c2, c3, n1, n2] = lab.hosts(["control", "c1", "c2", "c3", "n1", "n2"])?;
    let cluster = Kubernetes::start(lab, KubernetesPlan::new([&control]))?;
    cluster.play_node(&n1)?;
    cluster.play_node(&n2)?;
    let rig = &Rig::join(lab, cluster, &control, SitePlan::new([&c1, &c2, &c3], [&n1, &n2]))?;
    let (site, victim) = (&rig.site, Victim::new(&rig.site, &n1)?);
    rig.allow_holds()?;
    let free = rig.bind_pod("free", &n1, json!({"metadata": {"labels": {"inspected": "yes"}}}))?;
    let kept = rig.bind_pod("kept", &n1, json!({"metadata": {"labels": {"hold": "mark"}}}))?;
    let is_gone = |pod: &Value| rig.is_gone(meta(pod, "name"), meta(pod, "uid"));

    // It takes connections and never answers. Its timeout is longer than a read is given.
    let silent = TcpListener::bind((Net::A.switch_ip(), 0))?;
    let webhook = json!({
        "name": "inspector.example.com", "failurePolicy": "Ignore", "timeoutSeconds": 11, "sideEffects": "None",
        "admissionReviewVersions": ["v1"], "clientConfig": {"url": format!("https://{}/", silent.local_addr()?)},
        "objectSelector": {"matchLabels": {"inspected": "yes"}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["DELETE"], "resources": ["pods"]}],
    });
    let configuration = json!({"metadata": {"name": "inspector"}, "webhooks": [webhook]});
    rig.cluster
        .api()
        .create("/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations", &configuration)?;

    let leader = site.leader()?;
    lab.network().partition(&[&[&leader], &[&control]])?;
    n1.power_cut()?;
    wait_until("another coordinator to lead", || Ok(site.leader()? != leader))?;
    victim.wait_for("releasing")?;
    victim.wait_for("released")?;
    ensure!(is_gone(&free)?, "the pod that nothing protects is still there");
    silent.set_nonblocking(true)?;
    silent.accept().context("the webhook was never called")?;

    let names_both =
        |node: &Value| mentions(&node["waitingFor"], "default/kept") && mentions(&node["waitingFor"], "'hold'");
    site.wait_for_node("n1", "the pod and its policy to be named", names_both)?;
    ensure!(rig.cluster.pod("kept")?.is_some_and(|pod| !is_terminating(&pod)), "the protected pod was touched");
    rig.hold(&format!("{PODS}/kept"), None)?;
    wait_until("the protected pod to go", || is_gone(&kept))?;
    rig.check_only_harmed(&[&n1])
}
