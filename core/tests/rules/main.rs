//! Transcripts of the log's rules, and of what agents and coordinators say to each other.

mod agents;
mod bounds;
mod format;
mod guards;
mod leading;
mod names;
mod restoring;
mod silence;
mod transcript;
