//! Real Kubernetes beside the lab's own scheduler: each node is a kubelet behind the boot gate, and StatefulSets write to
//! volumes of their own. Its control plane is on a host that no fault is aimed at.

use std::collections::BTreeSet;

use super::{
    history::{Op, What},
    workload::accesses,
};
use crate::{kubernetes::workload::Database, prelude::*};

pub struct Databases {
    cluster: Kubernetes,
    pub kubeconfig: String,
    databases: Vec<Database>,
}

impl Databases {
    /// No kubelet starts until its agent is admitted.
    pub fn start(lab: &Lab, nodes: &[Host]) -> Result<Self> {
        let server = lab.host("api")?;
        let cluster = Kubernetes::start(lab, KubernetesPlan::new([&server]).with_kubelets(nodes).gated())?;
        Ok(Self { kubeconfig: cluster.picket_kubeconfig(&server)?, cluster, databases: Vec::new() })
    }

    /// One for each node, once all are there to take one.
    pub fn create(&mut self, nodes: &[Host]) -> Result<()> {
        self.cluster.wait_for_nodes(nodes)?;
        let create = |number| self.cluster.create_database(&format!("db{number}"));
        self.databases = (1..=nodes.len()).map(create).collect::<Result<_>>()?;
        self.wait_until_well(nodes)
    }

    /// Every Node is Ready with no taint, and every database writes.
    pub fn wait_until_well(&self, nodes: &[Host]) -> Result<()> {
        self.cluster.wait_for_nodes(nodes)?;
        let since = now();
        self.databases.iter().try_for_each(|database| database.volume.wait_for_write(since, |_| true).map(drop))
    }

    /// A pod counts as having been granted its volume when it first writes.
    pub fn history(&self) -> Result<Vec<Op>> {
        let (mut ops, mut writers) = (Vec::new(), BTreeSet::new());
        for database in &self.databases {
            for op in accesses(&database.volume)? {
                if let What::Write(access) = &op.what
                    && writers.insert(access.writer.clone())
                {
                    ops.push(Op { at: op.at, what: What::Grant(access.clone()) });
                }
                ops.push(op);
            }
        }
        Ok(ops)
    }
}
