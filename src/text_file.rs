//! Reads a file that a person wrote, however their editor saved it.

use std::path::Path;

/// Any error names the file.
pub fn parse<T>(path: &Path, parser: impl FnOnce(&str) -> Result<T, String>) -> Result<T, String> {
    let text = std::fs::read(path).map_err(|error| error.to_string()).and_then(decode);
    text.and_then(|text| parser(text.trim_start_matches('\u{feff}')))
        .map_err(|cause| format!("{}: {cause}", path.display()))
}

/// Windows PowerShell writes UTF-16 when output is redirected.
fn decode(bytes: Vec<u8>) -> Result<String, String> {
    let from_pair: fn([u8; 2]) -> u16 = match bytes.as_slice() {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => return String::from_utf8(bytes).map_err(|error| format!("it is not UTF-8 text: {error}")),
    };
    let units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(from_pair).collect();
    String::from_utf16(&units).map_err(|error| error.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn utf_16_and_a_bom_read_as_plain_text_and_errors_name_the_file() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let read = |bytes: &[u8]| {
            std::fs::write(file.path(), bytes).unwrap();
            parse(file.path(), |text| Ok(text.to_owned()))
        };
        for bytes in [&b"a"[..], b"\xef\xbb\xbfa", b"\xff\xfea\0", b"\xfe\xff\0a"] {
            assert_eq!(read(bytes).unwrap(), "a");
        }
        assert!(read(b"caf\xe9").unwrap_err().starts_with(&format!("{}: it is not UTF-8", file.path().display())));
    }
}
