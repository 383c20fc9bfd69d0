//! The frame around everything stored: a magic number, the format, the payload and a checksum.

use std::{
    fs::{self, File},
    io::{ErrorKind, Write},
    os::unix::ffi::OsStrExt,
    path::Path,
};

use prost::Message;

use super::{Result, StoreError, damaged, failed};

pub const FORMAT: u32 = 1;
const MAGIC: &[u8; 4] = b"PCKT";

/// Covers the file's name too, so that one file cannot stand in for another.
fn checksum(path: &Path, body: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(path.file_name().unwrap_or_default().as_bytes());
    hasher.update(body);
    hasher.finalize().to_le_bytes()
}

pub fn wrap(path: &Path, payload: &[u8]) -> Vec<u8> {
    let mut bytes = [MAGIC, &FORMAT.to_le_bytes(), payload].concat();
    bytes.extend(checksum(path, &bytes));
    bytes
}

/// Checks the sum before the format, so that a flipped bit is not taken for a newer version. Every format to come
/// must therefore keep this frame.
pub fn unwrap<'a>(path: &Path, bytes: &'a [u8]) -> Result<&'a [u8]> {
    let short = || damaged(path, "it is cut short");
    let (body, sum) = bytes.split_last_chunk::<4>().ok_or_else(short)?;
    let (magic, rest) = body.split_first_chunk::<4>().ok_or_else(short)?;
    let (format, payload) = rest.split_first_chunk::<4>().ok_or_else(short)?;
    if magic != MAGIC || *sum != checksum(path, body) {
        return Err(damaged(path, "its checksum is wrong"));
    }
    match u32::from_le_bytes(*format) {
        FORMAT => Ok(payload),
        found => Err(StoreError::Newer { path: path.to_owned(), found }),
    }
}

pub fn decode<M: Message + Default>(path: &Path, payload: &[u8]) -> Result<M> {
    M::decode(payload).map_err(|error| damaged(path, error))
}

/// Reads a file that must exist.
pub fn read(path: &Path) -> Result<Vec<u8>> {
    match fs::read(path) {
        Ok(bytes) => Ok(unwrap(path, &bytes)?.to_vec()),
        Err(error) if error.kind() == ErrorKind::NotFound => Err(damaged(path, "it is missing")),
        Err(error) => Err(failed(path)(error)),
    }
}

pub fn read_message<M: Message + Default>(path: &Path) -> Result<M> {
    decode(path, &read(path)?)
}

/// Replaces a file so that a power cut leaves either the old one or the new.
pub fn replace(path: &Path, payload: &[u8]) -> Result<()> {
    let draft = path.with_extension("new");
    let write = || {
        let mut file = File::create(&draft)?;
        file.write_all(&wrap(path, payload))?;
        file.sync_all()?;
        fs::rename(&draft, path)
    };
    if let Err(error) = write() {
        // Half a draft would keep a full disk full.
        fs::remove_file(&draft).ok();
        return Err(failed(path)(error));
    }
    path.parent().map_or(Ok(()), sync)
}

/// Makes a file, or a folder's list of names, durable.
pub fn sync(path: &Path) -> Result<()> {
    File::open(path).and_then(|file| file.sync_all()).map_err(failed(path))
}
