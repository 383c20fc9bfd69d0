//! Times a confirmed IPMI power-off against `ipmi_sim`, whose machine switches at once.
//!
//! Each run starts with no memory, so it pays for the refused suite 17, the login, the identity, a reading, the command
//! and the reading that proves it.

use std::{error::Error, fs, net::UdpSocket, process::Stdio, time::Duration};

use picket_core::power::{Identity, Switch};
use picket_fence_drivers::Drivers;
use tokio::{process::Command, time::Instant};

const RUNS: usize = 50;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let dir = tempfile::tempdir()?;
    let port = UdpSocket::bind("127.0.0.1:0")?.local_addr()?.port();
    for (name, text) in [
        ("lan.conf", &*include_str!("../tests/drivers/ipmi_sim/lan.conf").replace("623", &port.to_string())),
        ("bmc.emu", include_str!("../tests/drivers/ipmi_sim/bmc.emu")),
        ("chassis.sh", include_str!("../tests/drivers/ipmi_sim/chassis.sh")),
        ("power", "1\n"),
        ("password", "c4n4ry-Zq7+x/Kw9"),
    ] {
        fs::write(dir.path().join(name), text)?;
    }
    let _bmc = Command::new("ipmi_sim")
        .args(["-n", "-c", "lan.conf", "-f", "bmc.emu", "-s", "."])
        .current_dir(&dir)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .kill_on_drop(true)
        .spawn()?;
    tokio::time::sleep(Duration::from_secs(1)).await;

    let device =
        serde_json::json!({"address": format!("127.0.0.1:{port}"), "username": "admin", "passwordFile": "password"});
    let level = serde_json::from_value(serde_json::json!({"ipmi": device}))?;
    let machine = Identity { uuid: Some("00112233-4455-6677-8899-aabbccddeeff".into()), ..Identity::default() };
    let mut times = Vec::new();
    for _ in 0..RUNS {
        let drivers = Drivers::new(Some(dir.path().into()), None);
        let start = Instant::now();
        drivers.switch(&level, Switch::Off, &machine, start + level.timeout()).await?;
        times.push(start.elapsed());
        assert_eq!(fs::read_to_string(dir.path().join("power"))?.trim(), "0");
        drivers.switch(&level, Switch::On, &machine, Instant::now() + level.timeout()).await?;
    }
    times.sort();
    println!("{RUNS} runs: fastest {:.1?}, median {:.1?}, slowest {:.1?}", times[0], times[RUNS / 2], times[RUNS - 1]);
    Ok(())
}
