//! A CSI driver whose volumes are the lab's [`crate::volume::Volume`]s.
//!
//! Like a plain SAN, it never takes a volume away from a host that has it mounted. Only fencing keeps one writer.

use std::{convert::Infallible, fs, future::ready, thread};

use anyhow::Result;
use rustix::mount::{UnmountFlags, mount_bind, unmount};
use serde_json::json;
use tokio_stream::wrappers::UnixListenerStream;
use tonic::{Status, body::Body, server::Grpc, transport::Server};
use tower::service_fn;

use super::{ATTACHMENTS, Api, is_terminating, meta};
use crate::{lab::VOLUMES, time::secs};

pub const DRIVER: &str = "lab.picket.test";
const REGISTRY: &str = "/var/lib/kubelet/plugins_registry";

// The few fields that matter of the kubelet's plugin registration API, and of csi.proto.

#[derive(prost::Message)]
struct PluginInfo {
    #[prost(string, tag = "1")]
    kind: String,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(string, tag = "3")]
    endpoint: String,
    #[prost(string, repeated, tag = "4")]
    versions: Vec<String>,
}

#[derive(prost::Message)]
struct RegistrationStatus {
    #[prost(bool, tag = "1")]
    registered: bool,
    #[prost(string, tag = "2")]
    error: String,
}

#[derive(prost::Message)]
struct NodeInfo {
    #[prost(string, tag = "1")]
    node: String,
}

#[derive(prost::Message)]
struct Publish {
    #[prost(string, tag = "1")]
    volume: String,
    #[prost(string, tag = "4")]
    target: String,
}

#[derive(prost::Message)]
struct Unpublish {
    #[prost(string, tag = "2")]
    target: String,
}

/// The node plugin, which runs on a host and registers itself with the kubelet.
pub fn serve_node(node: String) -> Result<()> {
    // The kubelet sends the socket's path, percent-encoded, as the HTTP/2 authority. That is a valid one only if the
    // slashes come before an `@`.
    let socket = format!("{REGISTRY}/lab@localhost");
    fs::create_dir_all(REGISTRY)?;
    if fs::exists(&socket)? {
        fs::remove_file(&socket)?;
    }
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let incoming = UnixListenerStream::new(tokio::net::UnixListener::bind(&socket)?);
        let service = service_fn(move |request| route(request, node.clone(), socket.clone()));
        Ok(Server::builder().serve_with_incoming(service, incoming).await?)
    })
}

async fn route(call: http::Request<Body>, node: String, socket: String) -> Result<http::Response<Body>, Infallible> {
    let method = call.uri().path().rsplit('/').next().unwrap_or_default().to_owned();
    Ok(match method.as_str() {
        "GetInfo" => {
            let (kind, name, versions) = ("CSIPlugin", DRIVER, vec!["1.0.0".to_owned()]);
            let info = move || PluginInfo {
                kind: kind.into(),
                name: name.into(),
                endpoint: socket.clone(),
                versions: versions.clone(),
            };
            unary(call, move |()| Ok(info())).await
        }
        "NotifyRegistrationStatus" => unary(call, registered).await,
        "NodeGetInfo" => unary(call, move |()| Ok(NodeInfo { node: node.clone() })).await,
        "NodeGetCapabilities" => unary(call, |()| Ok(())).await,
        "NodePublishVolume" => unary(call, publish).await,
        "NodeUnpublishVolume" => unary(call, unpublish).await,
        _ => Status::unimplemented(method).into_http(),
    })
}

async fn unary<In, Out>(call: http::Request<Body>, handle: impl Fn(In) -> Result<Out>) -> http::Response<Body>
where
    In: prost::Message + Default + 'static,
    Out: prost::Message + 'static,
{
    let service = service_fn(move |request: tonic::Request<In>| {
        let answer = handle(request.into_inner());
        ready(answer.map(tonic::Response::new).map_err(|error| Status::internal(format!("{error:#}"))))
    });
    Grpc::new(tonic_prost::ProstCodec::<Out, In>::default()).unary(service, call).await
}

/// A kubelet does not ask a plugin twice, so after a refusal the plugin starts afresh, as node-driver-registrar does.
fn registered(status: RegistrationStatus) -> Result<()> {
    if !status.registered {
        eprintln!("the kubelet refused the plugin: {}", status.error);
        thread::spawn(|| {
            thread::sleep(secs(1));
            std::process::exit(1);
        });
    }
    Ok(())
}

fn publish(Publish { volume, target }: Publish) -> Result<()> {
    fs::create_dir_all(&target)?;
    if !fs::exists(format!("{target}/writes"))? {
        mount_bind(format!("{VOLUMES}/{volume}"), &target)?;
    }
    Ok(())
}

fn unpublish(Unpublish { target }: Unpublish) -> Result<()> {
    if fs::exists(format!("{target}/writes"))? {
        unmount(&target, UnmountFlags::empty())?;
    }
    if fs::exists(&target)? {
        fs::remove_dir(&target)?;
    }
    Ok(())
}

/// Plays external-attacher, for a storage array that answers at once.
pub(super) fn start_attacher(api: &Api) {
    let writer = api.clone();
    api.watch(ATTACHMENTS, move |change, attachment| {
        if change == "DELETED" || attachment["spec"]["attacher"] != DRIVER {
            return;
        }
        let path = format!("{ATTACHMENTS}/{}", meta(attachment, "name"));
        let version = meta(attachment, "resourceVersion");
        // What fails is tried again when the watch starts over.
        let _ = if is_terminating(attachment) {
            writer.patch(&path, &json!({"metadata": {"resourceVersion": version, "finalizers": null}}))
        } else if attachment["metadata"]["finalizers"].is_null() {
            let finalizers = [format!("{DRIVER}/attacher")];
            writer.patch(&path, &json!({"metadata": {"resourceVersion": version, "finalizers": finalizers}}))
        } else if attachment["status"]["attached"] != true {
            writer.patch(&format!("{path}/status"), &json!({"status": {"attached": true}}))
        } else {
            return;
        };
    });
}
