use asg_provider::testkit::sim::kubernetes::Call;
use jiff::SignedDuration;
use serde_json::json;

use super::stage::{HOOK, Stage, blocked, id, pass, spot};
use crate::harness::logged;

fn post(stage: &Stage, kind: &str, instance: &str, age_seconds: i64) {
    let time = stage.cluster.clock.now() - SignedDuration::from_secs(age_seconds);
    let detail = json!({"instance-id": instance, "state": "stopping"});
    stage
        .sim
        .queue()
        .post(json!({"source": "aws.ec2", "detail-type": kind, "time": time, "detail": detail}).to_string());
}

const WARNING: &str = "EC2 Spot Instance Interruption Warning";

#[tokio::test(start_paused = true)]
async fn foreign_repeated_stale_and_malformed_messages_are_deleted_and_leave_no_line() {
    let mut stage = Stage::of(spot(3)).with_hooks(&[HOOK]);
    stage.set_pods(0, [blocked("db")]);
    let replica = stage.start().await;
    post(&stage, WARNING, &id(0), 0);
    pass(5).await;
    let lines = logged("").len();
    for _ in 0..25 {
        post(&stage, WARNING, &id(0), 5);
        post(&stage, WARNING, &id(1), 121);
        post(&stage, WARNING, "i-0c0ffee0c0ffee001", 0);
        stage.sim.queue().post("{not json".into());
    }
    pass(5).await;
    let count = |outcome| replica.service.app.metrics.queue_messages.get_or_create(&[("outcome", outcome)]).get();
    assert_eq!(["taken", "repeated", "stale", "foreign", "malformed"].map(count), [1, 25, 25, 25, 25]);
    assert_eq!((stage.story().as_str(), stage.sim.queue().depth(), logged("").len()), ("close size=4", 0, lines));
}

#[tokio::test(start_paused = true)]
async fn a_message_stays_in_the_queue_until_its_notice_is_on_the_node() {
    let stage = Stage::of(spot(3));
    stage.cluster.state().fail(Call::PatchNode, 403);
    let _replica = stage.start().await;
    post(&stage, WARNING, &id(0), 0);
    pass(40).await;
    assert_eq!((stage.sim.queue().depth(), stage.group().desired, logged("WARN").len()), (1, 3, 1));
    stage.cluster.state().heal();
    pass(16).await;
    assert_eq!((stage.sim.queue().depth(), logged("ReplacementRequested").len()), (0, 1));
}

#[tokio::test(start_paused = true)]
async fn an_instance_that_is_going_down_loses_its_pods_at_once_and_opens_again_if_it_stays() {
    let mut stage = Stage::of(spot(3));
    let _replica = stage.start().await;
    post(&stage, "EC2 Instance State-change Notification", &id(0), 0);
    pass(2).await;
    assert_eq!(stage.story(), "close delete");
    pass(610).await;
    assert_eq!((stage.story().as_str(), stage.size()), ("close delete open", (3, 3)));
}
