//! The periodic read of all groups.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use tracing::info;

use super::{Autoscaler, Findings, Freshness, Groups, LiveSettings, Settings, Templates, listing_advice};
use crate::{
    capabilities::Capabilities,
    group::machine::messages::{Event, Purpose},
    model::{
        discovery::Discovery,
        group::{Group, GroupName},
        operation::Operation,
    },
    ports::cloud::{AutoScaling, CloudResult, MAX_LAG, Urgency},
};

const FIRST_SYNC_RETRY: Duration = Duration::from_secs(5);
/// A replica that no autoscaler uses reads AWS less often, so that it does not double the calls.
const STANDBY_INTERVAL: Duration = Duration::from_mins(1);

pub struct Lister {
    pub(super) settings: Arc<LiveSettings>,
    pub(super) aws: Arc<dyn AutoScaling>,
    pub(super) groups: Arc<Groups>,
    pub(super) templates: Arc<Templates>,
    pub(super) findings: Arc<Findings>,
    pub(super) capabilities: Arc<Capabilities>,
    pub(super) freshness: Arc<Freshness>,
    pub(super) autoscaler: Arc<Autoscaler>,
}

impl Lister {
    pub(super) async fn run(&self) {
        let Settings { refresh_interval, max_staleness, .. } = *self.settings.now();
        let mut new_settings = self.settings.changes();
        let mut second_look = None;
        loop {
            let began = Instant::now();
            new_settings.mark_unchanged();
            let _ = self.refresh().await;
            if self.freshness.age().is_none() && !self.autoscaler.is_standby() {
                sleep(FIRST_SYNC_RETRY.min(refresh_interval)).await;
                continue;
            }
            let pause = async {
                sleep_until(began + refresh_interval).await;
                // A standby must stay ready, however low --max-staleness is.
                let _ =
                    timeout_at(began + STANDBY_INTERVAL.min(max_staleness / 2), self.autoscaler.until_in_use()).await;
            };
            tokio::select! {
                biased;
                () = pause => {}
                _ = new_settings.changed() => second_look = self.lag_ends_for_gone_groups(),
                () = sleep_until(second_look.unwrap_or(began)), if second_look > Some(began) => {}
            }
        }
    }

    /// An edit may bring back a group that the one before dropped. An earlier listing would be taken for a lagging one.
    fn lag_ends_for_gone_groups(&self) -> Option<Instant> {
        let slots = self.groups.slots();
        slots.values().filter_map(|slot| slot.contents.lock().machine.gone_since()).max().map(|since| since + MAX_LAG)
    }

    /// Reads AWS once and loads all that templates need, for a command that then exits.
    pub async fn sync_once(&self) -> CloudResult<()> {
        let began = self.read_groups().await?;
        self.templates.load_and_rebuild().await;
        self.freshness.mark_synced(began);
        Ok(())
    }

    /// One look at the groups' launches, for a command that then exits. A shortage outlasts the shortfall that met it.
    pub async fn read_launches_once(&self) {
        let (slots, remembers) = (self.groups.slots(), !self.settings.now().shortage_memory.is_zero());
        let reads = slots.values().filter(|slot| remembers || slot.view().is_short()).map(async |slot| {
            let began = Instant::now();
            let answer = self.aws.launches(&slot.name, Urgency::Load).await;
            self.groups.apply(slot, Event::LaunchesRead { purpose: Purpose::Poll, answer, began });
        });
        futures::future::join_all(reads).await;
    }

    async fn refresh(&self) -> CloudResult<()> {
        let known = self.groups.slots();
        let began = self.read_groups().await?;
        let has_new_groups = self.groups.slots().keys().any(|name| !known.contains_key(name));
        self.templates.renew(has_new_groups).await;
        if self.freshness.age().is_none() {
            info!(groups = self.groups.present().len(), "first sync done");
        }
        self.freshness.mark_synced(began);
        Ok(())
    }

    /// A read that fails halfway changes nothing.
    async fn read_groups(&self) -> CloudResult<Instant> {
        let began = Instant::now();
        let settings = self.settings.now();
        let result = self.list_groups(&settings.discovery).await;
        self.capabilities.note_aws(Operation::DescribeGroups, result.as_ref().err());

        let (ours, others): (BTreeMap<_, _>, _) =
            result?.into_iter().partition(|(_, group)| settings.discovery.is_ours(group));
        self.groups.take_in(ours, began);
        let advice = listing_advice::on_listing(&settings, &self.groups.present(), others.values());
        self.findings.set_for_all("discovery", advice);
        Ok(began)
    }

    async fn list_groups(&self, discovery: &Discovery) -> CloudResult<BTreeMap<GroupName, Group>> {
        let by_name = |group: Group| (group.name.clone(), group);
        let mut groups = BTreeMap::new();
        for rule in &discovery.rules {
            // An endpoint that ignored the filter must not hand us the whole account.
            let found = self.aws.groups_tagged(rule).await?.into_iter().filter(|group| rule.matches(&group.tags));
            groups.extend(found.map(by_name));
        }
        let names: Vec<GroupName> =
            discovery.named.keys().filter(|name| !groups.contains_key(*name)).cloned().collect();
        if !names.is_empty() {
            let found = self.aws.groups_named(&names, Urgency::Listing).await?;
            groups.extend(found.into_iter().filter(|group| discovery.named.contains_key(&group.name)).map(by_name));
        }
        Ok(groups)
    }
}
