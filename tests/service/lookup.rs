//! A missing or foreign node is an ordinary answer.

use asg_provider::testkit::{
    grpc::wire,
    model::{cloud_error::ErrorKind, group::Lifecycle},
    sim::{DESCRIBE_GROUPS, Sim, faults::Fault},
};
use tonic::Code;

use crate::{
    harness::{Harness, logged, seconds},
    support::fleet::{fixture, group, instance_id, provider_id},
};

const FARGATE: &str = "aws:///eu-west-1b/abc-def/fargate-ip-10-0-0-1.eu-west-1.compute.internal";

#[tokio::test(start_paused = true)]
async fn unmanaged_nodes_cost_no_call_and_no_log_line() {
    let mut untagged = group("untagged", 1, 1);
    untagged.tags.clear();
    let service = Harness::of([group("web", 1, 1), untagged]).await;
    let before = (service.sim.calls(), logged(""));

    let karpenter = (0..200).map(|number| provider_id("karpenter", number));
    let others = [
        FARGATE,
        "",
        "eks-hybrid:///us-east-1/prod/mi-1",
        "gce://p/z/n",
        "aws:///\n\u{0}",
        "aws:///placeholder/1/untagged",
    ];
    for id in karpenter.chain(others.map(String::from)).chain([provider_id("untagged", 0)]) {
        assert_eq!(service.look_up(&id).await, Ok(String::new()), "{id}");
    }
    assert_eq!((service.sim.calls(), logged("")), before);
}

#[tokio::test(start_paused = true)]
async fn an_instance_is_listed_as_its_real_node_spells_it() {
    let service = Harness::of([group("web", 1, 1)]).await;
    let (id, canonical) = (instance_id("web", 0), provider_id("web", 0));
    assert_eq!(service.ids("web").await, [canonical.as_str()]);

    for spelling in [id.clone(), format!("aws://zone/{id}"), format!("aws:////{id}")] {
        assert_eq!(service.look_up_named(&id, &spelling).await.unwrap(), "web");
        assert_eq!(service.ids("web").await, [spelling]);
    }
    // The autoscaler's stand-in for the instance, from its older list, must not change that back.
    assert_eq!(service.look_up_named(&canonical, &canonical).await.unwrap(), "web");
    service.change_in_aws("web", |group| group.max = 9);
    service.pass(20).await;
    assert_eq!(service.ids("web").await, [format!("aws:////{id}")]);

    let annotations = [("k8s.io/cluster-autoscaler/fake-node-reason".into(), "unregistered".into())].into();
    let stand_in =
        wire::ExternalGrpcNode { provider_id: canonical.clone(), name: canonical, annotations, ..Default::default() };
    service.within(30).delete_nodes("web", vec![stand_in]).await.unwrap();
    assert_eq!(service.effects(), [], "its Node was never drained");
}

#[tokio::test(start_paused = true)]
async fn answers_follow_aws_at_the_next_refresh() {
    let service = Harness::of([group("a", 2, 2), group("b", 0, 0)]).await;
    let (moved, standby, new) = (provider_id("a", 0), provider_id("a", 1), provider_id("c", 0));
    assert_eq!(service.look_up(&new).await.unwrap(), "");

    service.change_in_aws("b", |b| b.instances = group("a", 1, 1).instances);
    service.change_in_aws("a", |a| {
        a.instances.remove(0);
        a.instances[0].state = Lifecycle::Outside;
    });
    service.sim.world().add(group("c", 1, 1));
    service.pass(16).await;
    for (id, expected) in [(moved, "b"), (standby, ""), (new, "c")] {
        assert_eq!(service.look_up(&id).await.unwrap(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_placeholder_still_resolves_after_it_has_gone() {
    let name = "nodes.eu/example.com";
    let service = Harness::of([group(name, 1, 0)]).await;
    let placeholder = service.placeholders(name).await;
    service.aws_steps(name, 3);
    service.pass(3).await;
    assert_eq!(service.placeholders(name).await, [""; 0]);
    assert_eq!(service.look_up(&placeholder[0]).await.unwrap(), name);
    service.delete(name, &placeholder).await.unwrap();
    assert_eq!(service.effects(), []);
}

#[tokio::test(start_paused = true)]
async fn before_the_first_sync_only_what_could_be_ours_waits_and_is_unavailable() {
    let sim = Sim::new(fixture([group("web", 1, 1)]), None);
    sim.faults().always(DESCRIBE_GROUPS, Fault::Fail(ErrorKind::Unknown));
    let service = Harness::unsynced(&sim);
    let start = tokio::time::Instant::now();
    assert_eq!(service.look_up(FARGATE).await, Ok(String::new()));
    assert_eq!(start.elapsed(), seconds(0));
    assert_eq!(service.look_up(&provider_id("web", 0)).await, Err(Code::Unavailable));
    assert_eq!(service.refresh().await, Err(Code::Unavailable));
    assert_eq!(start.elapsed(), seconds(4));

    // The next try comes 5 s after the first one's retries, which take about a second.
    tokio::time::sleep(seconds(1)).await;
    sim.faults().clear();
    assert_eq!(
        service.look_up(&provider_id("web", 0)).await.unwrap(),
        "web",
        "a sync that comes during the wait is used"
    );
}
