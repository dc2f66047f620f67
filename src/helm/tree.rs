//! Values, merged as Helm merges them.

use serde_json::{Map, Value};

/// Maps are merged, and anything else is replaced. A `null` is kept, for Helm to remove the chart's own value by.
pub fn lay_over(base: &mut Value, top: Value) {
    match (base, top) {
        (Value::Object(base), Value::Object(top)) => {
            for (key, value) in top {
                lay_over(base.entry(key).or_insert(Value::Null), value);
            }
        }
        (base, top) => *base = top,
    }
}

pub fn at<'a>(values: &'a Value, path: &[impl AsRef<str>]) -> &'a Value {
    path.iter().fold(values, |value, key| &value[key.as_ref()])
}

/// Makes the maps that lead there.
pub fn at_mut<'a>(values: &'a mut Value, path: &[impl AsRef<str>]) -> &'a mut Value {
    path.iter().fold(values, |value, key| {
        if !value.is_object() {
            *value = Value::Object(Map::new());
        }
        &mut value[key.as_ref()]
    })
}

/// Also removes each map that is left empty by it.
pub fn remove(values: &mut Value, path: &[&str]) -> Option<Value> {
    let (map, (key, rest)) = values.as_object_mut().zip(path.split_first())?;
    if rest.is_empty() {
        return map.remove(*key);
    }
    let removed = remove(map.get_mut(*key)?, rest)?;
    map.retain(|own, value| own != key || value.as_object().is_none_or(|inner| !inner.is_empty()));
    Some(removed)
}

/// Takes the entries out of a list, and the list away if there were no others.
pub fn extract(values: &mut Value, path: &[&str], is_meant: impl Fn(&Value) -> bool) -> Vec<Value> {
    let (meant, others): (Vec<Value>, Vec<Value>) = list(at(values, path)).iter().cloned().partition(is_meant);
    match (meant.is_empty(), others.is_empty()) {
        (true, _) => {}
        (false, true) => drop(remove(values, path)),
        (false, false) => *at_mut(values, path) = others.into(),
    }
    meant
}

/// The keys of `old` that `new` lacks, joined by dots to those that lead there.
pub fn lacking(old: &Value, new: &Value) -> Vec<String> {
    let under = |(key, value): (&String, &Value)| match new.get(key) {
        Some(kept) => lacking(value, kept).into_iter().map(|inner| format!("{key}.{inner}")).collect(),
        None => vec![key.clone()],
    };
    old.as_object().into_iter().flatten().flat_map(under).collect()
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn as_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        // Helm prints 1.0 as 1.
        Value::Bool(_) | Value::Number(_) => Some(value.to_string().trim_end_matches(".0").to_owned()),
        Value::Null | Value::Array(_) | Value::Object(_) => None,
    }
}

pub fn texts(value: &Value) -> Vec<String> {
    list(value).iter().filter_map(as_text).collect()
}

pub fn to_yaml(value: &Value) -> Result<String, String> {
    serde_saphyr::to_string(value).map_err(|error| error.to_string())
}
