//! A real coordinator and a real agent on loopback, seen through gRPC, HTTP and the built binary.

#[allow(dead_code)]
#[path = "../offline/desk.rs"]
mod desk;
mod founding;
mod looking;
mod monitoring;
mod orders;
mod report;
mod roles;
mod site;
