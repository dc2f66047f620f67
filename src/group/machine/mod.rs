//! One group, as a state machine: events in, effects and decisions out. Time and ids are passed in.
//!
//! # Invariants
//!
//! 1. Nothing is sent for a caller that has left, or whose deadline is near. A write that was sent is followed to its end.
//! 2. Each write is planned from a read that began after its request came, at the moment when it may be sent.
//! 3. An instance is in at most one terminate that may have happened. A lost answer is settled by reading.
//! 4. A resize is the group's only write until it is settled. Terminates run side by side.
//! 5. An increase builds on the highest size that AWS may have, so a lagging read never makes it a cut.
//! 6. No write leaves a victim that our reads show. A group is lowered only where a late launch can cost no busy node,
//!    or to end a write-off.
//! 7. After every write and every take-over, the group is guarded for a minute: whatever turns up is given room,
//!    ahead of every request.
//! 8. A group is gone only when two reads agree, and one that is made anew starts from nothing.
//! 9. A launch in a zone is the group's only write until it is answered, but for making room. It has one token however
//!    often it is sent, and a guard then sets the size that covers it.
//!
//! # A timeline
//!
//! Four members run, and someone else raises the group to 9 between our read and our write.
//!
//! ```text
//! time   event                        effects             the write
//! 0.0 s  Asked(one more)              both reads
//! 0.3 s  GroupRead(a size of 4)       AskForTurn
//! 0.3 s  Turn                         Send(4 -> 5)        sent
//! 0.6 s  Answered(accepted)           Reply, ReadGroup    acknowledged; the guard begins
//! 1.6 s  Woke                         ReadGroup           it may still say 4, which changes nothing
//! 4.9 s  GroupRead(9 members)         ReadLaunches
//! 5.2 s  LaunchesRead(5, for a size)  AskForTurn          none of them replaces a member
//! 5.2 s  Turn                         Send(5 -> 9)        a second write makes room, and is guarded too
//! 11 s   GroupRead                                        seen: no read can lack the first any more
//! 66 s   Woke                                             the guard ends
//! ```

mod double_counts;
mod guard;
mod increase;
mod job;
mod launcher;
mod launching;
mod lowering;
pub mod messages;
mod pending_work;
mod presence;
mod protection;
mod queue;
mod reads;
mod refills;
mod sender;
#[cfg(test)]
mod tests;
mod watch;
mod write_off;

use tokio::time::Instant;

use self::{
    guard::Guard,
    job::Context,
    launcher::Launcher,
    messages::{Effect, Event, Order, Purpose, Step},
    pending_work::PendingWork,
    presence::{Presence, Sighting},
    protection::Protection,
    queue::Queue,
    reads::Reads,
    sender::Sender,
    watch::Watch,
    write_off::Ending,
};
use super::{
    member::Membership,
    offer::Offers,
    state::{GroupState, ledger::Settled},
};
use crate::{
    model::{
        cloud_error::{CloudError, ErrorKind},
        decision::Decision,
        discovery::Bounds,
        group::Group,
        launch::Launches,
        write::{Ask, Reason, Request},
    },
    ports::cloud::{CloudResult, Receipt},
};

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub bounds: Option<Bounds>,
    pub dry_run: bool,
    pub protect_instances: bool,
    /// Unless the group's tag says otherwise.
    pub split_zones: bool,
    pub claim_launches: bool,
    pub drains: bool,
}

#[derive(Debug)]
pub struct Machine {
    settings: Settings,
    state: GroupState,
    membership: Membership,
    offers: Offers,
    presence: Presence,
    queue: Queue,
    sender: Sender,
    launcher: Launcher,
    guard: Option<Guard>,
    ending: Ending,
    protection: Protection,
    reads: Reads,
    watch: Watch,
    /// The earliest time that we have asked to be woken at.
    alarm: Option<Instant>,
}

impl Machine {
    /// From the group's first read. Placeholder ids and launch tokens count up from `seed`.
    pub fn new(group: Group, settings: Settings, seed: u128, now: Instant) -> Self {
        Self {
            settings,
            state: GroupState::new(group, settings.bounds, seed, now),
            membership: Membership::new(settings.drains),
            offers: Offers::new(settings.split_zones, settings.claim_launches, now),
            presence: Presence::new(now),
            queue: Queue::default(),
            sender: Sender::default(),
            launcher: Launcher::new(seed),
            guard: None,
            ending: Ending::default(),
            protection: Protection::default(),
            reads: Reads::new(now),
            watch: Watch::default(),
            alarm: None,
        }
    }

