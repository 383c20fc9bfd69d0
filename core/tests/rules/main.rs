//! Timelines of the log's rules, and of what agents and coordinators say to each other.
//!
//! Each test writes a [`log::Log`] by hand, or lets an [`office::Office`] lead, and reads back what happened.

mod agents;
mod bad_day;
mod bounds;
mod deletions;
mod entries;
mod guards;
mod handover;
mod instances;
mod leading;
mod leases;
mod log;
mod lone_words;
mod names;
mod office;
mod panel;
mod proving;
mod releasing;
mod restarts;
mod restoring;
mod shutdowns;
mod silence;
mod site;
mod ties;
mod timings;
mod upgrading;
