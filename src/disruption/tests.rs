//! The plan, asked directly: a group and its disruptions in, actions and waits out.

use std::sync::{Arc, LazyLock};

use jiff::{SignedDuration, Timestamp};
use tokio::time::Instant;

use super::{
    action::{Action, Outcome},
    context::{Context, Elsewhere, Policy, Setup},
    install::Install,
    notice::{Heard, Kind, Notice},
    plan::{Disruptions, Wait, plan},
    pods::{Left, Pass, Workload},
    reasons::{self, Urgency},
    state::{Disruption, Request},
};
use crate::{
    group::{
        examples::state,
        limits::{self, Circumstances, LimitReason},
        member::Membership,
        offer::Offer,
    },
    model::{
        drain_record::{Cause, Marks, Record, Replacement, Stage},
        examples::{group, id},
        group::Group,
        node::{NodeState, Readiness},
        write::Reason,
    },
    rolling::due::Roll,
    view::GroupView,
};

const NOW: Timestamp = Timestamp::constant(1_000_000, 0);
const DAY: i64 = 86_400;
const REBOOT: Kind = Kind::Maintenance { retires: false };
const RETIREMENT: Kind = Kind::Maintenance { retires: true };

fn after(seconds: i64) -> Timestamp {
    NOW + SignedDuration::from_secs(seconds)
}

/// Member 0 has a notice. Member 1 is its replacement, once the record says so.
#[derive(Clone)]
struct Scene {
    notice: (Kind, i64),
    stage: Option<Stage>,
    replacement: Readiness,
    max: u32,
    is_paused: bool,
    is_kept: bool,
    is_drained: bool,
    holds_the_lease: bool,
    has_had_its_last_look: bool,
}

fn scene(kind: Kind, seconds: i64) -> Scene {
    Scene {
        notice: (kind, seconds),
        stage: None,
        replacement: Readiness::Ready,
        max: 9,
        is_paused: false,
        is_kept: false,
        is_drained: false,
        holds_the_lease: true,
        has_had_its_last_look: true,
    }
}

impl Scene {
    fn at(self, stage: Stage) -> Self {
        Self { stage: Some(stage), is_drained: stage == Stage::Drained, ..self }
    }

    fn view(&self) -> Arc<GroupView> {
        let mut state = state(Group { max: self.max, ..group(2, 2) });
        state.restriction.is_paused = self.is_paused;
        let node = |readiness| Arc::new(NodeState { readiness, ..NodeState::default() });
        let mut membership = Membership::new(true);
        membership.see([(id(0), node(Readiness::Ready)), (id(1), node(self.replacement))].into(), true);
        membership.follow(&state);
        let limits = limits::offered(&state, &Offer::default(), Circumstances::default());
        let (group, members) = (Arc::clone(state.group()), Arc::clone(membership.members()));
        Arc::new(GroupView { group, members, limits, restriction: state.restriction, ..GroupView::default() })
    }

    fn disruption(&self, view: &GroupView) -> Disruption {
        let (mut disruption, (kind, seconds)) = (Disruption::new(id(0)), self.notice.clone());
        let (cause, deadline) = kind.threat(after(seconds), NOW).unwrap();
        let record = self.stage.map(|stage| Record {
            cause,
            deadline,
            stage,
            since: after(-60),
            replacement: Replacement::Bought,
            group: Some(view.group.name.clone()),
            install: Some("ours".into()),
            asked: Some(after(-60)),
            replaced_by: vec![id(1)],
            cordoned: (stage >= Stage::Draining).then(|| after(-60)),
            retires: kind == RETIREMENT,
            ..Record::default()
        });
        let marks = Marks { is_cordoned: self.stage >= Some(Stage::Draining), record: record.map(Box::new) };
        let node = NodeState { is_kept: self.is_kept, marks: marks.clone(), ..NodeState::default() };
        disruption.see_node(Some(Arc::new(node)), NOW);
        disruption.hear(&Notice { instance: id(0), kind, at: NOW }, after(seconds), NOW);
        disruption.take(Outcome::Marks(Some(marks)), NOW);
        disruption.begin(&Action::Inspect { is_fresh: self.has_had_its_last_look }, NOW);
        disruption.take(Outcome::Inspected(Some(Workload::default())), NOW);
        if self.is_drained {
            disruption.take(Outcome::Evicted(Some(Pass { left: Left::Nothing, ..Pass::default() })), NOW);
        }
        disruption
    }

    fn context<'a>(&self, view: &'a Arc<GroupView>, policy: &'a Policy) -> Context<'a> {
        static INSTALL: LazyLock<Install> = LazyLock::new(|| Install::new("ours".into()));
        static NO_ROLL: LazyLock<(Roll, Elsewhere)> = LazyLock::new(Default::default);
        Context {
            now: NOW,
            instant: Instant::now(),
            view,
            policy,
            install: &INSTALL,
            drains: true,
            roll: &NO_ROLL.0,
            elsewhere: &NO_ROLL.1,
            drains_on_rebalance: false,
            protects_instances: false,
            took_over: self.holds_the_lease.then(|| after(-DAY)),
            has_unidentified_nodes: false,
        }
    }

