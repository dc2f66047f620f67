//! What has happened: the journal, and AWS's own activities, in one timeline.

use std::{collections::HashMap, sync::atomic::Ordering, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    Console,
    folding::{self, FOLD_WITHIN, Theirs},
    wording,
};
use crate::{
    journal::Entry,
    model::{
        activity::Activity,
        group::{GroupName, InstanceId},
        split,
    },
};

#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub group: Option<String>,
    /// Only groups with this in their names.
    pub part_of_name: Option<String>,
    pub instance: Option<InstanceId>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    /// Only so many of the latest.
    pub most: Option<usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Event {
    pub time: Timestamp,
    pub group: Option<String>,
    /// Whose record it is: `provider` or `aws`.
    pub source: String,
    pub kind: String,
    pub instances: Vec<InstanceId>,
    /// Their Nodes' names, as far as they are known.
    pub nodes: Vec<String>,
    pub message: String,
    /// How often it happened within ten minutes.
    pub count: u32,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct History {
    /// The oldest first.
    pub events: Vec<Event>,
    /// There are older events than the latest that were asked for.
    pub is_cut: bool,
    /// How many groups' activities are still being read. Asking again gives them.
    pub pending_groups: usize,
    /// Why some of AWS's activities are missing.
    pub gap: Option<String>,
}

impl Console {
    /// Waits up to `patience` for AWS's activities.
    pub async fn history(&self, filter: &Filter, patience: Duration) -> History {
        let (inventory, filter) = (&self.inventory, self.narrowed(filter));
        let is_of_instance =
            |instances: &[InstanceId]| filter.instance.as_ref().is_none_or(|id| instances.contains(id));
        let gaps = inventory.activities.bring_up_to_date(filter.group.as_deref(), patience).await;

        let entries = inventory.journal.entries(|entry| {
            !wording::repeats_another_line(&entry.decision)
                && filter.covers(entry.group.as_deref(), entry.at)
                && is_of_instance(wording::instances_in(&entry.decision))
        });
        let mut activities = inventory.activities.known(|group, activity| {
            filter.covers(Some(group), activity.started) && is_of_instance(activity.instance.as_slice())
        });
        activities.sort_by_key(|(_, activity)| activity.started);
        let ours = latest(&entries, filter.most).iter();
        let ours = ours.map(|entry| (self.event_of_entry(entry), wording::subject_of_entry(entry)));
        let events = folding::join(ours.collect(), self.events_of_activities(&activities));
        let is_cut = filter.most.is_some_and(|most| entries.len().max(events.len()) > most);
        let events = latest(&events, filter.most).to_vec();
        History { events, is_cut, pending_groups: gaps.pending, gap: gaps.error.map(|error| error.to_string()) }
    }

    /// A group that has gone still has a history.
    pub fn has_heard_of(&self, group: &str) -> bool {
        let (groups, journal) = (&self.inventory.groups, &self.inventory.journal);
        groups.slot(group).is_some()
            || groups.get(group).is_some()
            || !journal.entries(|entry| entry.group.as_deref() == Some(group)).is_empty()
    }

    /// To the whole group, which is all that AWS knows. An instance's group saves reading the others.
    fn narrowed(&self, filter: &Filter) -> Filter {
        let groups = &self.inventory.groups;
        let whole = |id: &String| {
            split::parse_id(id).filter(|_| groups.slot(id).is_none()).map_or(id.as_str(), |(name, _)| name).to_owned()
        };
        let of_instance = || {
            let id = filter.instance.as_ref()?;
            let in_journal = || {
                let entries =
                    self.inventory.journal.entries(|entry| wording::instances_in(&entry.decision).contains(id));
                entries.last()?.group.as_deref().map(str::to_owned)
            };
            groups.group_of_instance(id).map(|view| view.name().to_owned()).or_else(in_journal)
        };
        Filter { group: filter.group.as_ref().map(whole).or_else(of_instance), ..filter.clone() }
    }

    fn event_of_entry(&self, entry: &Entry) -> Event {
        let words = wording::of_entry(entry);
        let event =
            self.event(entry.at, entry.group.as_deref(), "provider", words, wording::instances_in(&entry.decision));
        Event { count: entry.repeats.load(Ordering::Relaxed).saturating_add(1), ..event }
    }

    fn events_of_activities(&self, activities: &[(GroupName, Activity)]) -> Vec<Theirs> {
        let (mut events, mut folds) = (Vec::<Theirs>::new(), HashMap::new());
        for (group, activity) in activities {
            let key = activity.failure.as_ref().filter(|_| activity.instance.is_none()).map(|message| (group, message));
            let first = key.and_then(|key| events.get_mut::<usize>(*folds.get(&key)?)).map(|first| &mut first.event);
            if let Some(first) = first.filter(|first| activity.started.duration_since(first.time) < FOLD_WITHIN) {
                first.count += 1;
                continue;
            }
            folds.extend(key.map(|key| (key, events.len())));
            let words = wording::of_activity(activity);
            events.push(Theirs {
                subject: wording::subject_of_activity(group, activity, words.0),
                cause: wording::without_times(&activity.cause),
                event: self.event(activity.started, Some(group), "aws", words, activity.instance.as_slice()),
            });
        }
        events
    }

    fn event(
        &self,
        time: Timestamp,
        group: Option<&str>,
        source: &str,
        (kind, message): (&str, String),
        instances: &[InstanceId],
    ) -> Event {
        let names = instances.iter().filter_map(|id| self.inventory.groups.node_names.name_of(id));
        Event {
            time,
            group: group.map(str::to_owned),
            source: source.to_owned(),
            kind: kind.to_owned(),
            instances: instances.to_vec(),
            nodes: names.map(|name| name.to_string()).collect(),
            message,
            count: 1,
        }
    }
}

impl Filter {
    fn covers(&self, group: Option<&str>, time: Timestamp) -> bool {
        self.group.as_deref().is_none_or(|wanted| group == Some(wanted))
            && self.part_of_name.as_deref().is_none_or(|part| group.is_some_and(|name| name.contains(part)))
            && self.since.is_none_or(|since| time >= since)
            && self.until.is_none_or(|until| time <= until)
    }
}

impl Event {
    /// The Nodes that it concerns, or else the instances.
    pub fn subject(&self) -> String {
        if self.nodes.len() == self.instances.len() { self.nodes.join(", ") } else { self.instances.join(", ") }
    }

    pub fn text(&self) -> String {
        if self.count > 1 { format!("{} ({} times)", self.message, self.count) } else { self.message.clone() }
    }
}

fn latest<T>(all: &[T], most: Option<usize>) -> &[T] {
    all.get(all.len().saturating_sub(most.unwrap_or(usize::MAX))..).unwrap_or(all)
}
