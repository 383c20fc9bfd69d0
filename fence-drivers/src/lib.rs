//! Reads and switches power, with a module for each kind of device.