    /// The actions in a word or two each, and the wait.
    fn plan(&self) -> (String, Option<Wait>) {
        let (view, policy) = (self.view(), Policy::default());
        let disruptions = Disruptions::from([(id(0), self.disruption(&view))]);
        let mut plan = plan(&self.context(&view, &policy), &Setup::default(), &disruptions);
        let word = |(_, action): &(_, Action)| match action {
            Action::Mark { to: Some(record), .. } => format!("{:?}/{:?}", record.stage, record.replacement),
            Action::Evict(rules) if rules.deletes_by.is_some() => "delete pods".to_owned(),
            Action::Evict(_) => "evict".to_owned(),
            Action::Terminate { reason: Reason::Replaced, .. } => "remove".to_owned(),
            Action::Terminate { .. } => "retire".to_owned(),
            other => format!("{other:?}"),
        };
        (plan.actions.iter().map(word).collect::<Vec<_>>().join(", "), plan.waits.pop().map(|(_, wait)| wait))
    }
}

#[test]
fn a_voluntary_disruption_moves_on_only_with_its_own_replacement() {
    let far = || scene(REBOOT, 10 * DAY);
    let paused = Some(Wait::Limit(LimitReason::Paused));
    for (row, (scene, actions, wait)) in [
        (far(), "Replacing/Asked", None),
        (Scene { max: 2, ..far() }, "Waiting/Unasked", Some(Wait::Maximum)),
        (Scene { is_paused: true, ..far() }, "Waiting/Unasked", paused.clone()),
        (Scene { is_kept: true, ..far() }, "Postponed/Unasked", Some(Wait::Kept)),
        (Scene { holds_the_lease: false, ..far() }, "Waiting/Unasked", None),
        (Scene { replacement: Readiness::Starting, ..far().at(Stage::Replacing) }, "", Some(Wait::Replacement)),
        (far().at(Stage::Replacing), "Draining/Bought", None),
        (Scene { is_paused: true, ..far().at(Stage::Replacing) }, "", paused.clone()),
        (Scene { has_had_its_last_look: false, ..far().at(Stage::Draining) }, "Inspect { is_fresh: true }", None),
        (far().at(Stage::Draining), "evict", None),
        (Scene { holds_the_lease: false, ..far().at(Stage::Draining) }, "", None),
        (Scene { is_paused: true, ..far().at(Stage::Draining) }, "Replacing/Bought", paused),
        (
            Scene { replacement: Readiness::Unready, ..far().at(Stage::Drained) },
            "Replacing/Bought",
            Some(Wait::Replacement),
        ),
        (far().at(Stage::Drained), "remove", None),
        (Scene { is_drained: false, ..far().at(Stage::Drained) }, "evict", None),
    ]
    .into_iter()
    .enumerate()
    {
        assert_eq!(scene.plan(), (actions.to_owned(), wait), "row {row}");
    }
}

#[test]
fn a_forced_disruption_goes_on_without_its_replacement() {
    let starting = |scene: Scene| Scene { replacement: Readiness::Starting, ..scene };
    for (row, (scene, actions)) in [
        (scene(Kind::Reclaim, 0), "Draining/Asked"),
        (Scene { is_paused: true, ..scene(Kind::Reclaim, 0) }, "Draining/Asked"),
        (Scene { holds_the_lease: false, ..scene(Kind::Reclaim, 0) }, "Draining/Unasked"),
        (scene(Kind::Reclaim, -105), "Draining/Unasked"),
        (scene(Kind::Reclaim, -89).at(Stage::Draining), "evict"),
        (scene(Kind::Reclaim, -90).at(Stage::Draining), "delete pods"),
        (starting(scene(Kind::Reclaim, -60).at(Stage::Drained)), "remove"),
        (scene(Kind::Reclaim, -105).at(Stage::Drained), "LeaveSpare"),
        (scene(RETIREMENT, 600), "Replacing/Asked"),
        (starting(scene(RETIREMENT, 301).at(Stage::Replacing)), ""),
        (starting(scene(RETIREMENT, 300).at(Stage::Replacing)), "Draining/Bought"),
        (scene(RETIREMENT, 10).at(Stage::Drained), "retire"),
        (starting(scene(REBOOT, 200).at(Stage::Drained)), ""),
        (scene(REBOOT, 200).at(Stage::Drained), "remove"),
        (Scene { has_had_its_last_look: false, ..scene(REBOOT, 200).at(Stage::Drained) }, "Inspect { is_fresh: true }"),
        (Scene { is_kept: true, ..scene(REBOOT, 900) }, "Draining/Unasked"),
    ]
    .into_iter()
    .enumerate()
    {
        assert_eq!(scene.plan().0, actions, "row {row}");
    }
}

