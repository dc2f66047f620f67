//! Keeps each group's template current. Loading runs apart from the periodic
//! read, so that a slow EC2 or EKS never makes the inventory stale.

use std::{collections::BTreeMap, net::Ipv4Addr, sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, future::join_all, stream};
use parking_lot::Mutex;
use tokio::{sync::watch, time::timeout};

use super::{
    Findings, Groups, LiveSettings, Slot,
    catalog::Catalog,
    comparer::Comparer,
    description::{Found, Outcome, Sources, member_type_names},
    slot::Described,
};
use crate::{
    capabilities::Capabilities,
    model::{cloud_error::CloudError, finding::Finding, group::InstanceId, operation::Operation},
    ports::cloud::Describe,
    rolling::drift::Drift,
    template::{self, Template, learned::Learned},
    user_data::{Reading, UserData},
    view::GroupView,
};

/// Of the findings.
const TOPIC: &str = "template";
/// What templates are loaded with.
const CALLS: [Operation; 9] = [
    Operation::DescribeLaunchConfigurations,
    Operation::DescribeLaunchTemplates,
    Operation::ResolveImage,
    Operation::DescribeInstanceTypes,
    Operation::MatchRequirements,
    Operation::DescribeImages,
    Operation::DescribeZones,
    Operation::DescribeNodegroup,
    Operation::ListZonalShifts,
];
const CONCURRENT_LOADS: usize = 8;
/// How long a read waits for the templates of new groups, before it makes do with what is cached.
const WAIT_FOR_NEW_GROUPS: Duration = Duration::from_secs(20);
/// How long a round of loading waits for user data that may yet prove quick to read. It never waits for slow text.
const WAIT_FOR_USER_DATA: Duration = Duration::from_millis(250);
/// Long enough for a second try. No Node may stay tainted for good.
const WAIT_FOR_EKS_LABELS: Duration = Duration::from_secs(90);

/// A group whose template waits for this user data.
type Waiting = (Arc<Slot>, Vec<Arc<Reading>>);

pub struct Templates {
    settings: Arc<LiveSettings>,
    catalog: Catalog,
    comparer: Comparer,
    groups: Arc<Groups>,
    findings: Arc<Findings>,
    capabilities: Arc<Capabilities>,
    learned: Mutex<Arc<Learned>>,
    /// The rounds of loading that were asked for, and those that are done.
    asked: watch::Sender<u64>,
    done: watch::Sender<u64>,
    /// Two rebuilds at once could store the older result last.
    rebuilding: tokio::sync::Mutex<()>,
}

impl Templates {
    pub(super) fn new(
        settings: Arc<LiveSettings>,
        describe: Arc<dyn Describe>,
        user_data: Arc<UserData>,
        groups: Arc<Groups>,
        findings: Arc<Findings>,
        capabilities: Arc<Capabilities>,
    ) -> Self {
        Self {
            comparer: Comparer::new(Arc::clone(&describe), Arc::clone(&capabilities)),
            catalog: Catalog::new(describe, user_data, &settings.now()),
            settings,
            groups,
            findings,
            capabilities,
            learned: Mutex::default(),
            asked: watch::Sender::default(),
            done: watch::Sender::default(),
            rebuilding: tokio::sync::Mutex::default(),
        }
    }

    pub fn learned(&self) -> Arc<Learned> {
        Arc::clone(&self.learned.lock())
    }

    /// Returns whether `change` changed anything. The templates then show it.
    pub async fn update_learned(&self, change: impl FnOnce(&mut Learned)) -> bool {
        {
            let mut learned = self.learned.lock();
            let mut changed = Learned::clone(&learned);
            change(&mut changed);
            if changed == **learned {
                return false;
            }
            *learned = Arc::new(changed);
        }
        self.rebuild().await;
        true
    }

    /// The group's template under other settings, for comparison.
    pub async fn template_with(&self, view: &GroupView, settings: &template::Settings) -> Option<Template> {
        let sources = Sources { catalog: &self.catalog, settings, learned: &self.learned() };
        sources.build(&view.group, &view.description.variants).await.template
    }

    pub(super) fn ask_for_a_round(&self) {
        self.asked.send_modify(|asked| *asked += 1);
    }

    /// Signals after each round of loading.
    pub(super) fn rounds(&self) -> watch::Receiver<u64> {
        self.done.subscribe()
    }

    pub(super) async fn run(&self) {
        let mut requests = self.asked.subscribe();
        let mut waiting = Vec::new();
        loop {
            let round = tokio::select! {
                biased;
                asked = requests.wait_for(|asked| *asked > *self.done.borrow()).map(|asked| asked.map(|asked| *asked)) => asked,
                () = self.rebuild_each_when_read(&waiting), if !waiting.is_empty() => {
                    waiting.clear();
                    // Groups that were left out until now need prices.
                    self.done.send_modify(|_| {});
                    continue;
                }
            };
            let Ok(round) = round else { return };
            self.load().await;
            waiting = self.waiting_for_user_data();
            let readings = waiting.iter().flat_map(|(_, readings)| readings);
            let _ = timeout(WAIT_FOR_USER_DATA, join_all(readings.map(|one| one.until_read_or_found_slow()))).await;
            self.rebuild().await;
            self.done.send_replace(round);
        }
    }

    fn waiting_for_user_data(&self) -> Vec<Waiting> {
        let with_unread = |slot: &Arc<Slot>| (Arc::clone(slot), self.catalog.unread_user_data(&slot.view().group));
        self.groups.slots().values().map(with_unread).filter(|(_, unread)| !unread.is_empty()).collect()
    }

