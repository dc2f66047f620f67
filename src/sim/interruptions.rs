//! The simulator's side of the calls that draining makes. It has one queue, whatever the URL.

use std::{collections::BTreeMap, time::Duration};

use async_trait::async_trait;
use tokio::time::{Instant, sleep};

use super::{Sim, group::SimGroup};
use crate::{
    disruption::notice::{Kind, Notice},
    model::{cloud_error::ErrorKind, group::InstanceId, operation::Operation},
    ports::{
        cloud::CloudResult,
        interruptions::{Dated, Departures, Forecasts, Hook, HookAction, Message},
    },
};

const LONG_POLL: Duration = Duration::from_secs(8);
const LOOK_EVERY: Duration = Duration::from_millis(500);
const HIDDEN_FOR: Duration = Duration::from_secs(15);
const MOST_MESSAGES: usize = 10;

#[derive(Default)]
pub struct Queue {
    posted: u64,
    /// By receipt: the body, and from when it can be received.
    messages: BTreeMap<u64, (String, Instant)>,
}

impl Queue {
    pub fn post(&mut self, body: String) {
        self.posted += 1;
        self.messages.insert(self.posted, (body, Instant::now()));
    }

    pub fn depth(&self) -> usize {
        self.messages.len()
    }

    fn visible(&mut self) -> impl Iterator<Item = (&u64, &mut (String, Instant))> {
        self.messages.iter_mut().filter(|(_, (_, from))| *from <= Instant::now())
    }
}

impl Sim {
    fn dated<T>(&self, items: Vec<T>) -> Dated<T> {
        Dated { answered: self.world().clock_at(Instant::now()), items }
    }

    /// The latest that a read shows of each instance, among the notices of these kinds.
    async fn published(&self, operation: Operation, is_wanted: fn(&Kind) -> bool) -> CloudResult<Dated<Notice>> {
        self.call(operation, |shown| {
            let mut latest = BTreeMap::new();
            self.world().each_group(|group| {
                let visible = group
                    .fates
                    .published
                    .iter()
                    .filter(|(from, notice)| *from <= shown.instances && is_wanted(&notice.kind));
                latest.extend(visible.map(|(_, notice)| (notice.instance.clone(), notice.clone())));
            });
            Ok(self.dated(latest.into_values().collect()))
        })
        .await
    }

    fn has_messages(&self) -> bool {
        let mut events = Vec::new();
        self.world().each_group(|group| events.append(&mut group.fates.outbox));
        let mut queue = self.queue();
        for event in events {
            queue.post(event.to_string());
        }
        queue.visible().next().is_some()
    }

    async fn act_in_hook(
        &self,
        operation: Operation,
        action: HookAction<'_>,
        act: fn(&mut SimGroup, &str, &str) -> bool,
    ) -> CloudResult<()> {
        self.call(operation, |_| {
            let mut does_wait = false;
            self.world().disturb(action.group, |group| does_wait = act(group, action.instance, action.hook));
            does_wait.then_some(()).ok_or((ErrorKind::Rejected, "No active Lifecycle Action found".into()))
        })
        .await
    }
}

#[async_trait]
impl Forecasts for Sim {
    async fn reclaims(&self) -> CloudResult<Dated<Notice>> {
        self.published(Operation::DescribeSpotRequests, |kind| *kind == Kind::Reclaim).await
    }

    async fn spot_instances(&self) -> CloudResult<Vec<InstanceId>> {
        self.call(Operation::DescribeSpotRequests, |_| Ok(self.catalog().spot_instances.iter().cloned().collect()))
            .await
    }

    async fn scheduled_events(&self) -> CloudResult<Dated<Notice>> {
        self.published(Operation::DescribeInstanceStatus, |kind| *kind != Kind::Reclaim).await
    }

    async fn hooks(&self, group: &str) -> CloudResult<Vec<Hook>> {
        let read = |_| Ok(self.world().current(group).map(|found| found.fates.hooks.clone()).unwrap_or_default());
        self.call(Operation::DescribeHooks, read).await
    }

    async fn is_refreshing(&self, group: &str) -> CloudResult<bool> {
        self.call(Operation::DescribeRefreshes, |_| Ok(self.catalog().refreshing.contains(group))).await
    }
}

#[async_trait]
impl Departures for Sim {
    async fn receive(&self, _: &str) -> CloudResult<Dated<Message>> {
        let began = Instant::now();
        while !self.has_messages() && began.elapsed() < LONG_POLL {
            sleep(LOOK_EVERY).await;
        }
        self.call(Operation::ReceiveMessages, |_| {
            let hide = |(receipt, (body, from)): (&u64, &mut (String, Instant))| {
                *from = Instant::now() + HIDDEN_FOR;
                Message { receipt: receipt.to_string(), body: body.clone() }
            };
            let messages = self.queue().visible().take(MOST_MESSAGES).map(hide).collect();
            Ok(self.dated(messages))
        })
        .await
    }

    async fn delete_messages(&self, _: &str, receipts: &[String]) -> CloudResult<()> {
        self.call(Operation::DeleteMessages, |_| {
            self.queue().messages.retain(|receipt, _| !receipts.contains(&receipt.to_string()));
            Ok(())
        })
        .await
    }

    async fn heartbeat(&self, action: HookAction<'_>) -> CloudResult<()> {
        self.act_in_hook(Operation::Heartbeat, action, SimGroup::heartbeat).await
    }

    async fn complete(&self, action: HookAction<'_>) -> CloudResult<()> {
        self.act_in_hook(Operation::CompleteHook, action, SimGroup::complete).await
    }
}
