//! Which nodes a pod or a volume may be on, whatever else runs there.

use serde::Deserialize;

use super::{
    host::{Host, Taint},
    labels::{Operator, Requirement},
    misfit::Misfit,
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct NodeRules {
    pub selector: Vec<Requirement>,
    /// Any one of them will do. None if there is no required affinity.
    pub affinity: Option<Vec<NodeTerm>>,
    pub tolerations: Vec<Toleration>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct NodeTerm {
    match_expressions: Vec<Requirement>,
    /// The only field is the Node's name.
    match_fields: Vec<Requirement>,
}

/// An empty key or effect stands for any.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct Toleration {
    pub key: String,
    pub operator: String,
    pub value: String,
    pub effect: String,
}

impl NodeRules {
    pub fn misfit<'a>(&'a self, host: &'a Host) -> Option<Misfit<'a>> {
        self.misfit_by_labels(host).or_else(|| self.untolerated(host).map(Misfit::Taint))
    }

    pub fn misfit_by_labels<'a>(&'a self, host: &Host) -> Option<Misfit<'a>> {
        if let Some(unmet) = self.selector.iter().find(|each| !each.is_met_by(host.label(&each.key))) {
            return Some(Misfit::Selector(unmet));
        }
        let terms = self.affinity.as_ref()?;
        if terms.iter().any(|term| term.selects(host)) {
            return None;
        }
        Some(terms.iter().find_map(|term| term.unmet(host)).map_or(Misfit::EmptyNodeAffinity, Misfit::NodeAffinity))
    }

    pub fn untolerated<'a>(&self, host: &'a Host) -> Option<&'a Taint> {
        host.traits.taints.iter().find(|taint| !self.tolerates(taint))
    }

    pub fn tolerates(&self, taint: &Taint) -> bool {
        self.tolerations.iter().any(|toleration| toleration.covers(taint))
    }

    pub fn selects_any_node(&self) -> bool {
        self.selector.is_empty() && self.affinity.is_none()
    }

    pub fn lists_values_of(&self, key: &str) -> bool {
        self.requirements().any(|each| each.key == key && each.operator == Operator::In)
    }

    /// Whether two nodes that differ only in their names, and in the labels with such keys, can fare differently.
    pub fn tells_nodes_apart(&self, is_own_key: impl Fn(&str) -> bool) -> bool {
        self.requirements().any(|each| is_own_key(&each.key))
            || self.affinity.iter().flatten().any(|term| !term.match_fields.is_empty())
    }

    fn requirements(&self) -> impl Iterator<Item = &Requirement> {
        self.selector.iter().chain(self.affinity.iter().flatten().flat_map(|term| &term.match_expressions))
    }
}

impl NodeTerm {
    /// An empty term selects nothing.
    fn selects(&self, host: &Host) -> bool {
        self.match_expressions.len() + self.match_fields.len() > 0 && self.unmet(host).is_none()
    }

    fn unmet(&self, host: &Host) -> Option<&Requirement> {
        let by_label = self.match_expressions.iter().find(|each| !each.is_met_by(host.label(&each.key)));
        by_label.or_else(|| self.match_fields.iter().find(|each| !each.is_met_by(Some(&host.name))))
    }
}

impl Toleration {
    pub fn of_everything() -> Self {
        Self { operator: "Exists".to_owned(), ..Self::default() }
    }

    pub fn covers(&self, taint: &Taint) -> bool {
        let has_its_value = match self.operator.as_str() {
            "" | "Equal" => self.value == taint.value,
            other => other == "Exists",
        };
        (self.key.is_empty() || self.key == taint.key)
            && (self.effect.is_empty() || self.effect == taint.effect)
            && has_its_value
    }
}
