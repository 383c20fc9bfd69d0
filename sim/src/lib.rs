//! Deterministic simulation and an exhaustive model of the core.
