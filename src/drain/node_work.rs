//! Takes one Node through its stages, for as long as this replica holds the Lease.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::{
    case::Case,
    emptying::{self, Emptying},
    resizing,
    turns::{Turns, is_settled},
};
use crate::fleet::{
    api::{ApiResult, NOT_FOUND},
    drain::{
        cluster::{NodeFacts, Read},
        intent::{Intent, Replacement, Stage},
        plan::{self, Situation},
        step::Step,
        threat::{Cause, Threat},
    },
};

const PASS_EVERY: Duration = Duration::from_secs(1);
/// Maintenance can be days away, and a budget can block its drain for all that time.
const CALM_PASS_EVERY: Duration = Duration::from_secs(5);
const LOOK_FOR_PROTECTION_EVERY: Duration = Duration::from_secs(30);
/// Pods that are pending before the replacement is in the group would buy a node of their own.
const EVICTIONS_AWAIT_THE_ANSWER_FOR: Duration = Duration::from_secs(15);
const TERMINATE_AGAIN_AFTER: Duration = Duration::from_secs(10);

pub struct NodeWork {
    case: Arc<Case>,
    turns: Arc<Turns>,
    took_over: Instant,
    /// The request for a replacement, and when it was made.
    asking: Option<(AbortOnDropHandle<Replacement>, Instant)>,
    /// Its answer, until that is on the Node.
    answer: Option<Replacement>,
    protection: Option<(bool, Instant)>,
    emptying: Emptying,
    /// An intent that may be on the Node although its patch failed.
    unconfirmed: Option<Intent>,
    tried_to_end: Option<Instant>,
    has_ended: bool,
}

impl NodeWork {
    pub fn new(case: Arc<Case>, turns: Arc<Turns>, took_over: Instant) -> Self {
        let emptying = Emptying::default();
        Self {
            case,
            turns,
            took_over,
            asking: None,
            answer: None,
            protection: None,
            emptying,
            unconfirmed: None,
            tried_to_end: None,
            has_ended: false,
        }
    }

    /// Never returns.
    pub async fn run(mut self) {
        loop {
            // Each failure has been reported where it happened, and the next pass tries again.
            let _ = self.pass().await;
            let is_calm = self.case.threat().is_some_and(|threat| threat.cause.is_planned());
            self.case.rest(if is_calm { CALM_PASS_EVERY } else { PASS_EVERY }).await;
        }
    }

    async fn pass(&mut self) -> ApiResult<()> {
        let Some(node) = self.case.node() else { return Ok(()) };
        self.settle_a_lost_patch(&node).await?;
        let stored = self.case.intent().or(node.intent);
        self.case.set_intent(stored);
        let Some(threat) = self.case.threat() else {
            return if stored.is_some() { self.store(&node, None).await.map(drop) } else { Ok(()) };
        };
        if stored.is_none() && self.has_the_autoscaler_drained(&node).await? {
            return Ok(());
        }
        self.collect_the_answer().await;
        let stage = stored.map_or(Stage::Waiting, |intent| intent.stage);
        if stage >= Stage::Replacing {
            self.turns.note_busy(&self.case.group);
        }
        let Some(situation) = self.situation(&node, threat, stage).await? else { return Ok(()) };
        let answered = stored.map(|intent| Intent { replacement: self.answer.unwrap_or(intent.replacement), ..intent });
        let intent = plan::next_intent(answered, &situation);
        if Some(intent) != stored && !self.store(&node, Some(intent)).await? {
            return Ok(());
        }
        match intent.stage {
            Stage::Draining => self.drain(&node, intent, &situation).await,
            Stage::Drained => self.end(&node, intent, &situation).await,
            Stage::Waiting | Stage::Postponed | Stage::Replacing => Ok(()),
        }
    }

    /// One that did not land is not sent again: its times would be old.
    async fn settle_a_lost_patch(&mut self, node: &NodeFacts) -> ApiResult<()> {
        let Some(sent) = self.unconfirmed else { return Ok(()) };
        let before = self.case.intent();
        let stored = self.case.room.hands.cluster.swap_intent(node, before, before).await?;
        self.unconfirmed = None;
        self.case.set_intent(stored);
        if stored == Some(sent) {
            self.follow(before, stored);
        }
        Ok(())
    }

    /// The autoscaler leaves the pods of daemon sets behind.
    async fn has_the_autoscaler_drained(&self, node: &NodeFacts) -> ApiResult<bool> {
        if node.autoscaler_drains && !self.case.is_in_service() && !self.case.is_empty() {
            self.case.set_empty(
                emptying::pods_on(&self.case, &node.name, Read::Fresh).await?.iter().all(|pod| pod.is_daemon),
            );
        }
        Ok(self.case.is_empty())
    }

    async fn collect_the_answer(&mut self) {
        if let Some((request, _)) = self.asking.take_if(|(request, _)| request.is_finished()) {
            self.answer = request.await.ok();
        }
    }

