//! One read or switch: its deadline, whether a command has left, and the secrets to keep out of its errors.

use std::{
    collections::BTreeSet,
    future::poll_fn,
    pin::pin,
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    task::Poll,
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use picket_core::power::{PowerError, Switch};
use picket_spec::device::{SecretName, is_one_line};
use secrecy::{ExposeSecret, SecretString};
use tokio::time::{Instant, sleep_until};

use crate::{Purpose, driver::Fault, secrets::Secrets};

/// Work stops this long before the deadline, which leaves time to close a session or to end an agent's children.
const WIND_DOWN: Duration = Duration::from_millis(100);
/// Any run of this many bytes from a secret is masked, so that an escaped or shortened copy is caught too.
const RUN: usize = 6;
const MAX_QUOTE: usize = 300;

pub struct Call<'a> {
    pub purpose: Purpose,
    pub goal: Option<Switch>,
    pub deadline: Instant,
    /// When work stops.
    pub end: Instant,
    secrets: &'a Secrets,
    pub validating: bool,
    commanded: AtomicBool,
    hidden: Mutex<BTreeSet<String>>,
}

impl<'a> Call<'a> {
    pub fn new(secrets: &'a Secrets, purpose: Purpose, goal: Option<Switch>, deadline: Instant) -> Self {
        let end = deadline - WIND_DOWN.min(deadline.saturating_duration_since(Instant::now()) / 10);
        let (commanded, hidden) = Default::default();
        Self { purpose, goal, deadline, end, secrets, validating: false, commanded, hidden }
    }

    pub fn for_validation(secrets: &'a Secrets, deadline: Instant) -> Self {
        Self { validating: true, ..Self::new(secrets, Purpose::Routine, None, deadline) }
    }

    /// Runs `work` until the end. The clock is read *before* each poll: `tokio::time::timeout` polls first, which
    /// would let a process that was frozen past its deadline take one more step.
    pub async fn bounded<T>(&self, work: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
        let (mut work, mut timer) = (pin!(work), pin!(sleep_until(self.end)));
        poll_fn(|cx| match self.is_over() || timer.as_mut().poll(cx).is_ready() {
            true => Poll::Ready(Err(Self::late())),
            false => work.as_mut().poll(cx),
        })
        .await
    }

    pub fn is_over(&self) -> bool {
        Instant::now() >= self.end
    }

    pub fn late() -> Fault {
        Fault::unreachable("no answer before the deadline")
    }

    /// Comes right before each send, with no wait between the two.
    pub fn may_send(&self, is_command: bool) -> Result<(), Fault> {
        if self.is_over() {
            return Err(Self::late());
        }
        self.commanded.fetch_or(is_command, Ordering::Relaxed);
        Ok(())
    }

    pub fn error(&self, cause: String) -> PowerError {
        PowerError { cause, may_land: self.commanded.load(Ordering::Relaxed) }
    }

    /// A file's text. `None` only when validating a name that differs from node to node.
    pub async fn file(&self, name: &SecretName) -> Result<Option<SecretString>, Fault> {
        if self.validating && name.contains("{node}") {
            return Ok(None);
        }
        self.secrets.read(name).await.map(Some).map_err(Fault::refused)
    }

    /// A file that holds one line, which is from now on masked in quotes.
    pub async fn password(&self, name: &SecretName) -> Result<SecretString, Fault> {
        let Some(password) = self.file(name).await? else { return Ok("not yet read".into()) };
        if !is_one_line(password.expose_secret()) {
            return Err(Fault::refused(format!("the secret {name} holds a line break or a control character")));
        }
        self.hide(password.expose_secret());
        Ok(password)
    }

    pub fn hide(&self, secret: &str) {
        let bytes = secret.as_bytes();
        let percent = |b: &u8| if b.is_ascii_alphanumeric() { char::from(*b).into() } else { format!("%{b:02X}") };
        let mut hidden = self.hidden.lock().unwrap_or_else(PoisonError::into_inner);
        hidden.extend([secret.to_owned(), hex::encode(bytes), hex::encode_upper(bytes)]);
        hidden.insert(bytes.iter().map(percent).collect());
        // Inside a longer text, such as basic auth, a secret's base64 depends on where it starts.
        let starts = (0..3).filter_map(|skip| bytes.get(skip..));
        hidden.extend(starts.map(|rest| BASE64_STANDARD_NO_PAD.encode(rest)).filter(|form| form.len() >= RUN));
    }

    /// Makes what a device or a program said fit for a log: one short line, with no secret.
    pub fn quote(&self, text: impl AsRef<[u8]>) -> String {
        let text = text.as_ref();
        let text = &text[..text.len().min(8 * MAX_QUOTE)];
        let mut masked = text.to_vec();
        for form in self.hidden.lock().unwrap_or_else(PoisonError::into_inner).iter().filter(|form| !form.is_empty()) {
            let run = RUN.min(form.len());
            let runs: BTreeSet<_> = form.as_bytes().windows(run).collect();
            for (at, _) in text.windows(run).enumerate().filter(|(_, window)| runs.contains(window)) {
                masked[at..at + run].fill(b'*');
            }
        }
        // The mask's length would tell the secret's.
        masked.dedup_by(|a, b| (*a, *b) == (b'*', b'*'));
        let text = String::from_utf8_lossy(&masked);
        let words = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
        words.collect::<Vec<_>>().join(" ").chars().take(MAX_QUOTE).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_mask_secrets_however_they_are_written() {
        let secrets = Secrets::new(None);
        let call = Call::new(&secrets, Purpose::Fence, None, Instant::now());
        call.hide("canary's-p@ssword");
        assert_eq!(call.quote("bad\r\n\x1b login: canary's-p@ssword."), "bad login: *.");
        assert_eq!(call.quote("?p=canary%27s%2Dp%40ssword&"), "?p=*&");
        assert_eq!(call.quote(r#"-P 'canary'"'"'s-p@ssword'"#), r#"-P '*"'"*'"#);
        for user in ["a", "ab", "abc"] {
            let quoted = call.quote(BASE64_STANDARD_NO_PAD.encode(format!("{user}:canary's-p@ssword")));
            assert!(quoted.len() <= 9, "{quoted}");
        }
    }

    #[tokio::test]
    async fn work_that_wakes_after_the_deadline_takes_no_step() {
        let secrets = Secrets::new(None);
        let call = Call::new(&secrets, Purpose::Fence, None, Instant::now() + Duration::from_millis(20));
        let mut sent = false;
        let work = async {
            // Blocks the whole runtime, as freezing the process would.
            std::thread::sleep(Duration::from_millis(40));
            tokio::task::yield_now().await;
            sent = true;
            Ok(())
        };
        assert!(call.bounded(work).await.is_err());
        assert!(!sent);
        assert!(call.may_send(true).is_err());
        assert!(!call.error(String::new()).may_land);
    }
}
