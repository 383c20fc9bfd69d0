//! The machine in the words of Proxmox, vSphere, Hetzner and libvirt, for the faults that their emulators cannot show.

use axum::response::{IntoResponse, Response};
use picket_core::power::Switch;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use super::{
    Answer, Machine, Mock, Phase,
    fronts::{Call, json_error, other, reply},
};
use crate::rig::CANARY;

pub fn proxmox(machine: &mut Machine, call: &Call) -> Option<Response> {
    let data = |data| Some(reply(200, json!({"data": data})));
    let authorised = call.authorization == format!("PVEAPIToken=picket@pve!fence={CANARY}");
    let command = match call.line.replace("/api2/json/", "").replace("nodes/pve1/qemu/101/", "").as_str() {
        "GET cluster/status" => return data(json!([{"type": "node", "name": "pve1", "online": 1}])),
        "GET cluster/resources?type=vm" => return data(json!([{"type": "qemu", "vmid": 101, "node": "pve1"}])),
        "GET config?current=1" => return data(json!({"smbios1": format!("uuid={}", machine.uuid())})),
        "GET nodes/pve1/tasks/UPID%3A1/status" => return data(json!({"exitstatus": machine.quirks["laterError"]})),
        "GET status/current" => None,
        "POST status/stop" if call.body == "overrule-shutdown=1" && machine.quirks["before8.2"] == true => {
            return Some(reply(400, json!({"errors": {"overrule-shutdown": "property is not defined in schema"}})));
        }
        "POST status/stop" => Some(Switch::Off),
        "POST status/start" => Some(Switch::On),
        _ => return None,
    };
    match machine.ask(authorised, command) {
        Answer::Is(Phase::On) => data(json!({"status": "running", "qmpstatus": "running"})),
        Answer::Is(Phase::Stopping) => data(json!({"status": "running", "qmpstatus": "shutdown"})),
        Answer::Is(Phase::Asleep) => data(json!({"status": "stopped", "lock": "suspended"})),
        Answer::Is(_) => data(json!({"status": "stopped"})),
        Answer::Accepted => data(json!("UPID:1")),
        answer => Some(other(answer, call, [(429, ""), (500, "")], |_, text| json!({"message": text}).to_string())),
    }
}

pub fn vsphere(machine: &mut Machine, call: &Call) -> Option<Response> {
    let method = call.body.split_once("<Body><")?.1.split_once(' ')?.0;
    let answer = |value: &str| {
        let response = format!("<{method}Response><returnval>{value}</returnval></{method}Response>");
        reply(200, format!("<Envelope><Body>{response}</Body></Envelope>"))
    };
    let object = |id: &str, properties: &[(&str, &str)]| {
        let set = |(name, value): &(&str, &str)| format!("<propSet><name>{name}</name><val>{value}</val></propSet>");
        answer(&format!("<objects><obj>{id}</obj>{}</objects>", properties.iter().map(set).collect::<String>()))
    };
    let command = match method {
        "Login" => {
            let cookie = format!("vmware_soap_session={}; Path=/", call.body.contains(CANARY));
            return Some(([("set-cookie", cookie)], answer("")).into_response());
        }
        "RetrieveServiceContent" | "CreateContainerView" | "DestroyView" => return Some(answer("")),
        _ if call.body.contains("ContainerView") => return Some(object("vm-1", &[("name", "w1")])),
        _ if call.body.contains("HostSystem") => {
            return Some(object("host-1", &[("runtime.connectionState", "connected")]));
        }
        _ if call.body.contains("info.state") => {
            let error = machine.quirks["laterError"].as_str();
            let error = error.map(|words| format!("<localizedMessage>{words}</localizedMessage>"));
            return Some(object("task-1", &Vec::from_iter(error.as_deref().map(|error| ("info.error", error)))));
        }
        "RetrievePropertiesEx" => None,
        "PowerOffVM_Task" => Some(Switch::Off),
        "PowerOnVM_Task" => Some(Switch::On),
        _ => return None,
    };
    Some(match machine.ask(call.headers["cookie"] == "vmware_soap_session=true", command) {
        Answer::Is(phase) => {
            // vSphere has no state between on and off.
            let state = ["poweredOn", "poweredOff", "unheardOf", "suspended"][phase as usize];
            let runtime = format!(
                "<host>host-1</host><connectionState>connected</connectionState><powerState>{state}</powerState>"
            );
            object("vm-1", &[("name", "w1"), ("summary.config.uuid", &machine.uuid()), ("runtime", &runtime)])
        }
        Answer::Accepted => answer("task-1"),
        answer => other(answer, call, [(503, ""), (500, "ManagedObjectNotFound")], |kind, words| {
            let fault = format!("<Fault><faultstring>{words}</faultstring><detail><{kind}Fault/></detail></Fault>");
            if kind.is_empty() { String::new() } else { format!("<Envelope><Body>{fault}</Body></Envelope>") }
        }),
    })
}

