//! Text files as editors save them: UTF-8 or UTF-16, with or without a byte-order mark, with any line ending.

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
#[error("line {line} is not UTF-8 or UTF-16 text: save the file as UTF-8")]
pub struct NotText {
    pub line: usize,
}

/// The text of a file, with no byte-order mark and with `\n` ending each line.
pub fn decode(bytes: &[u8]) -> Result<String, NotText> {
    // With no mark, UTF-16 shows in its first character, which is ASCII in every file that Picket reads.
    let text = match bytes {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => utf16(bytes, u16::from_le_bytes)?,
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => utf16(bytes, u16::from_be_bytes)?,
        _ => str::from_utf8(bytes).map_err(|error| after(&bytes[..error.valid_up_to()]))?.to_owned(),
    };
    if let Some(nul) = text.find('\0') {
        return Err(after(&text.as_bytes()[..nul]));
    }
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, NotText> {
    let (pairs, rest) = bytes.as_chunks();
    let mut text = String::new();
    for character in char::decode_utf16(pairs.iter().copied().map(unit)) {
        text.push(character.map_err(|_| after(text.as_bytes()))?);
    }
    if rest.is_empty() { Ok(text) } else { Err(after(text.as_bytes())) }
}

fn after(good: &[u8]) -> NotText {
    NotText { line: good.split(|&byte| byte == b'\n').count() }
}
