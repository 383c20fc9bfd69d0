//! The built-in checks. The caller bounds their time.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::Path,
};

use http::{Uri, uri::PathAndQuery};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpStream, UnixStream},
};
use tonic::{Request, client::Grpc, transport::Endpoint};
use tonic_prost::ProstCodec;

use super::Outcome;

pub async fn kubelet(url: &str) -> Outcome {
    let get = async {
        let uri: Uri = url.parse().map_err(io::Error::other)?;
        let authority = uri.authority().ok_or(io::ErrorKind::InvalidInput)?;
        let host = authority.host().trim_matches(['[', ']']);
        let mut stream = TcpStream::connect((host, uri.port_u16().unwrap_or(80))).await?;
        let path = uri.path_and_query().map_or("/", PathAndQuery::as_str);
        stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: {authority}\r\n\r\n").as_bytes()).await?;
        let mut status = String::new();
        BufReader::new(stream.take(1024)).read_line(&mut status).await?;
        io::Result::Ok(status)
    };
    let status = get.await.map_err(|error| format!("{url}: {error}"))?;
    match status.split_whitespace().collect::<Vec<_>>()[..] {
        [version, code, ..] if version.starts_with("HTTP/") && code.len() == 3 && code.starts_with('2') => Ok(()),
        _ => Err(format!("{url} answered {:?}", status.trim())),
    }
}

/// A stopped runtime's socket still accepts connections, so this makes CRI's cheapest call. The empty message stands
/// for both its request, whose one field is optional, and its answer.
pub async fn runtime(socket: &str) -> Outcome {
    let failed = |why: &dyn std::fmt::Display| format!("{socket}: {why}");
    let mut stream = Some(UnixStream::connect(socket).await.map_err(|error| failed(&error))?);
    let connector = tower::service_fn(move |_| {
        std::future::ready(stream.take().map(TokioIo::new).ok_or(io::Error::from(io::ErrorKind::ConnectionReset)))
    });
    let channel = Endpoint::from_static("http://localhost").connect_with_connector(connector).await;
    let mut client = Grpc::new(channel.map_err(|error| failed(&error))?);
    client.ready().await.map_err(|error| failed(&error))?;
    let version = PathAndQuery::from_static("/runtime.v1.RuntimeService/Version");
    let answer = client.unary(Request::new(()), version, ProstCodec::<(), ()>::default()).await;
    answer.map(drop).map_err(|status| failed(&format_args!("{:?} {}", status.code(), status.message())))
}

pub fn disk(dir: &Path) -> Outcome {
    let path = dir.join(".picket-check");
    // A new file, so that a link that someone planted is never written through.
    let _ = fs::remove_file(&path);
    let written =
        File::create_new(&path).and_then(|mut file| file.write_all(b"picket\n").and_then(|()| file.sync_all()));
    written.and(fs::remove_file(&path)).map_err(|error| format!("cannot write in {}: {error}", dir.display()))
}
