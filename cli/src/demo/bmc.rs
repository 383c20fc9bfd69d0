//! A machine's BMC: as much Redfish as it takes to read and switch the power.

use anyhow::Result;
use axum::{
    Json, Router,
    extract::Request,
    http::{StatusCode, header},
    middleware::{self, Next},
    response::IntoResponse,
    routing::{get, post},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::machine::Machine;

pub const USER: &str = "demo";
const SYSTEM: &str = "/redfish/v1/Systems/1";
const RESET: &str = "/redfish/v1/Systems/1/Actions/ComputerSystem.Reset";

/// Gives the URL of the machine's system.
pub async fn attach(machine: Machine, password: &str) -> Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}{SYSTEM}", listener.local_addr()?);
    let account = format!("Basic {}", BASE64_STANDARD.encode(format!("{USER}:{password}")));
    let guard = middleware::from_fn(move |request: Request, next: Next| {
        let known = request.headers().get(header::AUTHORIZATION).is_some_and(|given| *given == account);
        async move { if known { next.run(request).await } else { StatusCode::UNAUTHORIZED.into_response() } }
    });
    let switched = machine.clone();
    let routes = Router::new()
        .route(SYSTEM, get(move || std::future::ready(Json(describe(&machine)))))
        .route(RESET, post(move |Json(body): Json<Value>| std::future::ready(switch(&switched, &body))));
    tokio::spawn(axum::serve(listener, routes.layer(guard)).into_future());
    Ok(url)
}

fn describe(machine: &Machine) -> Value {
    json!({
        "@odata.id": SYSTEM,
        "@odata.type": "#ComputerSystem.v1_20_0.ComputerSystem",
        "Id": "1",
        "Name": machine.name(),
        "UUID": machine.uuid(),
        "PowerState": if machine.is_powered() { "On" } else { "Off" },
        "Actions": {"#ComputerSystem.Reset": {"target": RESET, "ResetType@Redfish.AllowableValues": ["On", "ForceOff"]}},
    })
}

fn switch(machine: &Machine, body: &Value) -> StatusCode {
    match body["ResetType"].as_str() {
        Some("ForceOff") => {
            machine.switch_off();
            machine.say("its BMC cuts the power, and all that ran on it is dead");
        }
        Some("On") => machine.switch_on(),
        _ => return StatusCode::BAD_REQUEST,
    }
    StatusCode::NO_CONTENT
}
