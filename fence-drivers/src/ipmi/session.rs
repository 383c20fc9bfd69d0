//! One RMCP+ session over UDP: opening it, retransmitting, and closing it.

use std::{
    net::SocketAddr,
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use tokio::{
    net::UdpSocket,
    time::{Instant, timeout},
};

use super::{
    packet::{self, Command, Reply},
    rakp::{Handshake, Keys, Suite},
};
use crate::{
    call::Call,
    driver::{Fault, Kind},
};

const GET_CAPABILITIES: Command = Command { function: 6, code: 0x38 };
const SET_PRIVILEGE: Command = Command { function: 6, code: 0x3b };
const CLOSE_SESSION: Command = Command { function: 6, code: 0x3c };
pub const CHASSIS_CONTROL: Command = Command { function: 0, code: 2 };

/// Payload types. The answer to each is the next one up.
const OPEN_SESSION: u8 = 0x10;
const RAKP_1: u8 = 0x12;
const RAKP_3: u8 = 0x14;
const STATUS_BAD_CODE: u8 = 0x0f;

/// How long each transmission waits for its answer, in milliseconds.
const PATIENCE: &[u64] = &[500, 1000, 2000, 4000];
/// A repeated step of the handshake voids the answer to the one before, so those wait longer from the start.
const HANDSHAKE_PATIENCE: &[u64] = &[1000, 2000, 4000];
/// Requests are numbered in six bits. A session ends before they wrap, so no late reply can pass for a fresh one.
const LAST_REQUEST: u8 = 60;

pub struct Account<'a> {
    pub username: &'a [u8],
    pub password: &'a [u8],
    pub privilege: u8,
}

/// A socket that hears only one BMC.
struct Link<'a> {
    socket: UdpSocket,
    call: &'a Call<'a>,
}

fn network(error: std::io::Error) -> Fault {
    Fault::unreachable(format!("cannot reach the BMC: {error}"))
}

fn random<const N: usize>() -> Result<[u8; N], Fault> {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).map_err(|_| Fault::unreachable("this host gives no random numbers"))?;
    Ok(bytes)
}

/// A refusal names nothing but its tag. So tags are counted, and never zero, lest a late one pass for a fresh one.
fn next_tag() -> u8 {
    static STEPS: AtomicUsize = AtomicUsize::new(0);
    (STEPS.fetch_add(1, Ordering::Relaxed) % 255) as u8 + 1
}

