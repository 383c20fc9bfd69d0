//! Machines are `n0`, `n1` and so on, and coordinators `c0`, `c1`.

use picket_core::names::Name;

pub fn name(letter: char, index: usize) -> Name {
    format!("{letter}{index}").parse().expect("a letter and a digit make a name")
}

pub fn index(name: &Name) -> usize {
    usize::from(name.as_str().as_bytes()[1] - b'0')
}
