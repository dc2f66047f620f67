//! Judges the first node of a new target by its workloads.

use jiff::{SignedDuration, Timestamp};

use crate::model::owner::Baseline;

/// Pods take a while to start, however short `settle` is.
const LEAST_PATIENCE: SignedDuration = SignedDuration::from_mins(1);
/// Longer than a crashing pod stays ready. What was wrong before such a time had another cause.
const FORGIVEN_AFTER: SignedDuration = SignedDuration::from_mins(5);
/// Across a longer gap between two exams, nothing is known to have held or to have been wrong.
const LONGEST_GAP: SignedDuration = SignedDuration::from_secs(30);

/// One look at the canary and at the workloads.
#[derive(Clone, Debug, Default)]
pub struct Exam {
    /// The stored one, or else as things are now.
    pub baseline: Baseline,
    /// The first thing that is not as it was.
    pub trouble: Option<String>,
    /// A pod of the old node could not be scheduled on the canary, nor on any node that stays.
    pub strands_a_pod: bool,
    /// Of the old node, daemon sets aside.
    pub pods_left: usize,
    /// Whether a pod is ready on the canary, daemon sets aside.
    pub has_work: bool,
}

/// The exams so far. A new process begins again, which only takes longer.
#[derive(Debug, Default)]
pub struct Probation {
    last: Option<(Timestamp, Exam)>,
    /// With the old node's pods gone.
    well_for: SignedDuration,
    /// While a pod is held on the old node.
    well_and_held_for: SignedDuration,
    /// In all, since the last pod left the old node.
    unwell_for: SignedDuration,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Judgement {
    Passed,
    /// Nothing went wrong, but no pod has run on it. The next node is a canary again.
    Untried,
    Failed(String),
}

impl Probation {
    pub fn last_exam(&self) -> Option<&Exam> {
        self.last.as_ref().map(|(_, exam)| exam)
    }

    pub fn take(&mut self, exam: Exam, is_emptied: bool, now: Timestamp) {
        let (span, has_moved_on) = self.last.as_ref().map_or_else(Default::default, |(at, last)| {
            (now.duration_since(*at).min(LONGEST_GAP), exam.pods_left < last.pods_left)
        });
        let was_well = self.last_exam().is_some_and(|last| last.trouble.is_none());
        let is_well = exam.trouble.is_none();
        let longer = |time, holds| if is_well && was_well && holds { time + span } else { SignedDuration::ZERO };
        self.well_for = longer(self.well_for, is_emptied);
        self.well_and_held_for = longer(self.well_and_held_for, !is_emptied);
        if has_moved_on || self.well_and_held_for >= FORGIVEN_AFTER {
            self.unwell_for = SignedDuration::ZERO;
        } else if !is_well {
            self.unwell_for += span;
        }
        self.last = Some((now, exam));
    }

    /// None while it goes on.
    pub fn result(&self, settle: SignedDuration) -> Option<Judgement> {
        let exam = self.last_exam()?;
        match &exam.trouble {
            Some(trouble) if self.unwell_for >= settle.saturating_mul(2).max(LEAST_PATIENCE) => {
                Some(Judgement::Failed(trouble.clone()))
            }
            None if self.well_for >= settle => Some(if exam.has_work { Judgement::Passed } else { Judgement::Untried }),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An exam every 10 s: `.` is well, `x` is not, and `-` is not, just after a pod has left the old node.
    fn after(exams: &str) -> Option<Judgement> {
        let (mut probation, mut pods_left) = (Probation::default(), exams.matches('-').count());
        for (seconds, sign) in (0..).step_by(10).zip(exams.chars()) {
            pods_left -= usize::from(sign == '-');
            let exam = Exam { trouble: (sign != '.').then(String::new), pods_left, has_work: true, ..Exam::default() };
            probation.take(exam, pods_left == 0, Timestamp::from_second(seconds).unwrap());
        }
        probation.result(SignedDuration::from_secs(30))
    }

    #[test]
    fn a_slow_drain_is_no_failure_and_a_pod_that_keeps_crashing_is() {
        assert_eq!([after(".-xxxx-xxxx-xxxx"), after(".-xx...")], [None, None]);
        assert_eq!(after(".-xx...."), Some(Judgement::Passed));
        assert_eq!([after(".-xxxxxx"), after(".-xx..xx..xx")], [const { Some(Judgement::Failed(String::new())) }; 2]);
    }

    #[test]
    fn brief_troubles_do_not_add_up_while_a_pod_is_held() {
        let mut probation = Probation::default();
        for seconds in (0..7_200).step_by(10) {
            let exam = Exam { trouble: (seconds % 600 < 30).then(String::new), pods_left: 1, ..Exam::default() };
            probation.take(exam, false, Timestamp::from_second(seconds).unwrap());
            assert_eq!(probation.result(SignedDuration::from_secs(30)), None);
        }
    }
}
