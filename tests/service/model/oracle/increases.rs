//! Judges what was bought: nothing twice, nothing for nobody, and no claim without a node behind it.

use asg_provider::testkit::model::{group::Instance, launch::ZoneLaunch};
use tokio::time::Instant;

use super::{Load, Oracle};
use crate::{
    harness::seconds,
    model::{
        diary::Call,
        history::Kind,
        kubelets::BOOT,
        truth::{Cause, weight_of},
    },
};

impl Oracle<'_> {
    /// Nodes that the desired capacity asks for and that do not take pods, or did not a read ago.
    pub(super) fn may_be_incoming(&self) -> u32 {
        let has_arrived = |at: Instant| self.watch_lost.unwrap_or(self.now) > at + BOOT + self.lag() + seconds(2);
        let arrived = self.truth.units(|machine| machine.in_service.is_some_and(has_arrived));
        let highest = self
            .loads
            .iter()
            .filter(|(until, _)| self.within(Some(*until), seconds(30)))
            .map(|(_, load)| load.desired.max(load.all));
        highest
            .fold(self.truth.desired.max(self.load().all), u32::max)
            .saturating_sub(arrived)
            .div_ceil(self.smallest_weight())
    }

    pub(super) fn judge_launch_sent(&mut self, launch: &ZoneLaunch) {
        let has_a_caller =
            self.open.values().any(|(_, call)| call.adds > 0 && call.zone.as_deref() == Some(&launch.zone));
        if self.purchases.note_sent(launch) {
            self.require(has_a_caller, "sent for nobody: a launch");
            self.launch_sends = 0;
        }
        self.launch_sends += 1;
        (self.guarded_since, self.lowered_by_another) = (self.now, None);
    }

    pub(super) fn judge_launch(&mut self, launch: &ZoneLaunch, instances: &[Instance], desired: u32) {
        self.count("launches in a zone", 1);
        let was_asked = self.purchases.note_launched(launch);
        self.require(was_asked, "launched twice, or in the wrong zone");
        let (before, launched) = (self.truth.desired, instances.iter().map(weight_of).sum::<u32>());
        self.require(before + launch.units <= self.max || self.is_uncertain(self.now), "launched past the maximum");
        self.launches.push((self.now, launch.units));
        // The size that covers it.
        let covering = self.highest_size_still_held().max(self.most_lately(|load| load.all)) + launched;
        self.loads.push((self.now, Load { desired: covering.min(self.max), ..self.load() }));
        self.named_by_a_launch.extend(instances.iter().map(|instance| (instance.id.clone(), self.now)));
        if desired > before + launched {
            self.overraised = Some((self.now, desired));
        }
        // A cover that builds on a size which another writer has replaced is an overwrite.
        let cause = if self.may_miss_the_other_writer() { Cause::Overwrite } else { Cause::UncoveredLaunch };
        self.last_write = Some(self.now);
        self.truth.launch_in_zone(instances, desired, self.max, cause);
    }

    pub(super) fn judge_increase(&mut self, began: Instant, call: &Call) {
        let step = self.smallest_weight();
        let slack = if self.history.kind == Kind::Weighted { 2 } else { 0 };
        let raises = self.resizes.iter().map(|(at, from, to)| (*at, to.saturating_sub(*from)));
        let bought: Vec<(Instant, u32)> = if call.zone.is_some() { self.launches.clone() } else { raises.collect() };
        // A launch of any part of a weight brings a whole instance.
        let spared = if call.zone.is_some() { step - 1 } else { 0 };
        // It also makes room for a surplus.
        let surplus =
            if call.zone.is_some() { 0 } else { self.most_lately(|load| load.all.saturating_sub(load.desired)) };
        let has_bought = |nodes: u32| {
            let is_that_many = |units: &u32| (nodes * step - spared..=nodes * step + slack + surplus).contains(units);
            nodes == 0 || bought.iter().any(|(at, units)| *at >= began && is_that_many(units))
        };
        let has_lost_an_answer = self.troubles.has_lost_an_answer(began, self.now);
        // A zone says yes to a launch that outlasts the deadline, and to one that other zones have left no room for.
        let is_excused = call.zone.is_some()
            && (self.now - began >= seconds(call.deadline_seconds) * 3 / 4
                || self.highest_size_still_held() + call.adds * step + slack > self.max);
        let claimed = call.adds - (0..=call.adds).rfind(|nodes| has_bought(*nodes)).unwrap();
        let has_room_for_all = self.highest_size_still_held() >= self.visible_units(began).min(self.max);
        let has_written = self.last_resize.is_some_and(|at| at >= began) && call.zone.is_none();
        self.require(
            has_room_for_all || !has_written || has_lost_an_answer,
            "an increase left a victim that it could see",
        );
        if claimed == 0 || has_lost_an_answer || is_excused {
            return;
        }
        if !self.history.claims {
            self.require(claimed <= self.given_back && call.zone.is_none(), "an increase did not add what was asked");
            self.given_back = self.given_back.saturating_sub(claimed);
            return;
        }
        self.count("claims", 1);
        self.require(
            claimed <= self.given_back || self.watch_lost.is_none_or(|at| began < at + seconds(2)),
            "claimed while the watch was out of sync",
        );
        // In a split group, what AWS replaces can be counted in one zone and then launch in another.
        let was_claimable = self.purchases.note_claimed(claimed) || self.history.split.is_some();
        self.require(was_claimable, "claimed twice, or with nothing on its way");
    }
}
