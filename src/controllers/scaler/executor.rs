//! Carries out the machines' effects and brings back what came of each. It decides nothing,
//! and it is the one holder of the right to change a group's size.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use tokio::time::{Instant, sleep, sleep_until};
use tracing::info;

use super::{
    replies::Replies,
    shared_reads::{Gate, Gathering},
};
use crate::{
    controllers::footprint::FootprintKeeper,
    group::machine::messages::{Effect, Event, Purpose},
    inventory::{Autoscaler, Effects, Groups, Inventory, LiveSettings, Slot},
    model::{
        cloud_error::ErrorKind,
        group::{Group, GroupName},
        write::{Action, Ask, Request, Rpc},
    },
    ports::cloud::{AutoScaling, Urgency, Writes},
};

/// However many groups are watched. Beyond this, each one's interval stretches.
const BETWEEN_LAUNCH_POLLS: Duration = Duration::from_millis(200);
const BETWEEN_SHARED_READS: Duration = Duration::from_secs(1);
/// The autoscaler's deletes come in bursts. If AWS throttles one, it should refuse the reads that they can do without.
const ONE_BURST: Duration = Duration::from_millis(20);
/// Long enough to wait out an earlier process's writes.
const TIME_TO_END_A_WRITE_OFF: Duration = Duration::from_secs(14);

pub struct Executor {
    effects: Effects,
    hands: Hands,
}

struct Hands {
    settings: Arc<LiveSettings>,
    groups: Arc<Groups>,
    autoscaler: Arc<Autoscaler>,
    reads: Arc<dyn AutoScaling>,
    writes: Arc<dyn Writes>,
    footprint: Arc<FootprintKeeper>,
    replies: Arc<Replies>,
    guarded_launches: Gate,
    polled_launches: Gate,
    guarded: Gathering,
    polled: Gathering,
}

impl Executor {
    pub(super) fn new(
        inventory: &Inventory,
        reads: Arc<dyn AutoScaling>,
        writes: Arc<dyn Writes>,
        footprint: Arc<FootprintKeeper>,
        replies: Arc<Replies>,
    ) -> Self {
        let Inventory { settings, groups, autoscaler, .. } = inventory.clone();
        let effects = groups.take_effects();
        let hands = Hands {
            settings,
            groups,
            autoscaler,
            reads,
            writes,
            footprint,
            replies,
            guarded_launches: Gate::new(BETWEEN_LAUNCH_POLLS),
            polled_launches: Gate::new(BETWEEN_LAUNCH_POLLS),
            guarded: Gathering::new(BETWEEN_SHARED_READS),
            polled: Gathering::new(BETWEEN_SHARED_READS),
        };
        Self { effects, hands }
    }

    /// Effects run side by side, so that one that hangs holds up no other. Never returns.
    pub async fn run(mut self) {
        let settings = self.hands.settings.now();
        if settings.protect_instances && settings.dry_run {
            info!("dry run: would protect every running member from scale-in");
        }
        let mut running = FuturesUnordered::new();
        loop {
            tokio::select! {
                biased;
                Some((slot, effect)) = self.effects.recv() => running.push(self.hands.carry_out(slot, effect)),
                Some(()) = running.next() => {}
                else => return,
            }
        }
    }
}

