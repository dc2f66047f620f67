//! A Flux HelmRelease or an Argo CD Application, with a release's values in it.

use serde_json::{Value, json};

use super::{
    edit::edit,
    tree::{self, as_text, at_mut, list},
};
use crate::text_file;

const TRIALS_RELEASE: &str = "asg-trial";
/// As Helm has it.
const MAX_INDEX: usize = 65_536;

#[derive(Clone)]
pub struct Manifest {
    /// The text of each document in the file.
    documents: Vec<String>,
    place: usize,
    object: Value,
    /// To the map that has the values and the release's name.
    holder: String,
}

impl Manifest {
    /// None for a file of plain values.
    pub fn parse(text: &str) -> Result<Option<Self>, String> {
        let documents = documents_of(text);
        let mut objects: Vec<(usize, Value)> = objects_in(text)?.into_iter().enumerate().collect();
        objects.retain(|(_, object)| object["apiVersion"].is_string() && object["kind"].is_string());
        let Some((_, first)) = objects.first() else { return Ok(None) };
        let kind = first["kind"].clone();
        objects.retain(|(_, object)| object["kind"] == "HelmRelease" || object["kind"] == "Application");
        if objects.len() > 1 {
            objects.retain(|(_, object)| names_the_chart(object));
        }
        let [(place, object)] = <[_; 1]>::try_from(objects).map_err(|_| {
            format!("it begins with a {kind}, and must have one HelmRelease or Application for the autoscaler, or only values")
        })?;
        let holder = holder_in(&object)?;
        Ok(Some(Self { documents, place, object, holder }))
    }

    pub fn release_name(&self) -> Option<String> {
        let name = as_text(&self.object["metadata"]["name"]);
        let by_default = match as_text(&self.object["spec"]["targetNamespace"]) {
            Some(namespace) => name.map(|name| format!("{namespace}-{name}")),
            None => name,
        };
        as_text(&self.holder()["releaseName"]).or(by_default)
    }

    pub fn values(&self) -> Result<Value, String> {
        match &self.holder()[self.values_key()] {
            Value::String(text) => text_file::from_helm_yaml(text).map_err(|cause| format!("in helm.values: {cause}")),
            other => Ok(other.clone()),
        }
    }

    /// The field that names values which are kept elsewhere.
    pub fn other_sources(&self) -> Option<&'static str> {
        ["valuesFrom", "valueFiles"].into_iter().find(|key| !list(&self.holder()[key]).is_empty())
    }

    /// Argo CD gives these to `--set`, so they beat all values.
    pub fn set_parameters(&self, values: &mut Value) -> Result<(), String> {
        for parameter in list(&self.holder()["parameters"]) {
            let [name, text] = ["name", "value"].map(|field| as_text(&parameter[field]).unwrap_or_default());
            let place = place_of(values, &name).ok_or_else(|| format!("the parameter {name:?} has a bad index"))?;
            *place = typed(&text, parameter["forceString"] == true);
        }
        Ok(())
    }

    /// The whole file.
    pub fn with_values(&self, values: Value, remarks: &mut Vec<String>) -> Result<String, String> {
        let (mut documents, object) = (self.documents.clone(), self.object_with(values, remarks)?);
        if let Some(document) = documents.get_mut(self.place) {
            let separator = if document.starts_with("---") { "---\n" } else { "" };
            let edited = edit(document, &self.object, &object, remarks)?;
            *document = if edited.starts_with("---") { edited } else { format!("{separator}{edited}") };
        }
        Ok(documents.concat())
    }

    /// A second object, for a release of its own. The parameters must be in `values`, or they would undo the trial's.
    pub fn as_a_trial(&self, values: Value) -> Result<String, String> {
        let mut object = self.object_with(values, &mut Vec::new())?;
        let name = as_text(&object["metadata"]["name"]).unwrap_or_default();
        *at_mut(&mut object, &["metadata", "name"]) = format!("{name}-trial").into();
        if let Some(Value::Object(holder)) = object.pointer_mut(&self.holder) {
            holder.insert("releaseName".into(), TRIALS_RELEASE.into());
            holder.remove("parameters");
        }
        tree::to_yaml(&object)
    }

    fn object_with(&self, values: Value, remarks: &mut Vec<String>) -> Result<Value, String> {
        let written = match &self.holder()[self.values_key()] {
            Value::String(text) => edit(text, &self.values()?, &values, remarks)?.into(),
            _ => values,
        };
        let mut object = self.object.clone();
        let (parent, key) = self.holder.rsplit_once('/').unwrap_or_default();
        if let Some(parent) = object.pointer_mut(parent) {
            *at_mut(parent, &[key, self.values_key()]) = written;
        }
        Ok(object)
    }

    fn holder(&self) -> &Value {
        self.object.pointer(&self.holder).unwrap_or(&Value::Null)
    }

    /// Argo CD reads `values` only where there is no `valuesObject`.
    fn values_key(&self) -> &'static str {
        let has_only_text = self.holder()["valuesObject"].is_null() && !self.holder()["values"].is_null();
        if self.object["kind"] == "HelmRelease" || has_only_text { "values" } else { "valuesObject" }
    }
}

