//! Addresses that hang, connections that fall silent, and sockets that never shake hands.

use std::sync::Arc;

use picket_proto::tls::{self, Role};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{
    io::{AsyncReadExt, copy_bidirectional},
    net::{TcpListener, TcpStream},
    sync::watch,
};

use crate::site::{Server, Site, call, eventually, name};

/// A network to `target`. While its switch is off it passes nothing and closes nothing.
async fn network(target: &str, up: bool) -> (String, watch::Sender<bool>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let (switch, state) = watch::channel(up);
    let target: Arc<str> = target.into();
    tokio::spawn(async move {
        loop {
            let (mut near, _) = listener.accept().await.unwrap();
            let (mut state, target) = (state.clone(), target.clone());
            tokio::spawn(async move {
                let mut far = TcpStream::connect(&*target).await.unwrap();
                tokio::select! {
                    biased;
                    _ = state.wait_for(|up| !up) => {}
                    _ = copy_bidirectional(&mut near, &mut far) => return,
                }
                std::future::pending().await
            });
        }
    });
    (address, switch)
}

#[tokio::test]
async fn a_channel_moves_to_the_network_that_works() {
    let site = Site::new();
    let server = Server::start(site.credentials(Role::Coordinator, "cp")).await;
    let (first, first_switch) = network(&server.address, false).await;
    let (second, second_switch) = network(&server.address, true).await;
    let channel = tls::channel(&site.credentials(Role::Agent, "w"), [first, second], Role::Coordinator, &name("cp"));
    call(&channel).await.unwrap();

    second_switch.send(false).unwrap();
    first_switch.send(true).unwrap();
    // The call has no deadline and the socket stays open, so only a ping can end it.
    eventually(async || call(&channel).await.is_ok()).await;
}

#[tokio::test]
async fn an_error_names_every_address() {
    let site = Site::new();
    let agent = site.credentials(Role::Agent, "w");
    let servers = [Server::start(agent.clone()).await, Server::start(agent.clone()).await];
    let channel = tls::channel(&agent, servers.iter().map(|s| &s.address), Role::Coordinator, &name("cp"));
    let status = call(&channel).await.unwrap_err();
    assert_eq!(status.code(), tonic::Code::Unavailable);
    assert!(servers.iter().all(|server| status.message().contains(&server.address)), "{status}");

    let nowhere = tls::channel(&agent, [""; 0], Role::Coordinator, &name("cp"));
    assert!(call(&nowhere).await.unwrap_err().message().contains("no address"));
}

#[tokio::test]
async fn idle_sockets_lock_no_one_out_and_are_closed() {
    let site = Site::new();
    let server = Server::start(site.credentials(Role::Coordinator, "cp")).await;
    let mut idle = Vec::new();
    // More than the server shakes hands with at once, and two files for each.
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
    for _ in 0..600 {
        idle.push(TcpStream::connect(&server.address).await.unwrap());
    }
    let channel = tls::channel(&site.credentials(Role::Agent, "w"), [&server.address], Role::Coordinator, &name("cp"));
    call(&channel).await.unwrap();
    for mut socket in idle {
        let closed = tokio::time::timeout(std::time::Duration::from_secs(60), socket.read_u8()).await;
        assert!(closed.unwrap().is_err());
    }
}
