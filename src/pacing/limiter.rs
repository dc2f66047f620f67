//! A rate for each AWS service, which falls when AWS throttles and recovers after.
//!
//! All services share one line: no call goes while a more urgent one waits, whichever service that is for.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};

use crate::{model::operation::Service, ports::cloud::Urgency};

/// Calls a second. The highest is EC2's published figure; Auto Scaling has none.
const HIGHEST_RATE: f64 = 20.0;
/// A throttle halves the rate, down to this.
const LOWEST_RATE: f64 = 2.0;
/// The rate then climbs by one call a second every 2 s.
const RECOVERY_PER_SECOND: f64 = 0.5;
/// A bucket holds this many seconds of calls, and polls and loads leave one second's worth in it.
const BURST_SECONDS: f64 = 5.0;
/// After a throttle, less urgent calls leave AWS's bucket to the retry for this long.
const GIVE_WAY_FOR: Duration = Duration::from_secs(1);

/// Lower goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Write,
    Guard,
    ForWrite,
    Listing,
    Background,
}

type Ticket = (Rank, u64, Service);

#[derive(Default)]
pub struct Limiter {
    state: Mutex<State>,
    line_moved: Notify,
}

#[derive(Default)]
struct State {
    buckets: BTreeMap<Service, Bucket>,
    line: BTreeSet<Ticket>,
    tickets: u64,
    held_until: BTreeMap<Rank, Instant>,
}

struct Bucket {
    rate: f64,
    tokens: f64,
    filled: Instant,
    slowed: Option<Instant>,
}

enum Admission {
    Now,
    At(Instant),
    BehindOthers,
}

/// Leaves the line when dropped, so a call that is cancelled holds up no other.
struct Place<'a>(&'a Limiter, Ticket);

impl Limiter {
    pub async fn acquire(&self, service: Service, urgency: Urgency) {
        let place = Place(self, self.state.lock().join(service, Rank::of(urgency)));
        loop {
            let line_moved = self.line_moved.notified();
            let admission = self.state.lock().admit(place.1);
            match admission {
                Admission::Now => return,
                Admission::At(time) => drop(timeout_at(time, line_moved).await),
                Admission::BehindOthers => line_moved.await,
            }
        }
    }

    /// AWS has throttled a call that went out at `sent`.
    pub fn note_throttled(&self, service: Service, urgency: Urgency, sent: Instant) {
        let (mut state, now) = (self.state.lock(), Instant::now());
        for rank in [Rank::Listing, Rank::Background].into_iter().filter(|rank| *rank > Rank::of(urgency)) {
            state.held_until.insert(rank, now + GIVE_WAY_FOR);
        }
        let bucket = state.bucket(service);
        bucket.tokens = 0.0;
        // Calls that were out together were throttled together, and are one reason to slow down.
        if bucket.slowed.is_none_or(|slowed| sent > slowed) {
            bucket.rate = LOWEST_RATE.max(bucket.rate / 2.0);
            bucket.slowed = Some(now);
        }
    }

    pub fn rate(&self, service: Service) -> f64 {
        self.state.lock().bucket(service).rate
    }
}

impl Rank {
    fn of(urgency: Urgency) -> Self {
        match urgency {
            Urgency::Write => Self::Write,
            Urgency::Guard => Self::Guard,
            Urgency::ForWrite => Self::ForWrite,
            Urgency::Listing => Self::Listing,
            Urgency::Poll | Urgency::Load => Self::Background,
        }
    }
}

impl State {
    fn join(&mut self, service: Service, rank: Rank) -> Ticket {
        self.tickets += 1;
        let ticket = (rank, self.tickets, service);
        self.line.insert(ticket);
        ticket
    }

    fn admit(&mut self, ticket: Ticket) -> Admission {
        let ((rank, _, service), now) = (ticket, Instant::now());
        if self.line.range(..ticket).any(|ahead| ahead.0 < rank || ahead.2 == service) {
            return Admission::BehindOthers;
        }
        if let Some(until) = self.held_until.get(&rank).filter(|until| now < **until) {
            return Admission::At(*until);
        }
        let bucket = self.bucket(service);
        let kept_for_others = if rank == Rank::Background { bucket.rate } else { 0.0 };
        let lacking = kept_for_others + 1.0 - bucket.tokens;
        if lacking > 0.0 {
            return Admission::At(now + Duration::from_secs_f64(lacking / bucket.rate).max(Duration::from_millis(1)));
        }
        bucket.tokens -= 1.0;
        Admission::Now
    }

    /// Brought up to date.
    fn bucket(&mut self, service: Service) -> &mut Bucket {
        let now = Instant::now();
        let full = Bucket { rate: HIGHEST_RATE, tokens: HIGHEST_RATE * BURST_SECONDS, filled: now, slowed: None };
        let bucket = self.buckets.entry(service).or_insert(full);
        let seconds = (now - bucket.filled).as_secs_f64();
        bucket.rate = HIGHEST_RATE.min(bucket.rate + seconds * RECOVERY_PER_SECOND);
        bucket.tokens = (bucket.rate * BURST_SECONDS).min(bucket.tokens + seconds * bucket.rate);
        bucket.filled = now;
        bucket
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.0.state.lock().line.remove(&self.1);
        self.0.line_moved.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn background_reads_are_held_to_the_rate_and_never_delay_a_write() {
        let (limiter, start) = (Limiter::default(), Instant::now());
        let reads = join_all((0..280).map(|_| limiter.acquire(Service::AutoScaling, Urgency::Load)));
        let write = async {
            sleep(Duration::from_secs(1)).await;
            limiter.acquire(Service::AutoScaling, Urgency::Write).await;
            start.elapsed()
        };
        let (_, write_done) = tokio::join!(reads, write);
        assert_eq!(write_done, Duration::from_secs(1));
        assert_eq!(start.elapsed().as_secs(), 10);
    }

    #[tokio::test(start_paused = true)]
    async fn a_burst_of_throttles_halves_that_services_rate_once_and_it_recovers() {
        let (limiter, sent) = (Limiter::default(), Instant::now());
        let rates = || [Service::Ec2, Service::AutoScaling].map(|service| limiter.rate(service) as u32);
        (0..5).for_each(|_| limiter.note_throttled(Service::Ec2, Urgency::Load, sent));
        assert_eq!(rates(), [10, 20]);
        for _ in 0..5 {
            sleep(Duration::from_millis(10)).await;
            limiter.note_throttled(Service::Ec2, Urgency::Load, Instant::now());
        }
        assert_eq!(rates(), [2, 20]);
        sleep(Duration::from_secs(36)).await;
        assert_eq!(rates(), [20, 20]);
    }

    #[tokio::test(start_paused = true)]
    async fn the_order_of_urgency_holds_across_services() {
        let (limiter, order) = (Limiter::default(), Mutex::new(Vec::new()));
        limiter.note_throttled(Service::AutoScaling, Urgency::Write, Instant::now());
        let call = async |service, urgency| {
            limiter.acquire(service, urgency).await;
            order.lock().push(urgency);
        };
        let writes = join_all((0..30).map(|_| call(Service::AutoScaling, Urgency::Write)));
        tokio::join!(call(Service::Ec2, Urgency::Load), call(Service::AutoScaling, Urgency::Listing), writes);
        assert_eq!(order.lock()[29..], [Urgency::Write, Urgency::Listing, Urgency::Load]);
    }
}
