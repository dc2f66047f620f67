//! The periodic read of all groups.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::time::{Instant, sleep};
use tracing::info;

use super::{Inventory, Slot, notices::call_failed};
use crate::fleet::{
    cloud::{CloudResult, Urgency},
    finding::{Finding, Severity},
    group::{Group, GroupName},
    state::{GroupState, Moment},
};

/// The autoscaler may ask about a group that it cached. An error there would end its loop.
const REMEMBER_GONE_FOR: Duration = Duration::from_mins(10);
const FIRST_SYNC_RETRY: Duration = Duration::from_secs(5);

type Findings = BTreeMap<String, Vec<Finding>>;

impl Inventory {
    pub(super) async fn keep_refreshing(&self) {
        loop {
            let began = Instant::now();
            let _ = self.refresh().await;
            if self.freshness.age().is_none() && !self.freshness.is_standby() {
                sleep(FIRST_SYNC_RETRY.min(self.settings.refresh_interval)).await;
            } else {
                self.freshness.next_read_due(began).await;
            }
        }
    }

    /// Reads AWS once and loads all that templates need, for a command that then exits.
    pub async fn sync_once(&self) -> CloudResult<()> {
        let began = self.read_groups().await?;
        self.load_templates().await;
        self.rebuild_templates().await;
        self.freshness.mark_synced(began);
        Ok(())
    }

    async fn refresh(&self) -> CloudResult<()> {
        let known = self.groups.load_full();
        let began = self.read_groups().await?;
        let has_new_groups = self.groups.load().keys().any(|name| !known.contains_key(name));
        self.renew_templates(has_new_groups).await;
        if self.freshness.age().is_none() {
            info!(groups = self.present_groups().len(), "first sync done");
        }
        self.freshness.mark_synced(began);
        Ok(())
    }

    /// A read that fails halfway changes nothing.
    async fn read_groups(&self) -> CloudResult<Instant> {
        let began = Moment::at(self.cloud.now());
        let result = self.list_groups().await;
        let failure =
            result.as_ref().err().map(|error| call_failed(error, "answers come from the last good read, if any"));
        self.notices.set(None, "refresh", failure.map(|finding| Finding { severity: Severity::Error, ..finding }));

        let mut groups = result?;
        let mut findings = Findings::new();
        self.leave_other_clusters_alone(&mut groups, &mut findings);
        self.check_discovery(&groups, &mut findings);
        self.take_in(groups, began, &mut findings);
        self.notices.set_for_all("discovery", findings);
        Ok(began.steady)
    }

    async fn list_groups(&self) -> CloudResult<BTreeMap<GroupName, Group>> {
        let discovery = &self.settings.discovery;
        let by_name = |group: Group| (group.name.clone(), group);
        let mut groups = BTreeMap::new();
        for rule in &discovery.rules {
            // An endpoint that ignored the filter must not hand us the whole account.
            let found = self.cloud.groups_tagged(rule).await?.into_iter().filter(|group| rule.matches(&group.tags));
            groups.extend(found.map(by_name));
        }
        let names: Vec<GroupName> =
            discovery.named.keys().filter(|name| !groups.contains_key(*name)).cloned().collect();
        if !names.is_empty() {
            let found = self.cloud.groups_named(&names, Urgency::Background).await?;
            groups.extend(found.into_iter().filter(|group| discovery.named.contains_key(&group.name)).map(by_name));
        }
        Ok(groups)
    }

    fn leave_other_clusters_alone(&self, groups: &mut BTreeMap<GroupName, Group>, findings: &mut Findings) {
        groups.retain(|name, group| {
            let owner = self.settings.discovery.other_owner(name, &group.tags);
            if let Some(owner) = owner {
                let cause = format!("the group is left alone: its tags say that it belongs to cluster {owner}");
                add(
                    findings,
                    name,
                    Finding::warning("OtherCluster", cause, "narrow the discovery tags, or correct --cluster-name"),
                );
            }
            owner.is_none()
        });
    }

    fn check_discovery(&self, groups: &BTreeMap<GroupName, Group>, findings: &mut Findings) {
        let discovery = &self.settings.discovery;
        for name in discovery.named.keys().filter(|name| !groups.contains_key(*name)) {
            let cause = "--nodes names a group that AWS does not have";
            add(
                findings,
                name,
                Finding::error("GroupMissing", cause, "correct the name or the region, or remove the flag"),
            );
        }
        for name in self.settings.templates.config.groups.keys().filter(|name| !groups.contains_key(name.as_str())) {
            let cause = "the config file has an entry for a group that is not managed";
            add(findings, name, Finding::warning("ConfigUnused", cause, "correct the name, or remove the entry"));
        }
        if groups.is_empty() && !discovery.rules.is_empty() {
            add(
                findings,
                "",
                Finding::warning("NoGroups", "no group matches the discovery tags", "check the tags and the region"),
            );
        }
        let keys_only = discovery.rules.iter().flat_map(|rule| &rule.0).filter(|(_, value)| value.is_empty());
        for (key, _) in keys_only {
            for group in groups
                .values()
                .filter(|group| group.tags.get(key).is_some_and(|value| value.eq_ignore_ascii_case("false")))
            {
                let cause =
                    format!("the group is managed although its tag {key} is false: discovery asks only for the key");
                let fix = format!("remove the tag, or discover by {key}=true");
                add(findings, &group.name, Finding::warning("TaggedFalse", cause, fix).about(key));
            }
        }
    }

    fn take_in(&self, groups: BTreeMap<GroupName, Group>, began: Moment, findings: &mut Findings) {
        let mut absent = BTreeMap::clone(&self.groups.load());
        let mut slots = BTreeMap::new();
        for (name, group) in groups {
            let slot = if let Some(slot) = absent.remove(&name) {
                self.update(&slot, |contents| {
                    contents.gone_since = None;
                    contents.observe(group, began);
                });
                slot
            } else {
                let slot = Slot::new(GroupState::new(group, self.settings.discovery.named.get(&name).copied(), began));
                self.update(&slot, |_| ());
                slot
            };
            if let Some(finding) = slot.inspect(|contents| limits_disagreement(&contents.state)) {
                add(findings, &name, finding);
            }
            slots.insert(name, slot);
        }
        for (name, slot) in absent {
            if !slot.view().gone {
                info!(group = &*name, "the group is gone, or no longer ours");
                self.notices.forget(&name);
            }
            if self.update(&slot, |contents| *contents.gone_since.get_or_insert(began.steady)).elapsed()
                < REMEMBER_GONE_FOR
            {
                slots.insert(name, slot);
            }
        }
        self.groups.store(Arc::new(slots));
        self.changes.send_replace(());
        self.records.tidy();
    }
}

fn limits_disagreement(state: &GroupState) -> Option<Finding> {
    let (asked, group, sizing) = (state.bounds()?, state.group(), state.sizing());
    let in_units = [asked.min, asked.max].map(|nodes| u64::from(nodes) * sizing.step);
    (in_units != [group.min, group.max].map(u64::from)).then(|| {
        let cause = format!(
            "--nodes says {}..{} and AWS says {}..{}, so {}..{} applies",
            asked.min, asked.max, group.min, group.max, sizing.min, sizing.max
        );
        Finding::warning("LimitsDisagree", cause, "give the flag and the group the same limits")
    })
}

fn add(findings: &mut Findings, group: &str, finding: Finding) {
    findings.entry(group.to_owned()).or_default().push(finding);
}