pub fn hetzner(machine: &mut Machine, call: &Call) -> Option<Response> {
    let command = match call.line {
        "GET /v1/servers/4710" => None,
        "POST /v1/servers/4710/actions/poweroff" => Some(Switch::Off),
        "POST /v1/servers/4710/actions/poweron" => Some(Switch::On),
        "DELETE /v1/servers/4710" => Some(Switch::Replace),
        "GET /v1/actions/7" => {
            let error = json!({"message": machine.quirks["laterError"]});
            return Some(reply(200, json!({"action": {"id": 7, "status": "error", "error": error}})));
        }
        line if line.starts_with("GET /v1/servers/actions?") => {
            return Some(reply(200, json!({"actions": machine.quirks["history"]})));
        }
        _ => return None,
    };
    Some(match machine.ask(call.authorization == format!("Bearer {CANARY}"), command) {
        Answer::Is(phase) => {
            let status = ["running", "off", "stopping", "migrating"][phase as usize];
            reply(200, json!({"server": {"id": 4710, "status": status}}))
        }
        Answer::Accepted => reply(201, json!({"action": {"id": 7, "status": "running"}})),
        answer => other(answer, call, [(429, "rate_limit_exceeded"), (404, "not_found")], json_error),
    })
}

pub async fn libvirt(listener: TcpListener, mock: Mock) {
    while let Ok((stream, _)) = listener.accept().await {
        tokio::spawn(libvirt_session(stream, mock.clone()));
    }
}

async fn libvirt_session(mut stream: TcpStream, mock: Mock) -> std::io::Result<()> {
    let numbers = |numbers: &[u32]| numbers.iter().flat_map(|number| number.to_be_bytes()).collect::<Vec<_>>();
    loop {
        let mut call = vec![0; stream.read_u32().await? as usize - 4];
        stream.read_exact(&mut call).await?;
        let reply = |status, body: &[u8]| {
            let length = numbers(&[28 + body.len() as u32]);
            [&length, &call[..12], &numbers(&[1]), &call[16..20], &numbers(&[status]), body].concat()
        };
        let error = |code| reply(1, &numbers(&[code, 0, 0]));
        let ask = |command| {
            let mut machine = mock.machine();
            machine.requests.push("libvirt".into());
            match machine.ask(true, command) {
                Answer::Is(phase) => reply(0, &numbers(&[[1, 1], [5, 2], [4, 1], [5, 5]][phase as usize])),
                Answer::Accepted => reply(0, &[]),
                Answer::Throttled => error(68),
                Answer::Missing => error(42),
                Answer::Garbage(text) => reply(0, &text.as_bytes()[..text.len().min(7)]),
                Answer::Endless => vec![0xff; 65536],
                Answer::Denied | Answer::Leak | Answer::Failed => error(1),
            }
        };
        let bytes = match call[11] {
            9 => ask(Some(Switch::On)),
            12 => ask(Some(Switch::Off)),
            212 => ask(None),
            23 => {
                let uuid = hex::decode(mock.machine().uuid().replace('-', "")).unwrap();
                reply(0, &[&b"\0\0\0\x02w1\0\0"[..], &uuid, &[0; 4]].concat())
            }
            procedure => reply(0, &numbers(&[u32::from(procedure == 151)])),
        };
        stream.write_all(&bytes).await?;
    }
}
