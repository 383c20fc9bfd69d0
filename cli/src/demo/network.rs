//! The network: every coordinator and witness is reached through a proxy, so that a machine can be cut off.
//!
//! Everyone is given the same address for a grantor, and everyone calls from 127.0.0.1. So /proc has to tell who is
//! calling, which is asked only during a cut.

use std::{fs, net::SocketAddr};

use anyhow::Result;
use tokio::{
    io,
    net::{TcpListener, TcpSocket, TcpStream},
    sync::watch,
};

use super::machine::Machine;

#[derive(Default)]
pub struct Network {
    cut: watch::Sender<Option<Machine>>,
}

pub struct Port {
    /// What others dial.
    pub public: SocketAddr,
    /// Where its owner listens.
    pub private: SocketAddr,
}

impl Network {
    pub async fn port(&self, owner: &'static str) -> Result<Port> {
        // A socket that is bound and does not listen keeps the port from strangers, and lets its owner take it.
        let reserved = TcpSocket::new_v4()?;
        reserved.set_reuseaddr(true)?;
        reserved.bind(([127, 0, 0, 1], 0).into())?;
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let (public, private, cut) = (listener.local_addr()?, reserved.local_addr()?, self.cut.subscribe());
        tokio::spawn(async move {
            let _reserved = reserved;
            while let Ok((stream, caller)) = listener.accept().await {
                tokio::spawn(Call { owner, caller, public, cut: cut.clone() }.carry(stream, private));
            }
        });
        Ok(Port { public, private })
    }

    pub fn cut_off(&self, machine: &Machine) {
        self.cut.send_replace(Some(machine.clone()));
    }

    pub fn heal(&self) {
        self.cut.send_replace(None);
    }
}

struct Call {
    owner: &'static str,
    caller: SocketAddr,
    public: SocketAddr,
    cut: watch::Receiver<Option<Machine>>,
}

impl Call {
    async fn carry(mut self, mut caller: TcpStream, private: SocketAddr) -> io::Result<()> {
        let mut _callee = None;
        if !self.is_cut().await {
            let callee = _callee.insert(TcpStream::connect(private).await?);
            caller.set_nodelay(true).and(callee.set_nodelay(true))?;
            tokio::select! {
                ended = io::copy_bidirectional(&mut caller, callee) => return ended.map(drop),
                () = async { while self.cut.changed().await.is_ok() && !self.is_cut().await {} } => {}
            }
        }
        // Like a pulled cable, a cut refuses nothing and closes nothing.
        let _ = self.cut.wait_for(Option::is_none).await;
        Ok(())
    }

    async fn is_cut(&mut self) -> bool {
        let Some(machine) = self.cut.borrow_and_update().clone() else { return false };
        if machine.name() == self.owner {
            return true;
        }
        let (agent, from, to) = (machine.agent(), self.caller.port(), self.public.port());
        let lookup = move || {
            // The table is not read atomically. A socket that is never in it has closed, and nothing need be carried.
            let Some(inode) = (0..3).find_map(|_| socket_inode(from, to)) else { return true };
            agent.is_some_and(|agent| holds(agent, inode))
        };
        tokio::task::spawn_blocking(lookup).await.unwrap_or(true)
    }
}

fn socket_inode(from: u16, to: u16) -> Option<u64> {
    let (from, to) = (format!(":{from:04X}"), format!(":{to:04X}"));
    fs::read_to_string("/proc/net/tcp").ok()?.lines().find_map(|line| {
        let [_, local, remote, _, _, _, _, _, _, inode, ..] = line.split_whitespace().collect::<Vec<_>>()[..] else {
            return None;
        };
        inode.parse().ok().filter(|inode| *inode != 0 && local.ends_with(&from) && remote.ends_with(&to))
    })
}

fn holds(process: u32, inode: u64) -> bool {
    let socket = format!("socket:[{inode}]");
    let mut files = fs::read_dir(format!("/proc/{process}/fd")).into_iter().flatten().flatten();
    files.any(|file| fs::read_link(file.path()).is_ok_and(|target| target.as_os_str() == &*socket))
}
