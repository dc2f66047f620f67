//! Ways in which a simulated call can go wrong. Only the tests have them.

use std::{collections::BTreeMap, time::Duration};

use parking_lot::MutexGuard;
use tokio::time::Instant;

use super::{
    Shown, Sim,
    conditions::{Bucket, up_to},
    pause,
};
use crate::model::{cloud_error::ErrorKind, operation::Operation};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The call fails, and has no effect.
    Fail(ErrorKind),
    /// The call has its effect, and the caller gets an error.
    LoseReply,
    /// The call has its effect only after this long.
    Stall(Duration),
    /// The call has its effect at once, and its answer takes this long.
    DelayReply(Duration),
    /// A read shows the state of this long ago.
    Lag(Duration),
    /// A read finds nothing.
    Empty,
    /// Just before the call, AWS launches whatever is missing.
    LaunchSlipsIn,
}

#[derive(Debug, Default)]
pub struct Faults {
    once: Vec<(&'static str, Fault)>,
    always: BTreeMap<String, Fault>,
    calls: BTreeMap<&'static str, u64>,
}

impl Faults {
    /// For the next call of `operation` that has no fault queued yet.
    pub fn once(&mut self, operation: &'static str, fault: Fault) {
        self.once.push((operation, fault));
    }

    pub fn always(&mut self, operation: &str, fault: Fault) {
        self.always.insert(operation.to_owned(), fault);
    }

    pub fn clear(&mut self) {
        self.once.clear();
        self.always.clear();
    }

    pub fn queued(&self) -> usize {
        self.once.len()
    }

    fn take(&mut self, operation: &str) -> Option<Fault> {
        match self.once.iter().position(|(queued, _)| *queued == operation) {
            Some(position) => Some(self.once.remove(position).1),
            None => self.always.get(operation).copied(),
        }
    }
}

impl Sim {
    pub fn faults(&self) -> MutexGuard<'_, Faults> {
        self.faults.lock()
    }

    /// How often each operation has been called.
    pub fn calls(&self) -> BTreeMap<&'static str, u64> {
        self.faults().calls.clone()
    }

    /// Runs `act` as the conditions and the next fault for `operation` allow.
    pub(super) async fn call_with_faults<T>(
        &self,
        operation: Operation,
        act: impl FnOnce(Shown) -> Result<T, (ErrorKind, String)>,
    ) -> Result<T, (ErrorKind, String)> {
        *self.faults().calls.entry(operation.action()).or_default() += 1;
        let fault = self.faults().take(operation.action());
        let injected = |kind| (kind, format!("simulated failure ({kind:?})"));
        let (there, back, most_lag) = {
            let conditions = &self.world().conditions;
            (conditions.one_way(), conditions.one_way(), conditions.lag)
        };
        pause(there + if let Some(Fault::Stall(time)) = fault { time } else { Duration::ZERO }).await;

        let has_a_token = self.world().conditions.bucket.as_mut().is_none_or(Bucket::take);
        let answer = match fault {
            _ if !has_a_token => Err((ErrorKind::Throttled, "Rate exceeded".to_owned())),
            Some(Fault::Fail(kind)) => Err(injected(kind)),
            Some(Fault::LoseReply) => act(Shown::up_to(most_lag)).and(Err(injected(ErrorKind::Unknown))),
            Some(Fault::Lag(time)) => act(Shown::behind(time, time)),
            Some(Fault::LaunchSlipsIn) => {
                self.world().launch_at_once();
                act(Shown::up_to(most_lag))
            }
            Some(Fault::Empty) => act(Shown { is_empty: true, ..Shown::up_to(most_lag) }),
            Some(Fault::Stall(_) | Fault::DelayReply(_)) | None => act(Shown::up_to(most_lag)),
        };
        pause(back + if let Some(Fault::DelayReply(time)) = fault { time } else { Duration::ZERO }).await;
        answer
    }
}

impl Shown {
    fn up_to(most: Duration) -> Self {
        let lag = up_to(most);
        Self::behind(if fastrand::u8(..4) == 0 { up_to(lag) } else { lag }, lag)
    }

    fn behind(size: Duration, instances: Duration) -> Self {
        let now = Instant::now();
        let [size, instances] = [size, instances].map(|lag| now.checked_sub(lag).unwrap_or(now));
        Self { size, instances, is_empty: false }
    }
}
