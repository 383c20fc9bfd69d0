//! The machine in each API's words. A request that the API does not define, or a stop that is not a hard one, gets 400.
//!
//! Azure's paths and parameters are those of the `azure-mgmt-compute` SDK, and Google's those of the `compute.v1`
//! discovery document.

use aws_lc_rs::signature::{RSA_PKCS1_2048_8192_SHA256, UnparsedPublicKey};
use axum::{
    body::Body,
    extract::State,
    http::{HeaderMap, Method, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use picket_core::power::Switch;
use serde_json::{Value, json};

use super::{Answer, Machine, Mock, Phase, RETRY_AFTER, hypervisors, issuers, overlay, redfish};
use crate::rig::CANARY;

pub struct Call<'a> {
    /// Method, path and query.
    pub line: &'a str,
    pub headers: &'a HeaderMap,
    pub authorization: &'a str,
    pub body: &'a str,
}

pub fn reply(status: u16, body: impl ToString) -> Response {
    (StatusCode::from_u16(status).unwrap(), body.to_string()).into_response()
}

/// Everything but a reading. `error` makes the API's error body, and `codes` are its words for throttled and missing.
pub fn other(answer: Answer, call: &Call, codes: [(u16, &str); 2], error: fn(&str, &str) -> String) -> Response {
    let [(busy, throttled), (absent, missing)] = codes;
    match answer {
        Answer::Accepted => reply(200, "{}"),
        Answer::Denied => reply(401, error("Denied", "")),
        Answer::Leak => {
            // Google's client never has the canary, so it could not mask it.
            let password = if call.line.contains("/compute/v1/") { "" } else { CANARY };
            reply(401, error("Denied", &format!("{password} {} is wrong", call.authorization)))
        }
        Answer::Throttled => {
            ([("retry-after", RETRY_AFTER.as_secs().to_string())], reply(busy, error(throttled, ""))).into_response()
        }
        Answer::Failed => reply(400, error("InvalidOperationForSystemState", "Power is off")),
        Answer::Missing => reply(absent, error(missing, call.line)),
        Answer::Garbage(text) => reply(200, text),
        Answer::Endless => {
            let blanks = futures_util::stream::repeat_with(|| Ok::<_, std::io::Error>(vec![b' '; 65536]));
            Body::from_stream(blanks).into_response()
        }
        Answer::Is(_) => unreachable!(),
    }
}

pub fn json_error(code: &str, message: &str) -> String {
    json!({"error": {"code": code, "message": message, "errors": [{"reason": code}]}}).to_string()
}

pub async fn serve(State(mock): State<Mock>, method: Method, uri: Uri, headers: HeaderMap, body: String) -> Response {
    let line = format!("{method} {uri}");
    let authorization = headers.get("authorization").map_or("", |value| value.to_str().unwrap());
    let call = Call { line: &line, headers: &headers, authorization, body: &body };
    let machine = &mut *mock.machine();
    machine.requests.push(line.clone());
    if let Some([code, message]) =
        machine.quirks["notFound"].as_array().map(Vec::as_slice).filter(|_| line.starts_with("GET"))
    {
        return reply(404, json_error(code.as_str().unwrap(), message.as_str().unwrap()));
    }
    let answer = match uri.path().split('/').nth(1).unwrap() {
        "raw" => raw(machine, &call),
        "redfish" => redfish::serve(machine, &call),
        "" => ec2(machine, &call),
        "subscriptions" => azure(machine, &call),
        "compute" => gce(machine, &call, &mock.google_key.lock().unwrap()),
        "api2" => hypervisors::proxmox(machine, &call),
        "sdk" => hypervisors::vsphere(machine, &call),
        "v1" => hypervisors::hetzner(machine, &call),
        _ => issuers::serve(&call),
    };
    answer.unwrap_or_else(|| reply(400, json_error("BadRequest", &line)))
}

/// For `bmc.py` and `fence_mock`.
fn raw(machine: &mut Machine, call: &Call) -> Option<Response> {
    let command = match call.line {
        "POST /raw/status" => None,
        "POST /raw/off" => Some(Switch::Off),
        "POST /raw/on" => Some(Switch::On),
        "POST /raw/starting" => return Some(reply(200, machine.starting)),
        "POST /raw/uuid" => return Some(reply(200, machine.uuid())),
        _ => return None,
    };
    let word = match machine.ask(call.body == CANARY, command) {
        Answer::Is(Phase::Off) => "off",
        Answer::Is(_) => "on",
        Answer::Accepted => "accepted",
        Answer::Denied | Answer::Leak => "denied",
        Answer::Throttled => "busy",
        Answer::Failed | Answer::Missing => "failed",
        Answer::Garbage(_) => "garbage",
        Answer::Endless => "endless",
    };
    Some(reply(200, word))
}

fn ec2(machine: &mut Machine, call: &Call) -> Option<Response> {
    let has = |pair: &str| call.body.split('&').any(|given| given == pair);
    let hard = has("Force=true") && has("SkipOsShutdown=true");
    let command = match () {
        () if !has("InstanceId.1=i-0abc") => return None,
        () if has("Action=DescribeInstances") => None,
        () if has("Action=StartInstances") => Some(Switch::On),
        () if has("Action=StopInstances") && hard => Some(Switch::Off),
        () if has("Action=TerminateInstances") && hard => Some(Switch::Replace),
        () => return None,
    };
    let authorised =
        call.authorization.contains("Credential=RIGHT/") && call.headers.contains_key("x-amz-security-token");
    if let (Some(Switch::Off), Some(why)) = (command, machine.quirks["cannotStop"].as_str()) {
        let error = format!("<Error><Code>UnsupportedOperation</Code><Message>{why}</Message></Error>");
        return Some(reply(400, format!("<Response><Errors>{error}</Errors></Response>")));
    }
    if machine.phase == Phase::Gone && machine.quirks["lifecycle"] == "spot" {
        let instance = "<instanceId>i-0abc</instanceId><instanceState><name>terminated</name></instanceState>";
        return Some(reply(
            200,
            format!("<DescribeInstancesResponse><item>{instance}</item></DescribeInstancesResponse>"),
        ));
    }
    Some(match machine.ask(authorised, command) {
        Answer::Is(phase) => {
            let state = ["running", "stopped", "stopping", "stopped"][phase as usize];
            let reason = if phase == Phase::Asleep { "Hibernate" } else { "Shutdown" };
            let lifecycle = machine.quirks["lifecycle"].as_str().unwrap_or_default();
            reply(
                200,
                format!(
                    "<DescribeInstancesResponse xmlns='http://ec2.amazonaws.com/doc/2016-11-15/'><reservationSet><item>\
                     <instancesSet><item><instanceId>i-0abc</instanceId><instanceState><name>{state}</name>\
                     </instanceState><stateReason><code>Client.UserInitiated{reason}</code></stateReason>\
                     <instanceLifecycle>{lifecycle}</instanceLifecycle></item>\
                     </instancesSet></item></reservationSet></DescribeInstancesResponse>"
                ),
            )
        }
        answer => {
            other(answer, call, [(503, "RequestLimitExceeded"), (400, "InvalidInstanceID.NotFound")], |code, text| {
                format!(
                    "<Response><Errors><Error><Code>{code}</Code><Message>{text}</Message></Error></Errors></Response>"
                )
            })
        }
    })
}

fn azure(machine: &mut Machine, call: &Call) -> Option<Response> {
    const OPERATION: &str = "/subscriptions/s/providers/Microsoft.Compute/locations/l/operations/1?p=2";
    if call.line == format!("GET {OPERATION}") {
        let error = json!({"code": "OperationNotAllowed", "message": machine.quirks["laterError"]});
        let status = if error["message"].is_null() { "InProgress" } else { "Failed" };
        return Some(reply(200, json!({"status": status, "error": error})));
    }
    let (method, rest) = call.line.split_once(" /subscriptions/s/resourceGroups/g/providers/Microsoft.Compute/")?;
    let rest = rest
        .strip_prefix("virtualMachines/vm")
        .or(rest.strip_prefix("virtualMachineScaleSets/set/virtualMachines/3"))?;
    let command = match (method, rest.strip_suffix("api-version=2024-07-01")?) {
        ("GET", "?$expand=instanceView&") => None,
        ("POST", "/powerOff?skipShutdown=true&") => Some(Switch::Off),
        ("POST", "/start?") => Some(Switch::On),
        ("DELETE", "?forceDeletion=true&") => Some(Switch::Replace),
        _ => return None,
    };
    if method == "POST" && !call.headers.contains_key("content-length") {
        return Some(reply(411, ""));
    }
    Some(match machine.ask(call.authorization == format!("Bearer token{CANARY}"), command) {
        Answer::Is(phase) => {
            let state = format!("PowerState/{}", ["running", "stopped", "stopping", "deallocated"][phase as usize]);
            let mut statuses = vec![json!({"code": "ProvisioningState/succeeded"}), json!({"code": state})];
            statuses.extend((phase == Phase::Asleep).then(|| json!({"code": "HibernationState/Hibernated"})));
            reply(200, json!({"properties": {"vmId": machine.uuid(), "instanceView": {"statuses": statuses}}}))
        }
        Answer::Accepted => {
            ([("azure-asyncoperation", format!("https://elsewhere.invalid{OPERATION}"))], reply(202, ""))
                .into_response()
        }
        answer => other(answer, call, [(429, "OperationNotAllowed"), (404, "ResourceNotFound")], json_error),
    })
}

fn gce(machine: &mut Machine, call: &Call, key: &[u8]) -> Option<Response> {
    let local_ssd = machine.quirks["disks"].is_array();
    let command = match call.line.split_once(" /compute/v1/projects/p/zones/z/instances/vm")? {
        ("GET", "") => None,
        ("POST", "/stop?noGracefulShutdown=true") if !local_ssd => Some(Switch::Off),
        ("POST", "/stop?noGracefulShutdown=true&discardLocalSsd=false") => Some(Switch::Off),
        ("POST", "/start") => Some(Switch::On),
        ("DELETE", "?noGracefulShutdown=true") => Some(Switch::Replace),
        _ => return None,
    };
    let token = call.authorization.strip_prefix("Bearer ")?;
    let signed = token.rsplit_once('.').is_some_and(|(claims, signature)| {
        let signature = BASE64_URL_SAFE_NO_PAD.decode(signature).unwrap();
        UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, key).verify(claims.as_bytes(), &signature).is_ok()
    });
    if command.is_some()
        && let Some(message) = machine.quirks["operationFails"].as_str()
    {
        let error = json!({"errors": [{"code": "UNSUPPORTED_OPERATION", "message": message}]});
        machine.quirks["operationFails"] = Value::Null;
        return Some(reply(200, json!({"kind": "compute#operation", "status": "DONE", "error": error})));
    }
    Some(match machine.ask(signed || token == format!("token{CANARY}"), command) {
        Answer::Is(phase) => {
            let status = ["RUNNING", "TERMINATED", "STOPPING", "SUSPENDED"][phase as usize];
            let id = format!("471{}", machine.generation);
            let mut instance = json!({"kind": "compute#instance", "id": id, "status": status});
            overlay(&mut instance, &machine.quirks);
            reply(200, instance)
        }
        Answer::Accepted => reply(200, json!({"kind": "compute#operation", "status": "RUNNING"})),
        answer => other(answer, call, [(403, "rateLimitExceeded"), (404, "notFound")], json_error),
    })
}
