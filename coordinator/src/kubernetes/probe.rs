//! Whether this coordinator could talk to Kubernetes if it led.

use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use kube::{Api, api::ListParams};
use tokio::time::sleep;

use super::connection::Connection;

/// Long enough to leave a dead address for another.
const PATIENCE: Duration = Duration::from_secs(5);

pub async fn answers(connection: &Connection) -> bool {
    let (nodes, one) = (Api::<Node>::all(connection.client()), ListParams::default().limit(1));
    let listed = async {
        while nodes.list_metadata(&one).await.is_err() {
            sleep(Duration::from_secs(1)).await;
        }
    };
    tokio::select! {
        () = listed => true,
        () = sleep(PATIENCE) => false,
        () = connection.steer() => false,
    }
}
