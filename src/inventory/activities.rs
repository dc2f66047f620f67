//! AWS's own account of what it did to the groups, with its causes. It is read only when someone asks.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};

use super::Groups;
use crate::{
    journal::Journal,
    model::{activity::Activity, cloud_error::CloudError, group::GroupName},
    ports::cloud::AutoScaling,
};

const KEPT_FOR: Duration = Duration::from_hours(25);
const MOST_PER_GROUP: usize = 5_000;
const MOST_IN_ALL: usize = 50_000;
const CONCURRENT_READS: usize = 4;
/// However often it is asked for.
const READ_AT_MOST_EVERY: Duration = Duration::from_secs(5);
/// An activity may show, or end, this long after what we saw of it.
const SETTLES_WITHIN: Duration = Duration::from_mins(2);
/// An activity that was under way at the last read may have failed since.
const READ_AGAIN_FROM: Duration = Duration::from_mins(15);

pub struct Activities {
    aws: Arc<dyn AutoScaling>,
    groups: Arc<Groups>,
    journal: Arc<Journal>,
    by_group: Mutex<HashMap<GroupName, Account>>,
    /// The groups that are to be read, or are being read.
    wanted: watch::Sender<BTreeSet<GroupName>>,
}

#[derive(Default)]
struct Account {
    /// The newest first.
    list: Vec<Activity>,
    tried: Option<Instant>,
    complete_until: Option<Timestamp>,
    error: Option<CloudError>,
}

pub struct Gaps {
    /// How many of the groups are still being read.
    pub pending: usize,
    pub error: Option<CloudError>,
}

impl Activities {
    pub(super) fn new(aws: Arc<dyn AutoScaling>, groups: Arc<Groups>, journal: Arc<Journal>) -> Self {
        Self { aws, groups, journal, by_group: Mutex::default(), wanted: watch::Sender::default() }
    }

    /// Has the group read, or all of them, if there can be news. The reads go on after `patience` is over.
    pub async fn bring_up_to_date(&self, group: Option<&str>, patience: Duration) -> Gaps {
        let is_meant = |name: &str| group.is_none_or(|group| group == name);
        let names = self.groups.present().into_iter().map(|view| view.group.name.clone());
        let due: Vec<GroupName> = names.filter(|name| is_meant(name) && self.is_due(name)).collect();
        self.wanted.send_modify(|wanted| wanted.extend(due));
        let pending = |wanted: &BTreeSet<GroupName>| wanted.iter().filter(|name| is_meant(name)).count();
        let _ = timeout(patience, self.wanted.subscribe().wait_for(|wanted| pending(wanted) == 0)).await;
        let error = self
            .by_group
            .lock()
            .iter()
            .filter(|(name, _)| is_meant(name))
            .find_map(|(_, account)| account.error.clone());
        Gaps { pending: pending(&self.wanted.borrow()), error }
    }

    /// Never calls AWS.
    pub fn known(&self, is_wanted: impl Fn(&str, &Activity) -> bool) -> Vec<(GroupName, Activity)> {
        let by_group = self.by_group.lock();
        let all = by_group.iter().flat_map(|(name, account)| account.list.iter().map(move |activity| (name, activity)));
        all.filter(|(name, activity)| is_wanted(name, activity))
            .map(|(name, activity)| (name.clone(), activity.clone()))
            .collect()
    }

    /// Never returns.
    pub(super) async fn run(&self) {
        let mut requests = self.wanted.subscribe();
        while let Ok(names) = requests.wait_for(|wanted| !wanted.is_empty()).await.map(|wanted| wanted.clone()) {
            stream::iter(names).for_each_concurrent(CONCURRENT_READS, |name| self.read(name)).await;
            self.trim();
        }
    }

    fn is_due(&self, name: &str) -> bool {
        let Some((Some(tried), has_failed)) =
            self.by_group.lock().get(name).map(|account| (account.tried, account.error.is_some()))
        else {
            return true;
        };
        let has_news = self.journal.last_news_of(name).is_some_and(|news| tried < news + SETTLES_WITHIN);
        let wait = if has_failed { SETTLES_WITHIN } else { READ_AT_MOST_EVERY };
        (has_news || has_failed) && tried.elapsed() >= wait
    }

    async fn read(&self, name: GroupName) {
        let now = Timestamp::now();
        let complete_until = self.by_group.lock().get(&name).and_then(|account| account.complete_until);
        let since = complete_until.map(|until| before(until, READ_AGAIN_FROM)).max(Some(before(now, KEPT_FOR)));
        let answer = self.aws.activities(&name, since.unwrap_or(now), MOST_PER_GROUP).await;
        let mut by_group = self.by_group.lock();
        let account = by_group.entry(name.clone()).or_default();
        (account.tried, account.error) = (Some(Instant::now()), answer.as_ref().err().cloned());
        if let Ok(read) = answer {
            let ids: BTreeSet<&str> = read.iter().map(|activity| &*activity.id).collect();
            account.list.retain(|known| !ids.contains(&*known.id));
            account.list.extend(read);
            account.list.sort_by_key(|activity| std::cmp::Reverse(activity.started));
            account.list.truncate(MOST_PER_GROUP);
            account.complete_until = Some(now);
        }
        let is_full = by_group.values().map(|account| account.list.len()).sum::<usize>() > MOST_IN_ALL + MOST_PER_GROUP;
        drop(by_group);
        if is_full {
            self.trim();
        }
        self.wanted.send_if_modified(|wanted| wanted.remove(&name));
    }

    /// The oldest go first, whichever group's they are.
    fn trim(&self) {
        let mut by_group = self.by_group.lock();
        let mut times: Vec<Timestamp> =
            by_group.values().flat_map(|account| &account.list).map(|activity| activity.started).collect();
        times.sort_unstable_by(|a, b| b.cmp(a));
        let oldest = times.get(MOST_IN_ALL).copied().max(Some(before(Timestamp::now(), KEPT_FOR)));
        by_group.retain(|name, account| {
            account.list.retain(|activity| Some(activity.started) > oldest);
            !account.list.is_empty() || self.groups.slot(name).is_some()
        });
    }
}

fn before(time: Timestamp, by: Duration) -> Timestamp {
    time.checked_sub(by).unwrap_or(time)
}
