//! Small programs that run on a host, with which the lab tests itself.

use std::{
    fs::OpenOptions,
    io::{BufRead, BufReader, Write},
    net::{SocketAddr, UdpSocket},
    os::unix::net::UnixStream,
    path::PathBuf,
    thread,
};

use anyhow::Result;

use crate::time::{millis, now};

#[derive(clap::Subcommand)]
pub enum Probe {
    /// Sends `name` to every peer ten times a second, and appends "NAME ADDRESS" to `file` for all that it hears.
    Beacon { name: String, port: u16, file: PathBuf, peers: Vec<SocketAddr> },
    /// Sends requests to a simulated watchdog, and prints the answers. With `--pet`, goes on petting it.
    Watchdog {
        socket: PathBuf,
        requests: Vec<String>,
        #[arg(long)]
        pet: bool,
    },
    /// Prints the wall clock and CLOCK_BOOTTIME, in seconds.
    Clocks,
}

impl Probe {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Beacon { name, port, file, peers } => beacon(name, port, file, peers),
            Self::Watchdog { socket, requests, pet } => {
                let mut device = BufReader::new(UnixStream::connect(socket)?);
                let mut ask = |request: &str| -> Result<String> {
                    device.get_mut().write_all(format!("{request}\n").as_bytes())?;
                    let mut answer = String::new();
                    device.read_line(&mut answer)?;
                    Ok(answer)
                };
                for request in requests {
                    print!("{}", ask(&request)?);
                }
                while pet && ask("pet")? == "ok\n" {
                    thread::sleep(millis(200));
                }
                Ok(())
            }
            Self::Clocks => {
                println!("{} {}", std::time::UNIX_EPOCH.elapsed()?.as_secs_f64(), now());
                Ok(())
            }
        }
    }
}

fn beacon(name: String, port: u16, file: PathBuf, peers: Vec<SocketAddr>) -> Result<()> {
    let socket = UdpSocket::bind(("::", port))?;
    let (four, six) = (UdpSocket::bind("0.0.0.0:0")?, UdpSocket::bind("[::]:0")?);
    thread::spawn(move || {
        loop {
            for peer in &peers {
                // A link that is down is what the listener is there to notice.
                let _ = if peer.is_ipv4() { &four } else { &six }.send_to(name.as_bytes(), peer);
            }
            thread::sleep(millis(100));
        }
    });
    let mut file = OpenOptions::new().create(true).append(true).open(file)?;
    let mut buffer = [0; 64];
    loop {
        let (length, from) = socket.recv_from(&mut buffer)?;
        let name = String::from_utf8_lossy(&buffer[..length]);
        file.write_all(format!("{name} {}\n", from.ip().to_canonical()).as_bytes())?;
    }
}
