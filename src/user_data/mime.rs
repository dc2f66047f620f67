//! Splits user data that is a MIME document into its parts.

use std::collections::HashSet;

use mailparse::{MailHeaderMap, ParsedMail};

use super::{
    budget::{Budget, Limit, MAX_BOUNDARIES, Within},
    encoding,
};

#[derive(Default)]
pub struct Leaf {
    pub content_type: String,
    pub file_name: Option<String>,
    pub merge_type: Option<String>,
    pub text: String,
}

/// The bodies of a MIME document, or else the text itself.
pub fn leaves(text: &str, budget: &mut Budget) -> Within<Vec<Leaf>> {
    let as_it_is = || vec![Leaf { text: text.to_owned(), ..Leaf::default() }];
    // A script may hold a MIME document of its own.
    if text.trim_start().starts_with("#!") {
        return Ok(as_it_is());
    }
    budget.spend_steps(text.lines().count() + text.matches(';').count())?;
    let delimiters: Vec<String> = text.lines().filter_map(declared_delimiter).collect();
    if delimiters.len() > MAX_BOUNDARIES {
        return Err(Limit::Boundaries);
    }
    let mended = mend(text, &delimiters.into_iter().collect());
    pay_for_parsing(&mended, budget)?;
    let is_mime = |document: &ParsedMail<'_>| {
        !document.subparts.is_empty() || document.headers.first().is_some_and(|first| is_mime_header(&first.get_key()))
    };
    match mailparse::parse_mail(mended.as_bytes()).ok().filter(is_mime) {
        Some(document) => {
            document.parts().filter(|part| part.subparts.is_empty()).map(|part| leaf(part, budget)).collect()
        }
        None => Ok(as_it_is()),
    }
}

/// Any `Content-Type` may declare a boundary in a spelling that we do not count, and a long one is slow to search for.
fn pay_for_parsing(text: &str, budget: &mut Budget) -> Within<()> {
    let (mut is_in_a_type, mut searches) = (false, 0_usize);
    for line in text.lines() {
        let starts_a_type = line.get(..12).is_some_and(|name| name.eq_ignore_ascii_case("content-type"));
        is_in_a_type = starts_a_type || (is_in_a_type && line.starts_with([' ', '\t']));
        searches += if is_in_a_type { 1 + line.len() / 64 } else { 0 };
    }
    // The end of each encoded word is searched for too.
    searches += text.matches("=?").count();
    budget.spend_steps(searches.saturating_mul(text.len() / 256))?;
    // Each part has its own headers and parameters.
    budget.spend_steps(16 * text.matches("\n--").count())
}

fn is_mime_header(name: &str) -> bool {
    ["content-type", "mime-version"].contains(&name.to_ascii_lowercase().as_str())
}

fn leaf(part: &ParsedMail<'_>, budget: &mut Budget) -> Within<Leaf> {
    let header = |name: &str| part.headers.get_first_value(name);
    // With no encoding declared, the body is text whose line ends must stay as they are.
    let body = match header("Content-Transfer-Encoding") {
        Some(_) => part.get_body_raw().unwrap_or_default(),
        None => part.raw_bytes.strip_prefix(part.get_headers().get_raw_bytes()).unwrap_or_default().to_vec(),
    };
    Ok(Leaf {
        content_type: part.ctype.mimetype.clone(),
        file_name: part.get_content_disposition().params.remove("filename"),
        merge_type: header("Merge-Type").or_else(|| header("X-Merge-Type")),
        text: encoding::to_text(&body, budget)?,
    })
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
fn mend(text: &str, delimiters: &HashSet<String>) -> String {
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
    if !line.to_ascii_lowercase().contains("boundary") {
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
