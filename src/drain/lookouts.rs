//! Polls for reclaims and scheduled events. They run beside a queue too, whose notices are only best effort.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::{Room, desk::Desk, health::pause_after};
use crate::{
    fleet::{
        cloud::CloudResult,
        drain::{self, cloud::Dated, notice::Notice},
        hardware::Market,
        operation::Operation,
    },
    inventory::view::GroupView,
};

const RECLAIMS_EVERY: Duration = Duration::from_secs(5);
const EVENTS_EVERY: Duration = Duration::from_mins(1);

/// Never returns.
pub async fn run(room: &Room, desk: &Desk) {
    let forecasts = &room.hands.forecasts;
    let reclaims = Lookout { operation: Operation::DescribeSpotRequests, every: RECLAIMS_EVERY, concerns: buys_spot };
    let events = Lookout { operation: Operation::DescribeInstanceStatus, every: EVENTS_EVERY, concerns: |_| true };
    tokio::join!(
        reclaims.run(room, desk, || forecasts.reclaims()),
        events.run(room, desk, || forecasts.scheduled_events())
    );
}

pub fn buys_spot(view: &GroupView) -> bool {
    view.description.supply.markets.contains(&Market::Spot)
}

struct Lookout {
    operation: Operation,
    every: Duration,
    /// It calls only while such a group has members.
    concerns: fn(&GroupView) -> bool,
}

impl Lookout {
    async fn run<F: Future<Output = CloudResult<Dated<Notice>>>>(
        &self,
        room: &Room,
        desk: &Desk,
        read: impl Fn() -> F,
    ) {
        let is_at_risk = |view: &GroupView| {
            (self.concerns)(view) && view.group.live().next().is_some() && drain::left_to(&view.group).is_none()
        };
        loop {
            let (began, mut pause) = (Instant::now(), self.every);
            if room.groups.present().iter().any(|view| is_at_risk(view)) {
                let answer = read().await;
                room.health.note_aws(self.operation, &answer);
                match answer {
                    Ok(Dated { answered, items }) => {
                        for notice in &items {
                            desk.take(notice, answered);
                        }
                    }
                    Err(error) => pause = pause_after(&error, self.every),
                }
            }
            sleep_until(began + pause).await;
        }
    }
}