    pub fn step(&mut self, event: Event, now: Instant) -> Step {
        let mut step = Step::at(now);
        self.take_in(event, &mut step);
        self.follow_offers(&mut step);
        self.advance(&mut step);
        self.follow_offers(&mut step);
        self.set_alarm(&mut step);
        step
    }

    pub fn settings(&self) -> Settings {
        self.settings
    }

    pub fn state(&self) -> &GroupState {
        &self.state
    }

    pub fn membership(&self) -> &Membership {
        &self.membership
    }

    pub fn offers(&self) -> &Offers {
        &self.offers
    }

    pub fn gone_since(&self) -> Option<Instant> {
        self.presence.gone_since()
    }

    /// Whether stopping now would leave a request, a write or a guard unfinished.
    pub fn is_busy(&self) -> bool {
        !self.queue.is_empty()
            || self.guard.as_ref().is_some_and(|guard| guard.has_written)
            || self.launcher.is_flying()
            || self.state.ledger().calls_in_flight() > 0
    }

    /// Whether AWS would terminate an unprotected member of its own choice.
    pub fn has_a_surplus(&self) -> bool {
        guard::has_surplus(&self.state)
    }

    /// Whether a guard waits for the launches to tell it where a surplus is from.
    pub fn has_a_surplus_to_explain(&self) -> bool {
        self.guard.is_some() && self.has_a_surplus()
    }

    pub fn launches_error(&self) -> Option<&CloudError> {
        self.reads.launches_error()
    }

    pub fn protection_error(&self) -> Option<&CloudError> {
        self.protection.error()
    }

    fn take_in(&mut self, event: Event, step: &mut Step) {
        match event {
            Event::Asked(request) => self.take_in_request(request, step),
            Event::CallerLeft(call) => self.queue.note_left(call),
            Event::Listed { group, began } => self.take_in_group(group, began, step),
            Event::GroupRead { purpose, answer, began } => {
                self.reads.group_answered(purpose, answer.is_ok());
                let outcome = answer.map(|group| self.take_in_group(group, began, step));
                if purpose == Purpose::Request {
                    self.queue.group_read(&outcome, self.presence.is_missed(), began, step);
                }
            }
            Event::LaunchesRead { purpose, answer, began } => self.take_in_launches(purpose, answer, began, step),
            Event::Turn => self.sender.grant_turn(),
            Event::Answered { order, answer } => self.take_in_answer(&order, &answer, step),
            Event::LaunchAnswered { order, answer } => self.take_in_launch(&order, answer, step),
            Event::Protected { purpose, instances, answer } => {
                self.protection.answered(purpose, answer.as_ref().err(), step.now);
                match answer {
                    Ok(Receipt { request_id, .. }) => {
                        self.state.note_protected(&instances, step.now);
                        step.decide(Decision::Protected { instances, request_id });
                    }
                    Err(error) if purpose == Purpose::Request => self.queue.protection_failed(&error, step),
                    Err(_) => {}
                }
            }
            Event::ProtectionPutOff => self.protection.answered(Purpose::Poll, None, step.now),
            Event::TypesKnown(types) => {
                if self.state.set_types(types, step.now) {
                    self.membership.invalidate();
                }
            }
            Event::Configured { split_zones, claim_launches, restriction } => {
                self.offers.configure(split_zones, claim_launches);
                if std::mem::replace(&mut self.state.restriction, restriction) != restriction {
                    step.decide(Decision::Limited(restriction));
                }
            }
            Event::NodesSeen { nodes, is_in_sync } => self.membership.see(nodes, is_in_sync),
            Event::AutoscalerStarted => self.offers.start_over(),
            Event::TookOver if self.settings.dry_run => {}
            Event::TookOver => self.guard = Some(Guard::after_take_over(self.guard.take(), step.now)),
            Event::Woke => self.alarm = self.alarm.filter(|at| *at > step.now),
        }
    }

    fn take_in_request(&mut self, request: Request, step: &mut Step) {
        if let Ask::Delete { placeholders, .. } = &request.ask {
            self.state.zone_placeholders_mut().drop_failed(placeholders);
        }
        if matches!(request.ask, Ask::EndWriteOff) {
            self.ending.note_queued(step.now);
        }
        self.queue.add(request, self.settings.dry_run, step.now);
    }

