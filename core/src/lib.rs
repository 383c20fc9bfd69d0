//! Every decision that Picket makes. Events and `now` go in, effects come out; nothing here reads a clock or does I/O.

pub mod names;
pub mod power;
pub mod spec;
pub mod text;
pub mod time;
