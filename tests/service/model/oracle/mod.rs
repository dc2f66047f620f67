//! Judges a history by its diary. It takes no figure and no arithmetic from the product: its limits are those that
//! docs/scaling.md promises.

mod increases;
mod kills;
mod purchases;
mod troubles;

use std::{collections::BTreeMap, fmt::Write, time::Duration};

use asg_provider::testkit::{
    fleet::group::{Group, Instance, InstanceId},
    sim::group::Fact,
};
use tokio::time::Instant;

pub use self::kills::Kills;
use self::{purchases::Purchases, troubles::Troubles};
use super::{
    diary::{Call, Entry},
    history::{History, Kind},
    truth::{Cause, Debt, Truth, weight_of},
};
use crate::{harness::seconds, link::Traffic};

/// From a read that shows a launch to the write that makes room for it.
const REACTION: Duration = Duration::from_secs(4);
/// The age of a read when a write is planned from it, and that write's way to AWS.
const READ_TO_WRITE: Duration = Duration::from_secs(5);
const GUARD: Duration = Duration::from_mins(1);
/// The lag that the service allows for, whatever AWS's really is.
const ALLOWED_LAG: Duration = Duration::from_secs(10);

pub struct Judgement {
    pub violation: Option<String>,
    pub kills: Kills,
}

/// What was going on when a resize was sent.
#[derive(Clone)]
struct Circumstances {
    at: Instant,
    open: Vec<(Instant, Call)>,
}

struct Oracle<'a> {
    history: &'a History,
    max: u32,
    truth: Truth,
    now: Instant,
    open: BTreeMap<usize, (Instant, Call)>,
    resize_sent: Option<Circumstances>,
    /// Each of our resizes that landed: when, from and to.
    resizes: Vec<(Instant, u32, u32)>,
    terminates_sent: BTreeMap<InstanceId, Instant>,
    terminated: BTreeMap<InstanceId, Instant>,
    guarded_until: Option<Instant>,
    other_writer: Option<Instant>,
    last_write: Option<Instant>,
    /// Of any instance, also one that has gone since: its terminate leaves the group as short of room as before.
    last_listed: Option<Instant>,
    restart: Option<Instant>,
    counted_twice: Option<Instant>,
    /// Each size that the group has had, and until when.
    sizes: Vec<(Instant, u32)>,
    /// The highest size that the guard may go back to. One that follows an early write has no limit.
    ceiling: Option<u32>,
    troubles: Troubles,
    purchases: Purchases,
    /// When each launch in a zone happened, and for how many units it was.
    launches: Vec<(Instant, u32)>,
    /// AWS raised the size by more than launched, to this, and our cover may take that back.
    overraised: Option<(Instant, u32)>,
    /// How often the latest launch has been sent.
    launch_sends: u32,
    /// When AWS's answer to a launch could first have named each instance.
    named_by_a_launch: BTreeMap<InstanceId, Instant>,
    watch_lost: Option<Instant>,
    judgement: Judgement,
}

pub fn judge(history: &History, at_first: &Group, diary: &[(Instant, Entry)]) -> Judgement {
    let began = diary[0].0;
    let mut oracle = Oracle {
        history,
        max: at_first.max,
        truth: Truth::of(at_first, began.checked_sub(seconds(3_600)).unwrap()),
        now: began,
        open: BTreeMap::new(),
        resize_sent: None,
        resizes: Vec::new(),
        terminates_sent: BTreeMap::new(),
        terminated: BTreeMap::new(),
        guarded_until: None,
        other_writer: None,
        last_write: None,
        last_listed: None,
        restart: None,
        counted_twice: None,
        troubles: Troubles::of(diary),
        sizes: Vec::new(),
        ceiling: None,
        purchases: Purchases::default(),
        launches: Vec::new(),
        overraised: None,
        launch_sends: 0,
        named_by_a_launch: BTreeMap::new(),
        watch_lost: None,
        judgement: Judgement { violation: None, kills: Kills::default() },
    };
    for (at, entry) in diary {
        oracle.now = *at;
        oracle.check_that_room_is_made();
        let size = oracle.truth.desired;
        oracle.take(entry);
        oracle.note_size(size);
    }
    if let Some(violation) = &mut oracle.judgement.violation {
        let is_notable = |entry: &Entry| !matches!(entry, Entry::Wire(Traffic::CallEnded { failure: None, .. }));
        for (at, entry) in diary.iter().filter(|(_, entry)| is_notable(entry)) {
            write!(violation, "\n{:7.2} {entry:?}", (*at - began).as_secs_f64()).unwrap();
        }
    }
    oracle.judgement
}

