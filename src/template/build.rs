//! Puts a template together, from the weakest source to the strongest.

use std::collections::BTreeMap;

use super::{
    Mode, Settings, Source, Template, Variant, advice, balancing,
    config::GroupConfig,
    declared::{CAPACITY_TYPE_LABEL, Declared},
    estimate::Machine,
    labels,
    learned::{Kind, Learned},
    resources::{PODS, Sizes},
};
use crate::fleet::{
    finding::Finding,
    group::Group,
    hardware::{Family, Nodegroup},
};

/// All that a template depends on.
#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub group: &'a Group,
    pub variants: &'a [Variant],
    pub nodegroup: Option<&'a Nodegroup>,
    pub region: &'a str,
    pub zone_id: Option<&'a str>,
    pub learned: &'a Learned,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Built {
    /// None without a variant to describe.
    pub template: Option<Template>,
    /// The labels that real Nodes should be given.
    pub node_labels: BTreeMap<String, String>,
    /// What a Node of each variant would teach us about.
    pub kinds: Vec<Kind>,
    pub windows: bool,
    pub findings: Vec<Finding>,
}

pub fn build(facts: Facts<'_>, settings: &Settings) -> Built {
    let config = settings.config.for_group(&facts.group.name);
    let mut declared = declare(facts, settings, &config);
    let says_windows = declared.labels.get(labels::OS).is_some_and(|os| os.value == "windows");
    let machines: Vec<Machine<'_>> = facts
        .variants
        .iter()
        .map(|variant| Machine {
            variant,
            family: if says_windows { Family::Windows } else { variant.family(facts.nodegroup) },
            nodegroup: facts.nodegroup,
            config: &config,
            declared_pods: declared.resources.get(PODS).map(|pods| pods.value.as_whole()),
        })
        .collect();

    let template = machines.first().map(|first| {
        let mut template = assemble(facts, settings.mode, first, &machines, &mut declared);
        if let Some(rules) = &settings.balancing {
            let set = rules.set_of(facts.group, first.variant, &template);
            template.labels.insert(balancing::LABEL.to_owned(), Source::Aws.of(set));
        }
        template
    });
    let is_ours = |key: &str| settings.balancing.is_some() && key == balancing::LABEL;
    declared.node_labels.retain(|key, _| !labels::is_template_only(key) && !is_ours(key));
    declared.findings.extend(advice::on_zones(facts.group, settings.config.splits_zones(&facts.group.name)));
    declared.findings.extend(advice::on_group(facts.group));
    declared.findings.extend(advice::on_variants(facts.variants));
    Built {
        template,
        node_labels: declared.node_labels,
        kinds: machines.iter().map(|machine| Kind::of(&facts.group.name, machine)).collect(),
        windows: machines.first().is_some_and(|first| first.family == Family::Windows),
        findings: declared.findings,
    }
}

/// A split group's template, for its node group `id`.
pub fn in_zone(whole: &Template, id: &str, zone: &str, zone_id: Option<&str>) -> Template {
    let mut template = Template { name: node_name(id), ..whole.clone() };
    labels::move_to_zone(&mut template.labels, &template.name, zone, zone_id);
    template
}

fn declare(facts: Facts<'_>, settings: &Settings, config: &GroupConfig) -> Declared {
    let mut declared = Declared::default();
    if let (Some(first), Mode::Accurate) = (facts.variants.first(), settings.mode) {
        // A label is a promise only if every variant has it; a taint on any keeps pods away.
        let mut common = first.spec.bootstrap.clone();
        for other in facts.variants.iter().map(|variant| &variant.spec).filter(|spec| **spec != first.spec) {
            common.labels.retain(|key, value| other.bootstrap.labels.get(key) == Some(value));
            common.taints.extend(other.bootstrap.taints.iter().cloned());
        }
        declared.add_user_data(&common);
    }
    declared.add_config(config);
    declared.add_tags(&facts.group.tags);
    if let Some(nodegroup) = facts.nodegroup {
        declared.add_nodegroup(nodegroup);
    }
    declared.taints.retain(|taint| !settings.startup_taints.contains(&taint.value.key));
    declared
}

fn assemble(
    facts: Facts<'_>,
    mode: Mode,
    first: &Machine<'_>,
    all: &[Machine<'_>],
    declared: &mut Declared,
) -> Template {
    let name = node_name(&facts.group.name);
    let mut labels = labels::builtin(facts.group, first, &name);
    let mut sizes = match mode {
        Mode::Builtin => Sizes::builtin(facts.group, first.variant),
        Mode::Accurate => {
            labels.extend(labels::accurate(facts.group, first, facts.region, facts.zone_id));
            if all.iter().any(|machine| facts.learned.lacks_capacity_type(&facts.group.name, machine)) {
                labels.remove(CAPACITY_TYPE_LABEL);
            }
            all.iter().map(|machine| best_known_sizes(facts, machine)).reduce(Sizes::least).unwrap_or_default()
        }
    };
    sizes.insert_both(std::mem::take(&mut declared.resources));
    labels.append(&mut declared.labels);
    if mode == Mode::Accurate {
        labels::add_aliases(&mut labels);
    }
    for (key, _) in first.config.labels.iter().filter(|(_, value)| value.is_none()) {
        labels.retain(|name, label| *name != key.0 || label.source > Source::Config);
    }

    declared.findings.extend(advice::on_gpus(sizes.has_gpu(), labels.contains_key(labels::GPU)));
    if !sizes.has_gpu() {
        labels.remove(labels::GPU);
        declared.node_labels.remove(labels::GPU);
    }
    let Sizes { capacity, allocatable } = sizes;
    let taints = std::mem::take(&mut declared.taints);
    let template = Template { name, labels, taints, capacity, allocatable, options: declared.options };
    declared.findings.extend(advice::on_assumptions(&template));
    template
}

fn best_known_sizes(facts: Facts<'_>, machine: &Machine<'_>) -> Sizes {
    let mut sizes = machine.sizes();
    facts.learned.apply(&facts.group.name, machine, &mut sizes);
    sizes
}

/// A group's name may be too long and too free for a Node's. The fingerprint keeps two apart.
fn node_name(group: &str) -> String {
    let plain = group.chars().map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' });
    let stem: String = plain.take(40).collect();
    format!("{stem}-asg-{}", crate::fleet::fingerprint(group)).trim_start_matches('-').to_owned()
}
