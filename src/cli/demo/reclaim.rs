//! The demo's last scene: AWS takes a spot instance back.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::{POLL_EVERY, Text, print, section};
use crate::{
    drain::{self, Drainer, Hands},
    fleet::{cloud::MAX_LAG, decision::Decision},
    inventory::Inventory,
    scaler::Scaler,
    sim::{
        Sim,
        cluster::{SimCluster, SimPod},
    },
};

const LONGEST_SCENE: Duration = Duration::from_mins(1);

pub struct Reclaim {
    sim: Arc<Sim>,
    cluster: Arc<SimCluster>,
    inventory: Inventory,
    started: Instant,
    _running: (Drainer, AbortOnDropHandle<()>),
}

impl Reclaim {
    /// Starts draining now, so that the scenes before this one count towards its wait.
    pub fn prepare(sim: Arc<Sim>, inventory: Inventory, scaler: Arc<Scaler>) -> Self {
        let cluster = Arc::<SimCluster>::default();
        let hands = Hands { cluster: cluster.clone(), forecasts: sim.clone(), departures: sim.clone(), scaler };
        let settings = drain::Settings { queue: Some("simulated".into()), ..drain::Settings::default() };
        let drainer = Drainer::start(settings, hands, &inventory, Arc::default());
        let (aws, nodes, groups) = (Arc::clone(&sim), Arc::clone(&cluster), Arc::clone(&inventory.groups));
        let watch = tokio::spawn(async move {
            loop {
                groups.set_nodes(&nodes.follow(&aws).unwrap_or_default(), true);
                sleep(POLL_EVERY).await;
            }
        });
        Self { sim, cluster, inventory, started: Instant::now(), _running: (drainer, AbortOnDropHandle::new(watch)) }
    }

    pub async fn play(&self, group: &str) -> anyhow::Result<()> {
        print(&Text::lines(["", "A new process waits 10 s before it resizes a group by itself..."]))?;
        sleep_until(self.started + MAX_LAG).await;
        let view = self.inventory.groups.get(group).context("the spot group is missing")?;
        let victim = view.group.live().next().context("the spot group is empty")?.id.clone();
        self.cluster.state().nodes.entry(victim.clone()).or_default().pods.push(SimPod::named("jobs/encoder"));
        let (mut journal, began) = (self.inventory.journal.follow(), Instant::now());
        self.sim.world().announce(group, |found, clock| found.reclaim(&victim, clock));
        section(&format!("AWS reclaims a busy spot node of {group}"), Text::line(&format!("instance: {victim}")))?;

        let follow = async {
            while let Some(entry) = journal.next().await {
                let (line, is_last) = match &entry.decision {
                    Decision::Drain(progress) => (progress.step.to_string(), false),
                    Decision::Wrote { write, .. } => {
                        let line = format!("size {} -> {}: {}", write.from, write.to, write.reason.text());
                        (line, write.instance() == Some(&victim))
                    }
                    _ => continue,
                };
                print(&Text::line(&format!("  {:4.1} s  {line}", began.elapsed().as_secs_f64())))?;
                if is_last {
                    break;
                }
            }
            anyhow::Ok(())
        };
        timeout(LONGEST_SCENE, follow).await.context("the node was not drained in time")?
    }
}
