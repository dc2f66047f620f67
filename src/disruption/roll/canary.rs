//! Makes the first replacement of a new target its canary, and gives the verdict.

use std::sync::Arc;

use super::{Rolling, Shared};
use crate::{
    disruption::{
        action::Action,
        pods::Left,
        replacement::{Progress, joins_within},
        stages::Next,
    },
    group::member::Member,
    model::drain_record::{Canary, Reason, Record},
    rolling::{
        canary::Judgement,
        drift::Difference,
        due::Obstacle,
        verdict::{Halt, Verdict},
    },
};

impl Rolling<'_> {
    /// A replacement counts for the target only once it is known to be of that target.
    pub(super) fn follow_the_target(self, record: &mut Record, shared: &Shared) {
        let (drift, own) = (&self.replacing.context.view.drift, self.replacing.member.id());
        let is_of_the_target = record.asked.is_none()
            || (!record.replaced_by.is_empty()
                && record.replaced_by.iter().all(|id| drift.is_outdated(id) == Some(false)));
        let is_under_way = record.is_under_way();
        let Some(roll) = &mut record.roll else { return };
        if let Some(may_differ) = drift.may_differ(own) {
            let target = drift.target.as_ref().filter(|_| may_differ).map(|target| target.fingerprint.clone());
            if roll.target != target && is_of_the_target && self.due.obstacle != Some(Obstacle::Settling) {
                (roll.target, roll.canary) = (target, None);
                // The probation so far was of another target, and ends with a record that has no canary.
                if self.replacing.disruption.probation.last_exam().is_some() {
                    return;
                }
            }
        }
        if !self.due.needs_a_canary || (!is_under_way && self.has_another_canary(shared)) {
            roll.canary = None;
        } else if roll.canary.is_none() && !self.has_another_canary(shared) {
            roll.canary = Some(Canary { images: self.new_images(), ..Canary::default() });
        }
    }

    /// Also if the node that is under way has yet to be made the canary.
    pub(super) fn comes_after_a_canary(self, shared: &Shared) -> bool {
        let is_untried = |id| self.replacing.context.roll.due.get(id).is_some_and(|due| due.needs_a_canary);
        self.has_another_canary(shared) || self.others(shared).any(|(id, other)| other.is_rolling() && is_untried(id))
    }

    fn has_another_canary(self, shared: &Shared) -> bool {
        let elsewhere = &self.replacing.context.elsewhere.images_on_probation;
        self.others(shared).any(|(_, other)| other.canary().is_some())
            || self.new_images().is_some_and(|images| elsewhere.contains(&images))
    }

    /// A shortage or a refused launch costs no node, and only backs off. So does one instance that AWS takes away,
    /// and a canary that an outage keeps from joining.
    pub(super) fn judge_a_failure(self, next: &mut Next) -> Option<Obstacle> {
        let (context, record) = (self.replacing.context, &next.record);
        let members =
            || record.replaced_by.iter().filter_map(|id| context.member(id)).filter(|member| member.is_live());
        let is_overdue = record.asked.is_some_and(|asked| context.age_of(asked) >= joins_within(self.replacing.part));
        let has_left_again =
            members().next().is_none() && record.failure.as_ref().is_some_and(|last| last.never_joined);
        let is_there = members()
            .any(|member| member.drainer().is_none() && member.node.as_ref().is_none_or(|node| !node.is_unschedulable));
        let is_excused =
            context.roll.is_in_an_outage && record.canary().is_some_and(|canary| canary.baseline.is_none());
        let is_hopeless = !is_excused && !record.replaced_by.is_empty() && ((is_overdue && is_there) || has_left_again);
        if record.canary().is_none() || record.has_failed() || !is_hopeless || !self.is_for_the_target(record) {
            return None;
        }
        let (id, was_ready) = (record.replaced_by.join(", "), members().any(|member| member.broken_since().is_some()));
        let halt = if was_ready {
            self.halt(record, format!("the Node of the canary {id} is no longer Ready"))
        } else {
            Halt {
                cause: format!("the canary {id} has never become a Node that takes pods"),
                never_joins: true,
                ..Halt::default()
            }
        };
        Some(self.give_a_halt(next, halt))
    }

    /// If a new node were outdated itself, the roll would never end.
    pub(super) fn judge_the_launch(self, next: &mut Next) -> Option<Obstacle> {
        let (drift, record) = (&self.replacing.context.view.drift, &next.record);
        let Some(may_differ) = drift.may_differ(self.replacing.member.id()) else {
            return self.due.needs_a_canary.then_some(Obstacle::Uncompared);
        };
        if record.replaced_by.iter().any(|id| drift.is_outdated(id).is_none()) {
            return Some(Obstacle::Uncompared);
        }
        if may_differ && !self.is_for_the_target(record) {
            return Some(Obstacle::Settling);
        }
        let (id, difference) =
            record.replaced_by.iter().find_map(|id| Some((id, drift.differences_of(id).first()?)))?;
        let halt = self.halt(
            record,
            format!("the new node {id} is outdated itself ({difference}), as one from a warm pool can be"),
        );
        Some(self.give_a_halt_of_its_own(next, halt))
    }

    /// A node that is current has no roll to halt, so a replacement that is outdated only fails.
    pub fn refuse_a_step_back(self, record: &Record, progress: Progress) -> Progress {
        let drift = &self.replacing.context.view.drift;
        let is_a_step_back = !matches!(self.due.reason, Reason::Broken | Reason::Surplus)
            && drift.is_outdated(self.replacing.member.id()) == Some(false)
            && record.replaced_by.iter().any(|id| drift.is_outdated(id) == Some(true));
        if is_a_step_back && progress == Progress::TakesPods {
            Progress::Failed("it is outdated itself, as one from a warm pool can be".to_owned())
        } else {
            progress
        }
    }

    pub(super) fn judge_the_canary(self, next: &mut Next) -> Option<Obstacle> {
        let (context, probation) = (self.replacing.context, &self.replacing.disruption.probation);
        if !self.due.needs_a_canary {
            return None;
        }
        let Some(baseline) = next.record.canary().map(|canary| canary.baseline.clone()) else {
            return Some(Obstacle::AnotherCanary);
        };
        match probation.result(self.policy.settle()) {
            Some(Judgement::Untried) => return None,
            // AWS chooses which of them the next node gets, so that is a canary too.
            Some(Judgement::Passed) if context.view.drift.has_several_images() => return None,
            Some(Judgement::Failed(trouble)) => {
                let halt = self
                    .halt(&next.record, format!("with the canary {}, {trouble}", next.record.replaced_by.join(", ")));
                let is_its_own = probation.last_exam().is_some_and(|exam| exam.strands_a_pod);
                return Some(if is_its_own {
                    self.give_a_halt_of_its_own(next, halt)
                } else {
                    self.give_a_halt(next, halt)
                });
            }
            Some(Judgement::Passed) => next.for_the_canary = self.verdict(&next.record, None),
            None => {
                let name_of = |member: &Member| Some(Arc::clone(&member.node.as_ref()?.name));
                let canaries = next.record.replaced_by.iter().filter_map(|id| name_of(context.member(id)?)).collect();
                next.for_the_canary = Some(Action::Examine { canaries, baseline: baseline.clone() });
            }
        }
        next.is_on_probation = true;
        let has_all_pods = self.replacing.disruption.eviction.left().map(|left| left != Left::Workloads);
        let canary = next.record.roll.as_mut()?.canary.as_mut()?;
        canary.has_all_pods = has_all_pods.unwrap_or(canary.has_all_pods);
        if baseline.is_none() {
            // No pod is evicted before the canary's daemon sets are ready.
            let Some(exam) = probation.last_exam().filter(|exam| exam.trouble.is_none()) else {
                return Some(Obstacle::OnProbation);
            };
            canary.baseline = Some(exam.baseline.clone());
        }
        None
    }

    fn is_for_the_target(self, record: &Record) -> bool {
        let target = self.replacing.context.view.drift.target.as_ref();
        target.is_some_and(|target| {
            record.roll.as_ref().is_some_and(|roll| roll.target.as_ref() == Some(&target.fingerprint))
        })
    }

    fn new_images(self) -> Option<Arc<str>> {
        let drift = &self.replacing.context.view.drift;
        let is_new =
            drift.differences_of(self.replacing.member.id()).iter().any(|each| matches!(each, Difference::Image(..)));
        drift.target.as_ref().filter(|_| is_new).map(|target| target.images.clone())
    }

    fn halt(self, record: &Record, cause: String) -> Halt {
        Halt {
            cause,
            never_joins: false,
            canaries: record.replaced_by.clone(),
            kept: self.replacing.member.id().clone(),
        }
    }

    fn give_a_halt(self, next: &mut Next, halt: Halt) -> Obstacle {
        let obstacle = Obstacle::Halted(halt.cause.clone());
        next.for_the_canary = self.verdict(&next.record, Some(halt));
        obstacle
    }

    /// The new image has run no workload, so other groups learn nothing.
    fn give_a_halt_of_its_own(self, next: &mut Next, halt: Halt) -> Obstacle {
        let obstacle = self.give_a_halt(next, halt);
        if let Some(Action::Judge(verdict)) = &mut next.for_the_canary {
            verdict.images = None;
        }
        obstacle
    }

    fn verdict(self, record: &Record, halt: Option<Halt>) -> Option<Action> {
        let (target, images) =
            (record.roll.as_ref()?.target.clone()?, record.canary().and_then(|canary| canary.images.clone()));
        Some(Action::Judge(Verdict { target, at: self.replacing.context.now, images, halt }))
    }
}
