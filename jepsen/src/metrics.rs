//! Reading the metrics of a program on a lab host.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use crate::prelude::*;

pub fn scrape(host: &Host, port: u16) -> Result<String> {
    let (mut stream, mut page) = (TcpStream::connect_timeout(&(host.ip(), port).into(), secs(30))?, String::new());
    stream.set_read_timeout(Some(secs(30)))?;
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n")?;
    stream.read_to_string(&mut page).with_context(|| format!("the metrics of {host} did not come"))?;
    Ok(page)
}
