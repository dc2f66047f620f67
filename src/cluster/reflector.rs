//! Follows a list and its watch for good, whatever the kind of object.

use std::{pin::pin, time::Duration};

use futures::{
    Stream, StreamExt,
    stream::{self, BoxStream},
};
use kube::runtime::{
    WatchStreamExt,
    watcher::{self, Event},
};
use tokio::time::{sleep, timeout};

use super::api::KubeError;

const FORBIDDEN: u16 = 403;
/// The API server no longer has the changes since our last one.
const EXPIRED: u16 = 410;
/// For each page. A watch may be quiet for any time.
const LIST_WITHIN: Duration = Duration::from_mins(1);
const RECOVER_WITHIN: Duration = Duration::from_secs(10);
const RELIST_AFTER: Duration = Duration::from_millis(250);

pub type Events<'a, K> = BoxStream<'a, watcher::Result<Event<K>>>;

/// `report` hears of each failure, and then with None of the recovery.
pub async fn follow<'a, K>(
    open: impl Fn() -> Events<'a, K>,
    take: impl Fn(Event<K>),
    report: impl Fn(Option<KubeError>),
) {
    let events = with_a_deadline(&open).filter_map(|event| absorb_relisting(event, &take));
    let (mut events, mut is_failing) = (pin!(events.default_backoff()), false);
    while let Some(event) = events.next().await {
        if std::mem::replace(&mut is_failing, event.is_err()) && event.is_ok() {
            report(None);
        }
        match event {
            Ok(event) => take(event),
            Err(error) => report(Some(failure_of(&error))),
        }
    }
}

/// A list that hangs becomes an error, and is begun anew. So does a watch that has failed and then says nothing, since
/// only an event shows that it has recovered.
fn with_a_deadline<'a, K>(open: &impl Fn() -> Events<'a, K>) -> impl Stream<Item = watcher::Result<Event<K>>> {
    stream::unfold((open(), Some(LIST_WITHIN)), move |(mut events, limit)| async move {
        let next = if let Some(limit) = limit { timeout(limit, events.next()).await } else { Ok(events.next().await) };
        let Ok(event) = next else {
            let cause = kube::Error::Service("the API server did not answer in time".into());
            return Some((Err(watcher::Error::InitialListFailed(cause)), (open(), Some(LIST_WITHIN))));
        };
        let limit = match event.as_ref()? {
            Ok(Event::Init | Event::InitApply(_)) => Some(LIST_WITHIN),
            Err(_) => Some(RECOVER_WITHIN),
            Ok(_) => None,
        };
        Some((event?, (events, limit)))
    })
}

/// Keeps from the back-off the two events that are neither success nor failure.
async fn absorb_relisting<K>(
    event: watcher::Result<Event<K>>,
    take: &impl Fn(Event<K>),
) -> Option<watcher::Result<Event<K>>> {
    match event {
        // A list that is about to fail begins with Init too, which would reset the back-off at every try.
        Ok(Event::Init) => {
            take(Event::Init);
            None
        }
        // The watcher lists again by itself. An outage often ends so, and has been waited out already.
        Err(watcher::Error::WatchError(status)) if status.code == EXPIRED => {
            sleep(RELIST_AFTER).await;
            None
        }
        other => Some(other),
    }
}

fn failure_of(error: &watcher::Error) -> KubeError {
    use watcher::Error::{InitialListFailed, WatchError, WatchStartFailed};
    match error {
        InitialListFailed(kube::Error::Api(status))
        | WatchStartFailed(kube::Error::Api(status))
        | WatchError(status)
            if status.code == FORBIDDEN =>
        {
            KubeError::Forbidden(status.message.clone())
        }
        other => KubeError::NoAnswer(other.to_string()),
    }
}
