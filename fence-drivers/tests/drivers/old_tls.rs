//! The TLS of older BMCs, played by OpenSSL's server.

use picket_core::power::Power;
use serde_json::json;

use crate::{
    mock::Kind,
    rig::{assert_fails, isolated},
    servers::output,
};

const CERTIFICATES: &str = r#"
    make() { name=$1 key=$2; shift 2; openssl req -x509 -newkey "$key" -nodes -subj /CN=bmc -keyout $name.key -out $name.pem "$@"; }
    make usual rsa:2048 && make small rsa:1024 && make sha1 rsa:2048 -sha1 && make odd rsa:2048 -addext 1.2.3.4=critical,DER:05:00
    cp usual.key v1.key && openssl req -new -key v1.key -subj /CN=bmc | openssl x509 -req -key v1.key -out v1.pem
    mkdir -p redfish/v1/Systems && echo '{"PowerState": "On"}' >redfish/v1/Systems/1
"#;

#[test]
fn what_rustls_can_do_is_accepted_once_pinned_and_the_rest_is_explained() {
    isolated(&["openssl"], &[], async |rig| {
        output(&rig, &["sh", "-ec", CERTIFICATES]).await;
        let setups = [
            ("v1", "-tls1_2", None),
            ("v1", "-tls1_3", None),
            ("sha1", "-tls1_2", None),
            ("odd", "-tls1_2", None),
            ("small", "-tls1_2 -sigalgs RSA+SHA256", None),
            ("small", "-tls1_2 -sigalgs RSA-PSS+SHA256", Some("an RSA key of 2048 bits")),
            ("usual", "-tls1", Some("only TLS 1.0 or 1.1")),
            ("usual", "-tls1_1", Some("only TLS 1.0 or 1.1")),
            ("usual", "-tls1_2 -cipher AES128-GCM-SHA256", Some("needs ECDHE")),
            ("usual", "-tls1_2 -cipher ECDHE-RSA-AES128-SHA", Some("AES-GCM")),
        ];
        for (port, (name, options, cure)) in (4000..).zip(setups) {
            let files = format!("-cert {name}.pem -key {name}.key");
            let command =
                format!("openssl s_server -WWW -accept 127.0.0.1:{port} {files} -cipher ALL:@SECLEVEL=0 {options}");
            let _server = rig.serve(port, &command.split(' ').collect::<Vec<_>>()).await;
            let bmc = |key: &str, value| {
                Kind::Redfish.with(0, json!({"url": format!("https://127.0.0.1:{port}"), "system": "1", key: value}))
            };
            for trusting in [bmc("caFile", json!(format!("{name}.pem"))), bmc("insecureSkipVerify", json!(true))] {
                match cure {
                    None => assert_eq!(rig.power(&trusting).await, Power::On, "{name} {options}"),
                    Some(cure) => assert_fails(rig.read(&trusting).await, cure, false),
                }
            }
            assert!(rig.read(&bmc("fingerprint", json!("ab".repeat(32)))).await.is_err());
        }
    });
}
