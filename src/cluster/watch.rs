//! Follows the cluster's Nodes into the store, and says when it cannot.

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use kube::{
    ResourceExt,
    runtime::watcher::{self, Event},
};
use tokio::time::sleep;

use super::{
    announcer::code,
    api::{ApiServer, api_failing},
    initializer::Initializer,
    node::Node,
    store::Store,
};
use crate::inventory::Inventory;

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

pub struct NodeWatch {
    pub api: Arc<dyn ApiServer>,
    pub store: Arc<Store>,
    /// Hears of each Node at once, since a new one takes no pods until it is initialized.
    pub initializer: Arc<Initializer>,
    pub inventory: Arc<Inventory>,
}

impl NodeWatch {
    pub async fn run(self) {
        let mut events = self.api.watch_nodes();
        let mut pause: Option<Duration> = None;
        while let Some(event) = events.next().await {
            match event {
                Ok(event) => {
                    // A list that is about to fail begins with Init too.
                    if !matches!(event, Event::Init) && pause.is_some() {
                        pause = None;
                        self.report(None);
                        self.initializer.wake_resting();
                    }
                    self.take_in(event);
                }
                // The watcher lists again by itself.
                Err(watcher::Error::WatchError(status)) if status.code == 410 => sleep(FIRST_PAUSE).await,
                Err(error) => {
                    self.report(Some(&error));
                    let next = pause.map_or(FIRST_PAUSE, |last| LONGEST_PAUSE.min(last * 2));
                    pause = Some(next);
                    sleep(next).await;
                }
            }
        }
    }

    fn take_in(&self, event: Event<Node>) {
        match event {
            Event::Init => self.store.begin_listing(),
            Event::Apply(node) | Event::InitApply(node) => {
                let known = self.store.apply(&node);
                self.initializer.look_at(&known);
            }
            Event::InitDone => {
                self.store.end_listing();
                self.initializer.forget_absent();
            }
            Event::Delete(node) => {
                let name = node.name_any();
                self.store.remove(&name);
                self.initializer.forget(&name);
            }
        }
    }

    fn report(&self, error: Option<&watcher::Error>) {
        let finding = error.map(|error| api_failing(code::WATCH_FAILING, format!("Nodes cannot be watched: {error}")));
        self.inventory.notices.set(None, "watch", finding);
    }
}
