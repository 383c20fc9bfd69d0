//! Taking a renewal into a bundle, in an order that a power cut may stop anywhere.

use std::sync::PoisonError;

use super::{
    Credentials,
    loaded::{Files, Loaded},
};
use crate::{
    bundle::{self, CA, CA_KEY, CERT},
    pki::Authority,
    renewal,
    trust::{self, SUCCESSION},
};

/// What a coordinator gives for a bundle. Each part may be empty.
#[derive(Default)]
pub struct Renewal {
    pub certificate: String,
    /// The text of `ca.pem`.
    pub trusted: String,
    /// These two are only for coordinators.
    pub ca_key: String,
    pub succession: String,
}

impl Credentials {
    /// Stores and uses what is new in `renewal`, if it is good, and says whether anything was. This waits for the disk.
    pub fn adopt(&self, renewal: Renewal) -> Result<bool, String> {
        let (dir, _adopting) = (&self.0.dir, self.0.adopting.lock().unwrap_or_else(PoisonError::into_inner));
        let old = Files::read(dir).map_err(|error| error.to_string())?;
        let is_later = trust::revision(&renewal.trusted) > trust::revision(&old.ca);
        let mut new = old.clone();
        if is_later {
            new.ca = renewal.trusted;
        }
        let is_signed = !renewal.certificate.is_empty();
        if is_signed {
            new.cert = renewal.certificate;
        }
        let (loaded, own) = (Loaded::new(&new, self.identity())?, self.own());
        if is_signed && !loaded.in_date {
            return Err("the new one is not in date: compare this clock with the coordinators'".into());
        }
        let is_shortened = own.lifetime > renewal::LIFETIME;
        if is_signed && !is_later && !is_shortened && loaded.certificate.expires <= own.expires {
            return Err("the new one would last no longer: the CA is about to expire, or a clock is wrong".into());
        }

        // The revision goes last. Until then both lists are trusted, so either certificate and either key fit.
        let (both, mut writes) = (format!("{}\n{}", old.ca, new.ca), Vec::new());
        writes.extend(is_later.then_some((CA, &both)));
        if is_later && !renewal.ca_key.is_empty() && dir.join(CA_KEY).exists() {
            Authority::from_pem(&new.ca, &renewal.ca_key).map_err(|error| error.to_string())?;
            writes.push((CA_KEY, &renewal.ca_key));
        }
        if !renewal.succession.is_empty() && (is_later || !dir.join(SUCCESSION).exists()) {
            writes.push((SUCCESSION, &renewal.succession));
        }
        writes.extend(is_signed.then_some((CERT, &new.cert)));
        writes.extend(is_later.then_some((CA, &new.ca)));
        let stored = writes.iter().try_for_each(|(name, text)| bundle::replace_file(dir, name, text.as_bytes()));
        match stored {
            // A full or read-only disk must not cut a node off. The next start renews the stored one again.
            Err(error) if is_signed && !is_later => {
                tracing::warn!("the renewed certificate is kept only in memory: {error}");
                *self.0.current.write().unwrap_or_else(PoisonError::into_inner) = loaded.into();
            }
            stored => stored.and_then(|()| self.reload()).map(drop).map_err(|error| error.to_string())?,
        }
        Ok(!writes.is_empty())
    }
}
