//! Splits user data that is a MIME document into its parts.

use std::collections::HashSet;

use mailparse::ParsedMail;

use super::encoding;

/// The bodies of a multipart document, or else the text itself.
pub fn parts(text: &str) -> Vec<String> {
    let mended = mend(text);
    match mailparse::parse_mail(mended.as_bytes()) {
        Ok(document) if !document.subparts.is_empty() => {
            document.parts().filter(|part| part.subparts.is_empty()).map(body).collect()
        }
        // Also a document that is nested too deeply for the parser: its flags can still be read.
        _ => vec![text.to_owned()],
    }
}

fn body(part: &ParsedMail<'_>) -> String {
    let headers = part.get_headers();
    let headers = headers.get_raw_bytes();
    let body = String::from_utf8_lossy(part.raw_bytes.strip_prefix(headers).unwrap_or_default());
    if String::from_utf8_lossy(headers).contains("base64") { encoding::decode(&body) } else { body.into_owned() }
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    AfterDelimiter,
    InHeaders,
    Elsewhere,
}

/// Puts in the blank lines that a mail parser needs and cloud-init does not.
///
/// EKS itself starts a script right under `Content-Type`. The parser would take that script for headers.
fn mend(text: &str) -> String {
    let delimiters: HashSet<String> = text.lines().filter_map(declared_delimiter).collect();
    let mut lines = Vec::new();
    let mut place = Place::Elsewhere;
    for line in text.trim_start().lines() {
        // A closing delimiter opens a part too, since documents get pasted one after another.
        let bare = line.trim_end();
        let delimiter = delimiters.get(bare).or_else(|| delimiters.get(bare.strip_suffix("--")?));
        if let Some(delimiter) = delimiter {
            lines.extend(["", delimiter]);
            place = Place::AfterDelimiter;
        } else if place == Place::AfterDelimiter && is_header(line.trim_start()) {
            lines.push(line.trim_start());
            place = Place::InHeaders;
        } else if place == Place::InHeaders && (is_header(line) || line.starts_with([' ', '\t'])) {
            lines.push(line);
        } else {
            if place != Place::Elsewhere && !line.is_empty() {
                lines.push("");
            }
            lines.push(line);
            place = Place::Elsewhere;
        }
    }
    lines.join("\n")
}

fn declared_delimiter(line: &str) -> Option<String> {
    if !line.contains("boundary") {
        return None;
    }
    // The parameter may be folded onto a line of its own.
    let content_type = mailparse::parse_content_type(&format!(";{line}"));
    content_type.params.get("boundary").map(|boundary| format!("--{boundary}"))
}

fn is_header(line: &str) -> bool {
    let is_name = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    line.split_once(':').is_some_and(|(name, _)| is_name(name))
}
