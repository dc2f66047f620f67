//! What is known of each group's roll: the verdicts on its canaries, and what its nodes wait for.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;

use super::{Findings, Groups, LiveSettings, Savings};
use crate::{
    model::{
        finding::{Code, Finding},
        group::{GroupName, InstanceId},
    },
    rolling::{
        due::{self, Facts, Roll},
        verdict::Verdicts,
    },
    view::GroupView,
};

pub struct Rolls {
    settings: Arc<LiveSettings>,
    groups: Arc<Groups>,
    findings: Arc<Findings>,
    savings: Arc<Savings>,
    /// None until they have been read.
    verdicts: ArcSwapOption<Verdicts>,
    standings: Mutex<HashMap<GroupName, Standing>>,
}

/// What the last plan for a group has found, in the replica that holds the Lease.
#[derive(Clone, Debug, Default)]
pub struct Standing {
    /// In words. Only the nodes that are next in line are looked at.
    pub waits: BTreeMap<InstanceId, String>,
    /// None if that cannot be told yet.
    pub is_under_way: Option<bool>,
}

impl Rolls {
    pub(super) fn new(
        settings: Arc<LiveSettings>,
        groups: Arc<Groups>,
        findings: Arc<Findings>,
        savings: Arc<Savings>,
    ) -> Self {
        Self { settings, groups, findings, savings, verdicts: ArcSwapOption::empty(), standings: Mutex::default() }
    }

    /// Of the whole group, also for the view of one zone.
    pub fn of(&self, view: &GroupView) -> Roll {
        let (settings, verdicts) = (self.settings.now(), self.verdicts.load());
        let has_a_broken_node = view.members.iter().any(|member| member.broken_since().is_some());
        let is_fleet_in_an_outage =
            || due::is_an_outage(self.groups.present().iter().flat_map(|view| view.members.iter()));
        Roll::of(Facts {
            view,
            policy: settings.templates.config.replace_policy(view.name()),
            verdicts: verdicts.as_deref(),
            cues: &self.savings.guidance().cues,
            is_fleet_in_an_outage: has_a_broken_node && is_fleet_in_an_outage(),
            protects_instances: settings.protect_instances,
            now: settings.clock.now(),
        })
    }

    /// Also for one zone of a split group. The sources of moves do not count.
    pub fn count_due(&self, view: &GroupView) -> usize {
        let due = self.of(view).due;
        view.instances().filter(|instance| due.get(&instance.id).is_some_and(|due| due.cue.is_none())).count()
    }

    pub fn set_verdicts(&self, verdicts: Option<Verdicts>) {
        self.verdicts.store(verdicts.map(Arc::new));
        self.publish_halts();
    }

    /// A new target lifts a halt, so this is done again and again.
    pub fn publish_halts(&self) {
        let has_a_halt = self.verdicts.load().as_ref().is_some_and(|verdicts| verdicts.has_a_halt());
        for slot in self.groups.slots().values() {
            let halt = if has_a_halt { self.of(&slot.view()).halt } else { None };
            let finding = halt.as_ref().map(|halt| {
                let fix = "revert or mend the launch template; to try the same again, run asg-provider retry with the canary's group";
                Finding::warning(Code::RollHalted, format!("its roll is halted: {}", halt.cause), fix)
            });
            self.findings.set(Some(&slot.name), "halt", finding);
            self.groups.set_halt(slot, halt);
        }
    }

    /// None if no node of it is being looked at.
    pub fn standing_of(&self, group: &str) -> Option<Standing> {
        self.standings.lock().get(group).cloned()
    }

    pub fn set_standing(&self, group: &GroupName, standing: Option<Standing>) {
        let mut all = self.standings.lock();
        all.remove(group);
        all.extend(standing.map(|standing| (group.clone(), standing)));
    }

    /// For a process that no longer replaces nodes.
    pub fn forget(&self) {
        self.standings.lock().clear();
        self.set_verdicts(None);
    }
}
