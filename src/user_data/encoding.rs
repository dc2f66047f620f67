//! Turns base64, perhaps of gzip, into text.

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
