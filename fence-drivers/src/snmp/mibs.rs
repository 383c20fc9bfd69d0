//! What to read and write for an outlet, in each vendor's MIB.

use picket_core::power::Power;
use picket_spec::device::{Snmp, SnmpModel};

/// An integer that tells an outlet's state.
pub struct State {
    pub oid: String,
    on: i32,
    off: i32,
}

pub struct Outlet {
    /// It is on, or off, only if all of them say so.
    pub states: Vec<State>,
    pub switch_on: (String, i32),
    pub switch_off: (String, i32),
}

impl Outlet {
    /// `None` only for settings that the spec refuses.
    pub fn of(spec: &Snmp) -> Option<Self> {
        if let Some(custom) = &spec.custom {
            let state = State { oid: custom.state_oid.to_string(), on: custom.on_state, off: custom.off_state };
            let (command, (on, off)) = (custom.command_oid.as_ref().unwrap_or(&custom.state_oid), custom.commands());
            let write = |value| (command.to_string(), value);
            return Some(Self { states: vec![state], switch_on: write(on), switch_off: write(off) });
        }
        let model = spec.model?;
        let index = model.index(spec.outlet.as_ref()?);
        let table = match model {
            SnmpModel::Apc => "1.3.6.1.4.1.318.1.1.12.3",
            SnmpModel::Cyberpower => "1.3.6.1.4.1.3808.1.1.3.3",
            SnmpModel::Eaton => "1.3.6.1.4.1.534.6.6.7.6.6.1",
            SnmpModel::Raritan => "1.3.6.1.4.1.13742.6.4.1.2.1",
            SnmpModel::Poe => "1.3.6.1.2.1.105.1.1.1",
        };
        let state = |column, on, off| State { oid: format!("{table}.{column}.{index}"), on, off };
        let write = |column, value| (format!("{table}.{column}.{index}"), value);
        let (states, switch_on, switch_off) = match model {
            // rPDUOutletStatusOutletState and rPDUOutletControlOutletCommand. CyberPower's ePDU tables are the same.
            SnmpModel::Apc | SnmpModel::Cyberpower => {
                (vec![state("5.1.1.4", 1, 2)], write("3.1.1.4", 1), write("3.1.1.4", 2))
            }
            // outletControlStatus; outletControlOnCmd and outletControlOffCmd take a delay in seconds.
            SnmpModel::Eaton => (vec![state("2", 1, 0)], write("4", 0), write("3", 0)),
            // outletSwitchingState and switchingOperation.
            SnmpModel::Raritan => (vec![state("3", 7, 8)], write("2", 1), write("2", 0)),
            // pethPsePortAdminEnable is only what was asked for, and pethPsePortDetectionStatus what the port does.
            SnmpModel::Poe => (vec![state("3", 1, 2), state("6", 3, 1)], write("3", 1), write("3", 2)),
        };
        Some(Self { states, switch_on, switch_off })
    }

    /// `values` are those of `states`.
    pub fn power(&self, values: &[i32]) -> Power {
        let all_are = |wanted: fn(&State) -> i32| self.states.iter().map(wanted).eq(values.iter().copied());
        match () {
            () if all_are(|state| state.on) => Power::On,
            () if all_are(|state| state.off) => Power::Off,
            () => Power::Other(format!("in state {values:?}")),
        }
    }
}
