//! The `picket-jepsen` command.

fn main() {}
