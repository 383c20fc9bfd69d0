//! libvirt's remote protocol: calls and replies in XDR, as in its `virnetprotocol.x` and `remote_protocol.x`.

use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::transport::Link;
use crate::{
    call::Call,
    driver::{Fault, Kind},
};

const PROGRAM: u32 = 0x2000_8086;
const VERSION: u32 = 1;
const MAX_REPLY: u32 = 1 << 20;
const REPLY_TIMEOUT: Duration = Duration::from_secs(20);
const ERROR_NO_DOMAIN: u32 = 42;
const ERROR_TIMEOUT: u32 = 68;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Procedure {
    Open = 1,
    Close = 2,
    Create = 9,
    Destroy = 12,
    LookupByName = 23,
    LookupByUuid = 24,
    AuthList = 66,
    AuthPolkit = 70,
    IsPersistent = 151,
    GetLibVersion = 157,
    HasManagedSaveImage = 183,
    GetState = 212,
    ListAllDomains = 273,
}

pub struct Domain {
    pub name: Vec<u8>,
    pub uuid: [u8; 16],
    id: u32,
}

/// What is still unread of a reply.
pub struct Reader(std::vec::IntoIter<u8>);

pub fn number(value: u32) -> Vec<u8> {
    value.to_be_bytes().into()
}

pub fn string(text: &[u8]) -> Vec<u8> {
    [&number(text.len() as u32), text, &[0; 3][..text.len().wrapping_neg() % 4]].concat()
}

fn garbled() -> Fault {
    Fault::unreachable("the answer is not libvirt's")
}

impl Domain {
    pub fn encode(&self) -> Vec<u8> {
        [&string(&self.name)[..], &self.uuid, &number(self.id)].concat()
    }
}

impl Reader {
    fn bytes(&mut self, count: usize) -> Result<Vec<u8>, Fault> {
        Some(self.0.by_ref().take(count).collect::<Vec<_>>()).filter(|bytes| bytes.len() == count).ok_or_else(garbled)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], Fault> {
        self.bytes(N)?.try_into().map_err(|_| garbled())
    }

    pub fn number(&mut self) -> Result<u32, Fault> {
        self.array().map(u32::from_be_bytes)
    }

    fn string(&mut self) -> Result<Vec<u8>, Fault> {
        let length = self.number()? as usize;
        let text = self.bytes(length)?;
        self.bytes(length.wrapping_neg() % 4)?;
        Ok(text)
    }

    pub fn domain(&mut self) -> Result<Domain, Fault> {
        Ok(Domain { name: self.string()?, uuid: self.array()?, id: self.number()? })
    }
}

pub struct Session<'a> {
    link: Link,
    serial: u32,
    call: &'a Call<'a>,
}

impl<'a> Session<'a> {
    /// `uri` is as the daemon itself knows it.
    pub async fn open(link: Link, uri: &str, call: &'a Call<'a>) -> Result<Self, Fault> {
        let mut session = Self { link, serial: 0, call };
        let mut offered = session.ask(Procedure::AuthList, &[]).await?;
        match if offered.number()? == 0 { 0 } else { offered.number()? } {
            0 => {}
            2 => drop(session.ask(Procedure::AuthPolkit, &[]).await?),
            _ => return Err(Fault::refused("the daemon demands SASL: let it take TLS certificates, or use +ssh")),
        }
        session.ask(Procedure::Open, &[number(1), string(uri.as_bytes()), number(0)].concat()).await?;
        Ok(session)
    }

    async fn exchange(&mut self, message: &[u8]) -> std::io::Result<Vec<u8>> {
        let stream = &mut self.link.stream;
        stream.write_all(message).await?;
        stream.flush().await?;
        let length = stream.read_u32().await?;
        if !(4..=MAX_REPLY).contains(&length) {
            return Err(std::io::Error::other("it is not libvirt's, or has over 1 MiB"));
        }
        let mut reply = vec![0; length as usize - 4];
        stream.read_exact(&mut reply).await?;
        Ok(reply)
    }

    pub async fn ask(&mut self, procedure: Procedure, arguments: &[u8]) -> Result<Reader, Fault> {
        self.serial += 1;
        let head = [28 + arguments.len() as u32, PROGRAM, VERSION, procedure as u32, 0, self.serial, 0];
        let message = [&head.map(number).concat(), arguments].concat();
        self.call.may_send(matches!(procedure, Procedure::Create | Procedure::Destroy))?;
        let mut reply = match tokio::time::timeout(REPLY_TIMEOUT, self.exchange(&message)).await {
            Ok(Ok(reply)) => Reader(reply.into_iter()),
            Ok(Err(error)) => return Err(self.link.explain(&error, self.call).await),
            Err(_) => return Err(Fault::unreachable("no answer in 20s")),
        };
        if reply.bytes(20)? != [PROGRAM, VERSION, procedure as u32, 1, self.serial].map(number).concat() {
            return Err(garbled());
        }
        if reply.number()? == 0 {
            return Ok(reply);
        }
        let (code, _subsystem, has_words) = (reply.number()?, reply.number()?, reply.number()?);
        let words = if has_words == 1 { self.call.quote(reply.string()?) } else { format!("error {code}") };
        let kind = match code {
            ERROR_NO_DOMAIN => Kind::Missing,
            // Another job holds the domain.
            ERROR_TIMEOUT => Kind::Busy(Duration::ZERO),
            _ => Kind::Refused,
        };
        Err(Fault::new(kind, words))
    }
}
