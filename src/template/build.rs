//! Puts a template together, from the weakest source to the strongest.

use std::collections::BTreeMap;

use super::{
    Mode, Resources, Settings, Source, Template, Variant, advice, balancing,
    config::GroupConfig,
    declared::{CAPACITY_TYPE_LABEL, Declared},
    estimate::Machine,
    gpus::Gpus,
    labels,
    learned::{Kind, Learned},
    resources::Sizes,
    seen_traits::SeenTraits,
    slips,
    system::System,
};
use crate::model::{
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
    /// What a Node of each variant would teach us about, and the fingerprint of its reserves.
    pub kinds: Vec<(Kind, String)>,
    /// What would be allocatable had nothing been learned. Empty unless templates are to be accurate.
    pub estimated: Resources,
    pub windows: bool,
    pub findings: Vec<Finding>,
}

pub fn build(facts: Facts<'_>, settings: &Settings) -> Built {
    let mut config = settings.config.for_group(&facts.group.name);
    let ignored = slips::take_out_of(&mut config);
    let mut declared = declare(facts, settings, &config);
    declared.findings.extend(ignored);
    let says_windows = declared.labels.get(labels::OS).is_some_and(|os| os.value == "windows");
    let stated = declared.resources.clone();
    let machines: Vec<Machine<'_>> = facts
        .variants
        .iter()
        .map(|variant| {
            let system = System::of(variant, facts.nodegroup, &facts.group.tags);
            Machine {
                variant,
                system: if says_windows { System { family: Family::Windows, ..system } } else { system },
                nodegroup: facts.nodegroup,
                config: &config,
                declared: &stated,
            }
        })
        .collect();

    let (mut template, mut estimated) = (None, Resources::new());
    if let Some(first) = machines.first() {
        let assemble = |learned| assemble(Facts { learned, ..facts }, settings.mode, first, &machines, &declared);
        let nothing = Learned::default();
        let unlearned = assemble(&nothing);
        let mut best = if facts.learned.is_empty() { unlearned.clone() } else { assemble(facts.learned) };
        if let Some(rules) = &settings.balancing {
            let set = rules.set_of(facts.group, first.variant, &unlearned.template);
            best.template.labels.insert(balancing::LABEL.to_owned(), Source::Aws.of(set));
        }
        // Such a Node would be unready for ever.
        if !best.gpus.is_ready_with_the_label(settings.knows_every_gpu) {
            declared.node_labels.remove(labels::GPU);
        }
        declared.findings.append(&mut best.findings);
        declared.findings.extend(best.gpus.advice(settings));
        declared.findings.extend(advice::on_reserves(&best.template));
        declared.findings.extend(advice::on_assumptions(&best.template));
        if settings.mode == Mode::Accurate {
            declared.findings.extend(advice::on_unread(facts.variants, &best.template, &config));
            estimated = unlearned.template.allocatable;
        }
        template = Some(best.template);
    }
    let is_ours = |key: &str| settings.balancing.is_some() && key == balancing::LABEL;
    declared.node_labels.retain(|key, _| !labels::is_template_only(key) && !is_ours(key));
    declared.findings.extend(advice::on_zones(facts.group, settings.config.splits_zones(&facts.group.name)));
    declared.findings.extend(advice::on_group(facts.group));
    declared.findings.extend(advice::on_variants(facts.variants));
    Built {
        template,
        node_labels: declared.node_labels,
        kinds: machines
            .iter()
            .map(|machine| (Kind::of(&facts.group.name, machine), machine.reserves_fingerprint()))
            .collect(),
        estimated,
        windows: machines.first().is_some_and(|first| first.system.family == Family::Windows),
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

#[derive(Clone)]
struct Assembled {
    template: Template,
    gpus: Gpus,
    findings: Vec<Finding>,
}

/// Only EKS sets that label by itself. On another group's template it would attract pods that then do not fit.
fn lacks_capacity_type(facts: Facts<'_>, machine: &Machine<'_>) -> bool {
    let bootstrap = &machine.variant.spec.bootstrap;
    let is_understood = bootstrap.family != Family::Unknown || bootstrap.distribution.is_some();
    let has_only_declared_labels = !facts.group.has_eks_tags() && is_understood && bootstrap.unread.is_empty();
    facts.learned.lacks_capacity_type(&facts.group.name, machine).unwrap_or(has_only_declared_labels)
}

fn assemble(facts: Facts<'_>, mode: Mode, first: &Machine<'_>, all: &[Machine<'_>], declared: &Declared) -> Assembled {
    let (group, name) = (&*facts.group.name, node_name(&facts.group.name));
    let mut labels = labels::builtin(facts.group, first, &name);
    let (mut sizes, seen) = match mode {
        Mode::Builtin => (Sizes::builtin(facts.group, first.variant), SeenTraits::default()),
        Mode::Accurate => {
            labels.extend(labels::accurate(facts.group, first, facts.region, facts.zone_id));
            if all.iter().any(|machine| lacks_capacity_type(facts, machine)) {
                labels.remove(CAPACITY_TYPE_LABEL);
            }
            let seen = facts.learned.traits_of(group, all);
            let sizes = all.iter().map(|machine| facts.learned.sizes_of(group, machine, &seen)).reduce(Sizes::least);
            (sizes.unwrap_or_default(), seen)
        }
    };
    sizes.insert_both(declared.resources.clone());
    labels.extend(declared.labels.clone());
    seen.lay_labels_over(&mut labels, all.len());
    if mode == Mode::Accurate {
        labels::add_aliases(&mut labels);
    }
    let findings = slips::on_null_labels(first.config, &labels).collect();
    for (key, _) in first.config.labels.iter().filter(|(_, value)| value.is_none()) {
        labels.retain(|name, label| *name != key.0 || label.source > Source::Config);
    }

    let gpus = Gpus::of(&sizes, &labels, seen.offer_no_gpu());
    if mode == Mode::Accurate && !sizes.has_gpu() {
        labels.remove(labels::GPU);
    }
    let (Sizes { capacity, allocatable }, taints, options) = (sizes, declared.taints.clone(), declared.options);
    let declared_features = seen.features(all.len());
    Assembled {
        template: Template { name, labels, taints, capacity, allocatable, options, declared_features },
        gpus,
        findings,
    }
}

/// A group's name may be too long and too free for a Node's. The fingerprint keeps two apart.
fn node_name(group: &str) -> String {
    let plain = group.chars().map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' });
    let stem: String = plain.take(40).collect();
    format!("{stem}-asg-{}", crate::model::fingerprint(group)).trim_start_matches('-').to_owned()
}