    fn take_in_group(&mut self, read: Option<Group>, began: Instant, step: &mut Step) {
        match self.presence.observe(self.state.group(), read, began, step.now) {
            Sighting::Same(group) => {
                let settled = self.state.observe(group, began, step.now);
                for Settled { change, happened, .. } in &settled {
                    step.decide(Decision::Settled { instance: change.instance().cloned(), happened: *happened });
                }
                self.follow(&settled);
            }
            Sighting::Successor(group) => {
                let seed = self.state.unused_token();
                let restriction = self.state.restriction;
                self.state = GroupState::new(group, self.settings.bounds, seed, step.now);
                self.state.restriction = restriction;
                self.forget_the_group(step);
                step.decide(Decision::GroupMadeAnew);
            }
            Sighting::Gone => {
                self.forget_the_group(step);
                step.decide(Decision::GroupGone);
            }
            Sighting::Inconclusive => {}
        }
    }

    fn forget_the_group(&mut self, step: &mut Step) {
        self.queue.dismiss_all(&self.state, step);
        self.membership = Membership::new(self.settings.drains);
        self.offers.forget(step.now);
        self.launcher.forget();
        self.guard = None;
        self.watch = Watch::default();
        self.protection.forget();
        self.reads.forget();
        self.sender.forget_failures();
    }

    fn take_in_launches(&mut self, purpose: Purpose, answer: CloudResult<Launches>, began: Instant, step: &mut Step) {
        self.reads.launches_answered(purpose, answer.as_ref().err(), step.now);
        self.queue.launches_read(purpose, answer.as_ref().err(), step);
        match answer {
            Ok(launches) => {
                for failure in self.state.observe_launches(launches, began, step.now) {
                    step.decide(Decision::LaunchFailed(failure));
                }
                step.setbacks = self.state.setbacks();
                // One of our own launches may be listed with no zone, and its answer has told us more.
                step.setbacks.retain(|each| each.zone.is_some() || each.is_final || !self.offers.splitting.is_split());
            }
            Err(error) if error.kind == ErrorKind::Denied => self.state.forget_launches(),
            Err(_) => {}
        }
    }

    fn take_in_answer(&mut self, order: &Order, answer: &CloudResult<Receipt>, step: &mut Step) {
        self.sender.answered(order, answer, step);
        if !self.state.ledger().is_sent(order.id) {
            // It went to an earlier group of this name.
            return;
        }
        let sees_activities = self.sees_activities(step.now);
        let repayment =
            self.guard.as_ref().and_then(|guard| guard.repayment(&order.write, &self.state, sees_activities, step.now));
        if let (Some(guard), Ok(_), Reason::MakeRoom) = (&mut self.guard, answer, order.write.reason) {
            guard.refills.note_room_made(order.write.to.saturating_sub(order.write.from), &self.state, step.now);
        }
        let settled = self.state.answer(order.id, order.meaning_of(answer), step.now);
        let is_lost = answer.as_ref().is_err_and(|error| error.kind == ErrorKind::Unknown);
        if settled.iter().any(|each| each.happened) || self.state.ledger().is_pending(order.id) || is_lost {
            self.guard_after(order, step.now);
        }
        if let (Some(guard), Some(repayment)) = (&mut self.guard, &repayment) {
            if answer.is_ok() || is_lost {
                guard.double_counts.note_sent(repayment, step.now);
            }
            if answer.is_ok() {
                guard.double_counts.note_repaid(repayment, step.now);
            }
        }
        match (answer, &mut self.guard) {
            (Err(_), Some(guard)) if order.write.reason.makes_room() => guard.pause(step.now),
            (Err(error), _) => self.queue.write_failed(order, error, step.now),
            (Ok(_), _) => {}
        }
        self.follow(&settled);
    }

    fn guard_after(&mut self, order: &Order, now: Instant) {
        self.guard = Some(Guard::after(order, self.guard.take(), self.sees_activities(now), now));
    }

    fn sees_activities(&self, now: Instant) -> bool {
        !self.reads.are_launches_denied(now)
    }

