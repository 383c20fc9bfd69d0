//! Two switches with no route out, and the ways to break them.

use std::{
    collections::BTreeSet,
    fmt::Write,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::Mutex,
};

use anyhow::Result;

use super::{Host, Journal, lock};
use crate::command::feed;

/// Every host is plugged into both networks. What uses only addresses on `A` has, in effect, only one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Net {
    /// 10.77.0.0/24 and fd77::/64. The BMCs are here.
    A,
    /// 10.77.1.0/24 and fd77:1::/64.
    B,
}

/// The number of the switch itself, where the scenario and the BMCs are. Hosts count from 1.
const SWITCH: u8 = 254;

impl Net {
    pub const BOTH: [Self; 2] = [Self::A, Self::B];

    pub(super) fn ipv4(self, number: u8) -> IpAddr {
        Ipv4Addr::new(10, 77, self as u8, number).into()
    }

    pub(super) fn ipv6(self, number: u8) -> IpAddr {
        Ipv6Addr::new(0xfd77, self as u16, 0, 0, 0, 0, 0, number.into()).into()
    }

    /// Where hosts reach a server that the scenario runs.
    pub fn switch_ip(self) -> IpAddr {
        self.ipv4(SWITCH)
    }

    fn port(self, number: u8) -> String {
        format!("h{number}n{}", self as u8)
    }

    fn addresses(self, number: u8, device: &str) -> String {
        let (four, six) = (self.ipv4(number), self.ipv6(number));
        format!("addr add {four}/24 dev {device}\naddr add {six}/64 dev {device} nodad\nlink set {device} up\n")
    }
}

/// Faults add up until they are healed, and outlast reboots. Packets vanish: nobody is told.
pub struct Network {
    journal: Journal,
    faults: Mutex<Faults>,
}

#[derive(Default)]
struct Faults {
    cut: BTreeSet<(Net, u8)>,
    /// From, to.
    blocked: BTreeSet<(u8, u8)>,
    hung: BTreeSet<u8>,
    /// The host, and its TCP port.
    firewalled: BTreeSet<(u8, u16)>,
    without_bmcs: BTreeSet<u8>,
    dead_udp_ports: BTreeSet<u16>,
}

impl Faults {
    fn rules(&self) -> String {
        let (mut arriving, mut crossing, mut leaving) = (String::new(), String::new(), String::new());
        let hung = self.hung.iter().flat_map(|&number| Net::BOTH.map(|net| (net, number)));
        for (net, number) in self.cut.iter().copied().chain(hung) {
            let _ = writeln!(arriving, "iifname {} drop", net.port(number));
            let _ = writeln!(leaving, "oifname {} drop", net.port(number));
        }
        for (net, &(from, to)) in self.blocked.iter().flat_map(|pair| Net::BOTH.map(|net| (net, pair))) {
            // Neighbour discovery must pass, or a one-way fault would soon work both ways.
            let (from, to) = (net.port(from), net.port(to));
            let _ = writeln!(crossing, "iifname {from} oifname {to} meta l4proto {{ tcp, udp }} drop");
        }
        for (net, &(number, port)) in self.firewalled.iter().flat_map(|closed| Net::BOTH.map(|net| (net, closed))) {
            let _ = writeln!(crossing, "oifname {} tcp dport {port} drop", net.port(number));
        }
        for &number in &self.without_bmcs {
            let _ = writeln!(arriving, "iifname {} meta l4proto udp drop", Net::A.port(number));
        }
        let local: String = self.dead_udp_ports.iter().map(|port| format!("udp dport {port} drop\n")).collect();
        let chain =
            |hook: &str, rules: &str| format!("chain {hook} {{\ntype filter hook {hook} priority 0;\n{rules}}}\n");
        let switch = [chain("prerouting", &arriving), chain("forward", &crossing), chain("postrouting", &leaving)];
        format!(
            "flush ruleset\ntable bridge lab {{\n{}}}\ntable inet lab {{\n{}}}\n",
            switch.concat(),
            chain("input", &local)
        )
    }
}

impl Network {
    pub(super) fn create(journal: Journal) -> Result<Self> {
        let mut batch = String::from("link set lo up\n");
        for net in Net::BOTH {
            let n = net as u8;
            writeln!(batch, "link add br{n} address 02:77:00:00:0{n}:fe type bridge mcast_snooping 0")?;
            batch += &net.addresses(SWITCH, &format!("br{n}"));
        }
        feed("ip", &["-batch", "-"], &batch)?;
        Ok(Self { journal, faults: Mutex::default() })
    }

    /// Cuts `host` off from everything, the scenario and the BMCs included. Its own BMC stays reachable.
    pub fn cut(&self, host: &Host) -> Result<()> {
        self.change(host.name(), "cut off", |faults| faults.cut.extend(Net::BOTH.map(|net| (net, host.number()))))
    }

    /// Cuts `host` off from one network.
    pub fn cut_from(&self, net: Net, host: &Host) -> Result<()> {
        self.change(host.name(), &format!("cut off from {net:?}"), |faults| faults.cut.extend([(net, host.number())]))
    }

    /// Cuts all of `hosts` off from `nets`, at the same instant.
    pub fn cut_all(&self, nets: &[Net], hosts: &[&Host]) -> Result<()> {
        let links = nets.iter().flat_map(|&net| hosts.iter().map(move |host| (net, host.number())));
        self.change("", &format!("{hosts:?} cut off from {nets:?}"), |faults| faults.cut.extend(links))
    }

