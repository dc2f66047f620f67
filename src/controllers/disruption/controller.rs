//! The one loop: it takes in notices and outcomes, asks for each group's plan, and starts what that wants done.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    num::NonZeroUsize,
    sync::Arc,
    time::Duration,
};

use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, OptionFuture},
    stream::FuturesUnordered,
};
use jiff::Timestamp;
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep_until},
};

use super::{
    Clients,
    clients::Subject,
    lease::Role,
    leftovers::{self, Marked},
    receipts::Receipts,
    reports,
    sources::{self, Batch, Delivery},
    steering, verdicts,
};
use crate::{
    disruption::{
        action::{Action, Completion, Outcome},
        context::{Context, Elsewhere, Setup},
        notice::{Heard, Kind, Notice},
        plan::{self, Disruptions, Plan},
        reasons::Demand,
        roll,
        state::Disruption,
    },
    group::member::{Member, Members},
    model::{
        cloud_error::{CloudError, ErrorKind},
        decision::Decision,
        drain_record::{Cause, Record, Stage},
        drain_step::{Progress, Step},
        group::{Group, GroupName, InstanceId},
        hardware::Nodegroup,
        operation::Operation,
    },
    ports::{cloud::CloudResult, interruptions::Hook},
    template::declared,
    view::GroupView,
};

const SWEEP_EVERY: Duration = Duration::from_secs(1);
/// Outcomes that come together share a plan.
const PLAN_AT_MOST_EVERY: Duration = Duration::from_millis(20);
const TOPIC: &str = "disruption";

pub struct Controller {
    clients: Arc<Clients>,
    roles: watch::Receiver<Role>,
    groups: BTreeMap<GroupName, Tracked>,
    /// The groups that have had news since their last plan.
    due: BTreeSet<GroupName>,
    running: FuturesUnordered<BoxFuture<'static, Done>>,
    /// These are dropped with the Lease.
    resizing: FuturesUnordered<BoxFuture<'static, Done>>,
    receipts: Receipts,
    /// The members of groups with a warm pool, at the last sweep.
    warm: HashMap<GroupName, Arc<Members>>,
}

/// A group that has disruptions.
#[derive(Default)]
struct Tracked {
    setup: Setup,
    disruptions: Disruptions,
    /// As of the last plan.
    demands: BTreeMap<InstanceId, Demand>,
}

enum Done {
    Action(Subject, Outcome),
    Hooks(GroupName, Option<Vec<Hook>>),
    Nodegroup(GroupName, CloudResult<Nodegroup>),
    Refresh(GroupName, CloudResult<bool>),
    MessagesDeleted,
}

impl Controller {
    pub fn new(clients: Arc<Clients>, roles: watch::Receiver<Role>) -> Self {
        let (groups, due, running, resizing, receipts, warm) = Default::default();
        Self { clients, roles, groups, due, running, resizing, receipts, warm }
    }

    /// Never returns.
    pub async fn run(mut self) {
        let (clients, (sender, receiver)) = (Arc::clone(&self.clients), mpsc::channel(1));
        let settings = clients.inventory.settings.now();
        let notices = OptionFuture::from(settings.drains.then(|| sources::run(&clients, &sender)));
        let steering = OptionFuture::from((!settings.dry_run).then(|| steering::run(&clients)));
        tokio::join!(biased; self.control(receiver), notices, verdicts::follow(&clients), steering);
    }

    async fn control(&mut self, mut batches: mpsc::Receiver<Batch>) {
        let (mut next_sweep, mut next_plan) = (Instant::now(), Instant::now());
        loop {
            tokio::select! {
                biased;
                Ok(()) = self.roles.changed() => self.change_hands(),
                () = sleep_until(next_plan), if !self.due.is_empty() => {
                    for group in std::mem::take(&mut self.due) {
                        self.plan(&group);
                    }
                    self.delete_stored_messages();
                    next_plan = Instant::now() + PLAN_AT_MOST_EVERY;
                }
                Some(done) = self.resizing.next() => self.take(done),
                Some(done) = self.running.next() => self.take(done),
                () = sleep_until(next_sweep) => {
                    self.sweep();
                    next_sweep = Instant::now() + SWEEP_EVERY;
                }
                Some(batch) = batches.recv(), if self.receipts.has_room() => self.hear_all(batch),
            }
        }
    }

