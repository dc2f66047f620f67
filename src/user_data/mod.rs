//! Picks the kubelet's settings out of user data, where it states them plainly.
//!
//! User data often holds secrets. Nothing here logs it or puts it in an error,
//! and only labels, taints and the pod limit are kept.

mod encoding;
mod kubelet;
mod mime;

#[cfg(test)]
mod tests;

use crate::fleet::hardware::Bootstrap;

/// Takes user data as AWS returns it: base64, perhaps of gzip.
pub fn read(encoded: &str) -> Bootstrap {
    let mut found = Bootstrap::default();
    for part in mime::parts(&encoding::decode(encoded)) {
        kubelet::read_part(&mut found, &part);
    }
    found
}
