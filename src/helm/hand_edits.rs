//! What someone has changed by hand in the sidecar's container outlasts making the values anew.

use serde_json::{Map, Value};

use super::{
    draft::{Draft, push},
    tree::{self, list},
};

/// These are choices, and are kept as such.
const CHOSEN: [&str; 2] = ["image", "args"];
/// Most of their entries follow from the release's values.
pub const LISTS: [&str; 3] = ["env", "envFrom", "volumeMounts"];

/// By field: its new value, `null` if it was removed, or the entries that were added to one of the `LISTS`.
pub fn between(generated: &Value, found: &Value) -> Map<String, Value> {
    let fields = [generated, found].into_iter().filter_map(Value::as_object).flat_map(Map::keys);
    let edit_of = |field: &String| {
        if !LISTS.contains(&field.as_str()) {
            return Some(found[field].clone());
        }
        let added = list(&found[field]).iter().filter(|entry| !list(&generated[field]).contains(entry));
        Some(added.cloned().collect::<Value>()).filter(|added| !list(added).is_empty())
    };
    fields
        .filter(|field| !CHOSEN.contains(&field.as_str()) && generated[field] != found[field])
        .filter_map(|field| Some((field.clone(), edit_of(field)?)))
        .collect()
}

impl Draft<'_> {
    pub(super) fn keep_hand_edits(&mut self) {
        self.generated = self.sidecar.clone();
        for field in CHOSEN {
            tree::remove(&mut self.generated, &[field]);
        }
        for (field, edit) in &self.choices.hand_edits {
            if LISTS.contains(&field.as_str()) {
                let key = if field == "env" { "name" } else { "mountPath" };
                for entry in list(edit) {
                    let is_replaced =
                        |ours: &Value| ours == entry || (!entry[key].is_null() && ours[key] == entry[key]);
                    tree::extract(&mut self.sidecar, &[field], is_replaced);
                    push(&mut self.sidecar, field, entry.clone());
                }
            } else if edit.is_null() {
                tree::remove(&mut self.sidecar, &[field]);
            } else {
                self.sidecar[field] = edit.clone();
            }
            self.remarks.push(format!("the sidecar's {field} is not as we would write it, and that edit is kept"));
        }
        let has = |name: &str| list(&self.sidecar["env"]).iter().any(|variable| variable["name"] == name);
        for name in self.choices.doubtful_variables.iter().filter(|name| !has(name)) {
            self.remarks.push(format!(
                "the sidecar had the variable {name}, which your values do not give; keep it in extraEnv"
            ));
        }
    }
}