    fn change_hands(&mut self) {
        self.resizing.clear();
        let now = self.clients.now();
        self.groups
            .values_mut()
            .flat_map(|group| group.disruptions.values_mut())
            .for_each(|each| each.change_hands(now));
    }

    /// Finds what no notice tells: instances that wait for a hook, records that another process left, and policies.
    fn sweep(&mut self) {
        let (clients, mut warm) = (Arc::clone(&self.clients), HashMap::new());
        let settings = clients.inventory.settings.now();
        for view in clients.inventory.groups.present().iter().filter(|view| view.group.operator.is_none()) {
            if settings.templates.config.replace_policy(view.name()).is_some() {
                self.groups.entry(view.group.name.clone()).or_default();
            }
            if !settings.drains {
                continue;
            }
            for member in view.members.iter().filter(|member| member.instance.waits_for_hook) {
                self.track(&view.group.name, member.id());
            }
            // One that returns to the warm pool leaves the list as it begins to wait.
            let has_vanished = |member: &&Member| member.is_live() && view.members.get(member.id()).is_none();
            for member in self.warm.remove(view.name()).iter().flat_map(|before| before.iter()).filter(has_vanished) {
                self.track(&view.group.name, member.id()).hooks.suspect(clients.now());
            }
            warm.extend(view.group.has_warm_pool.then(|| (view.group.name.clone(), Arc::clone(&view.members))));
        }
        self.warm = warm;
        let mut unlisted = Vec::new();
        if !settings.dry_run {
            for Marked { group, view, instance, node } in leftovers::marked(&clients) {
                self.track(&group, &instance);
                let is_draining = node.marks.record.as_ref().is_some_and(|record| record.stage == Stage::Draining);
                if is_draining && view.is_some_and(|view| view.members.get(&instance).is_none()) {
                    unlisted.extend(node.draining_since.map(|since| (group, since)));
                }
            }
        }
        *clients.metrics.unlisted_drains.lock() = unlisted;
        self.due.extend(self.groups.keys().cloned());
        if self.due.is_empty() {
            self.delete_stored_messages();
        }
        let count: usize = self.groups.values().map(|group| group.demands.len()).sum();
        clients.metrics.tracked.get_or_create(&[("structure", "drains")]).set(count as i64);
    }

    fn track(&mut self, group: &GroupName, instance: &InstanceId) -> &mut Disruption {
        self.due.insert(group.clone());
        let disruptions = &mut self.groups.entry(group.clone()).or_default().disruptions;
        let disruption = disruptions.entry(instance.clone()).or_insert_with(|| Disruption::new(instance.clone()));
        disruption.see_node(self.clients.nodes.state_of(instance), self.clients.now());
        disruption
    }

    fn hear_all(&mut self, Batch { answered, deliveries }: Batch) {
        let mut each = Vec::new();
        for Delivery { receipt, notices } in deliveries {
            let heard = notices.as_ref().map_or(Heard::Malformed, |notices| {
                notices.iter().map(|notice| self.hear(notice, answered)).min().unwrap_or(Heard::Foreign)
            });
            if let Some(receipt) = receipt {
                self.clients.metrics.queue_messages.get_or_create(&[("outcome", heard.name())]).inc();
                each.push((receipt, notices.into_iter().flatten().map(|notice| notice.instance).collect()));
            }
        }
        self.receipts.add(each);
        if self.due.is_empty() {
            self.delete_stored_messages();
        }
    }

    fn hear(&mut self, notice: &Notice, answered: Timestamp) -> Heard {
        let Some(group) = self.group_of(notice) else { return Heard::Foreign };
        let now = self.clients.now();
        let (heard, step) = self.track(&group, &notice.instance).hear(notice, notice.time_by(answered, now), now);
        if let Some((cause, step)) = step {
            self.record(&group, &notice.instance, cause.name(), step);
        }
        heard
    }

    fn group_of(&self, Notice { instance, kind, .. }: &Notice) -> Option<GroupName> {
        let groups = &self.clients.inventory.groups;
        let view = match kind {
            // A return to the warm pool may have left the group's list already.
            Kind::Hook { group, name } => groups.slot(group).map(|slot| slot.view()).filter(|view| {
                let is_its_own = view.members.get(instance).is_some() || view.group.has_warm_pool;
                is_its_own && self.clients.settings.policy.hooks_in(&view.group).any(|ours| ours == name)
            }),
            _ => groups.group_of_instance(instance).filter(|view| view.members.get(instance).is_some()),
        };
        let ours = view.filter(|view| !view.gone && view.group.operator.is_none()).map(|view| view.group.name.clone());
        // An instance on standby is in no record of the inventory, and may have a disruption to call off.
        let tracking = || self.groups.iter().find(|(_, group)| group.disruptions.contains_key(instance));
        ours.or_else(|| tracking().filter(|_| *kind == Kind::MaintenanceOver).map(|(name, _)| name.clone()))
    }

