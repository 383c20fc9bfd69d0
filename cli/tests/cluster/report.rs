//! `picket report`.

use serde_json::{Value, json};

use crate::site::{Site, free_address};

fn fence_by_hand(site: &Site, boot: u32) {
    std::fs::remove_dir_all(site.desk.path("run")).ok();
    let agent = site.agent(&format!("--boot-id boot-{boot}"));
    site.wait_for_node("that boot", |node| node["bootId"] == format!("boot-{boot}"));
    drop(agent);
    site.admin("fence n1 --yes --no-wait").ok();
    crate::site::wait_for("its silence", || (site.admin("confirm n1 --yes").code == Some(0)).then_some(()));
    site.wait_for_node("the release", |node| node["state"] == "released");
}

#[test]
fn a_report_tells_every_fence_and_no_secret() {
    let site = Site::start();
    fence_by_hand(&site, 0);
    site.desk.write("secrets/bmc", "Zq7-password");
    let bmc = json!({"url": format!("http://{}", free_address()), "username": "Zq7-user", "passwordFile": "bmc"});
    site.desk
        .write("spec.yaml", json!({"cluster": "test", "nodes": {"n2": {"fence": [{"redfish": bmc}]}}}).to_string());
    site.admin("apply -f spec.yaml").ok();

    let said = site.admin("report").json();
    let file = said["file"].as_str().unwrap();
    let text = site.desk.read(file);
    assert!(!text.contains("Zq7") && !text.contains("PRIVATE KEY"), "{text}");
    assert_eq!((site.desk.mode(file), &said["missing"]), (0o600, &json!({})));
    let (report, version): (Value, _) = (serde_json::from_str(&text).unwrap(), env!("CARGO_PKG_VERSION"));
    assert_eq!([&report["versions"]["coordinators"]["a"], &report["versions"]["agents"]["n1"]], [version; 2]);
    assert_eq!(report["spec"]["nodes"]["n2"]["fence"][0]["redfish"]["url"], bmc["url"]);
    assert!(report["doctor"]["findings"].to_string().contains("noKubernetes"));
    assert!(report["devices"][0]["node"] == "n2" && report["devices"][0]["error"].is_string(), "{text}");
    let fence = &report["fences"][0];
    assert_eq!([&fence["node"], &fence["proof"], &fence["abridged"]], [&json!("n1"), &json!("manual"), &json!(false)]);
    assert!(fence["grounds"].to_string().contains("The operator admin confirmed"), "{fence}");

    // The state keeps only a node's last few fences, and the events still have the first.
    (1..=4).for_each(|boot| fence_by_hand(&site, boot));
    let later = site.admin("report -").json()["fences"][0].take();
    assert!(["epoch", "proof", "fencedAt"].iter().all(|key| later[key] == fence[key]), "{later}");
    assert!(later["abridged"] == true && later["grounds"].to_string().contains("admin confirmed"), "{later}");
}

#[test]
fn a_report_names_what_it_lacks_and_replaces_nothing_unasked() {
    let site = Site::start();
    let ran = site.desk.run("report - --bundle pki/viewer");
    assert!(ran.err.contains("they need an admin"), "{}", ran.err);
    let report = ran.json();
    assert!(report["spec"].is_null() && report["status"]["leader"] == "a" && report["missing"] != json!({}));

    site.desk.write("mine", "mine");
    site.admin("report mine").refused("nothing was done");
    site.admin("report pki --yes").refused("not a plain file");
    site.admin("report nowhere/report").refused("cannot write");
    assert_eq!(site.desk.read("mine"), "mine");
}
