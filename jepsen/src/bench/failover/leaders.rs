//! Making one host lead both the controller manager and the scheduler, with the others standing by.

use crate::{
    kubernetes::{CONTROLLER_MANAGER, SCHEDULER},
    lab::Unit,
    prelude::*,
};

pub fn move_to(cluster: &Kubernetes, host: &Host) -> Result<()> {
    for component in [CONTROLLER_MANAGER, SCHEDULER] {
        let path = format!("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/{component}");
        let leads = || {
            let lease = cluster.api().get(&path)?;
            anyhow::Ok(lease["spec"]["holderIdentity"].as_str().is_some_and(|id| id.starts_with(&format!("{host}_"))))
        };
        let others: Vec<Unit> = cluster.units(component).into_iter().filter(|unit| unit.host() != host).collect();
        // A host that has just booted may not stand by yet, so all begin afresh.
        others.iter().try_for_each(Unit::kill)?;
        if !leads()? {
            cluster.api().patch(&path, &json!({"spec": {"holderIdentity": ""}}))?;
            wait_until(&format!("{host} to lead {component}"), leads)?;
        }
        for unit in others {
            let before = candidacies(&unit)?;
            unit.start()?;
            wait_until(&format!("{} to stand by", unit.host()), || Ok(candidacies(&unit)? > before))?;
        }
    }
    Ok(())
}

fn candidacies(unit: &Unit) -> Result<usize> {
    Ok(unit.log()?.matches("to acquire leader lease").count())
}
