//! The handshake that opens an RMCP+ session and makes its keys (IPMI 2.0, sections 13.17 to 13.23 and 13.31).
//!
//! Each message starts with a tag, a status and two more bytes. Here a message is what follows those four.

use aws_lc_rs::{constant_time::verify_slices_are_equal, hmac};

/// Find the account by its name alone.
const NAME_ONLY: u8 = 0x10;

/// The suites that authenticate, sign and encrypt with algorithms still worth the name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Suite {
    /// HMAC-SHA256 and AES-128.
    Seventeen,
    /// HMAC-SHA1 and AES-128.
    Three,
}

impl Suite {
    /// Authentication, integrity and confidentiality.
    fn algorithms(self) -> [u8; 3] {
        match self {
            Self::Seventeen => [3, 4, 1],
            Self::Three => [1, 1, 1],
        }
    }

    pub fn code_length(self) -> usize {
        match self {
            Self::Seventeen => 16,
            Self::Three => 12,
        }
    }

    fn hmac(self, key: &[u8], parts: &[&[u8]]) -> Vec<u8> {
        let algorithm = match self {
            Self::Seventeen => hmac::HMAC_SHA256,
            Self::Three => hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY,
        };
        hmac::sign(&hmac::Key::new(algorithm, key), &parts.concat()).as_ref().to_vec()
    }

    pub fn open_request(self, console: [u8; 4]) -> Vec<u8> {
        let proposals = (0..).zip(self.algorithms()).flat_map(|(kind, algorithm)| [kind, 0, 0, 8, algorithm, 0, 0, 0]);
        console.into_iter().chain(proposals).collect()
    }

    /// The BMC's session id, and the suite that it chose. `None` for any other suite, such as 0.
    pub fn open_response(message: &[u8]) -> Option<([u8; 4], Self)> {
        let message = message.first_chunk::<32>()?;
        let chosen = [message[12], message[20], message[28]].map(|algorithm| algorithm & 0x3f);
        let suite = [Self::Seventeen, Self::Three].into_iter().find(|suite| suite.algorithms() == chosen)?;
        Some((*message[4..].first_chunk()?, suite))
    }
}

#[cfg_attr(test, derive(Debug))]
pub struct Keys {
    pub suite: Suite,
    pub integrity: Vec<u8>,
    pub cipher: Vec<u8>,
}

impl Keys {
    pub fn sign(&self, bytes: &[u8]) -> Vec<u8> {
        self.suite.hmac(&self.integrity, &[bytes])[..self.suite.code_length()].to_vec()
    }
}

pub struct Handshake<'a> {
    pub suite: Suite,
    pub console: [u8; 4],
    pub bmc: [u8; 4],
    pub nonce: [u8; 16],
    pub privilege: u8,
    pub username: &'a [u8],
    pub password: &'a [u8],
}

/// What follows from a second message that shows the BMC to know the password.
pub struct Agreed {
    pub third: Vec<u8>,
    pub keys: Keys,
    fourth: Vec<u8>,
}

impl Handshake<'_> {
    pub fn first(&self) -> Vec<u8> {
        let role = [self.privilege | NAME_ONLY, 0, 0, self.username.len() as u8];
        [&self.bmc[..], &self.nonce, &role, self.username].concat()
    }

    pub fn second(&self, message: &[u8]) -> Option<Agreed> {
        let Self { suite, console, bmc, nonce, password, .. } = self;
        let (their_nonce, rest) = message.get(4..)?.split_at_checked(16)?;
        let (guid, code) = rest.split_at_checked(16)?;
        let account = [&[self.privilege | NAME_ONLY, self.username.len() as u8], self.username].concat();
        let expected = suite.hmac(password, &[console, bmc, nonce, their_nonce, guid, &account]);
        verify_slices_are_equal(&expected, code.get(..expected.len())?).ok()?;

        let session_key = suite.hmac(password, &[nonce, their_nonce, &account]);
        // The constants have twenty bytes under either hash.
        let derive = |constant| suite.hmac(&session_key, &[&[constant; 20]]);
        Some(Agreed {
            third: [&bmc[..], &suite.hmac(password, &[their_nonce, console, &account])].concat(),
            keys: Keys { suite: *suite, integrity: derive(1), cipher: derive(2)[..16].to_vec() },
            fourth: suite.hmac(&session_key, &[nonce, bmc, guid])[..suite.code_length()].to_vec(),
        })
    }
}

impl Agreed {
    /// Whether the fourth message shows that the BMC made the same keys.
    pub fn confirmed_by(&self, message: &[u8]) -> bool {
        message.get(4..4 + self.fourth.len()).is_some_and(|code| verify_slices_are_equal(code, &self.fourth).is_ok())
    }
}
