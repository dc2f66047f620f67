//! Where notices come from: the queue, and the polls that run beside it, since its notices are only best effort.

use std::{collections::HashSet, sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, sleep_until},
};
use tracing::debug;

use super::{Clients, health::pause_after};
use crate::{
    disruption::{message, notice::Notice},
    model::{
        group::{GroupName, InstanceId},
        operation::Operation,
    },
    ports::{
        cloud::CloudResult,
        interruptions::{Dated, Message},
    },
    view::GroupView,
};

/// A reclaim gives two minutes' notice, so each second counts. It is polled only while a spot member runs.
const RECLAIMS_EVERY: Duration = Duration::from_secs(5);
/// A scheduled event is mostly days away.
const EVENTS_EVERY: Duration = Duration::from_mins(1);
const RECEIVE_AGAIN_AFTER: Duration = Duration::from_secs(2);
/// An endpoint that does not wait for messages must not be asked without end.
const AFTER_AN_EMPTY_ANSWER: Duration = Duration::from_millis(200);

/// One answer of AWS's.
pub struct Batch {
    /// By AWS's clock.
    pub answered: Timestamp,
    pub deliveries: Vec<Delivery>,
}

pub struct Delivery {
    /// None unless it is a message, which has to be deleted.
    pub receipt: Option<String>,
    /// None if it is malformed.
    pub notices: Option<Vec<Notice>>,
}

/// Never returns.
pub async fn run(clients: &Clients, batches: &mpsc::Sender<Batch>) {
    tokio::join!(biased; poll_reclaims(clients, batches), poll_events(clients, batches), read_queue(clients, batches));
}

async fn poll_reclaims(clients: &Clients, batches: &mpsc::Sender<Batch>) {
    let mut leftovers = SpotLeftovers::default();
    loop {
        let (mut next, groups) = (Instant::now() + RECLAIMS_EVERY, watched(clients));
        let has_spot =
            |view: &GroupView| view.group.live().any(|each| view.buys_spot() || leftovers.ids.contains(&each.id));
        if groups.iter().any(|view| has_spot(view)) {
            let answer = clients.cloud.forecasts.reclaims().await;
            next = pass_on(clients, Operation::DescribeSpotRequests, answer, batches).await.unwrap_or(next);
        }
        leftovers.follow(clients, &groups).await;
        sleep_until(next).await;
    }
}

async fn poll_events(clients: &Clients, batches: &mpsc::Sender<Batch>) {
    loop {
        let mut next = Instant::now() + EVENTS_EVERY;
        if watched(clients).iter().any(|view| view.group.live().next().is_some()) {
            let answer = clients.cloud.forecasts.scheduled_events().await;
            next = pass_on(clients, Operation::DescribeInstanceStatus, answer, batches).await.unwrap_or(next);
        }
        sleep_until(next).await;
    }
}

fn watched(clients: &Clients) -> Vec<Arc<GroupView>> {
    clients.inventory.groups.present().into_iter().filter(|view| view.group.operator.is_none()).collect()
}

/// Returns when to poll again, if that is later than usual.
async fn pass_on(
    clients: &Clients,
    operation: Operation,
    answer: CloudResult<Dated<Notice>>,
    batches: &mpsc::Sender<Batch>,
) -> Option<Instant> {
    clients.health.note_aws(operation, &answer);
    match answer {
        Ok(Dated { answered, items }) => {
            let _ = batches
                .send(Batch { answered, deliveries: vec![Delivery { receipt: None, notices: Some(items) }] })
                .await;
            None
        }
        Err(error) => Some(Instant::now() + pause_after(&error)?),
    }
}

async fn read_queue(clients: &Clients, batches: &mpsc::Sender<Batch>) {
    let Some(queue) = clients.settings.queue.as_ref().filter(|_| !clients.inventory.settings.now().dry_run) else {
        return;
    };
    let read = |Message { receipt, body }| {
        let notices = message::parse(&body).inspect_err(|error| debug!(%error, "a message in the queue is malformed"));
        Delivery { receipt: Some(receipt), notices: notices.ok() }
    };
    loop {
        let answer = clients.departures.receive(queue).await;
        clients.health.note_aws(Operation::ReceiveMessages, &answer);
        match answer {
            Err(error) => sleep(pause_after(&error).unwrap_or(RECEIVE_AGAIN_AFTER)).await,
            Ok(batch) if batch.items.is_empty() => sleep(AFTER_AN_EMPTY_ANSWER).await,
            Ok(Dated { answered, items }) => {
                let _ = batches.send(Batch { answered, deliveries: items.into_iter().map(read).collect() }).await;
            }
        }
    }
}

/// The spot instances that are left in groups which have stopped buying spot. No more can come, so one look will do.
#[derive(Default)]
struct SpotLeftovers {
    ids: HashSet<InstanceId>,
    looked_into: HashSet<GroupName>,
    not_before: Option<Instant>,
}

impl SpotLeftovers {
    async fn follow(&mut self, clients: &Clients, groups: &[Arc<GroupView>]) {
        let on_demand = || groups.iter().filter(|view| !view.buys_spot());
        let is_new = |view: &GroupView| !self.looked_into.contains(view.name()) && view.group.live().next().is_some();
        if on_demand().any(|view| is_new(view)) {
            if self.not_before.is_some_and(|time| Instant::now() < time) {
                return;
            }
            // A fleet that has never bought spot need not allow the call, so a failure is no finding.
            match clients.cloud.forecasts.spot_instances().await {
                Ok(ids) => self.ids = ids.into_iter().collect(),
                Err(error) => {
                    return self.not_before = Some(Instant::now() + pause_after(&error).unwrap_or(EVENTS_EVERY));
                }
            }
        }
        self.looked_into = on_demand().map(|view| view.group.name.clone()).collect();
    }
}