    /// Drops what `from` send to `to`, and not the other way. The scenario and the BMCs still reach both.
    pub fn block(&self, from: &[&Host], to: &[&Host]) -> Result<()> {
        self.change("", &format!("blocked from {from:?} to {to:?}"), |faults| faults.blocked.extend(pairs(from, to)))
    }

    /// Separates each group from every other. A host in no group reaches them all, as a bridge.
    pub fn partition(&self, groups: &[&[&Host]]) -> Result<()> {
        self.change("", &format!("partitioned into {groups:?}"), |faults| {
            for (index, one) in groups.iter().enumerate() {
                for other in &groups[..index] {
                    faults.blocked.extend(pairs(one, other).into_iter().chain(pairs(other, one)));
                }
            }
        })
    }

    /// Drops what other hosts send to a TCP port of `host`, or stops doing so. It can still dial them.
    pub fn set_firewalled(&self, host: &Host, port: u16, closed: bool) -> Result<()> {
        let what = format!("port {port} {}", if closed { "closed" } else { "opened" });
        self.change(host.name(), &what, |faults| toggle(&mut faults.firewalled, (host.number(), port), closed))
    }

    pub fn set_reaches_bmcs(&self, host: &Host, reaches: bool) -> Result<()> {
        let what = if reaches { "route to the BMCs back" } else { "route to the BMCs lost" };
        self.change(host.name(), what, |faults| toggle(&mut faults.without_bmcs, host.number(), !reaches))
    }

    /// Ends every cut, block and partition that involves `host`.
    pub fn heal(&self, host: &Host) -> Result<()> {
        self.change(host.name(), "healed", |faults| {
            faults.cut.retain(|&(_, number)| number != host.number());
            faults.blocked.retain(|&(from, to)| from != host.number() && to != host.number());
        })
    }

    pub fn heal_all(&self) -> Result<()> {
        self.change("", "network healed", |faults| {
            faults.cut.clear();
            faults.blocked.clear();
        })
    }

    /// Whether packets flow both ways between the two on [`Net::A`].
    pub fn connects(&self, one: &Host, other: &Host) -> bool {
        let (faults, one, other) = (lock(&self.faults), one.number(), other.number());
        let deaf = |from, to| faults.cut.contains(&(Net::A, from)) || faults.blocked.contains(&(from, to));
        one == other || !(deaf(one, other) || deaf(other, one))
    }

    pub(crate) fn is_cut(&self, host: &Host) -> bool {
        lock(&self.faults).cut.contains(&(Net::A, host.number()))
    }

    pub(super) fn set_hung(&self, number: u8, hung: bool) -> Result<()> {
        self.apply(|faults| toggle(&mut faults.hung, number, hung))
    }

    pub(super) fn set_udp_port_dead(&self, port: u16, dead: bool) -> Result<()> {
        self.apply(|faults| toggle(&mut faults.dead_udp_ports, port, dead))
    }

    fn change(&self, host: &str, what: &str, edit: impl FnOnce(&mut Faults)) -> Result<()> {
        self.apply(edit)?;
        self.journal.fault(host, what);
        Ok(())
    }

    fn apply(&self, edit: impl FnOnce(&mut Faults)) -> Result<()> {
        let mut faults = lock(&self.faults);
        let before = faults.rules();
        edit(&mut faults);
        if faults.rules() != before {
            feed("nft", &["-f", "-"], &faults.rules())?;
        }
        Ok(())
    }

    /// Gives the network namespace of `pid` its two links.
    pub(super) fn plug(&self, number: u8, pid: u32) -> Result<()> {
        let (mut outside, mut inside) = (String::new(), String::from("link set lo up\n"));
        for net in Net::BOTH {
            let (port, n) = (net.port(number), net as u8);
            let peer = format!("eth{n} address 02:77:00:00:0{n}:{number:02x} netns {pid}");
            writeln!(outside, "link add {port} type veth peer name {peer}\nlink set {port} master br{n} up")?;
            inside += &net.addresses(number, &format!("eth{n}"));
        }
        feed("ip", &["-batch", "-"], &outside)?;
        feed("nsenter", &["--target", &pid.to_string(), "--net", "ip", "-batch", "-"], &inside)?;
        Ok(())
    }

    /// Gives a guest the port of `host` on [`Net::A`], and returns the name of its tap device.
    pub(crate) fn plug_tap(&self, host: &Host) -> Result<String> {
        let port = Net::A.port(host.number());
        feed("ip", &["-batch", "-"], &format!("tuntap add {port} mode tap\nlink set {port} master br0 up\n"))?;
        Ok(port)
    }

    pub(super) fn unplug(&self, number: u8) -> Result<()> {
        let batch: String = Net::BOTH.iter().map(|net| format!("link del {}\n", net.port(number))).collect();
        feed("ip", &["-batch", "-"], &batch)?;
        self.set_hung(number, false)
    }
}

fn pairs(from: &[&Host], to: &[&Host]) -> Vec<(u8, u8)> {
    from.iter().flat_map(|from| to.iter().map(|to| (from.number(), to.number()))).collect()
}

fn toggle<T: Ord>(set: &mut BTreeSet<T>, item: T, present: bool) {
    if present {
        set.insert(item);
    } else {
        set.remove(&item);
    }
}
