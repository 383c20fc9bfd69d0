//! RMCP+ packets and the IPMI messages in them (IPMI 2.0, sections 13.6, 13.8 and 13.29). No input makes it panic.

use aws_lc_rs::{
    cipher::{AES_128, DecryptingKey, DecryptionContext, EncryptingKey, EncryptionContext, UnboundCipherKey},
    constant_time::verify_slices_are_equal,
    iv::FixedLength,
};

use super::rakp::Keys;

/// Version 1.0, no acknowledgement, class IPMI.
const RMCP: [u8; 4] = [6, 0, 0xff, 7];
const FORMAT_RMCP_PLUS: u8 = 6;
/// An IPMI message that is encrypted and authenticated.
const SEALED_MESSAGE: u8 = 0xc0;
const NEXT_HEADER: u8 = 7;
const BMC: u8 = 0x20;
const CONSOLE: u8 = 0x81;
const BLOCK: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Command {
    pub function: u8,
    pub code: u8,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Reply {
    pub completion: u8,
    pub data: Vec<u8>,
}

fn checksum(bytes: &[u8]) -> u8 {
    bytes.iter().fold(0u8, |sum, byte| sum.wrapping_sub(*byte))
}

/// `number` has six bits.
pub fn request(command: Command, number: u8, data: &[u8]) -> Vec<u8> {
    let head = [BMC, command.function << 2];
    let body = [&[CONSOLE, number << 2, command.code], data].concat();
    [&head[..], &[checksum(&head)], &body, &[checksum(&body)]].concat()
}

/// `None` unless the message answers exactly that request. Its checksums are not looked at: Supermicro's X9 boards get
/// them wrong, and a session's messages are signed.
pub fn reply(message: &[u8], command: Command, number: u8) -> Option<Reply> {
    let [_, function, _, _, sequence, code, completion, data @ .., _] = message else { return None };
    let answers = (function >> 2, sequence >> 2, *code) == (command.function | 1, number, command.code);
    answers.then(|| Reply { completion: *completion, data: data.to_vec() })
}

/// A message outside any session, in the form of IPMI 1.5, which every BMC takes.
pub fn sessionless(message: &[u8]) -> Vec<u8> {
    [&RMCP[..], &[0; 9], &[message.len() as u8], message].concat()
}

pub fn open_sessionless(packet: &[u8]) -> Option<&[u8]> {
    let Some(rest) = packet.strip_prefix(&RMCP)?.strip_prefix(&[0]) else { return open_plain(packet, 0) };
    let (length, rest) = rest.get(8..)?.split_first()?;
    rest.get(..usize::from(*length))
}

fn frame(kind: u8, session: [u8; 4], sequence: u32, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u16).to_le_bytes();
    [&RMCP[..], &[FORMAT_RMCP_PLUS, kind], &session, &sequence.to_le_bytes(), &length, payload].concat()
}

/// The session id and the payload, if it is of that kind.
fn unframe(packet: &[u8], kind: u8) -> Option<(&[u8], &[u8])> {
    let rest = packet.strip_prefix(&RMCP)?.strip_prefix(&[FORMAT_RMCP_PLUS, kind])?;
    let (head, rest) = rest.split_first_chunk::<10>()?;
    Some((&head[..4], rest.get(..usize::from(u16::from_le_bytes([head[8], head[9]])))?))
}

/// A step of the handshake.
pub fn plain(kind: u8, payload: &[u8]) -> Vec<u8> {
    frame(kind, [0; 4], 0, payload)
}

pub fn open_plain(packet: &[u8], kind: u8) -> Option<&[u8]> {
    unframe(packet, kind).map(|(_, payload)| payload)
}

/// `None` only if the cipher itself fails.
pub fn seal(keys: &Keys, session: [u8; 4], sequence: u32, iv: [u8; BLOCK], message: &[u8]) -> Option<Vec<u8>> {
    let padding = (BLOCK - 1 - message.len() % BLOCK) as u8;
    let mut body: Vec<u8> = message.iter().copied().chain(1..=padding).chain([padding]).collect();
    let cipher = EncryptingKey::cbc(UnboundCipherKey::new(&AES_128, &keys.cipher).ok()?).ok()?;
    cipher.less_safe_encrypt(&mut body, EncryptionContext::Iv128(FixedLength::from(iv))).ok()?;

    let mut packet = frame(SEALED_MESSAGE, session, sequence, &[&iv[..], &body].concat());
    let padding = (4 - (packet.len() + 2) % 4) % 4;
    packet.extend(std::iter::repeat_n(0xff, padding).chain([padding as u8, NEXT_HEADER]));
    packet.extend(keys.sign(&packet[RMCP.len()..]));
    Some(packet)
}

/// The message, only if the packet is encrypted, authentic and of this session.
pub fn unseal(keys: &Keys, session: [u8; 4], packet: &[u8]) -> Option<Vec<u8>> {
    let (signed, code) = packet.split_at(packet.len().checked_sub(keys.suite.code_length())?);
    verify_slices_are_equal(&keys.sign(signed.get(RMCP.len()..)?), code).ok()?;
    let (_, payload) = unframe(signed, SEALED_MESSAGE).filter(|(id, _)| *id == session)?;
    let (iv, body) = payload.split_first_chunk::<BLOCK>()?;
    let mut body = body.to_vec();
    let cipher = DecryptingKey::cbc(UnboundCipherKey::new(&AES_128, &keys.cipher).ok()?).ok()?;
    cipher.decrypt(&mut body, DecryptionContext::Iv128(FixedLength::from(iv))).ok()?;
    let padding = usize::from(body.pop()?);
    body.truncate(body.len().checked_sub(padding)?);
    Some(body)
}
