//! Reads a file that a person wrote, however their editor saved it.

use std::path::Path;

/// Any error names the file.
pub fn parse<T>(path: &Path, parser: impl FnOnce(&str) -> Result<T, String>) -> Result<T, String> {
    let text = std::fs::read(path).map_err(|error| error.to_string()).and_then(|bytes| decode(&bytes));
    text.and_then(|text| parser(&text)).map_err(|cause| format!("{}: {cause}", path.display()))
}

/// UTF-8, unless a byte order mark says otherwise: Windows PowerShell writes UTF-16 when output is redirected.
fn decode(bytes: &[u8]) -> Result<String, String> {
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed {
        let good_lines = text.lines().take_while(|line| !line.contains(char::REPLACEMENT_CHARACTER)).count();
        return Err(format!("it is not {} text: see line {}", encoding.name(), good_lines + 1));
    }
    Ok(text.into_owned())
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
        assert!(read(b"a\nb\xff\nc").unwrap_err().ends_with("see line 2"));
        assert!(read(b"\xff\xfea\0b").unwrap_err().contains("it is not UTF-16LE text"));
    }
}
