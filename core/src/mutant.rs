//! Weakens one safety rule at a time, to show that the simulation or the model notices.
//!
//! The switch exists only with the `mutants` feature *and* debug assertions. In every other build a rule's test of it
//! is the constant `false`.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mutant {
    /// A lease proof waits for two watchdog timeouts, not three.
    TwoTimeouts,
    /// A lease proof makes do with one revocation less than a majority.
    Minority,
    /// A witness says that it has revoked, and goes on promising.
    NoWitnessRevocation,
    /// An agent acknowledges armed terms as soon as it hears of them.
    AcknowledgeOnReceipt,
    /// Pods are listed, but not deleted gracefully, before they are removed.
    NoMark,
    /// A write to Kubernetes goes ahead whatever the log now says.
    NoConfirmation,
    /// Every node is released as under `strict: false`.
    NotStrict,
    /// The boot gate is evidence although the Node shows a later boot.
    GateUncontradicted,
    /// Pods that were bound after the mark are marked while the Node is still out of service.
    LatePodsUnproved,
    /// A proof goes ahead although a grantor still hears the node.
    Deaf,
    /// An identity verifies a device although two nodes report it.
    SharedIdentity,
    /// A level switches whichever instance has the name now.
    AnyInstance,
    /// A level is bound to an instance although the boot may have ended before it was read.
    SuccessorSeenOn,
    /// That an instance has gone is evidence for its release, although its successor runs.
    GoneIsEvidence,
    /// A machine that reads on again is switched off again at once.
    NoTimeToBoot,
    /// Each node that fails is taken to have failed alone.
    NoCommonEvents,
    /// A coordinator stops at once, even if the quorum ends with it.
    AbruptStop,
    /// A cloud instance's boot gate is evidence, although its successor has another disk.
    GateOfSuccessor,
    /// A leader keeps leading, whatever it cannot do.
    NoHandover,
    /// A leader with no kubeconfig takes the cluster to have no Kubernetes.
    OwnKubeconfig,
    /// A box of a pair goes on alone in a boot that its peer never admitted.
    FreshBootGoesOn,
    /// It acts on a right that is only in the tail of its log.
    UncommittedRight,
    /// It acts on a right that the tail of its log takes away.
    TailUnread,
    /// It takes its peer's silence for a reading of off.
    NoReading,
    /// Each box takes the preferred one's turns for its own.
    NoTurns,
    /// A box that returns gets its vote before its etcd has caught up.
    VoteBeforeEtcd,
    /// A Lease is vacated on the proof alone, although a later boot may hold it.
    LeaseOnProofAlone,
    /// A Lease is vacated although a pod on another node has its holder's name too.
    LeaseOfNamesake,
    /// Each tick and step looks at every node. This one weakens nothing, and must make no difference.
    LooksAtEveryNode,
}

#[cfg(all(feature = "mutants", debug_assertions))]
thread_local! {
    static ACTIVE: std::cell::Cell<Option<Mutant>> = const { std::cell::Cell::new(None) };
}

/// For the calling thread only.
#[cfg(all(feature = "mutants", debug_assertions))]
pub fn switch_to(mutant: Option<Mutant>) {
    ACTIVE.set(mutant);
}

impl Mutant {
    #[cfg(all(feature = "mutants", debug_assertions))]
    pub(crate) fn is_on(self) -> bool {
        ACTIVE.get() == Some(self)
    }

    #[cfg(not(all(feature = "mutants", debug_assertions)))]
    pub(crate) const fn is_on(self) -> bool {
        false
    }
}
