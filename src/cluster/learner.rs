//! Learns what a group's nodes really offer, from its Ready members.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use tokio::{sync::watch, time::Instant};

use super::{
    facts::Facts,
    lessons::Lessons,
    roster::Roster,
    static_pods::{Sample, Samples},
    store::KnownNode,
};
use crate::{
    inventory::{Findings, Groups, Inventory},
    model::{
        finding::Finding,
        group::{GroupName, Instance},
        hardware::Device,
        node::Drainer,
    },
    template::{
        Variant,
        declared::CAPACITY_TYPE_LABEL,
        differences, labels,
        learned::{Entry, Kind, Learned},
        portrait::{self, Member, Portrait},
        system::System,
    },
    view::GroupView,
};

pub struct Learner {
    lessons: Lessons,
    groups: Arc<Groups>,
    findings: Arc<Findings>,
    samples: watch::Sender<Samples>,
    /// By uid.
    acquaintances: HashMap<Arc<str>, Acquaintance>,
    /// As at the last look.
    members: HashMap<GroupName, BTreeMap<Kind, Vec<Member>>>,
}

/// A Node as we first met it.
struct Acquaintance {
    /// The launch template version that it teaches us about. None while that cannot be read.
    launch: Option<Box<str>>,
    created: Timestamp,
    met: Instant,
    age_then: Duration,
}

/// Those of one group.
type Classes = BTreeMap<Kind, Class>;

/// The Nodes of one kind.
struct Class {
    view: Arc<GroupView>,
    variant: Variant,
    reserves: String,
    nodes: Vec<Arc<KnownNode>>,
    members: Vec<Member>,
}

impl Learner {
    pub fn new(lessons: Lessons, inventory: &Inventory, samples: watch::Sender<Samples>) -> Self {
        let Inventory { groups, findings, .. } = inventory.clone();
        Self { lessons, groups, findings, samples, acquaintances: HashMap::new(), members: HashMap::new() }
    }

    /// `nodes` and `rosters` are all that there are.
    pub async fn forget_all_but(&mut self, nodes: &[Arc<KnownNode>], rosters: &[Roster]) {
        let uids: HashSet<&str> = nodes.iter().map(|node| &*node.facts.uid).collect();
        self.acquaintances.retain(|uid, _| uids.contains(&**uid));
        let names: HashSet<&str> = rosters.iter().map(|roster| roster.view.name()).collect();
        self.members.retain(|name, _| names.contains(&**name));
        self.samples.send_if_modified(|all| all.extract_if(.., |name, _| !names.contains(&**name)).count() > 0);
        self.lessons.learn(|_| {}).await;
    }

    /// The rosters may lack some Nodes unless `is_whole`.
    pub async fn learn_from(&mut self, rosters: &[Roster], is_whole: bool) {
        let by_group: Vec<Classes> = rosters.iter().map(|roster| self.classes_of(roster)).collect();
        // Most changes teach nothing, which shows on the few entries concerned.
        let kinds = by_group.iter().flat_map(BTreeMap::keys);
        let known = self.lessons.all().only(&kinds.collect());
        let mut taught = known.clone();
        for classes in &by_group {
            self.teach(classes, is_whole, &mut taught);
        }
        if taught != known {
            self.lessons.learn(|all| by_group.iter().for_each(|classes| self.teach(classes, is_whole, all))).await;
        }
        if is_whole {
            for (roster, classes) in rosters.iter().zip(by_group) {
                self.remember(&roster.view.group.name, classes);
            }
        }
    }

    fn classes_of(&mut self, roster: &Roster) -> Classes {
        let (groups, mut classes) = (Arc::clone(&self.groups), Classes::new());
        for (instance, node) in roster.members(&groups) {
            if instance.state.is_live() && node.facts.ready && node.facts.instance.is_some() {
                self.enrol(&roster.view, instance, node, &mut classes);
            }
        }
        classes
    }

    fn remember(&mut self, group: &GroupName, classes: Classes) {
        // It may have gone while the templates were rebuilt, and its findings with it.
        if self.groups.slot(group).is_none_or(|slot| slot.view().gone) {
            return;
        }
        self.findings.set(Some(group), "differences", classes.values().find_map(Class::difference));
        let samples: Vec<Sample> = classes.iter().filter_map(|(kind, class)| class.sample(kind)).collect();
        self.samples.send_if_modified(|all| all.insert(group.clone(), samples.clone()).unwrap_or_default() != samples);
        self.members.insert(group.clone(), classes.into_iter().map(|(kind, class)| (kind, class.members)).collect());
    }

