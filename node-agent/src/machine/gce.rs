//! A Compute Engine instance's id. Its firmware does not have that, and Google's API has nothing else to know it by.

use std::{
    io::{self, Read, Write},
    net::{Ipv4Addr, SocketAddr, SocketAddrV4, TcpStream},
    time::Duration,
};

pub const PRODUCT: &str = "Google Compute Engine";
pub const METADATA: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::new(169, 254, 169, 254), 80));
/// The server is on the instance's own host, and a watchdog may be waiting for this agent.
const PATIENCE: Duration = Duration::from_millis(300);
const REQUEST: &str =
    "GET /computeMetadata/v1/instance/id HTTP/1.0\r\nHost: metadata.google.internal\r\nMetadata-Flavor: Google\r\n\r\n";

fn ask(server: SocketAddr) -> io::Result<String> {
    let mut stream = TcpStream::connect_timeout(&server, PATIENCE)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.write_all(REQUEST.as_bytes())?;
    let mut reply = String::new();
    stream.take(4096).read_to_string(&mut reply)?;
    Ok(reply)
}

fn id_in(reply: &str) -> Option<u64> {
    let (head, body) = reply.split_once("\r\n\r\n")?;
    let is_googles = head.lines().any(|line| line.eq_ignore_ascii_case("Metadata-Flavor: Google"));
    body.trim().parse().ok().filter(|_| is_googles && head.split(' ').nth(1) == Some("200"))
}

pub fn instance_id(server: SocketAddr) -> Option<String> {
    let id = ask(server).ok().as_deref().and_then(id_in);
    if id.is_none() {
        tracing::warn!("the metadata server gave no instance id, so nothing checks that a gce level is this machine's");
    }
    id.map(|id| id.to_string())
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    const REPLY: &str = "HTTP/1.0 200 OK\r\nMetadata-Flavor: Google\r\n\r\n4520031799277581759";

    #[test]
    fn only_the_metadata_servers_own_answer_is_an_id() {
        assert_eq!(id_in(REPLY), Some(4520031799277581759));
        for (from, to) in [("200", "404"), ("Flavor: Google", "Flavor: other"), ("4520", "<html>")] {
            assert_eq!(id_in(&REPLY.replace(from, to)), None);
        }
    }

    #[test]
    fn it_asks_as_the_server_demands_and_gives_up_on_silence() {
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        assert_eq!(instance_id(server.local_addr().unwrap()), None);
        let mut request = String::new();
        server.accept().unwrap().0.read_to_string(&mut request).unwrap();
        assert!(request.starts_with("GET /computeMetadata/v1/instance/id ") && request.contains("Flavor: Google\r\n"));
    }
}
