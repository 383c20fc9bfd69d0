//! A format's number in one byte, and then JSON.

use picket_core::version::Format;
use serde::{Serialize, de::DeserializeOwned};

#[derive(Debug, thiserror::Error)]
pub enum FormatError {
    #[error("it has format {0}, which this version of Picket does not read; run the version that wrote it")]
    Version(u8),
    #[error("it is empty")]
    Empty,
    #[error("it is damaged, or was written by a newer version of Picket: {0}")]
    Content(#[from] serde_json::Error),
    #[error("it is damaged: {0}")]
    Impossible(&'static str),
}

pub fn encode(format: Format, value: &impl Serialize) -> Vec<u8> {
    let mut bytes = vec![format.0 as u8];
    serde_json::to_writer(&mut bytes, value).expect("stored types have only strings as map keys");
    // The log and the latest snapshot stay in memory.
    bytes.shrink_to_fit();
    bytes
}

pub fn format_of(bytes: &[u8]) -> Result<Format, FormatError> {
    bytes.first().map(|&number| Format(number.into())).ok_or(FormatError::Empty)
}

pub fn decode<T: DeserializeOwned>(format: Format, bytes: &[u8]) -> Result<T, FormatError> {
    if format_of(bytes)? != format {
        return Err(FormatError::Version(bytes[0]));
    }
    Ok(serde_json::from_slice(&bytes[1..])?)
}
