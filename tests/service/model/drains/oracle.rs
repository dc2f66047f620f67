//! Judges a history of drains. Its figures are those of docs/replacing.md and of the invariants in `disruption`.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Write,
    time::Duration,
};

use asg_provider::testkit::{
    cluster::{Node, marks},
    model::{
        group::{Instance, InstanceId},
        well_known::DRAIN_TAINT,
    },
    sim::{group::Fact, kubernetes::Happening},
};
use tokio::time::Instant;

use super::{
    history::{History, MEMBERS},
    run::{ANOTHERS_HOOK, HOOK_LIMIT},
};
use crate::{
    draining::stage::{Stage, id},
    harness::seconds,
};

/// A read's lag, its age when a write is planned from it, and an answer that is slow.
const EARLY: Duration = Duration::from_secs(20);

/// What the history did.
#[derive(Default)]
pub struct Record {
    /// When EC2 takes each instance.
    pub dooms: BTreeMap<InstanceId, Instant>,
    pub scheduled: BTreeSet<InstanceId>,
    pub cancelled: BTreeSet<InstanceId>,
    /// Those with an event in ten days. All are called off at the end.
    pub far: BTreeSet<InstanceId>,
    pub has_bad_launches: bool,
    pub pauses: Vec<(Instant, bool)>,
    pub slowest_api: Duration,
    pub refreshed: BTreeMap<InstanceId, Instant>,
    pub scaled_down: BTreeSet<InstanceId>,
    pub scale_ups: u32,
    pub began: Option<Instant>,
    pub take_overs: Vec<Instant>,
    pub outages: Duration,
    /// A call failed, a process changed or an event was cancelled, which may leave a spare node.
    pub is_disturbed: bool,
}

struct Oracle<'a> {
    history: &'a History,
    record: &'a Record,
    in_aws: Vec<(Instant, Fact)>,
    in_cluster: Vec<(Instant, Happening)>,
}

pub fn judge(history: &History, record: &Record, stage: &mut Stage) -> Result<(), String> {
    let in_cluster = stage.cluster.state().log.clone();
    let oracle = Oracle { history, record, in_aws: stage.facts().to_vec(), in_cluster };
    let verdict = oracle
        .judge_aws()
        .and_then(|()| oracle.judge_cluster())
        .and_then(|()| oracle.judge_capacity())
        .and_then(|()| oracle.judge_sizes());
    verdict.and_then(|lost| oracle.judge_the_end(stage, lost)).map_err(|violation| oracle.tell(violation))
}