    fn teach(&self, classes: &Classes, is_whole: bool, learned: &mut Learned) {
        for (kind, class) in classes {
            let mut seen = HashSet::new();
            let all = class.nodes.iter().map(|node| &node.facts);
            for facts in all.filter(|facts| seen.insert((&facts.sizes, facts.has_capacity_type))) {
                let ([capacity, allocatable], reserves) = (facts.figures(), class.reserves.clone());
                let lacks_capacity_type = !facts.has_capacity_type;
                learned.add(Entry {
                    kind: kind.clone(),
                    capacity,
                    allocatable,
                    lacks_capacity_type,
                    reserves,
                    ..Entry::default()
                });
            }
            let before =
                self.members.get(kind.group.as_str()).and_then(|kinds| kinds.get(kind)).map_or(&[][..], Vec::as_slice);
            let supersedes = class.has_shown_all() && learned.has_retired(kind);
            let Some(traits) = learned.traits_mut(kind).filter(|_| is_whole) else { continue };
            traits.update(Timestamp::now(), |traits| {
                traits.supersedes |= supersedes;
                traits.follow(before, &class.members, |node, key, value| class.may_learn(node, key, value));
                if [Device::Nvidia, Device::NvidiaSlice]
                    .iter()
                    .any(|device| class.variant.instance_type.count(*device) > 0)
                {
                    traits.note_gpus(&class.members);
                }
            });
        }
    }

    /// A node from an earlier launch template version says nothing about the next one.
    fn enrol(
        &mut self,
        view: &Arc<GroupView>,
        instance: &Instance,
        node: &Arc<KnownNode>,
        classes: &mut Classes,
    ) -> Option<()> {
        let (facts, description) = (&node.facts, &view.description);
        let (variant, (kind, reserves)) =
            description.variants.iter().zip(&description.built.kinds).find(|(variant, _)| {
                let revision = variant.spec.revision.as_str();
                let image = variant.image_id.as_ref().filter(|image| image.starts_with("ami-"));
                variant.instance_type.name == *instance.instance_type
                    && (revision.is_empty() || instance.revision.as_deref().is_none_or(|own| own == revision))
                    && instance.image.as_ref().zip(image).is_none_or(|(own, current)| own == current)
            })?;
        let known = self.acquaintances.entry(Arc::clone(&facts.uid)).or_insert_with(|| Acquaintance::with(facts));
        // AWS does not always say which version an instance came from.
        if !variant.spec.revision.is_empty()
            && **known.launch.get_or_insert_with(|| kind.launch.as_str().into()) != kind.launch
        {
            return None;
        }
        let class = classes.entry(kind.clone()).or_insert_with(|| Class {
            view: Arc::clone(view),
            variant: variant.clone(),
            reserves: reserves.clone(),
            nodes: Vec::new(),
            members: Vec::new(),
        });
        class.nodes.push(Arc::clone(node));
        // Its agents may take their labels with them.
        if facts.state.drainer.is_none() {
            let (uid, portrait) = (Arc::clone(&facts.uid), Arc::clone(&facts.portrait));
            class.members.push(Member {
                uid,
                created: known.created,
                age: known.age_then + known.met.elapsed(),
                portrait,
            });
        }
        Some(())
    }
}

impl Acquaintance {
    fn with(facts: &Facts) -> Self {
        let now = Timestamp::now();
        let created = facts.created.unwrap_or(now);
        let age_then = now.duration_since(created).try_into().unwrap_or_default();
        Self { launch: None, created, met: Instant::now(), age_then }
    }
}

impl Class {
    /// Not a label that we know better, that we set ourselves, or that the next node may have with another value.
    fn may_learn(&self, node: &Portrait, key: &str, value: &str) -> bool {
        let group = &self.view.group;
        let is_in_user_data = self.variant.spec.bootstrap.labels.get(key).is_some_and(|stated| stated == value);
        let is_known = labels::is_template_only(key) || key == CAPACITY_TYPE_LABEL || is_in_user_data;
        let is_ours = node.given_labels.contains(key) || self.view.description.built.node_labels.contains_key(key);
        let varies = (group.zones.len() > 1 && node.is_its_zone(value))
            || (labels::capacity_type(group, self.variant.spec.market).is_none() && portrait::names_a_market(value));
        !(is_known || is_ours || varies)
    }

    /// Where nodes are scaled down within minutes, none lives to settle.
    fn has_shown_all(&self) -> bool {
        self.members.iter().any(Member::is_settled)
            || self.nodes.iter().any(|node| node.facts.state.drainer == Some(Drainer::Autoscaler))
    }

    fn difference(&self) -> Option<Finding> {
        let node = self.nodes.first().filter(|_| !self.view.description.is_partial)?;
        let [_, allocatable] = node.facts.figures();
        differences::finding(&node.name, &differences::of(&self.view.description.built, &self.members, &allocatable))
    }

    /// Its oldest member.
    fn sample(&self, kind: &Kind) -> Option<Sample> {
        let oldest = self.members.iter().min_by_key(|member| member.created)?;
        let node = self.nodes.iter().find(|node| node.facts.uid == oldest.uid)?;
        let expects_some = System::of(&self.variant, None, &self.view.group.tags).distribution.is_some();
        Some(Sample { kind: kind.clone(), node: Arc::clone(&node.name), is_settled: oldest.is_settled(), expects_some })
    }
}
