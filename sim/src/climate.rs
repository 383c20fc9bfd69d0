//! The kinds of trouble that a seed may get.

/// "No harm" is a promise about healthy nodes, so most climates keep some machines out of all trouble.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Climate {
    /// Any coordinator fails, or all do, and so does the API. No machine may be harmed.
    Outage,
    /// Operators stop agents, reboot, and change the spec and the coordinators. No machine may be harmed.
    Upkeep,
    /// Anything happens to the victims, and to one coordinator at a time. No other machine may be harmed.
    Victims,
    /// Anything happens to anything.
    Storm,
    /// Something that Picket relies on lies about the first machine, and one coordinator at a time fails. Nothing
    /// can expose a lie about a machine that nobody hears, so its links stay up until the lie has been told.
    Deceit(Deceit),
    /// One of the things that happen to every site, and that pass. No machine may be harmed.
    BadDay(Mishap),
    /// The leader is asked what would come of some deaths, and then they happen. The first coordinator may have a
    /// lasting handicap. No other machine may be harmed.
    Forecast(Option<Handicap>),
}

/// What keeps one coordinator from a leader's work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Handicap {
    /// It can dial out, and nobody can dial it.
    Deaf,
    /// It has no route to the last machine.
    DeafToOne,
    NoDevices,
    NoKubeconfig,
    NoApi,
}

impl Handicap {
    pub const ALL: [Self; 5] = [Self::Deaf, Self::DeafToOne, Self::NoDevices, Self::NoKubeconfig, Self::NoApi];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    /// Two machines or more lose their links, and get them back one by one.
    SwitchReboots,
    /// Two or more lose their power for a moment, and take different times to boot.
    PowerDips,
    /// Two or more kubelets lose their way to the API, and find it again one by one.
    EndpointFails,
    /// A machine is shut down gracefully, boots slowly, and is slow to get Ready.
    SlowReboot,
    /// Every host or just one is shut down, in any order and perhaps with a coordinator out of reach, and started again.
    Shutdown,
    /// An agent is stopped while there is no quorum.
    UnrecordedStop,
    /// A virtual machine is paused, and its timers run on.
    HostMaintenance,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deceit {
    /// Its device switches nothing, and then reads off.
    LyingDevice,
    /// Its watchdog never fires, and its agent cannot reset it.
    DeadWatchdog,
    /// A second machine claims its name, with its machine id.
    Clone,
    /// It shares a factory UUID with the last machine, and each has the other's BMC.
    SwappedTwins,
    /// Its next boot has no gate, and its kubelet registers before it starts any pod.
    SkippedGate,
}

impl Deceit {
    pub const ALL: [Self; 5] =
        [Self::LyingDevice, Self::DeadWatchdog, Self::Clone, Self::SwappedTwins, Self::SkippedGate];
}

impl Mishap {
    pub const ALL: [Self; 7] = [
        Self::SwitchReboots,
        Self::PowerDips,
        Self::EndpointFails,
        Self::SlowReboot,
        Self::Shutdown,
        Self::UnrecordedStop,
        Self::HostMaintenance,
    ];
}
