//! How proposals and snapshots are stored: a version byte, then JSON.

use serde::{Serialize, de::DeserializeOwned};

use super::{Proposal, State};

pub const VERSION: u8 = 1;

#[derive(Debug, thiserror::Error)]
pub enum FormatError {
    #[error("it has format {0}, and this version of Picket reads format {VERSION}; run the version that wrote it")]
    Version(u8),
    #[error("it is empty")]
    Empty,
    #[error("it is damaged, or was written by a newer version of Picket: {0}")]
    Content(#[from] serde_json::Error),
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = vec![VERSION];
    serde_json::to_writer(&mut bytes, value).expect("the core's types have only strings and numbers as map keys");
    bytes
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, FormatError> {
    match bytes.split_first() {
        Some((&VERSION, json)) => Ok(serde_json::from_slice(json)?),
        Some((&other, _)) => Err(FormatError::Version(other)),
        None => Err(FormatError::Empty),
    }
}

impl Proposal {
    pub fn to_bytes(&self) -> Vec<u8> {
        encode(self)
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self, FormatError> {
        decode(bytes)
    }
}

impl State {
    pub fn to_bytes(&self) -> Vec<u8> {
        encode(self)
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self, FormatError> {
        let mut state: Self = decode(bytes)?;
        state.resolve_settings();
        Ok(state)
    }
}
