//! Has the agent's certificate renewed, and keeps its list of denied ones in step with the cluster's.

use std::time::Duration;

use picket_proto::{renewal, tls::Credentials};
use tokio::time::sleep;

use crate::{addresses::Roster, node::Node};

pub async fn run(node: Node, credentials: Credentials, roster: Roster) {
    let follow_denials = async {
        loop {
            node.read(|agent| {
                agent
                    .assignment()
                    .into_iter()
                    .for_each(|assignment| credentials.set_denied(&assignment.directory.denied))
            });
            sleep(Duration::from_millis(500)).await;
        }
    };
    let ask = || async { renewal::ask(&credentials, &roster.all()).await };
    tokio::join!(renewal::keep(credentials.clone(), ask), follow_denials);
}
