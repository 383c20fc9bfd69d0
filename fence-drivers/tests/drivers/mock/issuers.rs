//! Where the clouds' credentials come from. Each that takes a secret or a federated token wants the canary.

use axum::response::{IntoResponse, Response};
use serde_json::json;

use super::fronts::{Call, reply};
use crate::rig::CANARY;

const EXPIRY: &str = "2100-01-01T00:00:00Z";
const ROLES: &str = "/latest/meta-data/iam/security-credentials/";

pub fn serve(call: &Call) -> Option<Response> {
    let (method, path) = call.line.split('?').next()?.split_once(' ')?;
    let has = |name: &str, value: &str| call.headers.get(name).is_some_and(|given| given == value);
    let canary = CANARY.replace('+', "%2B").replace('/', "%2F");
    let proves = |field: &str| call.body.split('&').any(|pair| pair == format!("{field}={canary}"));
    let access = format!("token{CANARY}");
    let mut token = json!({"access_token": access, "token_type": "Bearer", "expires_in": 3600, "ext_expires_in": 3600});
    let keys = json!({
        "Code": "Success", "AccessKeyId": "RIGHT", "SecretAccessKey": CANARY, "Token": CANARY, "Expiration": EXPIRY,
    });
    Some(match (method, path) {
        // Entra ID, and an Azure managed identity.
        ("POST", "/t/oauth2/v2.0/token") if proves("client_secret") || proves("client_assertion") => reply(200, token),
        ("POST", "/t/oauth2/v2.0/token") => {
            reply(401, json!({"error_codes": [7000215], "error_description": "Invalid client secret"}))
        }
        ("GET", "/identity") if has("x-identity-header", "h") => reply(
            200,
            json!({"access_token": access, "expires_on": "4102444800", "token_type": "Bearer", "resource": ""}),
        ),

        // Google's metadata server, its token exchange, and the impersonation that may follow.
        ("GET", "/computeMetadata/v1/instance/service-accounts/default/token") => reply(200, token),
        ("POST", "/exchange" | "/exchange/indirect") if proves("subject_token") => {
            token["issued_token_type"] = "urn:ietf:params:oauth:token-type:access_token".into();
            if path.ends_with("indirect") {
                token["access_token"] = "federated".into();
            }
            reply(200, token)
        }
        ("POST", "/impersonate/picket:generateAccessToken") if call.authorization == "Bearer federated" => {
            reply(200, json!({"accessToken": access, "expireTime": EXPIRY}))
        }

        // EKS Pod Identity, STS, and version 2 of EC2's metadata service.
        ("GET", "/pod") => reply(200, keys),
        ("POST", "/sts" | "/sts/") if proves("WebIdentityToken") => reply(
            200,
            format!(
                "<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>\
                 <AccessKeyId>RIGHT</AccessKeyId><SecretAccessKey>{CANARY}</SecretAccessKey>\
                 <SessionToken>{CANARY}</SessionToken><Expiration>{EXPIRY}</Expiration>\
                 </Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>"
            ),
        ),
        ("PUT", "/latest/api/token") => ([("x-aws-ec2-metadata-token-ttl-seconds", "21600")], "v2").into_response(),
        ("GET", _) if has("x-aws-ec2-metadata-token", "v2") => match path.strip_prefix(ROLES)? {
            "" => reply(200, "picket"),
            "picket" => reply(200, keys),
            _ => return None,
        },
        _ => return None,
    })
}