    fn plan(&mut self, name: &GroupName) {
        let (clients, role) = (Arc::clone(&self.clients), *self.roles.borrow());
        let Some(mut group) = self.groups.remove(name) else { return };
        let (settings, now, instant) = (clients.inventory.settings.now(), clients.now(), Instant::now());
        let gone = || {
            Arc::new(GroupView {
                group: Arc::new(Group { name: name.clone(), ..Group::default() }),
                gone: true,
                ..GroupView::default()
            })
        };
        let view = clients.inventory.groups.slot(name).map_or_else(gone, |slot| slot.view());
        let elsewhere = self.elsewhere(settings.templates.config.max_replacing);
        let context = Context {
            drains: settings.drains,
            roll: &clients.inventory.rolls.of(&view),
            elsewhere: &elsewhere,
            now,
            instant,
            view: &view,
            policy: &clients.settings.policy,
            install: &clients.install(),
            drains_on_rebalance: settings.templates.config.drains_on_rebalance(name),
            protects_instances: settings.protect_instances,
            took_over: role.held_since().map(|since| settings.clock.time_of(since)),
            has_unidentified_nodes: clients.nodes.has_unidentified(),
        };
        for instance in roll::next_in_line(&context, &group.disruptions) {
            group.disruptions.entry(instance.clone()).or_insert_with(|| Disruption::new(instance));
        }
        group.disruptions.retain(|instance, disruption| {
            disruption.see_node(clients.nodes.state_of(instance), now);
            disruption.follow(&context, &group.setup);
            !disruption.is_over(&context)
        });
        let plan = plan::plan(&context, &group.setup, &group.disruptions);
        clients.inventory.findings.set(Some(name), TOPIC, reports::finding(&plan, &group.disruptions));
        clients.inventory.rolls.set_standing(name, reports::standing(&plan));
        self.read_setup(&plan, &view, &mut group.setup);
        if settings.dry_run {
            let is_new = |(instance, _): &(&InstanceId, &Demand)| !group.demands.contains_key(*instance);
            for (instance, demand) in plan.demands.iter().filter(is_new) {
                self.record(name, instance, demand.name(), Step::WouldDrain);
            }
        }
        for (instance, action) in plan.actions.into_iter().filter(|_| !settings.dry_run) {
            let Some(disruption) = group.disruptions.get_mut(&instance) else { continue };
            disruption.begin(&action, now);
            let (node, took_over) = (disruption.node.clone().unwrap_or_default(), role.held_since().unwrap_or(instant));
            self.start(Subject { group: name.clone(), instance, node, took_over }, action);
        }
        group.demands = plan.demands;
        if !group.disruptions.is_empty() {
            self.groups.insert(name.clone(), group);
        }
    }

    /// Of the groups that are tracked, but for the one that is being planned.
    fn elsewhere(&self, most: Option<NonZeroUsize>) -> Elsewhere {
        let is_live = |id| {
            self.clients
                .inventory
                .groups
                .group_of_instance(id)
                .is_some_and(|view| view.members.get(id).is_some_and(Member::is_live))
        };
        let records = self
            .groups
            .values()
            .flat_map(|group| &group.disruptions)
            .filter_map(|(id, each)| Some((id, each.latest_record()?)));
        let under_way: Vec<&Record> =
            records.filter(|(id, record)| record.is_under_way() && is_live(id)).map(|(_, record)| record).collect();
        Elsewhere {
            room: most.map(|most| most.get().saturating_sub(under_way.len())),
            images_on_probation: under_way.iter().filter_map(|record| record.canary()?.images.clone()).collect(),
        }
    }

    fn start(&mut self, subject: Subject, action: Action) {
        let (clients, queue) =
            (Arc::clone(&self.clients), if action.resizes() { &self.resizing } else { &self.running });
        queue.push(Box::pin(async move {
            let outcome = clients.carry_out(&subject, action).await;
            Done::Action(subject, outcome)
        }));
    }

