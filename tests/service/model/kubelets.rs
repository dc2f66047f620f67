//! Stands in for the Node watch: each instance gets a Node some time after it is in service.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use asg_provider::testkit::model::group::{InstanceId, Lifecycle};
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::diary::GROUP;
use crate::harness::{Harness, node, seconds};

pub const BOOT: Duration = Duration::from_secs(25);

#[derive(Default)]
pub struct Kubelets {
    /// When each instance's Node is ready.
    ready: Arc<parking_lot::Mutex<HashMap<InstanceId, Instant>>>,
    is_out_of_sync: Arc<AtomicBool>,
    watch: Option<AbortOnDropHandle<()>>,
}

impl Kubelets {
    pub fn set_in_sync(&self, is_in_sync: bool) {
        self.is_out_of_sync.store(!is_in_sync, Ordering::Relaxed);
    }

    /// The instances that run when this is first called have their Nodes already.
    pub fn report_to(&mut self, service: &Harness) {
        let (sim, groups) = (Arc::clone(&service.sim), Arc::clone(&service.inventory.groups));
        let (ready, is_out_of_sync) = (Arc::clone(&self.ready), Arc::clone(&self.is_out_of_sync));
        let mut boot = if self.watch.is_some() { BOOT } else { Duration::ZERO };
        self.watch = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            loop {
                let (now, truth) = (Instant::now(), sim.world().current(GROUP).unwrap().now.group.clone());
                let nodes = truth.instances.into_iter().filter(|instance| instance.state != Lifecycle::Pending).map(
                    |instance| {
                        let ready_at = *ready.lock().entry(instance.id.clone()).or_insert(now + boot);
                        (instance.id, Arc::new(node(now < ready_at)))
                    },
                );
                groups.set_nodes(&nodes.collect(), !is_out_of_sync.load(Ordering::Relaxed));
                boot = BOOT;
                sleep(seconds(1)).await;
            }
        })));
    }
}