impl Link<'_> {
    /// Sends once, and waits for a packet that `accept` takes. Every other packet is dropped.
    async fn exchange<T>(
        &self,
        packet: &[u8],
        is_command: bool,
        patience: u64,
        accept: impl Fn(&[u8]) -> Option<T>,
    ) -> Result<Option<T>, Fault> {
        self.socket.writable().await.map_err(network)?;
        self.call.may_send(is_command)?;
        self.socket.try_send(packet).map_err(network)?;
        let answer = async {
            let mut buffer = [0; 1024];
            loop {
                let length = self.socket.recv(&mut buffer).await.map_err(network)?;
                if let Some(answer) = accept(&buffer[..length]) {
                    return Ok(answer);
                }
            }
        };
        timeout(Duration::from_millis(patience), answer).await.ok().transpose()
    }

    /// Needs no account, so it tells a BMC that is not there from one that ignores a suite or a name.
    async fn greet(&self, privilege: u8) -> Result<(), Fault> {
        let request = packet::sessionless(&packet::request(GET_CAPABILITIES, 0, &[0x8e, privilege]));
        let accept = |packet: &[u8]| packet::reply(packet::open_sessionless(packet)?, GET_CAPABILITIES, 0);
        for patience in PATIENCE {
            if self.exchange(&request, false, *patience, accept).await?.is_some() {
                return Ok(());
            }
        }
        Err(Fault::unreachable("the BMC does not answer: check its address, and that IPMI over LAN is on"))
    }

    /// One step of the handshake. The answer's status, and its message.
    async fn step(&self, kind: u8, second: u8, message: &[u8], console: [u8; 4], tries: usize) -> StepResult {
        for patience in HANDSHAKE_PATIENCE.iter().take(tries) {
            let tag = next_tag();
            let request = packet::plain(kind, &[&[tag, second, 0, 0], message].concat());
            let accept = |packet: &[u8]| match packet::open_plain(packet, kind + 1)? {
                [echo, 0, _, _, message @ ..] if *echo == tag && message.starts_with(&console) => {
                    Some((0, message.to_vec()))
                }
                // An error may be cut short after its status, and OpenBMC leaves the tag of one at zero.
                [echo, status @ 1..=0xff, ..] if *echo == tag || *echo == 0 => Some((*status, Vec::new())),
                _ => None,
            };
            if let Some(answer) = self.exchange(&request, false, *patience, accept).await? {
                return Ok(Some(answer));
            }
        }
        Ok(None)
    }

    async fn handshake(&self, suite: Suite, allowed: &[Suite], account: &Account<'_>) -> Result<Outcome, Fault> {
        let &Account { username, password, privilege } = account;
        let console = (u32::from_le_bytes(random()?) | 1).to_le_bytes();
        // Some BMCs meet a suite that they lack with silence.
        let tries = if allowed.last() == Some(&suite) { HANDSHAKE_PATIENCE.len() } else { 2 };
        let opened = match self.step(OPEN_SESSION, privilege, &suite.open_request(console), console, tries).await? {
            Some((0, message)) => Suite::open_response(&message).filter(|(_, chosen)| allowed.contains(chosen)),
            // Some BMCs say this of a suite that they lack, so the next is still worth a try.
            Some((status @ (0x01 | 0x09..=0x0b), _)) => return Ok(Outcome::Declined(Some(rejection(status)))),
            _ => None,
        };
        let Some((bmc, suite)) = opened else { return Ok(Outcome::Declined(None)) };

        let handshake = Handshake { suite, console, bmc, nonce: random()?, privilege, username, password };
        let second = self.login_step(RAKP_1, &handshake.first(), console).await?;
        let Some(agreed) = handshake.second(&second) else {
            // This frees the half-open session, of which a BMC has few.
            self.call.may_send(false)?;
            let _ = self.socket.try_send(&packet::plain(RAKP_3, &[[0, STATUS_BAD_CODE, 0, 0], bmc].concat()));
            return Err(Fault::bad_login("the BMC has another password for this user: check passwordFile"));
        };
        if !agreed.confirmed_by(&self.login_step(RAKP_3, &agreed.third, console).await?) {
            return Err(Fault::refused("the BMC made other session keys: clear its BMC key (Kg), or use an agent"));
        }
        Ok(Outcome::Opened(Opened { console, bmc, keys: agreed.keys }))
    }

    async fn login_step(&self, kind: u8, message: &[u8], console: [u8; 4]) -> Result<Vec<u8>, Fault> {
        match self.step(kind, 0, message, console, HANDSHAKE_PATIENCE.len()).await? {
            Some((0, message)) => Ok(message),
            Some((status, _)) => Err(rejection(status)),
            None => Err(Fault::unreachable("the BMC fell silent during the login: check the username")),
        }
    }
}

enum Outcome {
    Opened(Opened),
    /// The BMC does not take this suite. It has been told no name, so no failed login is counted.
    Declined(Option<Fault>),
}

type StepResult = Result<Option<(u8, Vec<u8>)>, Fault>;

/// Table 13-15.
fn rejection(status: u8) -> Fault {
    match status {
        0x01 | 0x0b => Fault::new(Kind::Busy(Duration::from_millis(500)), "the BMC has no free session"),
        // This is also OpenBMC's word for a user or channel that is disabled.
        0x09 => Fault::refused("the BMC denies this user: check that it is enabled, and has that privilege over LAN"),
        0x0a => Fault::refused("the BMC denies this user that privilege: check the account, or set privilege"),
        0x0c | 0x0d => {
            Fault::bad_login("the BMC does not know this username, or has locked it or let its password expire")
        }
        STATUS_BAD_CODE => Fault::bad_login("the BMC refused the password: check passwordFile"),
        _ => Fault::unreachable(format!("the BMC ended the login with status {status:#04x}")),
    }
}