fn require(holds: bool, what: &'static str) -> Result<(), &'static str> {
    if holds { Ok(()) } else { Err(what) }
}

fn describe(happening: &Happening) -> String {
    match happening {
        Happening::Patched(node) => format!("{} has {}", name_of(node), serde_json::json!(marks::of(node).record)),
        other => format!("{other:?}"),
    }
}

fn name_of(node: &Node) -> InstanceId {
    node.metadata.name.as_deref().unwrap().into()
}

impl Oracle<'_> {
    /// When the member's one pod had exited, if it ever did.
    fn emptied(&self, node: &InstanceId) -> Option<Instant> {
        let exit = seconds(self.history.pods[(0..MEMBERS).position(|number| id(number) == *node)?].0);
        self.in_cluster.iter().find_map(|(at, happening)| match happening {
            Happening::Evicted { node: from, .. } if **from == **node => Some(*at + exit),
            Happening::Deleted { node: from, grace_seconds, .. } if **from == **node => {
                Some(*at + exit.min(seconds((*grace_seconds).into())))
            }
            _ => None,
        })
    }

    fn is_empty(&self, node: &InstanceId, at: Instant) -> bool {
        let had_a_pod = (0..MEMBERS).any(|number| id(number) == *node) && !self.record.scaled_down.contains(node);
        !had_a_pod || self.emptied(node).is_some_and(|emptied| emptied <= at)
    }

    /// When its group began to terminate it, if that was not at our call.
    fn replaced_by_aws(&self, node: &InstanceId) -> Option<Instant> {
        let as_a_victim =
            self.in_aws.iter().find(|(_, fact)| matches!(fact, Fact::ScaledIn(victim) if victim.id == *node));
        self.record.refreshed.get(node).copied().or(as_a_victim.map(|(at, _)| *at))
    }

    /// The earliest that it can be. Clocks are read to within a call's latency.
    fn deadline(&self, node: &InstanceId) -> Option<Instant> {
        let hook_limit = self.replaced_by_aws(node).map(|at| at + HOOK_LIMIT);
        [hook_limit, self.record.dooms.get(node).copied()].into_iter().flatten().min().map(|at| at - seconds(1))
    }

    /// A new process's reads may still lack the last one's writes.
    fn is_early(&self, at: Instant) -> bool {
        self.record.take_overs.iter().any(|since| (*since..*since + EARLY).contains(&at))
    }

    /// Returns by how much the documented windows have lowered the group: double counts, and overwrites.
    fn judge_sizes(&self) -> Result<u32, &'static str> {
        let (mut size, mut launched, mut bought, mut lost) = (MEMBERS, 0, 0, 0);
        let mut ended: BTreeMap<&InstanceId, Instant> =
            self.record.refreshed.iter().map(|(id, at)| (id, *at)).collect();
        for (at, fact) in &self.in_aws {
            let ended_since =
                |since: Option<Instant>| ended.values().filter(|end| *end <= at && Some(**end) > since).count() as u32;
            match fact {
                Fact::LaunchDecided(_) => launched += 1,
                Fact::Resized(to) => {
                    require(
                        *to >= size || self.is_early(*at) || self.record.has_bad_launches,
                        "a resize lowered the group",
                    )?;
                    // Making room buys nothing. An early write may build on a size from before a terminate.
                    let there = size.max(MEMBERS + launched - ended_since(None));
                    // So may the guard of the replica that started with the history.
                    let unseen = if self.is_early(*at) || self.record.began.is_some_and(|began| *at < began + EARLY) {
                        ended_since(Some(*at - EARLY))
                    } else {
                        0
                    };
                    bought += to.saturating_sub(there + unseen);
                    lost += if self.is_early(*at) { (size + 1).saturating_sub(*to) } else { 0 };
                    size = *to;
                }
                Fact::Terminated(id) => {
                    let began = ended.get(id).filter(|began| *began < at);
                    require(began.is_none_or(|began| *at < *began + EARLY), "counted down long after it had gone")?;
                    lost += u32::from(began.is_some());
                    ended.entry(id).or_insert(*at);
                    size = size.saturating_sub(1);
                }
                Fact::Retired(id) | Fact::Died(id) | Fact::ScaledIn(Instance { id, .. }) => {
                    ended.entry(id).or_insert(*at);
                }
                _ => {}
            }
        }
        // Another try follows each failure, and may add a spare to make AWS try anew.
        let leaving = self.record.far.iter().chain(self.record.dooms.keys()).collect::<BTreeSet<_>>().len() as u32;
        let spares = if self.record.has_bad_launches { self.record.scale_ups + leaving } else { 0 };
        require(bought <= self.record.scale_ups + leaving + 2 * self.failures() + spares, "replaced twice")?;
        let victims = self.in_aws.iter().filter(|(_, fact)| matches!(fact, Fact::ScaledIn(_))).count() as u32;
        require(victims <= lost, "AWS picked a victim").map(|()| lost)
    }

    fn judge_aws(&self) -> Result<(), &'static str> {
        for (at, fact) in &self.in_aws {
            match fact {
                Fact::Terminated(id) | Fact::Retired(id) => require(self.is_empty(id, *at), "terminated undrained")?,
                Fact::HookCompleted { instance, hook } => {
                    require(hook != ANOTHERS_HOOK, "another's hook was completed")?;
                    let is_due = self.deadline(instance).is_some_and(|deadline| deadline <= *at);
                    require(self.is_empty(instance, *at) || is_due, "a hook was completed too soon")?;
                }
                Fact::HookTimedOut { hook, .. } => require(hook == ANOTHERS_HOOK, "our hook was left open")?,
                Fact::Died(id) => {
                    let had_no_time = self.record.outages >= seconds(60)
                        || self.record.take_overs.len() > 2
                        || (self.record.slowest_api > seconds(3) && self.record.is_disturbed);
                    require(
                        self.emptied(id).is_some() || self.is_empty(id, *at) || had_no_time,
                        "a pod died unwarned",
                    )?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Whether nothing but an event that is days off bears on the node at that time.
    fn is_voluntary(&self, node: &InstanceId, at: Instant) -> bool {
        let is_forced = self.record.dooms.get(node).is_some_and(|doom| *doom <= at + seconds(120))
            || self.record.scaled_down.contains(node);
        self.record.far.contains(node) && !is_forced && self.replaced_by_aws(node).is_none_or(|began| at < began)
    }

    fn failures(&self) -> u32 {
        let failure = |(_, happening): &(Instant, Happening)| match happening {
            Happening::Patched(node) => Some((name_of(node), marks::of(node).record?.failure?.retry_at)),
            _ => None,
        };
        self.in_cluster.iter().filter_map(failure).collect::<BTreeSet<_>>().len() as u32
    }

    fn judge_cluster(&self) -> Result<(), &'static str> {
        let mut cordoned = BTreeSet::new();
        for (at, happening) in &self.in_cluster {
            let node: InstanceId = match happening {
                Happening::Patched(node) => name_of(node),
                Happening::Evicted { node, .. } | Happening::Deleted { node, .. } => node.as_str().into(),
                Happening::Ready(_) => continue,
            };
            let is_terminated = self.in_aws.iter().any(|(time, fact)| {
                time <= at && matches!(fact, Fact::Terminated(id) | Fact::Retired(id) if *id == node)
            });
            let is_leaving = self.deadline(&node).is_some() || self.record.scaled_down.contains(&node) || is_terminated;
            require(is_leaving || self.record.far.contains(&node), "a node was touched that was not leaving")?;
            // What was planned just before a change lands a few calls after it.
            let planned = *at - seconds(2) - self.record.slowest_api * 3;
            match happening {
                Happening::Patched(patched) if marks::of(patched).is_cordoned => {
                    let since = self.record.pauses.iter().rposition(|(time, _)| *time < planned).unwrap_or(usize::MAX);
                    let pauses = self.record.pauses.iter().skip(since).take_while(|(time, _)| time <= at);
                    let is_paused = pauses.map(|(_, is_paused)| *is_paused).min() == Some(true);
                    let is_new = cordoned.insert(node.clone());
                    require(
                        !(is_new && is_paused && self.is_voluntary(&node, *at)),
                        "a pause did not hold a disruption",
                    )?;
                }
                Happening::Patched(_) if cordoned.remove(&node) => {
                    let is_known_to_go = self.replaced_by_aws(&node).is_some_and(|began| began + seconds(45) < planned);
                    let is_off = self.record.cancelled.contains(&node) || self.record.far.contains(&node);
                    require(is_off && !is_known_to_go, "a node that is leaving was opened")?;
                }
                Happening::Deleted { .. } => {
                    let is_due = self.deadline(&node).is_some_and(|deadline| deadline <= *at + seconds(30));
                    require(is_due, "a pod was deleted before the last 30 s")?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Whenever a voluntary disruption takes a node or a pod, a new Node takes pods for each node that they have taken.
    fn judge_capacity(&self) -> Result<(), &'static str> {
        let ends = self.in_aws.iter().filter_map(|(at, fact)| match fact {
            Fact::Terminated(id) | Fact::Retired(id) => Some((*at, id.clone())),
            _ => None,
        });
        let ends: Vec<(Instant, InstanceId)> = ends.filter(|(_, id)| !self.record.scaled_down.contains(id)).collect();
        let is_first = |node: &InstanceId| (0..MEMBERS).any(|number| id(number) == *node);
        let (mut new, mut taken) = (BTreeSet::<InstanceId>::new(), BTreeSet::new());
        for (at, happening) in &self.in_cluster {
            match happening {
                Happening::Ready(node) => new.extend(Some(node.as_str().into()).filter(|node| !is_first(node))),
                Happening::Patched(node) if marks::of(node).is_cordoned => drop(taken.insert(name_of(node))),
                Happening::Patched(node) => drop(taken.remove(&name_of(node))),
                Happening::Evicted { node, .. } => {
                    let is_seen_opened =
                        self.record.slowest_api > seconds(1) || self.record.cancelled.contains(node.as_str());
                    require(taken.contains(node.as_str()) || is_seen_opened, "a pod was evicted from an open node")?;
                }
                Happening::Deleted { .. } => {}
            }
            let voluntary = taken.iter().filter(|node| self.is_voluntary(node, *at));
            require(voluntary.count() <= new.len(), "a voluntary disruption lowered the ready capacity")?;
        }
        for (at, node) in &ends {
            let was_ready = |(time, each): &(Instant, Happening)| {
                matches!(each, Happening::Ready(ready) if **ready == **node)
                    && *time + EARLY + self.record.slowest_api < *at
            };
            require(
                is_first(node) || !self.in_cluster.iter().any(was_ready),
                "a replacement that took pods was given back",
            )?;
            require(
                !self.is_voluntary(node, *at) || taken.contains(node),
                "a voluntary disruption ended an open node",
            )?;
        }
        Ok(())
    }

    fn judge_the_end(&self, stage: &Stage, lost: u32) -> Result<(), &'static str> {
        let group = stage.group();
        require(group.live().count() == group.instances.len(), "an instance was never let go")?;
        let is_open =
            |node: Node| !node.spec.unschedulable && !node.has_taint(DRAIN_TAINT) && marks::of(&node).record.is_none();
        require(stage.cluster.state().nodes().all(is_open), "a node stayed marked")?;
        require(stage.sim.queue().depth() == 0, "a message stayed in the queue")?;

        let least = MEMBERS - self.record.scaled_down.len() as u32;
        // A new process writes off what AWS has failed to launch, and a replacement may then take its place.
        let has_failed = self.in_aws.iter().any(|(_, fact)| matches!(fact, Fact::LaunchFailed));
        let deaths = self.in_aws.iter().filter(|(_, fact)| matches!(fact, Fact::Died(_))).count();
        let is_written_off = has_failed && !self.record.take_overs.is_empty();
        let written_off = if is_written_off { (self.record.refreshed.len() + deaths) as u32 } else { 0 };
        require(group.desired + lost + written_off >= least, "the group ended smaller than it began")?;
        let has_no_cause_for_a_spare = !self.record.is_disturbed
            && self.record.scale_ups == 0
            && self.record.far.is_empty()
            && self.record.slowest_api < seconds(1)
            && !self.record.has_bad_launches
            && self.record.dooms.keys().all(|id| !self.record.refreshed.contains_key(id))
            && self.history.pods.iter().all(|(_, is_blocked)| !is_blocked);
        require(group.desired == least || !has_no_cause_for_a_spare, "the group ended larger than it began")
    }

    fn tell(&self, violation: &str) -> String {
        let in_aws = self.in_aws.iter().map(|(at, fact)| (*at, format!("{fact:?}")));
        let mut lines: Vec<_> = in_aws.chain(self.in_cluster.iter().map(|(at, each)| (*at, describe(each)))).collect();
        lines.sort();
        let mut story = violation.to_owned();
        for (at, line) in &lines {
            write!(story, "\n{:7.2} {line}", (*at - lines[0].0).as_secs_f64()).unwrap();
        }
        story
    }
}