/// One for each document.
pub fn objects_in(text: &str) -> Result<Vec<Value>, String> {
    let mut earlier_lines = 0;
    let read = |document: String| {
        // Blank lines in place of the earlier documents keep the numbers in an error right.
        let padded = "\n".repeat(earlier_lines) + &document;
        earlier_lines += document.lines().count();
        text_file::from_helm_yaml(&padded)
    };
    documents_of(text).into_iter().map(read).collect()
}

fn documents_of(text: &str) -> Vec<String> {
    let lines: Vec<&str> = text.split_inclusive('\n').collect();
    let is_separator = |line: &str| line.split_whitespace().next() == Some("---") && line.starts_with('-');
    lines.chunk_by(|_, next| !is_separator(next)).map(<[&str]>::concat).collect()
}

fn names_the_chart(object: &Value) -> bool {
    let text = object.to_string();
    ["cluster-autoscaler", "autoDiscovery", "autoscalingGroups"].iter().any(|sign| text.contains(sign))
}

fn holder_in(object: &Value) -> Result<String, String> {
    if object["kind"] == "HelmRelease" {
        return Ok("/spec".into());
    }
    let sources = list(&object["spec"]["sources"]);
    if sources.is_empty() {
        return object["spec"]["source"]
            .is_object()
            .then(|| "/spec/source/helm".into())
            .ok_or("it has no source".into());
    }
    let mut charts: Vec<_> = sources
        .iter()
        .enumerate()
        .filter(|(_, source)| source["chart"].is_string() || source["helm"].is_object())
        .collect();
    if charts.len() > 1 {
        charts.retain(|(_, source)| source["chart"] == "cluster-autoscaler");
    }
    match charts.as_slice() {
        [(place, _)] => Ok(format!("/spec/sources/{place}/helm")),
        _ => Err("exactly one of its sources must be the chart cluster-autoscaler".into()),
    }
}

/// Where a name such as `a.b\.c[0]` leads. The maps and lists on the way are made.
fn place_of<'a>(values: &'a mut Value, name: &str) -> Option<&'a mut Value> {
    let mut place = values;
    for part in name.replace("\\.", "\0").split('.') {
        let mut pieces = part.split('[');
        place = at_mut(place, &[pieces.next()?.replace('\0', ".")]);
        for index in pieces {
            let index = index.strip_suffix(']')?.parse::<usize>().ok().filter(|index| *index < MAX_INDEX)?;
            if !place.is_array() {
                *place = json!([]);
            }
            let items = place.as_array_mut()?;
            items.resize(items.len().max(index + 1), Value::Null);
            place = items.get_mut(index)?;
        }
    }
    Some(place)
}

fn typed(text: &str, is_text: bool) -> Value {
    if let Some(items) = text.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')) {
        return items.split(',').map(|item| typed(item, is_text)).collect();
    }
    let scalar = serde_json::from_str::<Value>(text)
        .ok()
        .filter(|value| value.is_boolean() || value.is_i64() || value.is_null());
    scalar.filter(|_| !is_text).unwrap_or_else(|| text.replace("\\,", ",").into())
}
