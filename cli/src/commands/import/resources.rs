//! The Kubernetes resources that an import reads, as users write them or as kubectl prints them.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};

use super::Input;

/// Read as strings, so that the password `0123` or the outlet `1.10` stays as it was typed.
pub type Values = BTreeMap<String, Option<String>>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Document<Spec, Status> {
    kind: Option<String>,
    metadata: Option<Metadata>,
    items: Option<Vec<Self>>,
    spec: Option<Spec>,
    status: Option<Status>,
    data: Option<Values>,
    string_data: Option<Values>,
}

#[derive(Clone, Default, Deserialize)]
pub struct Metadata {
    name: Option<String>,
    pub namespace: Option<String>,
    pub uid: Option<String>,
    annotations: Option<Values>,
    labels: Option<Values>,
}

impl Metadata {
    pub fn name(&self) -> &str {
        self.name.as_deref().unwrap_or("unnamed")
    }

    /// What is written by hand often has no namespace, and is then in any.
    pub fn is_in(&self, namespace: Option<&str>) -> bool {
        self.namespace.as_deref().zip(namespace).is_none_or(|(ours, theirs)| ours == theirs)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.as_ref()?.get(key)?.as_deref()
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.as_ref()?.get(key)?.as_deref()
    }
}

pub struct Object<Spec, Status = IgnoredAny> {
    pub kind: String,
    pub metadata: Metadata,
    pub spec: Spec,
    pub status: Status,
}

struct Secret {
    metadata: Metadata,
    encoded: Values,
    plain: Values,
}

#[derive(Default)]
pub struct Secrets(Vec<Secret>);

/// `Spec` and `Status` are tried on every kind, so all their fields are optional.
pub struct Resources<Spec, Status = IgnoredAny> {
    pub objects: Vec<Object<Spec, Status>>,
    pub secrets: Secrets,
}

impl<Spec: DeserializeOwned + Default, Status: DeserializeOwned + Default> Resources<Spec, Status> {
    pub fn read(inputs: &[Input]) -> Result<Self> {
        let mut resources = Self { objects: Vec::new(), secrets: Secrets::default() };
        for Input { name, bytes } in inputs {
            let documents = picket_spec::read_documents::<Option<_>>(bytes).with_context(|| name.clone())?;
            for document in documents.into_iter().flatten() {
                resources.add(document, None).with_context(|| name.clone())?;
            }
        }
        Ok(resources)
    }

    fn add(&mut self, document: Document<Spec, Status>, listed_kind: Option<&str>) -> Result<()> {
        let metadata = document.metadata.unwrap_or_default();
        match document.kind.as_deref().or(listed_kind).context("a document has no kind: give Kubernetes resources")? {
            list if list.ends_with("List") => {
                // The API server leaves the kind off the items of a list of one kind.
                let kind = list.strip_suffix("List").filter(|kind| !kind.is_empty());
                for item in document.items.unwrap_or_default() {
                    self.add(item, kind)?;
                }
            }
            "Secret" => {
                let (encoded, plain) = (document.data.unwrap_or_default(), document.string_data.unwrap_or_default());
                self.secrets.0.push(Secret { metadata, encoded, plain });
            }
            kind => {
                let (spec, status) = (document.spec.unwrap_or_default(), document.status.unwrap_or_default());
                self.objects.push(Object { kind: kind.into(), metadata, spec, status });
            }
        }
        Ok(())
    }
}

impl Secrets {
    /// What is in a Secret that `user` names, if it was given. Other Secrets are never decoded.
    pub fn find(&self, user: &Metadata, name: &str) -> Result<Option<Values>> {
        let is_meant =
            |secret: &&Secret| secret.metadata.name() == name && secret.metadata.is_in(user.namespace.as_deref());
        let mut found = self.0.iter().filter(is_meant);
        let Some(secret) = found.next() else { return Ok(None) };
        ensure!(found.next().is_none(), "the Secret {name} is given twice: keep the one that {} uses", user.name());
        let mut values = Values::new();
        for (key, encoded) in &secret.encoded {
            let encoded: String = encoded.iter().flat_map(|text| text.split_whitespace()).collect();
            let text = BASE64_STANDARD.decode(encoded).ok().and_then(|bytes| String::from_utf8(bytes).ok());
            values.insert(
                key.clone(),
                Some(text.with_context(|| format!("{key} in the Secret {name} is not text in base64"))?),
            );
        }
        values.extend(secret.plain.clone());
        // `echo x | base64` leaves a line break that no one meant.
        for text in values.values_mut().flatten() {
            text.truncate(text.trim_end_matches(['\r', '\n']).len());
        }
        Ok(Some(values))
    }
}