    async fn rebuild_each_when_read(&self, waiting: &[Waiting]) {
        join_all(waiting.iter().map(|(slot, readings)| self.rebuild_when_read(slot, readings))).await;
    }

    async fn rebuild_when_read(&self, slot: &Arc<Slot>, readings: &[Arc<Reading>]) {
        for reading in readings {
            reading.until_read().await;
        }
        let _only_one = self.rebuilding.lock().await;
        if let Some((findings, _)) = self.rebuild_group(slot).await {
            self.findings.set(Some(&slot.name), TOPIC, findings);
        }
        // Groups that share a text all come due at once.
        tokio::task::yield_now().await;
    }

    /// Asks for a round of loading. If that is slow, changed tags still take effect.
    pub(super) async fn renew(&self, has_new_groups: bool) {
        self.ask_for_a_round();
        let round = *self.asked.borrow();
        let patience = if has_new_groups {
            WAIT_FOR_NEW_GROUPS.min(self.settings.now().max_staleness / 4)
        } else if *self.done.borrow() + 1 < round {
            // An earlier round is still loading, and this one waits behind it.
            Duration::ZERO
        } else {
            Duration::from_secs(1)
        };
        if timeout(patience, self.rounds().wait_for(|done| *done >= round)).await.is_err() {
            self.rebuild().await;
        }
    }

    /// Waits for all user data, however slow.
    pub(super) async fn load_and_rebuild(&self) {
        self.load().await;
        for reading in self.waiting_for_user_data().into_iter().flat_map(|(_, readings)| readings) {
            reading.until_read().await;
        }
        self.rebuild().await;
    }

    async fn load(&self) {
        let mut groups = self.groups.present();
        // Those with members come first: pods are most likely to want more of them.
        groups.sort_by_key(|view| view.group.live().next().is_none());
        let load_nodegroup =
            |view: Arc<GroupView>| async move { drop(self.catalog.loading().nodegroup(&view.group).await) };
        let from_eks = stream::iter(groups.clone()).for_each_concurrent(CONCURRENT_LOADS, load_nodegroup).boxed();
        let has_a_split_group = groups.iter().any(|view| view.is_split());
        let shifts = async {
            if has_a_split_group {
                self.catalog.loading().zonal_shifts().await;
            }
        };
        // Types are loaded last, for all groups in one call.
        let load_all_but_types = |view: Arc<GroupView>| async move {
            let mut walk = self.catalog.loading();
            walk.zone_ids(&view.group).await;
            let launchable = walk.choices(&view.group).await.into_iter().map(|choice| choice.instance_type);
            launchable.chain(member_type_names(&view.group).into_iter().map(str::to_owned)).collect::<Vec<_>>()
        };
        let from_ec2 = async {
            self.catalog.load_launch_specs(&groups).await;
            let type_names = stream::iter(groups.clone()).map(load_all_but_types).buffer_unordered(CONCURRENT_LOADS);
            self.catalog.load_types(type_names.flat_map(stream::iter).collect().boxed().await).await;
        };
        tokio::join!(from_eks, shifts, from_ec2);
        let load_members = |view: Arc<GroupView>| async move { self.comparer.load(&self.catalog, &view).await };
        self.comparer.load_placements(&self.catalog, &groups).await;
        stream::iter(groups.clone()).for_each_concurrent(CONCURRENT_LOADS, load_members).boxed().await;
    }

    pub async fn addresses_of(&self, instances: &[InstanceId]) -> Vec<(InstanceId, Ipv4Addr)> {
        self.comparer.addresses_of(instances).await
    }

    /// Builds every template anew from the caches, with no call to AWS.
    pub(super) async fn rebuild(&self) {
        let _only_one = self.rebuilding.lock().await;
        let (mut all, mut errors) = (BTreeMap::new(), Vec::new());
        for slot in self.groups.slots().values() {
            if let Some((findings, general_errors)) = self.rebuild_group(slot).await {
                all.insert(slot.name.to_string(), findings);
                errors.extend(general_errors);
            }
        }
        self.findings.set_for_all(TOPIC, all);
        self.capabilities.note_failures(&CALLS, &errors);
    }

    /// Returns the findings on the group, and the failures that concern every group alike. None if it is gone.
    async fn rebuild_group(&self, slot: &Arc<Slot>) -> Option<(Vec<Finding>, Vec<CloudError>)> {
        let view = slot.view();
        if view.gone {
            return None;
        }
        let last = if view.is_description_outdated || view.description.is_partial {
            &[]
        } else {
            view.description.variants.as_slice()
        };
        let settings = self.settings.now();
        let sources = Sources { catalog: &self.catalog, settings: &settings.templates, learned: &self.learned() };
        let cluster = settings.discovery.cluster_name.as_deref();
        let Outcome { found, findings, general_errors } = sources.describe(&view, last, cluster).await;
        if let Some(found) = found {
            self.store(slot, found, self.comparer.compare(&self.catalog, &view).await);
        }
        Some((findings, general_errors))
    }

    fn store(&self, slot: &Arc<Slot>, found: Found, drift: Drift) {
        let Found { description, types, are_labels_current, has_all_labels } = found;
        let compared = Arc::clone(&slot.view().drift);
        let (known, discovered) = (Arc::clone(&slot.view().description), slot.contents.lock().discovered);
        let described = Described {
            description: if *known == description { known } else { Arc::new(description) },
            drift: if *compared == drift { compared } else { Arc::new(drift) },
            may_initialize: has_all_labels || discovered.elapsed() > WAIT_FOR_EKS_LABELS,
            are_labels_current,
            is_outdated: false,
        };
        self.groups.describe(slot, described, types);
    }
}