#[test]
fn a_request_that_cannot_be_sent_holds_up_no_eviction() {
    let scene = Scene { holds_the_lease: false, ..scene(Kind::Reclaim, -60).at(Stage::Draining) };
    let (view, policy) = (scene.view(), Policy::default());
    let mut disruption = scene.disruption(&view);
    disruption.request = Request::Due;
    let plan = plan(&scene.context(&view, &policy), &Setup::default(), &Disruptions::from([(id(0), disruption)]));
    assert!(matches!(plan.actions[..], [(_, Action::Evict(_))]), "{:?}", plan.actions);
}

#[test]
fn the_graver_cause_and_the_earlier_deadline_hold() {
    let hook = || Kind::Hook { group: "web".into(), name: "ours".into() };
    let policy = Policy { hooks: vec!["ours".into()], max_drain_time: Some(SignedDuration::from_secs(900)) };
    for (first, second, expected) in [
        ((Kind::Reclaim, 0), (Kind::Reclaim, 100), (Cause::Reclaim, 120, Urgency::Forced)),
        ((Kind::Reclaim, 0), (hook(), 0), (Cause::Reclaim, 120, Urgency::Forced)),
        ((RETIREMENT, 300), (hook(), 0), (Cause::Termination, 300, Urgency::Forced)),
        ((RETIREMENT, -5), (hook(), 0), (Cause::Termination, 900, Urgency::Forced)),
        ((RETIREMENT, 300), (RETIREMENT, 301), (Cause::Maintenance, 300, Urgency::Forced)),
        ((RETIREMENT, 300), (RETIREMENT, 9_000), (Cause::Maintenance, 9_000, Urgency::Voluntary)),
    ] {
        let scene = scene(first.0, first.1);
        let view = scene.view();
        let mut disruption = scene.disruption(&view);
        disruption.hear(&Notice { instance: id(0), kind: second.0, at: NOW }, after(second.1), NOW);
        let demand = reasons::demand(&scene.context(&view, &policy), &disruption).unwrap();
        assert_eq!((demand.cause, demand.deadline, demand.urgency), (expected.0, after(expected.1), expected.2));
    }
}

#[test]
fn a_notice_is_dated_by_our_clock_whatever_aws_says_the_time_is() {
    let hear = |kind, at| {
        let (notice, mut disruption) = (Notice { instance: id(0), kind, at }, Disruption::new(id(0)));
        let (heard, step) = disruption.hear(&notice, notice.time_by(after(5_000), NOW), NOW);
        step.and_then(|(cause, _)| disruption.deadline_of(cause)).ok_or(heard)
    };
    assert_eq!(hear(Kind::Reclaim, after(4_990)), Ok(after(110)));
    assert_eq!(hear(Kind::Reclaim, Timestamp::MAX), Ok(after(120)));
    assert_eq!(hear(REBOOT, after(9_000)), Ok(after(4_000)));
    for (kind, at) in [(REBOOT, Timestamp::MIN), (Kind::Reclaim, after(4_880)), (Kind::Stopping, Timestamp::MIN)] {
        assert_eq!(hear(kind, at), Err(Heard::Stale));
    }
}

/// Release 0.2.0 needs these five fields, and knows no other values. It leaves a Node cordoned whose record it cannot read.
#[test]
fn the_last_release_can_read_every_record() {
    let causes = [Cause::Rebalance, Cause::Maintenance, Cause::Termination, Cause::Reclaim, Cause::Stopping];
    let stages = [Stage::Waiting, Stage::Postponed, Stage::Replacing, Stage::Draining, Stage::Drained];
    let replacements = [Replacement::Unasked, Replacement::Asked, Replacement::Bought, Replacement::Refused];
    // A new value does not compile here.
    let (
        Cause::Rebalance | Cause::Maintenance | Cause::Termination | Cause::Reclaim | Cause::Stopping,
        Stage::Waiting | Stage::Postponed | Stage::Replacing | Stage::Draining | Stage::Drained,
        Replacement::Unasked | Replacement::Asked | Replacement::Bought | Replacement::Refused,
    ) = (causes[0], stages[0], replacements[0]);
    let released = serde_json::json!([
        ["rebalance", "maintenance", "termination", "reclaim", "stopping"],
        ["waiting", "postponed", "replacing", "draining", "drained"],
        ["unasked", "asked", "bought", "refused"],
    ]);
    assert_eq!(serde_json::json!([causes, stages, replacements]), released);
    let stored = serde_json::json!(Record::default());
    assert!(
        ["cause", "deadline", "stage", "since", "replacement"].iter().all(|field| stored[field].is_string()),
        "{stored}"
    );
}