    async fn situation(&mut self, node: &NodeFacts, threat: Threat, stage: Stage) -> ApiResult<Option<Situation>> {
        let is_protected = threat.cause.is_planned() && stage < Stage::Replacing && self.is_protected(node).await?;
        let (Some((view, instance)), Some(census)) = (self.case.member(), self.case.room.hands.cluster.census()) else {
            return Ok(None);
        };
        let mut situation = Situation {
            now: self.case.now(),
            threat,
            is_in_service: instance.state.is_live(),
            rebalances_capacity: view.group.capacity_rebalance,
            autoscaler_drains: node.autoscaler_drains,
            is_protected,
            has_turn: false,
            is_group_settled: stage == Stage::Replacing && is_settled(&view, &census),
            is_asking: self.asking.is_some(),
        };
        situation.has_turn = situation.needs_a_turn(stage) && self.turns.take(&view, &instance.id, &census);
        Ok(Some(situation))
    }

    async fn is_protected(&mut self, node: &NodeFacts) -> ApiResult<bool> {
        if self.protection.is_none_or(|(_, looked)| looked.elapsed() >= LOOK_FOR_PROTECTION_EVERY) {
            let pods = emptying::pods_on(&self.case, &node.name, Read::Cached).await?;
            self.protection = Some((pods.iter().any(|pod| pod.is_protected), Instant::now()));
        }
        Ok(node.is_protected || self.protection.is_some_and(|(is_protected, _)| is_protected))
    }

    /// Returns whether the Node has it now. If it had another than we thought, we go by that.
    async fn store(&mut self, node: &NodeFacts, wanted: Option<Intent>) -> ApiResult<bool> {
        let before = self.case.intent();
        let answer = self.case.room.hands.cluster.swap_intent(node, before, wanted).await;
        self.unconfirmed =
            wanted.filter(|_| answer.as_ref().is_err_and(|failure| failure.code.is_none_or(|code| code >= 500)));
        if answer.as_ref().is_err_and(|failure| failure.code == NOT_FOUND) {
            return Ok(false);
        }
        self.case.room.health.note_api("mark a Node for draining", &answer);
        let stored = answer?;
        self.case.set_intent(stored);
        if stored == wanted {
            self.follow(before, wanted);
        }
        Ok(stored == wanted)
    }

    /// Does and records what a change of intent means.
    fn follow(&mut self, before: Option<Intent>, after: Option<Intent>) {
        let Some(intent) = after else {
            if let Some(before) = before {
                self.case.record(before.threat.cause, Step::Reopened);
            }
            self.case.set_empty(false);
            *self = Self::new(Arc::clone(&self.case), Arc::clone(&self.turns), self.took_over);
            return;
        };
        let was_unasked = before.is_none_or(|before| before.replacement == Replacement::Unasked);
        if was_unasked && intent.replacement == Replacement::Asked {
            let request = tokio::spawn(resizing::replace(Arc::clone(&self.case), intent.threat, self.took_over));
            self.asking = Some((AbortOnDropHandle::new(request), Instant::now()));
        }
        self.answer.take_if(|answer| *answer == intent.replacement);
        let step = match intent.stage {
            _ if before.is_some_and(|before| before.stage == intent.stage) => return,
            Stage::Waiting | Stage::Replacing => return,
            Stage::Postponed => Step::Postponed,
            Stage::Draining => {
                self.emptying = Emptying::from_the_start();
                Step::Closed
            }
            Stage::Drained => Step::Drained,
        };
        self.case.record(intent.threat.cause, step);
    }

    async fn drain(&mut self, node: &NodeFacts, intent: Intent, situation: &Situation) -> ApiResult<()> {
        let awaits_the_answer =
            self.asking.as_ref().is_some_and(|(_, at)| at.elapsed() < EVICTIONS_AWAIT_THE_ANSWER_FOR);
        if !awaits_the_answer && self.emptying.pass(&self.case, &node.name, intent, situation).await? {
            self.case.set_empty(true);
            self.store(node, Some(Intent { stage: Stage::Drained, since: self.case.now(), ..intent })).await?;
        }
        Ok(())
    }

    async fn end(&mut self, node: &NodeFacts, intent: Intent, situation: &Situation) -> ApiResult<()> {
        let has_work = situation.is_in_service && intent.threat.cause != Cause::Termination && self.asking.is_none();
        let is_resting = self.tried_to_end.is_some_and(|at| at.elapsed() < TERMINATE_AGAIN_AFTER);
        if self.has_ended || is_resting || (self.case.is_empty() && !has_work) {
            return Ok(());
        }
        // The watch may be behind, and the Node open again.
        if self.store(node, Some(intent)).await? {
            self.case.set_empty(true);
            if has_work {
                self.has_ended = resizing::see_off(&self.case, intent, situation, self.took_over).await;
                self.tried_to_end = Some(Instant::now());
            }
        }
        Ok(())
    }
}
