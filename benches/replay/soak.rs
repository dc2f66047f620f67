//! Many clients for a long time, while groups churn and AWS throttles.

use std::{sync::Arc, time::Duration};

use asg_provider::testkit::{
    grpc::wire::{self, cloud_provider_client::CloudProviderClient, instance_status::InstanceState},
    sim::{Sim, fixture::Fixture, world::Record},
};
use tokio::{task::JoinHandle, time::sleep};
use tokio_util::sync::CancellationToken;
use tonic::transport::Channel;

use crate::{
    Workload,
    servers::{self, BACKGROUND, Subject},
    support::{
        fleet::{group, launch_entry},
        raw_client::RawClient,
    },
};

const CHURNING_GROUPS: usize = 16;
const BETWEEN_WRITES: Duration = Duration::from_millis(200);
const BETWEEN_A_CLIENTS_CALLS: Duration = Duration::from_millis(40);

/// Grows and shrinks groups of its own, so that every answer about the others stays known.
pub struct Churn(CancellationToken, JoinHandle<usize>);

impl Churn {
    pub fn add_groups(fleet: &mut Fixture) {
        fleet.launch_specs.push(launch_entry("nodes", "m5.large"));
        fleet.groups.extend((0..CHURNING_GROUPS).map(|number| group(&format!("churn{number}"), 2, 2)));
    }

    pub fn start(subject: &Subject) -> Self {
        let (stop, sim) = (CancellationToken::new(), Arc::clone(&subject.aws.as_ref().unwrap().sim));
        let (url, stopped) = (format!("http://{}", subject.served.as_ref().unwrap().address), stop.clone());
        let task = BACKGROUND.spawn(async move {
            let (mut client, mut writes) = (CloudProviderClient::connect(url).await.unwrap(), 0);
            while !stopped.is_cancelled() {
                writes += usize::from(
                    churn_once(&mut client, &sim, format!("churn{}", fastrand::usize(..CHURNING_GROUPS))).await,
                );
                sleep(BETWEEN_WRITES).await;
            }
            writes
        });
        Self(stop, task)
    }

    /// Returns how many writes succeeded. Panics if any answer was wrong.
    pub async fn stop(self) -> usize {
        self.0.cancel();
        self.1.await.unwrap()
    }
}

async fn churn_once(client: &mut CloudProviderClient<Channel>, sim: &Sim, id: String) -> bool {
    let listed =
        client.node_group_nodes(wire::NodeGroupNodesRequest { id: id.clone() }).await.unwrap().into_inner().instances;
    let mut running = listed
        .into_iter()
        .filter(|entry| entry.status.as_ref().unwrap().instance_state() == InstanceState::InstanceRunning);
    let desired = || sim.world().current(&id).unwrap().now.group.desired as i32;
    let before = desired();
    let (written, delta) = match running.next().filter(|_| before > 2) {
        Some(victim) => {
            let nodes = vec![wire::ExternalGrpcNode { provider_id: victim.id, ..Default::default() }];
            (
                client
                    .node_group_delete_nodes(wire::NodeGroupDeleteNodesRequest { id: id.clone(), nodes })
                    .await
                    .is_ok(),
                -1,
            )
        }
        None => (
            client
                .node_group_increase_size(wire::NodeGroupIncreaseSizeRequest { id: id.clone(), delta: 1 })
                .await
                .is_ok(),
            1,
        ),
    };
    let target = client
        .node_group_target_size(wire::NodeGroupTargetSizeRequest { id: id.clone() })
        .await
        .unwrap()
        .into_inner()
        .target_size;
    assert_eq!([desired(), target], [before + if written { delta } else { 0 }; 2], "{id}");
    (0..3).for_each(|_| sim.world().step(&id));
    assert!(!sim.world().log.drain(..).any(|record| matches!(record, Record::ScaledIn(..))));
    written
}

pub async fn run(mut workload: Workload, minutes: u32, clients: usize) {
    Churn::add_groups(&mut workload.fleet);
    let subject = servers::ours(&workload.fleet, &[]).await;
    subject.aws.as_ref().unwrap().knobs().throttle_every = Some(5);
    let (churn, stop, calls) = (Churn::start(&subject), CancellationToken::new(), &workload.calls);
    let address = &subject.served.as_ref().unwrap().address;

    let read = async |number: usize| {
        let (mut client, mut tally) = (RawClient::connect(address).await.unwrap(), [0_u64; 3]);
        for (sent, call) in
            calls.iter().cycle().skip(number * calls.len() / clients).enumerate().take_while(|_| !stop.is_cancelled())
        {
            // A paced loop is so long that the service would take us for a standby autoscaler.
            let call = if sent % 250 == 0 { &calls[0] } else { call };
            tally[client
                .call(&call.request)
                .await
                .map_or(2, |answer| usize::from(!call.expected.is_met_by(&answer)))] += 1;
            sleep(BETWEEN_A_CLIENTS_CALLS).await;
        }
        tally
    };
    let watch = async {
        for minute in 1..=minutes {
            sleep(Duration::from_mins(1)).await;
            println!("minute {minute}: RSS {:.1} MiB", subject.memory_mib("VmRSS").unwrap_or(f64::NAN));
        }
        stop.cancel();
    };
    let (tallies, ()) = tokio::join!(futures::future::join_all((0..clients).map(read)), watch);
    let [right, wrong, failed] = [0, 1, 2].map(|kind| tallies.iter().map(|tally| tally[kind]).sum::<u64>());
    println!(
        "reads: {right} right, {wrong} wrong, {failed} failed; {} writes; {} AWS calls",
        churn.stop().await,
        subject.aws_calls().unwrap()
    );
    assert_eq!((wrong, failed), (0, 0));
}
