//! Join tokens. No coordinator stores one: each carries its own terms, under a MAC that only the CA's key can make.

use std::time::{Duration, SystemTime};

use aws_lc_rs::hmac;
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64};
use picket_core::names::Name;
use prost::Message;

use super::Invitation;
use crate::{pki::Authority, roster, v1};

const PREFIX: &str = "picket1.";

/// None quotes the token.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadToken {
    #[error("this is not a whole join token: copy all of the line that `picket token create` printed")]
    Malformed,
    #[error("the token was changed, or is of another CA: make one with `picket token create`")]
    Forged,
    #[error("the token has expired: make another with `picket token create`")]
    Expired,
}

pub struct Token(pub v1::JoinToken);

impl Token {
    pub fn seal(&self, authority: &Authority) -> String {
        let body = self.0.encode_to_vec();
        format!("{PREFIX}{}.{}", BASE64.encode(&body), BASE64.encode(hmac::sign(&authority.token_key(), &body)))
    }

    /// For the joiner, which can check nothing.
    pub fn peek(text: &str) -> Result<Self, BadToken> {
        Self::decode(&split(text)?.0)
    }

    pub fn open(text: &str, authority: &Authority, now: SystemTime) -> Result<Self, BadToken> {
        let (body, mac) = split(text)?;
        hmac::verify(&authority.token_key(), &body, &mac).map_err(|_| BadToken::Forged)?;
        let token = Self::decode(&body)?;
        let now = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        if now < Duration::from_secs(token.0.expires) { Ok(token) } else { Err(BadToken::Expired) }
    }

    pub fn invitation(&self) -> Result<Invitation, BadToken> {
        Ok(Invitation {
            cluster: self.0.cluster.parse().map_err(|_| BadToken::Malformed)?,
            authorities: self.0.authorities.iter().cloned().map(Into::into).collect(),
            coordinators: roster::from_wire(self.0.coordinators.clone()),
        })
    }

    /// The one name that it is good for, if it has one.
    pub fn node(&self) -> Option<Name> {
        self.0.node.parse().ok()
    }

    fn decode(body: &[u8]) -> Result<Self, BadToken> {
        v1::JoinToken::decode(body).map(Self).map_err(|_| BadToken::Malformed)
    }
}

fn split(text: &str) -> Result<(Vec<u8>, Vec<u8>), BadToken> {
    // A terminal or a mail may have wrapped it.
    let text: String = text.split_whitespace().collect();
    let (body, mac) = text.strip_prefix(PREFIX).and_then(|rest| rest.split_once('.')).ok_or(BadToken::Malformed)?;
    BASE64.decode(body).ok().zip(BASE64.decode(mac).ok()).ok_or(BadToken::Malformed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_unchanged_token_of_this_ca_opens_and_only_in_time() {
        let [ours, theirs] = ["a", "b"].map(|name| Authority::generate(&name.parse().unwrap()).unwrap());
        let token = |node: &str| Token(v1::JoinToken { node: node.into(), expires: 100, ..Default::default() });
        let open = |text: &str, seconds| {
            Token::open(text, &ours, SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)).map(|token| token.0.node)
        };
        let text = token("n1").seal(&ours);
        assert_eq!(open(&format!("{}\r\n{}\r\n", &text[..20], &text[20..]), 99), Ok("n1".into()));
        assert_eq!(open(&text, 100), Err(BadToken::Expired));
        assert_eq!(open(&token("n1").seal(&theirs), 0), Err(BadToken::Forged));
        let other = token("n2").seal(&ours);
        let spliced = format!("{}.{}", other.rsplit_once('.').unwrap().0, text.rsplit_once('.').unwrap().1);
        assert_eq!(open(&spliced, 0), Err(BadToken::Forged));
        assert_eq!(open(text.rsplit_once('.').unwrap().0, 0), Err(BadToken::Malformed));
    }
}