    fn follow(&mut self, settled: &[Settled]) {
        for each in settled {
            self.queue.note_settled(each, &mut self.offers);
            if let Some(guard) = &mut self.guard
                && each.happened
                && each.change.instance().is_none()
            {
                guard.note_resized();
            }
        }
    }

    fn follow_offers(&mut self, step: &mut Step) {
        if self.gone_since().is_none() {
            self.membership.follow(&self.state);
            self.offers.follow(&self.state, self.membership.members(), step.now);
            // They must not come back if a lagging read splits the group again.
            if !self.offers.splitting.is_split() {
                self.state.zone_placeholders_mut().drop_all_failed();
            }
            if let Some(time) = self.offers.next_change() {
                step.has_reached(time);
            }
        }
    }

    fn advance(&mut self, step: &mut Step) {
        if self.gone_since().is_some() {
            self.queue.dismiss_all(&self.state, step);
            self.sender.pass_turn();
            return;
        }
        let sees_activities = self.sees_activities(step.now);
        self.guard.take_if(|guard| guard.is_over(&self.state, sees_activities, step));
        if !self.settings.dry_run {
            self.ending.ask(&self.state, step);
        }
        let work = self.send_what_is_ready(step);
        if !self.is_busy() {
            self.sender.forget_failures();
        }
        self.ask_for_reads(&work, step);
        if self.settings.protect_instances && !self.settings.dry_run {
            self.protection.ask(&self.state, work.protection, step);
        }
    }

    /// Returns what the requests that are left wait for.
    fn send_what_is_ready(&mut self, step: &mut Step) -> PendingWork {
        loop {
            let context = self.context(step.now);
            let work = self.queue.review(&mut self.state, &mut self.offers, context, step);
            let restore =
                self.guard.as_ref().and_then(|guard| guard.restore(&self.state, !context.launches_are_denied, step));
            let plan = if self.launcher.is_flying() {
                let restore = restore.filter(|_| !self.launcher.goes_before_making_room());
                restore.or_else(|| self.launcher.resend(step)).filter(|_| self.state.ledger().is_quiet())
            } else {
                self.sender.choose(restore, &work, &self.state, step)
            };
            let Some(plan) = plan else {
                self.sender.pass_turn();
                return work;
            };
            if self.settings.dry_run {
                self.queue.pretend(&plan);
                step.decide(Decision::WouldWrite(plan.write));
            } else if let Some(order) = self.sender.take_turn(&plan, step) {
                self.state.send(order.id, &order.write, plan.taking, step.now);
                if let Some(zone) = plan.write.zone() {
                    self.send_launch(&plan, zone, order, step);
                } else {
                    self.queue.note_sent(&plan, order.id, &mut self.state);
                    step.cause(Effect::Send(order));
                }
            } else {
                return work;
            }
        }
    }

    fn ask_for_reads(&mut self, work: &PendingWork, step: &mut Step) {
        if work.group && self.reads.ask_for_group(Purpose::Request, step) {
            self.queue.note_group_asked();
        }
        for purpose in [Purpose::Request, Purpose::Precaution] {
            if work.launches.contains(&purpose) && self.reads.ask_for_launches(purpose, step) {
                self.queue.note_launches_asked(purpose);
            }
        }
        let schedule = self.watch.schedule(&self.state, self.guard.as_ref(), self.presence.is_missed(), step.now);
        self.reads.keep_to(schedule, step);
        if schedule.group.is_none() && schedule.launches.is_none() && self.queue.is_empty() {
            self.state.forget_launches();
            self.reads.forget_passing_errors();
        }
    }

    fn context(&self, now: Instant) -> Context {
        let protects = self.settings.protect_instances && !self.settings.dry_run;
        Context {
            now,
            min: self.state.sizing().min,
            launches_are_denied: self.reads.are_launches_denied(now),
            must_protect: protects && self.protection.is_due_before_lowering(&self.state, now),
            is_in_line: self.sender.is_in_line(),
            is_launching: self.launcher.is_flying(),
            has_launched_lately: self.launcher.has_launched_lately(now),
            dry_run: self.settings.dry_run,
        }
    }

    fn set_alarm(&mut self, step: &mut Step) {
        if let Some(at) = step.next_wake().filter(|at| self.alarm.is_none_or(|alarm| *at < alarm)) {
            self.alarm = Some(at);
            step.cause(Effect::WakeAt(at));
        }
    }
}
