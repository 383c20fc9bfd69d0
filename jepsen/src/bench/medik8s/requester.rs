//! NodeHealthCheck asks, and Picket fences. By turns a kubelet dies, which only NodeHealthCheck is set to mind, and a host
//! loses power, which Picket has dealt with before it is asked. Each must cost one fence, and leave nothing behind.

use super::{CHECKS, NAMESPACE};
use crate::{
    bench::{
        Bench,
        stage::{numbered, start_picket},
        timeline::{Fence, check_only_condemned},
    },
    kubernetes::{FAST_KUBELET, KUBELET, condition},
    prelude::*,
    scenarios::install_definitions,
};

pub fn run(bench: &Bench) -> Result<()> {
    let lab = &bench.lab;
    let (server, hosts) = (lab.host("api")?, numbered(lab, "n", 2)?);
    let mut plan = KubernetesPlan::new([&server]).with_kubelets(&hosts);
    plan.kubelet_args.push(FAST_KUBELET.into());
    super::tune(&mut plan);
    let cluster = Kubernetes::start(lab, plan)?;
    install_definitions(&cluster)?;
    let spec = json!({"defaults": {"checks": {"nodeReady": false}}});
    let site = start_picket(&cluster, &server, SitePlan::new(&numbered(lab, "c", 3)?, &hosts), true, spec)?;
    cluster.wait_for_nodes(&hosts)?;
    let database = cluster.create_database("db")?;
    let kind = ["picket.dev/v1alpha1", "PicketRemediationTemplate"];
    bench.medik8s.start_checking(&cluster, &server, kind, json!({}), true)?;
    let requests =
        || cluster.api().list(&format!("/apis/picket.dev/v1alpha1/namespaces/{NAMESPACE}/picketremediations"));
    bench.begin()?;

    let mut failed = Vec::new();
    for by_request in [true, false].repeat(bench.settings.samples) {
        site.wait_until_settled(&hosts)?;
        let (victim, old) = cluster.wait_for_database(&database)?;
        let (epoch, since) = (site.epoch(victim.name())?, now());
        failed.push(epoch);
        if by_request { victim.unit(KUBELET).kill() } else { victim.power_cut() }?;
        let write = database.volume.wait_for_write(since, |write| write.writer != old.writer)?;
        bench.record(if by_request { "kubelet died" } else { "power cut" }, write.at - since);
        let (stopped, _) = lab.journal().wait_for_stop(&victim, since)?;
        let reason = if by_request { "requested" } else { "off" };
        Fence::find(&site.events()?, victim.name(), epoch, [reason, "power"], stopped)?;

        wait_until("NodeHealthCheck's request to succeed", || {
            let requests = requests()?;
            let fits = |one: &Value| condition(one, "Succeeded") == Some("True") && one["status"]["epoch"] == epoch;
            ensure!(matches!(&requests[..], [one] if fits(one)), "there are {requests:?}");
            Ok(true)
        })?;
        victim.power_on()?;
        cluster.wait_for_nodes(&hosts)?;
        wait_until("NodeHealthCheck to withdraw it, and to find both nodes healthy", || {
            Ok(requests()?.is_empty() && cluster.api().get(&format!("{CHECKS}/lab"))?["status"]["healthyNodes"] == 2)
        })?;
    }
    database.volume.check_one_writer()?;
    check_only_condemned(&site.events()?, &failed)
}
