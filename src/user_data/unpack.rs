//! Takes the wrapping off user data: base64, gzip and MIME.

use std::io::Read;

use base64::Engine;

/// EC2 allows 16 KiB, which gzip could blow up to 16 MiB.
const MAX_UNPACKED_BYTES: u64 = 1 << 20;

pub fn decode(encoded: &str) -> String {
    let compact: String = encoded.split_whitespace().collect();
    let mut bytes = base64::engine::general_purpose::STANDARD.decode(compact).unwrap_or_default();
    let mut unpacked = Vec::new();
    if flate2::read::GzDecoder::new(&bytes[..]).take(MAX_UNPACKED_BYTES).read_to_end(&mut unpacked).is_ok() {
        bytes = unpacked;
    }
    String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').replace("\r\n", "\n")
}

/// The bodies of a MIME multipart document, or else the text itself.
pub fn mime_parts(text: &str) -> Vec<String> {
    let (head, _) = text.split_once("\n\n").unwrap_or_default();
    let boundary = head.split_once("boundary=").and_then(|(_, rest)| rest.split(['\n', ';']).next());
    let Some(boundary) = boundary else { return vec![text.to_owned()] };
    text.split(&format!("\n--{}", boundary.trim().trim_matches('"')))
        .skip(1)
        .filter_map(|part| part.split_once("\n\n"))
        .map(|(headers, body)| if headers.contains("base64") { decode(body) } else { body.to_owned() })
        .collect()
}