struct Opened {
    console: [u8; 4],
    bmc: [u8; 4],
    keys: Keys,
}

/// Closed when dropped.
pub struct Session<'a> {
    link: Link<'a>,
    opened: Opened,
    packets: u32,
    requests: u8,
}

impl<'a> Session<'a> {
    /// Tries the suites in their order.
    pub async fn open(
        address: SocketAddr,
        suites: &[Suite],
        account: &Account<'_>,
        call: &'a Call<'a>,
    ) -> Result<Self, Fault> {
        let socket = UdpSocket::bind(if address.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).await.map_err(network)?;
        socket.connect(address).await.map_err(network)?;
        let link = Link { socket, call };
        link.greet(account.privilege).await?;
        let mut declined = None;
        for suite in suites {
            let opened = match link.handshake(*suite, suites, account).await? {
                Outcome::Opened(opened) => opened,
                Outcome::Declined(why) => {
                    declined = why.or(declined);
                    continue;
                }
            };
            let mut session = Self { link, opened, packets: 0, requests: 0 };
            // A session starts at the user level, which may not switch power.
            return match session.request(SET_PRIVILEGE, &[account.privilege]).await?.completion {
                0 => Ok(session),
                _ => Err(rejection(0x0a)),
            };
        }
        let no_suite = "the BMC agreed to no cipher suite that is allowed: it needs IPMI 2.0, with 17 or 3";
        Err(declined.unwrap_or_else(|| Fault::unreachable(no_suite)))
    }

    pub fn suite(&self) -> Suite {
        self.opened.keys.suite
    }

    pub fn is_spent(&self) -> bool {
        self.requests >= LAST_REQUEST
    }

    fn seal(&mut self, message: &[u8]) -> Result<Vec<u8>, Fault> {
        self.packets += 1;
        packet::seal(&self.opened.keys, self.opened.bmc, self.packets, random()?, message)
            .ok_or_else(|| Fault::unreachable("cannot encrypt the request"))
    }

    /// A retransmission keeps the request's number, by which the BMC knows it, in a packet with a new one.
    pub async fn request(&mut self, command: Command, data: &[u8]) -> Result<Reply, Fault> {
        self.requests += 1;
        let number = self.requests;
        for patience in PATIENCE {
            let request = self.seal(&packet::request(command, number, data))?;
            let Opened { keys, console, .. } = &self.opened;
            let accept = |packet: &[u8]| packet::reply(&packet::unseal(keys, *console, packet)?, command, number);
            match self.link.exchange(&request, command == CHASSIS_CONTROL, *patience, accept).await? {
                // Table 5-2: busy, timed out, out of space, updating, starting, or still at the first transmission.
                Some(Reply { completion: code @ (0xc0 | 0xc3 | 0xc4 | 0xce..=0xd2), .. }) => {
                    return Err(Fault::new(Kind::Busy(Duration::ZERO), format!("the BMC is busy (code {code:#04x})")));
                }
                Some(reply) => return Ok(reply),
                None => {}
            }
        }
        Err(Fault::unreachable("the BMC stopped answering"))
    }
}

impl Drop for Session<'_> {
    /// Nothing waits for the answer. If this packet is lost, the BMC ends the session after a minute.
    fn drop(&mut self) {
        let request = packet::request(CLOSE_SESSION, self.requests + 1, &self.opened.bmc);
        if let Ok(packet) = self.seal(&request)
            && Instant::now() < self.link.call.deadline
        {
            let _ = self.link.socket.try_send(&packet);
        }
    }
}
