//! The scale-in protection that we put on is recorded, and comes off when it should not be on.

use asg_provider::testkit::{
    cluster::stored::Stored,
    model::{cloud_error::ErrorKind, footprint::Footprint, group::Group},
    sim::{PROTECT, faults::Fault, kubernetes::Call},
};

use crate::{
    draining::stage::{GROUP, Replica, Stage, id},
    support::fleet::group,
};

/// Of three members, someone else has protected the first.
pub async fn protecting() -> (Stage, Replica) {
    let mut web = group(GROUP, 3, 3);
    web.instances[0].protected = true;
    let mut stage = Stage::of(web);
    (stage.settings.drains, stage.settings.protect_instances) = (false, true);
    let replica = stage.start().await;
    replica.service.pass(70).await;
    (stage, replica)
}

pub fn protected(stage: &Stage) -> Vec<bool> {
    stage.group().instances.iter().map(|member| member.protected).collect()
}

async fn without_the_flag(stage: &mut Stage, earlier: Replica) -> Replica {
    earlier.kill().await;
    stage.settings.protect_instances = false;
    stage.start().await
}

#[tokio::test(start_paused = true)]
async fn when_the_flag_goes_our_protection_comes_off_and_nobody_elses() {
    let (mut stage, first) = protecting().await;
    let recorded = Stored::<Footprint>::read(&*stage.cluster).await.unwrap().contents.of(GROUP).protected;
    assert_eq!((protected(&stage), recorded), (vec![true; 3], [id(1), id(2)].into()));

    without_the_flag(&mut stage, first).await.service.pass(30).await;
    assert_eq!(protected(&stage), [true, false, false]);
    assert!(Stored::<Footprint>::read(&*stage.cluster).await.unwrap().contents.0.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_record_that_someone_deletes_is_written_again() {
    let (stage, replica) = protecting().await;
    stage.cluster.state().config_maps.clear();
    replica.service.pass(70).await;
    assert_eq!(
        Stored::<Footprint>::read(&*stage.cluster).await.unwrap().contents.of(GROUP).protected,
        [id(1), id(2)].into()
    );
}

#[tokio::test(start_paused = true)]
async fn it_comes_off_once_it_would_block_the_group() {
    let (stage, replica) = protecting().await;
    replica.service.change_in_aws(GROUP, |web: &mut Group| web.capacity_rebalance = true);
    replica.service.pass(40).await;
    assert_eq!(protected(&stage), [true, false, false]);
}

#[tokio::test(start_paused = true)]
async fn it_stays_while_aws_would_end_a_busy_node_at_once() {
    let (mut stage, first) = protecting().await;
    first.service.change_in_aws(GROUP, |web| web.desired = 2);
    first.service.pass(200).await;
    first.service.change_in_aws(GROUP, |web| web.max_lifetime_seconds = 86_400);
    first.service.pass(100).await;
    without_the_flag(&mut stage, first).await.service.pass(120).await;
    assert_eq!(protected(&stage), [true; 3]);
}

#[tokio::test(start_paused = true)]
async fn protection_that_someone_has_put_on_anew_is_not_ours() {
    let (mut stage, first) = protecting().await;
    stage.sim.faults().always(PROTECT, Fault::Fail(ErrorKind::Denied));
    first.service.change_in_aws(GROUP, |web| web.instances[1].protected = false);
    first.service.pass(100).await;
    first.service.change_in_aws(GROUP, |web| web.instances[1].protected = true);
    stage.sim.faults().clear();
    without_the_flag(&mut stage, first).await.service.pass(30).await;
    assert_eq!(protected(&stage), [true, true, false]);
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_and_a_process_that_cannot_read_the_record_take_nothing_off() {
    for is_dry in [true, false] {
        let (mut stage, first) = protecting().await;
        stage.settings.dry_run = is_dry;
        if !is_dry {
            stage.cluster.state().fail(Call::GetConfigMap, 403);
        }
        let second = without_the_flag(&mut stage, first).await;
        second.service.pass(60).await;
        assert_eq!((protected(&stage), second.finding("FootprintNotStored").is_some()), (vec![true; 3], !is_dry));
    }
}