impl Hands {
    async fn carry_out(&self, slot: Arc<Slot>, effect: Effect) {
        // A standby has nobody to keep up for.
        if let Effect::ReadGroup(Purpose::Poll) | Effect::ReadLaunches(Purpose::Poll) = effect {
            self.autoscaler.until_in_use().await;
        }
        let group = &slot.name;
        let event = match effect {
            Effect::Reply(call, result) => return self.replies.deliver(call, result),
            Effect::ReadGroup(purpose) => return self.read_group(slot, purpose).await,
            Effect::ReadLaunches(purpose) => self.read_launches(&slot, purpose).await,
            Effect::AskForTurn => {
                self.writes.turn().await;
                Event::Turn
            }
            Effect::Send(order) => {
                let answer = match &order.write.action {
                    Action::Resize | Action::Launch(_) => self.writes.set_desired(group, order.write.to).await,
                    Action::Terminate(instance) => self.writes.terminate(instance, true).await,
                    Action::Retire(instance) => self.writes.terminate(instance, false).await,
                };
                Event::Answered { order, answer }
            }
            Effect::Launch(order, launch) => {
                Event::LaunchAnswered { order, answer: self.writes.launch(group, &launch).await }
            }
            Effect::Protect(Purpose::Poll, _) if self.autoscaler.is_standby() => {
                self.autoscaler.until_in_use().await;
                Event::ProtectionPutOff
            }
            Effect::Protect(purpose, instances) => {
                let answer = self.writes.protect(group, &instances, true, urgency(purpose)).await;
                // A call that has failed may have protected some of them.
                if !answer.as_ref().is_err_and(|error| error.kind == ErrorKind::Denied) {
                    self.footprint.note_protected(group, &instances);
                }
                Event::Protected { purpose, instances, answer }
            }
            Effect::EndWriteOff => {
                let took_over = self.autoscaler.until_it_leads().await;
                let (call, send_by) = (self.replies.unawaited(), Instant::now() + TIME_TO_END_A_WRITE_OFF);
                Event::Asked(Request { call, rpc: Rpc::WriteOff, ask: Ask::EndWriteOff, send_by, took_over })
            }
            Effect::WakeAt(time) => {
                sleep_until(time).await;
                Event::Woke
            }
        };
        self.groups.apply(&slot, event);
    }

    async fn read_group(&self, slot: Arc<Slot>, purpose: Purpose) {
        let gathering = match purpose {
            Purpose::Request | Purpose::Precaution => return self.read_groups(&[slot], purpose).await,
            Purpose::Guard => &self.guarded,
            Purpose::Poll => &self.polled,
        };
        gathering.share(slot, async |slots| self.read_groups(&slots, purpose).await).await;
    }

    async fn read_groups(&self, slots: &[Arc<Slot>], purpose: Purpose) {
        let (names, began): (Vec<GroupName>, _) =
            (slots.iter().map(|slot| slot.name.clone()).collect(), Instant::now());
        let mut found = self.reads.groups_named(&names, urgency(purpose)).await.map(|groups| self.ours_by_name(groups));
        for slot in slots {
            let answer = found.as_mut().map(|groups| groups.remove(&slot.name)).map_err(|error| error.clone());
            self.groups.apply(slot, Event::GroupRead { purpose, answer, began });
        }
    }

    fn ours_by_name(&self, groups: Vec<Group>) -> HashMap<GroupName, Group> {
        let ours = groups.into_iter().filter(|group| self.settings.now().discovery.is_ours(group));
        ours.map(|group| (group.name.clone(), group)).collect()
    }

    async fn read_launches(&self, slot: &Slot, purpose: Purpose) -> Event {
        match purpose {
            Purpose::Request => {}
            Purpose::Precaution => sleep(ONE_BURST).await,
            Purpose::Guard => self.guarded_launches.pass_in_turn(|| slot.has_a_surplus_to_explain()).await,
            Purpose::Poll => self.polled_launches.pass_in_turn(|| slot.view().awaits_a_verdict()).await,
        }
        // A guard that only looks ahead takes a call for each group, and would crowd out the listing.
        let looks_ahead = purpose == Purpose::Guard && !slot.has_a_surplus_to_explain();
        let urgency = if looks_ahead { Urgency::Poll } else { urgency(purpose) };
        let began = Instant::now();
        Event::LaunchesRead { purpose, answer: self.reads.launches(&slot.name, urgency).await, began }
    }
}

fn urgency(purpose: Purpose) -> Urgency {
    match purpose {
        Purpose::Request => Urgency::ForWrite,
        Purpose::Guard => Urgency::Guard,
        Purpose::Precaution | Purpose::Poll => Urgency::Poll,
    }
}
