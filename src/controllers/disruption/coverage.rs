//! Says which groups have nobody to drain their nodes, and which have a second drainer beside us.

use std::collections::{BTreeMap, HashMap};

use tokio::time::Instant;

use crate::{
    capabilities::RETRY_DENIED_AFTER,
    disruption::{context::Policy, coverage},
    group::member::Member,
    inventory::Inventory,
    model::group::GroupName,
    ports::interruptions::{Forecasts, Hook},
};

/// AWS has no call for the hooks of several groups, so a large fleet's are read over some minutes.
const READS_FOR_A_REFRESH: usize = 10;

/// Never returns. A group's hooks are read once, and again only if they may have changed.
pub async fn report_coverage(inventory: &Inventory, aws: &dyn Forecasts, policy: &Policy) {
    let drains = inventory.settings.now().drains;
    let finding_of = if drains { coverage::other_drainer } else { coverage::without_a_drainer };
    let (mut syncs, mut next_read) = (inventory.freshness.syncs(), Instant::now());
    let mut hooks: HashMap<GroupName, (Instant, Vec<Hook>)> = HashMap::new();
    while syncs.changed().await.is_ok() {
        let (mut findings, mut reads) = (BTreeMap::new(), 0);
        hooks.retain(|name, _| inventory.groups.slot(name).is_some());
        for view in inventory.groups.present() {
            let finding_by = |hooks: &[Hook]| finding_of(&view, hooks, policy);
            let is_due = hooks.get(view.name()).is_none_or(|(read, hooks)| {
                // A finding must end when the hook is deleted.
                let may_differ =
                    view.members.iter().any(Member::waits_to_leave) || finding_by(hooks) != finding_by(&[]);
                may_differ && read.elapsed() >= RETRY_DENIED_AFTER
            });
            if is_due && reads < READS_FOR_A_REFRESH && Instant::now() >= next_read {
                reads += 1;
                // The right to read hooks is optional, so a denial is no finding here.
                match aws.hooks(view.name()).await {
                    Err(error) if !error.is_about_the_request() => next_read = Instant::now() + RETRY_DENIED_AFTER,
                    answer => drop(hooks.insert(view.group.name.clone(), (Instant::now(), answer.unwrap_or_default()))),
                }
            }
            let finding = finding_by(hooks.get(view.name()).map_or(&[], |(_, hooks)| hooks));
            findings.extend(finding.map(|finding| (view.name().to_owned(), vec![finding])));
        }
        inventory.findings.set_for_all("drainer", findings);
    }
}
