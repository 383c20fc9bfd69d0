//! The resource `PicketSpec`, whose schema is the spec's own, and the same schema for the chart's values.
//!
//! Helm and kubectl read an unquoted `010` as 8, and `1.10` as 1.1, before Picket sees them. So where a file may hold
//! text or a number, these schemas take only text.

use k8s_openapi::{
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    apimachinery::pkg::apis::meta::v1::Condition,
};
use kube::{CustomResource, CustomResourceExt};
use picket_spec::Spec;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

/// A cluster has one spec, so the resource has one name.
pub const NAME: &str = "picket";
/// The admin's name under which the resource is applied.
pub const AUTHOR: &str = "picketspec";
const UNTYPED: &str = "x-kubernetes-preserve-unknown-fields";

/// Picket's spec. Raft holds the one that is in force, so fencing goes on without the API.
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "picket.dev", version = "v1alpha1", kind = "PicketSpec", status = "Standing", category = "picket")]
#[kube(doc = "What is asked of Picket. Deleting it changes nothing: the last spec stays in force.")]
#[kube(printcolumn = r#"{"name": "In force", "type": "boolean", "jsonPath": ".status.inForce"}"#)]
#[kube(printcolumn = r#"{"name": "Reason", "type": "string", "jsonPath": ".status.conditions[0].reason"}"#)]
#[kube(printcolumn = r#"{"name": "Message", "type": "string", "jsonPath": ".status.conditions[0].message"}"#)]
pub struct Keys(pub Map<String, Value>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Standing {
    pub observed_generation: Option<i64>,
    /// Whether the coordinators act on that generation.
    pub in_force: bool,
    /// The line of the fault, counted from the one after `spec:` as `kubectl get -o yaml` prints it.
    pub line: Option<u32>,
    /// The key of the fault.
    pub key: Option<String>,
    /// `Ready`, which says the same as `inForce`, with the cause.
    pub conditions: Vec<Condition>,
}

pub fn definition() -> CustomResourceDefinition {
    let mut definition = json!(PicketSpec::crd());
    let root = &mut definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    root["properties"]["spec"] = resource_schema();
    let message = format!("a cluster has one PicketSpec, named {NAME}");
    root["x-kubernetes-validations"] = json!([{"rule": format!("self.metadata.name == '{NAME}'"), "message": message}]);
    serde_json::from_value(definition).expect("a structural schema is a definition's")
}

/// The key of the first number that stands where the resource's schema cannot refuse one.
pub fn unquoted_number(keys: &Keys) -> Option<String> {
    fn find(value: &Value, schema: &Value) -> Option<String> {
        match value {
            Value::Number(_) => (schema[UNTYPED] == true).then(String::new),
            Value::Array(items) => (0..).zip(items).find_map(|(index, item): (usize, _)| {
                find(item, &schema["items"]).map(|rest| format!("[{index}]{rest}"))
            }),
            Value::Object(keys) => keys.iter().find_map(|(key, item)| {
                let schema = schema["properties"].get(key).unwrap_or(&schema["additionalProperties"]);
                find(item, schema).map(|rest| format!(".{key}{rest}"))
            }),
            _ => None,
        }
    }
    find(&json!(keys), &resource_schema()).map(|path| path.trim_start_matches('.').to_owned())
}

fn resource_schema() -> Value {
    let schema = text_schema();
    structural(&schema, &schema["$defs"])
}

fn text_schema() -> Value {
    fn drop_numbers(schema: &mut Value) {
        if let Some(types) = schema.get_mut("type").and_then(Value::as_array_mut)
            && types.contains(&json!("string"))
        {
            types.retain(|kind| kind != "number");
        }
        match schema {
            Value::Array(items) => items.iter_mut().for_each(drop_numbers),
            Value::Object(keys) => keys.values_mut().for_each(drop_numbers),
            _ => {}
        }
    }
    let mut schema = json!(Spec::schema());
    drop_numbers(&mut schema);
    schema
}

/// Kubernetes takes no references and no alternatives, so these are merged into one schema that allows them all.
/// [`Spec::parse`] refuses the rest.
fn structural(schema: &Value, definitions: &Value) -> Value {
    let (mut merged, mut types) = (Map::new(), Vec::new());
    merge(schema, definitions, &mut merged, &mut types);
    types.sort_unstable();
    types.dedup();
    if types.contains(&"null") {
        types.retain(|kind| *kind != "null");
        merged.insert("nullable".into(), true.into());
    }
    match types[..] {
        [one] => merged.insert("type".into(), one.into()),
        ["integer", "string"] => merged.insert("x-kubernetes-int-or-string".into(), true.into()),
        _ => merged.insert(UNTYPED.into(), true.into()),
    };
    merged.into()
}

fn merge<'a>(schema: &'a Value, definitions: &'a Value, merged: &mut Map<String, Value>, types: &mut Vec<&'a str>) {
    let list = |value: &'a Value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    let mut inner = Vec::new();
    for (keyword, value) in schema.as_object().into_iter().flatten() {
        match keyword.as_str() {
            "$ref" => inner.extend(value.as_str().map(|path| &definitions[path.trim_start_matches("#/$defs/")])),
            "anyOf" | "oneOf" => inner.extend(list(value)),
            "type" => types.extend(list(value).iter().filter_map(Value::as_str)),
            "enum" | "const" => {
                types.push(if list(value)[0].is_string() { "string" } else { "integer" });
                let known = merged.entry("enum").or_insert(json!([]));
                known.as_array_mut().into_iter().for_each(|known| known.extend_from_slice(list(value)));
            }
            "properties" => {
                for (key, property) in value.as_object().into_iter().flatten() {
                    merged.entry(keyword).or_insert(json!({}))[key] = structural(property, definitions);
                }
            }
            "items" | "additionalProperties" if value.is_object() => {
                merged.insert(keyword.clone(), structural(value, definitions));
            }
            "description" | "pattern" | "minimum" | "maximum" | "required" => {
                merged.entry(keyword).or_insert_with(|| value.clone());
            }
            _ => {}
        }
    }
    inner.into_iter().for_each(|inner| merge(inner, definitions, merged, types));
    if schema.get("oneOf").is_some() {
        merged.remove("required");
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, path::Path};

    use super::*;

    #[test]
    fn the_chart_has_these_definitions() {
        let helm = Path::new(env!("CARGO_MANIFEST_DIR")).join("../deploy/helm");
        let mut values: Value = serde_json::from_slice(&fs::read(helm.join("values-schema.json")).unwrap()).unwrap();
        let mut spec = text_schema();
        spec.as_object_mut().unwrap().remove("$schema");
        values["$defs"] = spec.as_object_mut().unwrap().remove("$defs").unwrap();
        // Helm reads an unquoted `off` as false, and the chart turns it back.
        let watchdog = &mut values["$defs"]["WatchdogChoice"];
        *watchdog = json!({"anyOf": [watchdog, {"const": false}]});
        values["properties"]["spec"] = spec;
        values.sort_all_objects();

        let (path, text) = (helm.join("picket/values.schema.json"), format!("{values:#}\n"));
        if std::env::var_os("PICKET_WRITE_CRDS").is_some() {
            fs::write(&path, &text).unwrap();
        }
        let cure = "run `PICKET_WRITE_CRDS=1 cargo test --workspace --lib definitions`";
        assert!(fs::read_to_string(&path).ok() == Some(text), "{} is out of date: {cure}", path.display());
    }

    #[test]
    fn a_number_is_found_only_where_text_was_meant() {
        let find = |plug: Value| {
            let agent = json!({"agent": {"name": "fence_apc", "options": {"ssh": true, "plug": plug}}});
            let guards = json!({"maxUnhealthy": 2, "maxPerHour": 3});
            let keys = json!({"guards": guards, "nodes": {"n1": {"fence": [{"all": [agent]}]}}});
            unquoted_number(&serde_json::from_value(keys).unwrap())
        };
        assert_eq!(find(json!("010")), None);
        assert_eq!(find(json!(8)).as_deref(), Some("nodes.n1.fence[0].all[0].agent.options.plug"));
    }
}
