//! A blocking client for the API, in paths and JSON, with an administrator's rights.

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
    time::Duration,
};

use anyhow::{Result, anyhow, bail};
use futures_util::{AsyncBufReadExt, StreamExt};
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use serde_json::Value;
use tokio::{runtime::Runtime, time::timeout};

use crate::{
    lab::Host,
    time::{millis, secs},
};

/// Uses whichever API server answers.
#[derive(Clone)]
pub struct Api(Arc<Inner>);

struct Inner {
    runtime: Runtime,
    servers: Vec<(Host, Config)>,
    clients: Vec<std::sync::Mutex<(Option<String>, Client)>>,
    /// The server that answered last.
    favourite: AtomicUsize,
}

/// The HTTP status with which the API refused, if that is what `error` is.
pub fn refusal(error: &anyhow::Error) -> Option<u16> {
    match error.downcast_ref() {
        Some(kube::Error::Api(status)) => Some(status.code),
        _ => None,
    }
}

impl Api {
    /// Takes each API server's host, and the path of a kubeconfig for it.
    pub(super) fn new(kubeconfigs: Vec<(Host, String)>) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let (mut servers, mut clients) = (Vec::new(), Vec::new());
        for (host, path) in kubeconfigs {
            let options = KubeConfigOptions::default();
            let mut config =
                runtime.block_on(Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options))?;
            config.connect_timeout = Some(secs(5));
            config.default_retry = false;
            clients.push((None, runtime.block_on(async { Client::try_from(config.clone()) })?).into());
            servers.push((host, config));
        }
        Ok(Self(Arc::new(Inner { runtime, servers, clients, favourite: AtomicUsize::new(0) })))
    }

    pub fn get(&self, path: &str) -> Result<Value> {
        self.call("GET", path, "json", None)
    }

    /// `None` if there is no such object.
    pub fn find(&self, path: &str) -> Result<Option<Value>> {
        unless(404, self.get(path))
    }

    pub fn list(&self, path: &str) -> Result<Vec<Value>> {
        Ok(self.get(path)?["items"].as_array().cloned().unwrap_or_default())
    }

    pub fn create(&self, path: &str, object: &Value) -> Result<Value> {
        self.call("POST", path, "json", Some(object))
    }

    /// `None` if it was there already.
    pub fn ensure(&self, path: &str, object: &Value) -> Result<Option<Value>> {
        unless(409, self.create(path, object))
    }

    /// A JSON merge patch: lists are replaced whole.
    pub fn patch(&self, path: &str, patch: &Value) -> Result<Value> {
        self.call("PATCH", path, "merge-patch+json", Some(patch))
    }

    /// A strategic merge patch: conditions, for one, are merged by type.
    pub fn merge(&self, path: &str, patch: &Value) -> Result<Value> {
        self.call("PATCH", path, "strategic-merge-patch+json", Some(patch))
    }

    /// `options` are DeleteOptions. `None` if there was no such object.
    pub fn delete(&self, path: &str, options: &Value) -> Result<Option<Value>> {
        unless(404, self.call("DELETE", path, "json", Some(options)))
    }

    /// Calls `seen`, on a thread of its own and for as long as the lab lives, with the type and the object of each
    /// change under `path`. Every few seconds it starts over, with an `ADDED` for each object that exists.
    pub fn watch(&self, path: &str, mut seen: impl FnMut(&str, &Value) + Send + 'static) {
        let api = self.clone();
        let path = format!("{path}{}watch=1&resourceVersion=0", if path.contains('?') { '&' } else { '?' });
        thread::spawn(move || {
            loop {
                // The API being down is part of many scenarios.
                let _ = api.watch_a_while(&path, &mut seen);
                thread::sleep(millis(100));
            }
        });
    }

    pub(super) fn is_ready(&self, server: usize) -> Result<bool> {
        let (client, request) = (self.client(server)?, http::Request::get("/readyz").body(Vec::new())?);
        Ok(self.0.runtime.block_on(async { timeout(secs(10), client.request_text(request)).await })?? == "ok")
    }

    /// The host of an API server that should answer.
    pub(super) fn server(&self) -> Result<&Host> {
        Ok(&self.0.servers[self.candidates().next().ok_or_else(|| anyhow!("no API server is up"))?].0)
    }

    fn watch_a_while(&self, path: &str, seen: &mut impl FnMut(&str, &Value)) -> Result<()> {
        let Some(server) = self.candidates().next() else { bail!("no API server is up") };
        let (client, runtime) = (self.client(server)?, &self.0.runtime);
        let (request, end) = (http::Request::get(path).body(Vec::new())?, tokio::time::Instant::now() + secs(5));
        let opened = runtime.block_on(async { tokio::time::timeout_at(end, client.request_stream(request)).await });
        let Ok(Ok(stream)) = opened else {
            // A server may run and never answer, as it does while its etcd has no quorum.
            let next = (server + 1) % self.0.servers.len();
            self.0.favourite.store(next, Ordering::Relaxed);
            bail!("the API server opened no watch");
        };
        let mut lines = pin!(stream.lines());
        while let Some(line) = runtime.block_on(async { tokio::time::timeout_at(end, lines.next()).await })? {
            let change: Value = serde_json::from_str(&line?)?;
            match change["type"].as_str() {
                Some(kind @ ("ADDED" | "MODIFIED" | "DELETED")) => seen(kind, &change["object"]),
                _ => break,
            }
        }
        Ok(())
    }

    fn candidates(&self) -> impl Iterator<Item = usize> {
        let (first, count) = (self.0.favourite.load(Ordering::Relaxed), self.0.servers.len());
        (first..first + count).map(move |index| index % count).filter(|&index| {
            let host = &self.0.servers[index].0;
            host.is_up() && !host.lab().network().is_cut(host) && host.unit(super::API_SERVER).is_running()
        })
    }

    /// A new one for each boot, since connections to the last boot died without a word.
    fn client(&self, server: usize) -> Result<Client> {
        let (host, config) = &self.0.servers[server];
        let (boot, mut client) = (host.boot_id(), crate::lab::lock(&self.0.clients[server]));
        if client.0 != boot {
            *client = (boot, self.0.runtime.block_on(async { Client::try_from(config.clone()) })?);
        }
        Ok(client.1.clone())
    }

    fn call(&self, method: &str, path: &str, kind: &str, body: Option<&Value>) -> Result<Value> {
        let mut failure = anyhow!("no API server is up");
        for server in self.candidates() {
            failure = match self.send(server, request(method, path, kind, body)?, secs(30)) {
                Ok(answer) => {
                    self.0.favourite.store(server, Ordering::Relaxed);
                    return Ok(answer);
                }
                Err(error) => error,
            };
            if refusal(&failure).is_some_and(|code| code < 500) {
                break;
            }
        }
        Err(failure.context(format!("{method} {path}")))
    }

    /// One try, at the API server on `host`.
    pub(super) fn call_on(
        &self,
        host: &Host,
        method: &str,
        path: &str,
        body: Option<&Value>,
        patience: Duration,
    ) -> Result<Value> {
        let server = self.candidates().find(|server| self.0.servers[*server].0 == *host);
        self.send(server.ok_or_else(|| anyhow!("it is down"))?, request(method, path, "json", body)?, patience)
    }

    fn send(&self, server: usize, request: http::Request<Vec<u8>>, patience: Duration) -> Result<Value> {
        let client = self.client(server)?;
        Ok(self.0.runtime.block_on(async { timeout(patience, client.request(request)).await })??)
    }
}

fn request(method: &str, path: &str, kind: &str, body: Option<&Value>) -> Result<http::Request<Vec<u8>>> {
    let request = http::Request::builder().method(method).uri(path);
    let request = request.header("content-type", format!("application/{kind}"));
    Ok(request.body(body.map(Value::to_string).unwrap_or_default().into_bytes())?)
}

fn unless(code: u16, answer: Result<Value>) -> Result<Option<Value>> {
    match answer {
        Err(error) if refusal(&error) == Some(code) => Ok(None),
        answer => answer.map(Some),
    }
}
