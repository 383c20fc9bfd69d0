//! The clouds' sources of credentials, each pointed at a mock on loopback.

use picket_core::power::Power;
use serde_json::json;

use crate::{
    mock::{Kind, Mock, PORT},
    rig::{CANARY, Rig, assert_fails, isolated},
};

const TRUST: (&str, &str) = ("SSL_CERT_FILE", "$DIR/ca.pem");
const MOCK: &str = "http://127.0.0.1:8000";

/// Reads twice with no credentials in the spec, and expects one request for them.
async fn logs_in_once(rig: &Rig, mock: &Mock, kind: Kind, file: &str, source: &str) {
    mock.machine().requests.clear();
    for _ in 0..2 {
        assert_eq!(rig.power(&kind.with(PORT, json!({file: null}))).await, Power::On);
    }
    let requests = &mock.machine().requests;
    assert_eq!(requests.iter().filter(|request| request.contains(source)).count(), 1, "{requests:?}");
}

#[test]
fn workload_identities() {
    let environment = [
        TRUST,
        ("AWS_CONTAINER_CREDENTIALS_FULL_URI", "http://127.0.0.1:8000/pod"),
        ("AZURE_FEDERATED_TOKEN_FILE", "$DIR/federated"),
        ("GCE_METADATA_HOST", "127.0.0.1:8000"),
    ];
    isolated(&[], &environment, async |rig| {
        let mock = Mock::start(&rig).await;
        rig.write("federated", CANARY);
        logs_in_once(&rig, &mock, Kind::Aws, "credentialsFile", "/pod").await;
        logs_in_once(&rig, &mock, Kind::Azure, "clientSecretFile", "/t/oauth2/v2.0/token").await;
        logs_in_once(&rig, &mock, Kind::Gce, "credentialsFile", "/service-accounts/default/token").await;
    });
}

#[test]
fn aws_web_identity() {
    let environment = [
        TRUST,
        ("AWS_WEB_IDENTITY_TOKEN_FILE", "$DIR/federated"),
        ("AWS_ROLE_ARN", "arn:aws:iam::123456789012:role/picket"),
        ("AWS_ENDPOINT_URL_STS", "http://127.0.0.1:8000/sts"),
    ];
    isolated(&[], &environment, async |rig| {
        let mock = Mock::start(&rig).await;
        rig.write("federated", "expired");
        let level = Kind::Aws.with(PORT, json!({"credentialsFile": null}));
        assert_fails(rig.check(&level).await, "no AWS credentials", false);
        rig.write("federated", CANARY);
        logs_in_once(&rig, &mock, Kind::Aws, "credentialsFile", "/sts").await;
    });
}

#[test]
fn aws_instance_role() {
    let environment = [TRUST, ("AWS_EC2_METADATA_SERVICE_ENDPOINT", MOCK), ("AWS_EC2_METADATA_DISABLED", "false")];
    isolated(&[], &environment, async |rig| {
        let mock = Mock::start(&rig).await;
        logs_in_once(&rig, &mock, Kind::Aws, "credentialsFile", "/security-credentials/picket").await;
    });
}

#[test]
fn aws_profile() {
    isolated(&[], &[TRUST, ("AWS_SHARED_CREDENTIALS_FILE", "$DIR/aws")], async |rig| {
        let (mock, level) = (Mock::start(&rig).await, Kind::Aws.with(PORT, json!({"credentialsFile": null})));
        mock.credentials(&rig, Kind::Aws, false);
        assert_fails(rig.read(&level).await, "401", false);
        // Credentials that were refused are not kept.
        mock.credentials(&rig, Kind::Aws, true);
        assert_eq!(rig.power(&level).await, Power::On);
    });
}

#[test]
fn secrets_in_the_environment() {
    let environment = [
        TRUST,
        ("AWS_ACCESS_KEY_ID", "RIGHT"),
        ("AWS_SECRET_ACCESS_KEY", CANARY),
        ("AWS_SESSION_TOKEN", CANARY),
        ("AZURE_TENANT_ID", "t"),
        ("AZURE_CLIENT_ID", "c"),
        ("AZURE_CLIENT_SECRET", CANARY),
        ("AZURE_AUTHORITY_HOST", "https://127.0.0.1:8001"),
    ];
    isolated(&[], &environment, async |rig| {
        let _mock = Mock::start(&rig).await;
        assert_eq!(rig.power(&Kind::Aws.with(PORT, json!({"credentialsFile": null}))).await, Power::On);
        let unset = json!({"clientSecretFile": null, "tenantId": null, "clientId": null, "authorityHost": null});
        assert_eq!(rig.power(&Kind::Azure.with(PORT, unset)).await, Power::On);
    });
}

#[test]
fn azure_managed_identity() {
    let environment = [TRUST, ("IDENTITY_ENDPOINT", "http://127.0.0.1:8000/identity"), ("IDENTITY_HEADER", "h")];
    isolated(&[], &environment, async |rig| {
        let mock = Mock::start(&rig).await;
        logs_in_once(&rig, &mock, Kind::Azure, "clientSecretFile", "client_id=c").await;

        mock.machine().requests.clear();
        let system_assigned = Kind::Azure.with(PORT, json!({"clientSecretFile": null, "clientId": null}));
        assert_eq!(rig.power(&system_assigned).await, Power::On);
        let request = mock.machine().requests[0].clone();
        assert!(request.contains("/identity") && !request.contains("client_id"), "{request}");
    });
}

#[test]
fn google_application_credentials() {
    let environment = [TRUST, ("GOOGLE_APPLICATION_CREDENTIALS", "$DIR/gce"), ("GCE_METADATA_HOST", "127.0.0.1:8000")];
    isolated(&[], &environment, async |mut rig| {
        let (mock, level) = (Mock::start(&rig).await, Kind::Gce.with(PORT, json!({"credentialsFile": null})));
        mock.credentials(&rig, Kind::Gce, true);
        assert_eq!(rig.power(&level).await, Power::On);
        assert_eq!(mock.machine().requests.len(), 1, "a key needs no token server");

        let mut federation = json!({
            "type": "external_account",
            "audience": "//iam.googleapis.com/projects/1/locations/global/workloadIdentityPools/p/providers/k",
            "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
            "token_url": format!("{MOCK}/exchange"),
            "credential_source": {"file": rig.dir.join("federated")},
        });
        rig.forget();
        rig.write("gce", &federation.to_string());
        rig.write("federated", "expired");
        assert_fails(rig.check(&level).await, "no Google token", false);
        rig.write("federated", CANARY);
        logs_in_once(&rig, &mock, Kind::Gce, "credentialsFile", "/exchange").await;

        federation["token_url"] = format!("{MOCK}/exchange/indirect").into();
        federation["service_account_impersonation_url"] =
            format!("{MOCK}/impersonate/picket:generateAccessToken").into();
        rig.forget();
        rig.write("gce", &federation.to_string());
        logs_in_once(&rig, &mock, Kind::Gce, "credentialsFile", "/impersonate").await;
    });
}
