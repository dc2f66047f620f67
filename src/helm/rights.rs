//! The RBAC objects for the features that are on.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{draft::Draft, objects::NAMESPACE};
use crate::{
    capabilities::rbac::{self, Rule, Scope},
    disruption::context::DEFAULT_NAME,
    model::flags::Flags,
    template::config::Config,
};

const API: &str = "rbac.authorization.k8s.io";

impl Draft<'_> {
    /// A trial runs with the live autoscaler's account, and must add no right to write to that.
    pub(super) fn add_rights(&mut self, flags: &[String]) {
        if self.choices.is_trial {
            return;
        }
        let (flags, drains) = (Flags::parse(flags), self.choices.drains());
        let lease = flags.last("drain-lease").unwrap_or(DEFAULT_NAME);
        // One that is not valid has been refused already.
        let config = self.choices.config.as_deref().and_then(|text| Config::parse(text).ok()).unwrap_or_default();
        let needs = rbac::to_observe().chain(rbac::to_disrupt(drains, &config));
        let all: BTreeSet<Rule> = needs.flat_map(|need| need.rules().iter().copied()).collect();
        let (everywhere, here): (Vec<Rule>, _) =
            all.iter().partition(|rule| matches!(rule.scope, Scope::Cluster | Scope::Default));
        let in_words = |rules: &[Rule]| rbac::in_words(rules).replace("as --drain-lease", lease);
        if self.release.get("/rbac/create") == false {
            let rules = in_words(&[everywhere, here].concat());
            return self.remarks.push(format!("rbac.create is false, so grant the rules yourself: {rules}"));
        }
        self.add_role("Role", &self.name.clone(), &rules_of(&here, lease));
        if self.release.get("/rbac/clusterScoped") == false {
            self.remarks
                .push(format!("rbac.clusterScoped is false, so grant these yourself: {}", in_words(&everywhere)));
        } else {
            self.add_role("ClusterRole", &format!("{NAMESPACE}-{}", self.name), &rules_of(&everywhere, lease));
        }
    }

    fn add_role(&mut self, kind: &str, name: &str, rules: &Value) {
        let (version, account) = (format!("{API}/v1"), "{{ include `cluster-autoscaler.serviceAccountName` . }}");
        let binding = json!({
            "roleRef": {"apiGroup": API, "kind": kind, "name": name},
            "subjects": [{"kind": "ServiceAccount", "namespace": NAMESPACE, "name": account}],
        });
        self.add_object(&version, kind, name, json!({"rules": rules}));
        self.add_object(&version, &format!("{kind}Binding"), name, binding);
    }
}

/// One for each resource or object.
fn rules_of(rules: &[Rule], lease: &str) -> Value {
    let mut verbs: BTreeMap<_, BTreeSet<&str>> = BTreeMap::new();
    for rule in rules {
        verbs.entry((rule.group, rule.resource, rule.object(lease))).or_default().extend(rule.verbs);
    }
    let written = |((group, resource, object), verbs): ((&str, &str, Option<&str>), BTreeSet<&str>)| {
        let mut rule = json!({"apiGroups": [group], "resources": [resource], "verbs": verbs});
        if let Some(name) = object {
            rule["resourceNames"] = json!([name]);
        }
        rule
    };
    verbs.into_iter().map(written).collect()
}
