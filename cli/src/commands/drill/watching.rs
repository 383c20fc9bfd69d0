//! What the drill listens to while its stages run. Each goes on through any failure, since the drill causes some.

use std::{convert::Infallible, time::Duration};

use futures_util::{AsyncBufReadExt, StreamExt, stream::FuturesUnordered};
use k8s_openapi::api::core::v1::Event;
use kube::{
    Api,
    api::{ListParams, LogParams},
};
use picket_core::names::Name;
use picket_volume::Write;
use tokio::time::sleep;

use super::{
    journal::Journal,
    workload::{POLL, Workload, call},
};
use crate::cluster::{Cluster, Events};

const SELDOM: Duration = Duration::from_secs(2);

/// Picket's events about the node, from the one after `after` on. It ends only if it is refused.
pub async fn events(mut cluster: Cluster, node: &Name, after: Option<u64>, journal: &Journal<'_>) -> anyhow::Error {
    let mut events = Events::new(Some(node), after, true);
    loop {
        match events.next(&mut cluster, journal.ui).await {
            Ok(Some(event)) => {
                let values: String = event.attributes.values().map(|value| format!("{value}: ")).collect();
                journal.add_step(&event.event, values + &event.detail);
            }
            Ok(None) => {}
            Err(error) => return error.context("cannot follow Picket's events"),
        }
    }
}

/// Each pod of the StatefulSet, and the writes that its log acknowledges.
pub async fn writers(workload: &Workload<'_>, journal: &Journal<'_>) -> Infallible {
    let (found, mut news) = tokio::sync::mpsc::unbounded_channel();
    let look = async {
        loop {
            if let Ok(pod) = call(workload.pods().get(&workload.writer_name())).await
                && let Some((uid, node)) = pod.metadata.uid.zip(pod.spec.and_then(|spec| spec.node_name))
                && journal.add_writer(&uid, &node)
            {
                let _ = found.send(uid);
            }
            sleep(POLL).await;
        }
    };
    let follow = async {
        let mut logs = FuturesUnordered::new();
        loop {
            tokio::select! {
                Some(uid) = news.recv() => logs.push(acknowledgements(workload, journal, uid)),
                Some(()) = logs.next() => {}
            }
        }
    };
    tokio::select! {
        never = look => never,
        never = follow => never,
    }
}

/// A log that is open is kept open after its pod was replaced: if it goes on, so does that writer.
async fn acknowledgements(workload: &Workload<'_>, journal: &Journal<'_>, uid: String) {
    let follow = LogParams { follow: true, ..LogParams::default() };
    while journal.writers().last().is_some_and(|writer| writer.uid == uid) {
        match call(workload.pods().log_stream(&workload.writer_name(), &follow)).await {
            Ok(log) => {
                let mut lines = log.lines();
                while let Some(Ok(line)) = lines.next().await {
                    match Write::parse(&line) {
                        Some(write) => journal.acknowledge(write),
                        None => journal.say_once(&format!("the writer says: {line:.200}")),
                    }
                }
            }
            // The log of a pod that is starting is not there yet.
            Err(error) if error.to_string().contains("waiting to start") => {}
            Err(error) => journal.say_once(&format!("the writer's log cannot be read now: {error:#}")),
        }
        sleep(POLL).await;
    }
}

/// Kubernetes' own word on why a claim or a pod does not get on.
pub async fn warnings(workload: &Workload<'_>, journal: &Journal<'_>) -> Infallible {
    let events = Api::<Event>::namespaced(workload.client.clone(), &workload.namespace);
    let names = [workload.name.clone(), workload.writer_name(), workload.reader_name()];
    loop {
        sleep(SELDOM).await;
        for name in &names {
            let selector = ListParams::default().fields(&format!("type=Warning,involvedObject.name={name}"));
            for message in call(events.list(&selector)).await.into_iter().flatten().filter_map(|event| event.message) {
                journal.say_once(&format!("Kubernetes says: {message}"));
            }
        }
    }
}