    fn read_setup(&mut self, plan: &Plan, view: &GroupView, setup: &mut Setup) {
        if plan.reads_hooks {
            setup.hooks_lane.is_busy = true;
            let (clients, name) = (Arc::clone(&self.clients), view.group.name.clone());
            self.running.push(Box::pin(async move {
                let answer = clients.cloud.forecasts.hooks(&name).await;
                clients.health.note_aws(Operation::DescribeHooks, &answer);
                Done::Hooks(name, answer.ok())
            }));
        }
        if plan.reads_refreshes {
            setup.refresh_lane.is_busy = true;
            let (clients, name) = (Arc::clone(&self.clients), view.group.name.clone());
            self.running.push(Box::pin(async move {
                let answer = clients.cloud.forecasts.is_refreshing(&name).await;
                clients.health.note_aws(Operation::DescribeRefreshes, &answer);
                Done::Refresh(name, answer)
            }));
        }
        if plan.reads_nodegroup {
            setup.eks_lane.is_busy = true;
            let (clients, name) = (Arc::clone(&self.clients), view.group.name.clone());
            let key = declared::nodegroup_of(&view.group.tags);
            self.running.push(Box::pin(async move {
                let answer = match key {
                    Some((cluster, nodegroup)) => clients.cloud.describe.nodegroup(&cluster, &nodegroup).await,
                    None => Err(CloudError::new(
                        ErrorKind::Rejected,
                        Operation::DescribeNodegroup,
                        "no tag names the cluster",
                    )),
                };
                Done::Nodegroup(name, answer)
            }));
        }
    }

    fn take(&mut self, done: Done) {
        let now = self.clients.now();
        let name = match &done {
            Done::Action(Subject { group, .. }, _)
            | Done::Hooks(group, _)
            | Done::Nodegroup(group, _)
            | Done::Refresh(group, _) => group.clone(),
            Done::MessagesDeleted => return,
        };
        self.due.insert(name.clone());
        let Some(group) = self.groups.get_mut(&name) else { return };
        match done {
            Done::Action(Subject { instance, .. }, outcome) => {
                let Some(disruption) = group.disruptions.get_mut(&instance) else { return };
                let cause = group.demands.get(&instance).map(|demand| demand.name());
                let cause = cause.or(disruption.record().map(Record::name)).unwrap_or(Cause::Termination.name());
                let is_a_launch = matches!(outcome, Outcome::HookCompleted(_, Completion::Launched, _));
                for step in disruption.take(outcome, now) {
                    self.record(&name, &instance, if is_a_launch { "launch" } else { cause }, step);
                }
            }
            Done::Hooks(_, hooks) => group.setup.take_hooks(hooks, now),
            Done::Nodegroup(_, answer) => group.setup.take_nodegroup(&answer, now),
            Done::Refresh(_, answer) => group.setup.take_refresh(&answer, now),
            Done::MessagesDeleted => {}
        }
    }

    fn delete_stored_messages(&mut self) {
        let (groups, are_nodes_in_sync) = (&self.groups, self.clients.nodes.is_in_sync());
        let is_stored = |id: &str| {
            let found = groups.values().find_map(|group| group.disruptions.get(id).zip(group.demands.get(id)));
            found.is_none_or(|(disruption, demand)| disruption.is_stored(demand, are_nodes_in_sync))
        };
        for receipts in self.receipts.take_stored(is_stored) {
            let (clients, Some(queue)) = (Arc::clone(&self.clients), self.clients.settings.queue.clone()) else {
                return;
            };
            let delete = async move {
                let answer = clients.departures.delete_messages(&queue, &receipts).await;
                clients.health.note_aws(Operation::DeleteMessages, &answer);
            };
            self.running.push(delete.map(|()| Done::MessagesDeleted).boxed());
        }
    }

    fn record(&self, group: &GroupName, instance: &InstanceId, cause: &'static str, step: Step) {
        let node = self.clients.nodes.state_of(instance).map(|node| node.name.clone());
        let progress = Progress { instance: instance.clone(), node, cause, step };
        self.clients.inventory.journal.record(Some(group.clone()), Decision::Drain(progress));
    }
}

/// Another replica drains now.
impl Drop for Controller {
    fn drop(&mut self) {
        self.clients.inventory.findings.set_for_all(TOPIC, BTreeMap::new());
        self.clients.inventory.rolls.forget();
        self.clients.metrics.unlisted_drains.lock().clear();
        self.clients.metrics.tracked.get_or_create(&[("structure", "drains")]).set(0);
    }
}
