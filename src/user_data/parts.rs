//! Unpacks user data into its parts, and tells what each one is.

use serde_json::Value;

use super::{
    budget::{Budget, Within},
    encoding,
    mime::{self, Leaf},
    text::{self, UNKNOWN},
};

const JINJA_HEADER: &str = "## template: jinja";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Script,
    Boothook,
    CloudConfig,
    Archive,
    NodeConfig,
    /// Neither a header nor its first line says. Bottlerocket's, Windows's and Ignition's are such.
    Untyped,
}

pub struct Part {
    pub kind: Kind,
    /// cloud-init runs scripts in the order of their names.
    pub name: String,
    pub merge_type: Option<String>,
    pub text: String,
}

pub fn unpack(encoded: &str, budget: &mut Budget) -> Within<Vec<Part>> {
    let bytes = encoding::from_base64(encoded.as_bytes()).unwrap_or_default();
    let document = encoding::unwrap_layers(&bytes, budget)?;
    let mut parts = Vec::new();
    for leaf in mime::leaves(&document, budget)? {
        let part = classify(leaf, parts.len(), budget)?;
        if part.kind != Kind::Archive {
            parts.push(part);
            continue;
        }
        for entry in text::documents(&part.text, budget)?.iter().flatten().flat_map(text::items) {
            parts.push(classify(archived(entry), parts.len(), budget)?);
        }
    }
    Ok(parts)
}

fn classify(leaf: Leaf, position: usize, budget: &mut Budget) -> Within<Part> {
    let Leaf { content_type, file_name, merge_type, mut text } = leaf;
    if let Some(template) = text.trim_start().strip_prefix(JINJA_HEADER) {
        text = without_jinja(template);
    }
    let kind = match content_type.as_str() {
        "application/node.eks.aws" => {
            text = encoding::unwrap_layers(text.as_bytes(), budget)?;
            Kind::NodeConfig
        }
        "text/cloud-boothook" => Kind::Boothook,
        "text/cloud-config" => Kind::CloudConfig,
        "text/cloud-config-archive" => Kind::Archive,
        other => match by_first_line(&text) {
            Kind::Untyped if other.starts_with("text/x-shellscript") => Kind::Script,
            kind => kind,
        },
    };
    Ok(Part { kind, name: file_name.unwrap_or_else(|| format!("part-{:03}", position + 1)), merge_type, text })
}

fn by_first_line(text: &str) -> Kind {
    let starts = [
        ("#cloud-config-archive", Kind::Archive),
        ("#cloud-config", Kind::CloudConfig),
        ("#cloud-boothook", Kind::Boothook),
        ("#!", Kind::Script),
    ];
    starts.into_iter().find(|(start, _)| text.trim_start().starts_with(start)).map_or(Kind::Untyped, |(_, kind)| kind)
}

fn archived(entry: &Value) -> Leaf {
    let field = |name: &str| text::scalar(&entry[name]);
    Leaf {
        content_type: field("type").unwrap_or_default(),
        file_name: field("filename"),
        merge_type: None,
        text: field("content").or_else(|| text::scalar(entry)).unwrap_or_default(),
    }
}

/// What the template fills in is unknown, and so is all that stands between its first and last `{% %}`.
fn without_jinja(template: &str) -> String {
    let (before, rest) = template.split_once("{%").unwrap_or((template, ""));
    // What stands there stays as the arguments of an unknown program, so that its settings are named as unread.
    let as_unknown = |(inside, after): (&str, &str)| {
        format!("{UNKNOWN} {}{after}", inside.replace(|c: char| !c.is_alphanumeric() && c != '-', " "))
    };
    let after = rest.rsplit_once("%}").map(as_unknown).unwrap_or_default();
    let text = format!("{before}{after}");
    let mut pieces = text.split("{{");
    let first = pieces.next().unwrap_or_default();
    let rests = pieces.map(|piece| piece.split_once("}}").map_or(piece, |(_, rest)| rest));
    [first].into_iter().chain(rests).collect::<Vec<_>>().join(UNKNOWN)
}
