//! The chart under a managed control plane, while the site changes.

use super::{
    desk::{Desk, commands},
    stage,
};
use crate::prelude::*;

pub fn run(lab: &Lab) -> Result<()> {
    let outcome = play(lab);
    crate::kubernetes::keep_pod_logs(lab).and(outcome)
}

fn play(lab: &Lab) -> Result<()> {
    let [api, a, b, old, new] = &lab.hosts(["api", "a", "b", "old", "new"])?;
    let desk = Desk::new(api)?;
    [a, b, old, new].into_iter().try_for_each(stage::give_systemd)?;
    let [build, import] = commands("The image")?;
    desk.follow(build)?;
    let cluster = stage::start(&desk, api, &[a, b, old], import)?;
    let wait_for_voters = |names: [&str; 3]| {
        desk.wait_for_status("", &format!("the voters to be {names:?}"), |status| {
            let members = items(&status["coordinators"]);
            let votes = |name| members.iter().any(|member| member["name"] == name && member["voter"] == true);
            members.len() == 3 && names.into_iter().all(votes)
        })
    };

    // A busy machine must not get a healthy host reset.
    let install = commands::<2>("Install")?[0].trim();
    desk.follow(&format!("{install} --set spec.timing.silence=15s,spec.timing.watchdog=10s,fastKubelet=true"))?;
    desk.follow("kubectl label node a b old node-restriction.kubernetes.io/picket=")?;
    desk.wait_for_armed("", &[a, b, old], true)?;
    wait_for_voters(["a", "b", "old"])?;

    let wait_for_slow_kubelets = |names: Value| {
        wait_until(&format!("doctor to advise on the kubelets of {names}"), || {
            let diagnosis: Value = serde_json::from_str(&desk.sh("kubectl picket doctor -o json || true")?)?;
            ensure!(diagnosis["advice"][0]["nodes"] == names, "it advises {}", diagnosis["advice"]);
            Ok(true)
        })
    };
    wait_for_slow_kubelets(json!(["a", "b", "old"]))?;
    a.sh("printf '[Service]\\nEnvironment=KUBELET_EXTRA_ARGS=--max-pods=77\\n' >/etc/systemd/system/kubelet.service.d/own.conf
        systemctl daemon-reload && systemctl restart kubelet && systemctl restart kubelet")?;
    wait_for("the kubelet to have the flag once, and its own too", || {
        a.sh("cat /proc/$(systemctl show --value -p MainPID kubelet)/cmdline | tr '\\0' ' ' |
            grep -E -e '--node-ip=[^ ]* --node-status-update-frequency=1s --max-pods=77 $'")
            .map(Some)
    })?;

    let key = || desk.sh("kubectl -n kube-system get secret picket-ca -o 'jsonpath={.data.ca-key\\.pem}'");
    let first_key = key()?;
    desk.follow("kubectl picket certificate replace-ca --yes")?;
    wait_until("the Secret to hold only the new CA", || {
        let trusted = desk.sh("kubectl -n kube-system get configmap picket-cluster -o 'jsonpath={.data.ca\\.pem}'")?;
        Ok(key()? != first_key && trusted.matches("BEGIN CERTIFICATE").count() == 1)
    })?;

    lab.note("a new host takes the place of a founder, as under Cluster API");
    cluster.add_kubelet(new)?;
    cluster.wait_for_nodes([new])?;
    desk.follow("kubectl label node new node-restriction.kubernetes.io/picket=")?;
    desk.wait_for_armed("", &[new], true)?;
    desk.wait_for_status("", "the new coordinator to answer", |status| is_answering(status, "new") == Some(true))?;
    lab.journal().check_unharmed([old])?;
    old.set_auto_boot(false);
    let since = now();
    old.reboot()?;
    lab.journal().wait_for_stop(old, since)?;
    desk.follow("kubectl delete node old")?;
    wait_for_voters(["a", "b", "new"])?;
    wait_until("the ConfigMap to name the present members", || {
        let listed =
            desk.sh("kubectl -n kube-system get configmap picket-cluster -o 'jsonpath={.data.cluster\\.json}'")?;
        Ok(listed.contains("\"new\"") && !listed.contains("\"old\""))
    })?;

    wait_for_slow_kubelets(json!(["b", "new"]))?;

    desk.follow(commands::<1>("Uninstall")?[0])?;
    stage::check_removed(&cluster, &[a, b, new])?;
    lab.journal().check_unharmed([a, b, new])
}