impl Oracle<'_> {
    fn require(&mut self, holds: bool, what: &str) {
        if !holds && self.judgement.violation.is_none() {
            self.judgement.violation = Some(what.to_owned());
        }
    }

    /// Whether `then` was within `span` of now, not counting the time that AWS's failures have cost since.
    fn within(&self, then: Option<Instant>, span: Duration) -> bool {
        then.is_some_and(|then| self.now <= then + span + self.troubles.time_lost(then, self.now))
    }

    fn lag(&self) -> Duration {
        self.history.aws.lag
    }

    /// The process is too new to be sure of its predecessor's writes, and a caller cannot wait.
    fn is_hurried(&self, calls: &[(Instant, Call)]) -> bool {
        calls.iter().any(|(_, call)| call.deadline_seconds <= 5)
            && self.within(self.restart, ALLOWED_LAG + READ_TO_WRITE)
    }

    fn take(&mut self, entry: &Entry) {
        match entry {
            Entry::Aws(fact) => self.take_fact(fact),
            Entry::Wire(Traffic::ResizeSent) => self.judge_resize_sent(),
            Entry::Wire(Traffic::TerminateSent(ids)) => {
                self.require(ids.iter().all(|id| self.is_named(id)), "sent for nobody: a terminate");
                self.terminates_sent.extend(ids.iter().map(|id| (id.clone(), self.now)));
                self.note_guard_if_hurried();
            }
            Entry::Wire(Traffic::LaunchSent(launch)) => self.judge_launch_sent(launch),
            Entry::Opened(number, call) => {
                self.purchases.note_asked(call, self.smallest_weight());
                self.open.insert(*number, (self.now, call.clone()));
            }
            Entry::Closed { call, succeeded } => match self.open.remove(call) {
                Some((began, call)) if *succeeded => self.judge_success(began, &call),
                Some((_, call)) => self.purchases.note_unasked(call.adds),
                None => {}
            },
            Entry::AutoscalerRestart => self.purchases.note_unasked(self.may_be_incoming()),
            Entry::WatchIsInSync(is_in_sync) => {
                self.watch_lost = self.watch_lost.or(Some(self.now)).filter(|_| !is_in_sync);
            }
            Entry::OtherWriter(desired) => {
                self.other_writer = Some(self.now);
                self.purchases.note_unasked(desired.abs_diff(self.truth.desired));
                self.truth.set_by_another(*desired);
            }
            Entry::Lost(id) => {
                self.purchases.note_unasked(if self.history.kind == Kind::Weighted { 2 } else { 1 });
                self.truth.remove(id, self.now);
                self.truth.balance(None);
            }
            Entry::Restart => {
                self.restart = Some(self.now);
                self.guarded_until = None;
                self.purchases
                    .note_unasked(self.open.values().map(|(_, call)| call.adds).sum::<u32>() + self.may_be_incoming());
                self.open.clear();
                // A guard dies with its process.
                self.truth.debts.iter_mut().for_each(|debt| debt.is_guarded = false);
            }
            Entry::Wire(Traffic::CallEnded { .. }) | Entry::End => {}
        }
    }

    fn note_size(&mut self, before: u32) {
        if before != self.truth.desired {
            self.sizes.push((self.now, before));
            self.ceiling = self.ceiling.map(|ceiling| ceiling.max(self.truth.desired));
        }
    }

    fn is_guarded(&self) -> bool {
        self.within(self.guarded_until.map(|until| until - GUARD), GUARD + seconds(1))
    }

    fn take_fact(&mut self, fact: &Fact) {
        let now = Some(self.now);
        match fact {
            Fact::LaunchDecided(instance) => {
                // A large one fills another's place too, and that other comes all the same.
                self.purchases.note_unasked(u32::from(weight_of(instance) > self.smallest_weight()));
                self.truth.launch(instance);
            }
            Fact::LaunchShown(id) => self.truth.machines.get_mut(id).unwrap().shown = now,
            Fact::Listed(id) => {
                self.truth.machines.get_mut(id).unwrap().listed = now;
                self.last_listed = now;
            }
            Fact::InService(id) => self.truth.machines.get_mut(id).unwrap().in_service = now,
            Fact::LaunchFailed => {}
            Fact::LaunchedInZone { launch, instances, desired } => self.judge_launch(launch, instances, *desired),
            Fact::Resized(to) => self.judge_resize(*to),
            Fact::Terminated(id) => self.judge_terminate(id),
            Fact::ScaledIn(victim) => self.judge_kill(victim),
            Fact::Retired(_) | Fact::Died(_) | Fact::HookCompleted { .. } | Fact::HookTimedOut { .. } => {
                self.require(false, "something was drained, with draining off");
            }
        }
    }

    fn is_named(&self, id: &InstanceId) -> bool {
        self.open.values().any(|(_, call)| call.instances.contains(id))
    }

    fn open_calls(&self) -> Vec<(Instant, Call)> {
        self.open.values().cloned().collect()
    }

    fn note_guard_if_hurried(&mut self) {
        if self.is_hurried(&self.open_calls()) {
            self.guarded_until = Some(self.now + GUARD);
            self.ceiling = None;
        }
    }

    fn highest_size_still_held(&self) -> u32 {
        let may_still_be_held =
            |(until, _): &&(Instant, u32)| self.within(Some(*until), ALLOWED_LAG * 2 + READ_TO_WRITE);
        self.sizes.iter().filter(may_still_be_held).fold(self.truth.desired, |size, (_, had)| size.max(*had))
    }

    fn judge_resize_sent(&mut self) {
        let open = self.open_calls();
        let has_a_caller = open.iter().any(|(_, call)| call.adds + call.gives_back > 0);
        self.require(has_a_caller || self.is_guarded(), "sent for nobody: a resize");
        if open.iter().any(|(_, call)| call.gives_back > 0) {
            let highest = self.highest_size_still_held();
            self.ceiling =
                if self.is_guarded() { self.ceiling.map(|ceiling| ceiling.max(highest)) } else { Some(highest) };
            self.guarded_until = Some(self.now + GUARD);
        }
        self.note_guard_if_hurried();
        self.resize_sent = Some(Circumstances { at: self.now, open });
    }

    fn judge_resize(&mut self, to: u32) {
        let (from, sent) = (self.truth.desired, self.resize_sent.clone().unwrap());
        self.resizes.push((self.now, from, to));
        self.truth.desired = to;
        // A launch that outlives a lowering has been given back, and comes all the same.
        let outliving = self.truth.units(|_| true).min(from).saturating_sub(to);
        self.purchases.note_unasked(outliving.div_ceil(self.smallest_weight()));
        let is_an_increase = sent.open.iter().any(|(_, call)| call.adds > 0);
        if !is_an_increase {
            self.purchases.note_unasked(to.saturating_sub(from).div_ceil(self.smallest_weight()));
        }
        self.require(
            is_an_increase || self.ceiling.is_none_or(|ceiling| to <= ceiling),
            "raised above any earlier size",
        );
        let lowerings: Vec<&(Instant, Call)> = sent.open.iter().filter(|(_, call)| call.gives_back > 0).collect();
        let is_overwrite = self.may_miss_the_other_writer();
        self.last_write = Some(self.now);
        let is_hurried = self.is_hurried(&sent.open);
        let (cause, is_guarded) = match lowerings.iter().map(|(began, _)| *began).min() {
            _ if to >= from => return self.truth.balance(None),
            _ if is_overwrite => (Cause::Overwrite, false),
            _ if is_hurried
                || self.within(self.restart, self.lag() + READ_TO_WRITE) && self.guarded_until.is_some() =>
            {
                (Cause::Overwrite, self.restart.is_some_and(|at| sent.at < at + ALLOWED_LAG))
            }
            _ if self
                .overraised
                .take()
                .is_some_and(|(at, size)| size == from && self.within(Some(at), READ_TO_WRITE)) =>
            {
                (Cause::UncoveredLaunch, true)
            }
            // Room is made for what has shown of a launch whose answer was lost twice.
            None if self.launch_sends > 1 && self.within(self.launches.last().map(|(at, _)| *at), READ_TO_WRITE) => {
                (Cause::UncoveredLaunch, true)
            }
            Some(began) => {
                self.judge_lowering(from, to, began, lowerings.iter().map(|(_, call)| call.gives_back).max().unwrap());
                (Cause::LateLaunch(began), true)
            }
            None => return self.require(false, "an increase lowered the group"),
        };
        self.truth.balance(Some(Debt { units: 0, cause, at: self.now, is_guarded }));
    }

    fn may_miss_the_other_writer(&self) -> bool {
        // A write of ours in between makes another's size look like an older one of our own, for as long as any read may lag.
        let wrote_since =
            self.other_writer.is_some_and(|at| self.last_write.is_some_and(|ours| ours + ALLOWED_LAG > at));
        let confusion = if wrote_since { ALLOWED_LAG } else { Duration::ZERO };
        self.within(self.other_writer, self.lag() + READ_TO_WRITE + confusion)
    }

    fn judge_lowering(&mut self, from: u32, to: u32, call_began: Instant, nodes: u32) {
        self.judgement.kills.lowerings += 1;
        let reads_launches = !self.history.aws.denies_launches;
        let was_readable = |at: Option<Instant>| at.is_some_and(|at| at + self.lag() < call_began);
        let visible =
            self.truth.units(|machine| was_readable(machine.listed) || (reads_launches && was_readable(machine.shown)));
        self.require(to >= visible.min(from), "cut below its members and launches");
        // The double count: when such a terminate gets no answer, the instance's end looks like our doing.
        let is_recent = |(_, at): &(&InstanceId, &Instant)| self.within(Some(**at), ALLOWED_LAG);
        let gone = self.terminates_sent.iter().filter(is_recent).filter(|(id, _)| !self.terminated.contains_key(*id));
        let taken_as_ours: u32 = gone.filter_map(|(id, _)| Some(self.truth.gone.get(id)?.0)).sum();
        self.require(from - to <= nodes * self.smallest_weight() + taken_as_ours, "lowered by more than was asked");
    }

    fn smallest_weight(&self) -> u32 {
        if self.history.kind == Kind::Weighted { 2 } else { 1 }
    }

    fn judge_terminate(&mut self, id: &InstanceId) {
        self.judgement.kills.late_terminate += u64::from(!self.is_named(id) && self.truth.machines.contains_key(id));
        let went = self.truth.gone.get(id).map(|(_, at)| *at);
        let earlier = self.terminated.insert(id.clone(), self.now);
        let by_the_last_process =
            earlier.is_some() && earlier <= self.restart && self.within(self.restart, ALLOWED_LAG + READ_TO_WRITE);
        self.require(earlier.is_none() || by_the_last_process, "counted down twice");
        self.require(went.is_none() || self.within(went, self.lag() + READ_TO_WRITE), "counted down after it had gone");

        self.last_write = Some(self.now);
        self.counted_twice = went.and(Some(self.now)).or(self.counted_twice);
        self.truth.remove(id, self.now);
        self.overraised = self.overraised.map(|(at, size)| (at, size.saturating_sub(self.truth.gone[id].0)));
        self.truth.desired = self.truth.desired.saturating_sub(self.truth.gone[id].0);
        self.truth.balance(Some(Debt {
            units: 0,
            cause: Cause::CountedTwice,
            at: self.now,
            is_guarded: by_the_last_process,
        }));
    }

    /// We go by the higher of two sizes until reads agree, and may not have heard how a write of ours ended.
    fn is_uncertain(&self, since: Instant) -> bool {
        self.within(
            self.other_writer.max(self.restart).max(self.counted_twice),
            self.lag() + ALLOWED_LAG * 2 + (self.now - since),
        )
    }

    fn judge_success(&mut self, began: Instant, call: &Call) {
        // What the minimum keeps has been given back too, and may come all the same.
        if self.truth.desired <= self.history.min {
            self.purchases.note_unasked(call.gives_back);
        }
        if call.adds > 0 && !self.is_uncertain(began) {
            self.judge_increase(began, call);
        }
        let lives_on = |id: &InstanceId| {
            // A new process's reads may not have an instance yet that the last one's had.
            let listed = self.truth.machines.get(id).and_then(|machine| machine.listed);
            let first_known = self.named_by_a_launch.get(id).copied().or(listed);
            listed.is_some_and(|listed| listed + self.lag() < began || self.restart < first_known)
        };
        self.require(!call.instances.iter().any(lives_on), "a deleted node lives on");
    }

    fn judge_kill(&mut self, victim: &Instance) {
        let in_service = self.truth.machines[&victim.id].in_service;
        // The newer instance that takes its place is on its way unasked.
        self.purchases.note_unasked(1);
        if let Some(debt) = self.truth.blame_for(weight_of(victim)) {
            let kills = &mut self.judgement.kills;
            *match debt.cause {
                Cause::LateLaunch(_) => &mut kills.late_launch,
                Cause::Overwrite => &mut kills.overwrite,
                Cause::CountedTwice => &mut kills.counted_twice,
                Cause::UncoveredLaunch => &mut kills.uncovered_launch,
            } += 1;
            let was_busy = in_service.is_some_and(|at| at + seconds(60) < self.now);
            kills.of_them_busy += u64::from(was_busy);
            let was_seen_before_the_cut =
                matches!((debt.cause, in_service), (Cause::LateLaunch(began), Some(at)) if at + self.lag() < began);
            self.require(
                !(self.history.protects && (was_busy || was_seen_before_the_cut)),
                "a member died that should have been protected",
            );
        }
        self.truth.remove(&victim.id, self.now);
        self.truth.balance(None);
    }

    fn check_that_room_is_made(&mut self) {
        let Some(debt) = self.truth.debts.iter().filter(|debt| debt.is_guarded).map(|debt| debt.at).max() else {
            return;
        };
        if self.truth.lacks_room() && self.truth.desired < self.max {
            let is_in_time = self.within(self.last_listed.max(Some(debt)), self.lag() + REACTION);
            self.require(is_in_time, "no room was made in time");
        }
    }
}
