//! Control-plane hosts are replaced as Cluster API does it, with no operator, under armed agents.

use std::fs;

use super::{check_none_condemned, issue_admin_from, shut_down, voters};
use crate::{kubernetes::NODES, prelude::*, scenarios::script::*};

/// Longer than the leader waits for a member whose Node has gone.
const PAST_GONE: u64 = 13;

struct Rig {
    cluster: Kubernetes,
    site: Site,
}

impl Rig {
    /// Its name is not its coordinator's, so only the address ties the two.
    fn create_node(&self, host: &Host) -> Result<()> {
        let metadata = json!({"name": host.name(), "annotations": {"cluster.x-k8s.io/machine": host.name()}});
        let status = json!({"addresses": [{"type": "InternalIP", "address": host.ip()}]});
        self.cluster.api().create(NODES, &json!({"metadata": metadata, "status": status})).map(drop)
    }

    fn delete_node(&self, host: &Host) -> Result<()> {
        self.cluster.api().delete(&format!("{NODES}/{host}"), &json!({})).map(drop)
    }

    fn cordon(&self, host: &Host, cordoned: bool) -> Result<()> {
        self.cluster.patch_node(host, &json!({"spec": {"unschedulable": cordoned}}))
    }

    fn start_coordinator(&self, host: &Host) -> Result<()> {
        Site::picket(&["issue", &Site::bundle(""), "--coordinator", &self.site.member(host)])?;
        host.install(self.site.coordinator_service(host, &Site::coordinator_name(host))?)?;
        host.power_on()
    }

    fn check_voters(&self, hosts: &[&Host]) -> Result<()> {
        let found = voters(&self.site)?;
        let names = found.as_object().into_iter().flat_map(|all| all.keys().cloned());
        ensure!(names.eq(hosts.iter().map(|host| Site::coordinator_name(host))), "the voters are {found}");
        Ok(())
    }

    fn wait_for_voters(&self, hosts: &[&Host]) -> Result<()> {
        wait_for("other voters", || self.check_voters(hosts).map(Some))
    }
}

pub fn run(lab: &Lab) -> Result<()> {
    let [api, c1, c2, c3, c4, c5, c6] = &lab.hosts(["api", "c1", "c2", "c3", "c4", "c5", "c6"])?;
    let nodes = lab.hosts(["n1", "n2", "n3"])?;
    let cluster = Kubernetes::start(lab, KubernetesPlan::new([api]))?;
    let plan = SitePlan { kubeconfig: Some(cluster.picket_kubeconfig(api)?), ..SitePlan::new([c1], &nodes) };
    let rig = Rig { site: Site::start(lab, plan)?, cluster };
    let site = &rig.site;
    rig.create_node(c1)?;
    // The leader calls no node that it has retired, so n1, which has no Node, must remember where to look.
    nodes[1..].iter().try_for_each(|host| rig.cluster.play_node(host).map(drop))?;
    configure(site, &json!({}))?;
    check_armed(site, &nodes)?;

    part(lab, "the only control-plane host is replaced", || {
        rig.create_node(c2)?;
        rig.start_coordinator(c2)?;
        rig.wait_for_voters(&[c1, c2])?;
        rig.cordon(c1, true)?;
        rig.wait_for_voters(&[c2])?;
        rig.cordon(c1, false)?;
        rig.wait_for_voters(&[c1, c2])?;
        rig.cordon(c1, true)?;
        rig.wait_for_voters(&[c2])?;
        c1.power_cut()?;
        rig.delete_node(c1)?;
        issue_admin_from(c2)?;
        check_armed(site, &nodes)
    })?;
    part(lab, "with the founder gone, a worker reboots", || {
        let epoch = shut_down(site, &nodes[0])?;
        nodes[0].power_on()?;
        site.wait_for_return("n1", epoch).map(drop)
    })?;
    part(lab, "only a member that is silent and has lost its Node is removed", || {
        [c3, c4, c6].into_iter().try_for_each(|host| rig.create_node(host))?;
        [c3, c4, c5, c6].into_iter().try_for_each(|host| rig.start_coordinator(host))?;
        rig.wait_for_voters(&[c2, c3, c4, c5, c6])?;
        // An operator's removal must outlast a Node that is there, and a coordinator that runs on.
        site.admin(&["member", "remove", "co-c6", "--yes"])?;
        c5.power_cut()?;
        rig.delete_node(c4)?;
        holds_for(secs(PAST_GONE), "the voters stay", || rig.check_voters(&[c2, c3, c4, c5]))?;
        c5.power_on()?;
        site.wait_for_status("co-c5 to answer", |status| is_answering(status, "co-c5") == Some(true))?;
        c4.power_cut()?;
        rig.wait_for_voters(&[c2, c3, c5])
    })?;
    part(lab, "a host whose Node registers again is a member again", || {
        c4.power_on()?;
        rig.create_node(c4)?;
        rig.wait_for_voters(&[c2, c3, c4, c5])
    })?;
    part(lab, "a host that is installed afresh takes its old place", || {
        let members = site.admin(&["member", "list"])?;
        let old = items(&members["members"]).iter().find(|member| member["name"] == "co-c3").context("no co-c3")?;
        let old = old["id"].to_string();
        site.coordinator(c3).kill()?;
        fs::remove_dir_all(site.data_dir(c3)?)?;
        site.coordinator(c3).start()?;
        wait_until("its old id to go", || Ok(!site.admin(&["member", "list"])?.to_string().contains(&old)))?;
        rig.wait_for_voters(&[c2, c3, c4, c5])
    })?;
    check_armed(site, &nodes)?;
    check_none_condemned(site)?;
    lab.journal().check_unharmed(&nodes[1..])
}
