//! The three moves, and what they leave alone.

use asg_provider::testkit::{
    capabilities::rbac::PRIORITIES_CONFIG_MAP,
    model::{cloud_error::ErrorKind, group::Group, hardware::Nodegroup, operation::Operation},
    sim::{
        faults::Fault,
        kubernetes::{Happening, SimPod, SimWorkload},
    },
};
use serde_json::json;

use super::scene::{CHEAPER, ON_DEMAND_ONLY, SIZES, app, pool, priced};
use crate::{
    draining::stage::{Stage, annotation, pass},
    support::fleet::{fixture, group, mixed, provider_id, split, tagged},
};

fn in_three_zones(group: Group) -> Group {
    Group { zones: ["a", "b", "c"].map(|letter| format!("us-east-1{letter}")).into(), ..group }
}

fn set_priorities(stage: &Stage, yaml: &str) {
    let config_map = json!({"metadata": {"name": PRIORITIES_CONFIG_MAP}, "data": {"priorities": yaml}});
    stage.cluster.state().set_config_map(serde_json::from_value(config_map).unwrap());
}

#[tokio::test(start_paused = true)]
async fn an_on_demand_node_goes_back_to_spot_only_once_the_new_one_takes_pods() {
    let stage = Stage::with_twins(CHEAPER).await;
    let replica = stage.start().await;
    stage.until(200, |stage| stage.cluster.state().nodes().count() == 2).await;
    let new = stage.pool("xlarge-spot").instances[0].id.clone();
    let told = replica.service.group_for_node(&new, &format!("aws:///us-east-1a/{new}")).await.unwrap();
    assert!(told.debug.contains("min:move") && told.min_size == replica.service.target("xlarge-spot").await.unwrap());

    stage.until_the_fleet_is("xlarge-spot", &replica, 200).await;
    let log = stage.cluster.state().log.clone();
    let joined = log.iter().position(|(_, each)| matches!(each, Happening::Ready(node) if **node == *new));
    let closed = log.iter().position(|(_, each)| matches!(each, Happening::Patched(node) if node.spec.unschedulable));
    assert!(joined.unwrap() < closed.unwrap());
    assert_eq!((stage.evictions(), stage.fewest_ready("app"), stage.pool("xlarge").desired), (3, 2, 0));
    stage.assert_at_rest().await;
    let told = replica.service.group_for_node(&new, &format!("aws:///us-east-1a/{new}")).await.unwrap();
    assert_eq!(told.min_size, 0);
}

#[tokio::test(start_paused = true)]
async fn one_small_pod_no_longer_keeps_a_large_node() {
    let groups = SIZES.map(|size| pool(size, u32::from(size == "4xlarge")));
    let stage = Stage::with_pods(priced(groups), CHEAPER, &[("app", app(1, 200))]).await;
    stage.until_the_fleet_is("large", &stage.start().await, 200).await;
    assert_eq!((stage.raises(), stage.evictions()), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn several_nodes_become_fewer_within_a_budget_of_one_and_each_pod_moves_once() {
    let stage =
        Stage::with_pods(priced([pool("large", 3), pool("xlarge", 0)]), CHEAPER, &[("app", app(3, 1_100))]).await;
    let replica = stage.start().await;
    let is_done = |stage: &Stage| {
        let in_service = stage.pool("large");
        let closed = stage.cluster.state().nodes().filter(|node| node.spec.unschedulable).collect::<Vec<_>>();
        assert!(
            closed.iter().filter(|node| in_service.live_instance(node.instance_id().unwrap()).is_some()).count() <= 1
        );
        stage.fleet() == "xlarge"
    };
    stage.until(400, is_done).await;
    assert_eq!((stage.raises(), stage.evictions(), replica.steps("MoveUndone")), (1, 3, 0));
    stage.assert_at_rest().await;
}

#[tokio::test(start_paused = true)]
async fn pods_that_fit_in_free_room_need_no_launch() {
    let stage = Stage::with_pods(priced([pool("xlarge", 3)]), CHEAPER, &[("app", app(6, 1_200))]).await;
    stage.until_the_fleet_is("xlarge xlarge", &stage.start().await, 200).await;
    assert_eq!((stage.raises(), stage.evictions()), (0, 2));
    stage.assert_at_rest().await;
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_needs_on_demand_keeps_only_a_small_node_of_it() {
    let groups = [pool("large", 0), pool("4xlarge", 1), pool("4xlarge-spot", 0)];
    let pods = [("app", app(14, 1_000)), ("db", SimWorkload { selects: ON_DEMAND_ONLY, ..app(1, 500) })];
    let stage = Stage::with_pods(priced(groups), CHEAPER, &pods).await;
    stage.until_the_fleet_is("4xlarge-spot large", &stage.start().await, 400).await;
    assert_eq!(stage.evictions(), 15);
}

#[tokio::test(start_paused = true)]
async fn spot_goes_to_a_smaller_spot_node_and_never_to_one_that_only_costs_less() {
    let config = "defaults: {replace: {cheaper: true, settle: 30s}}\ngroups: {xlarge-spot: {price: 0.15}}";
    let bargain = Group { name: "bargain".into(), ..pool("xlarge-spot", 0) };
    let groups = [pool("xlarge-spot", 1), bargain, pool("large-spot", 0)];
    let stage = Stage::with_pods(priced(groups), config, &[("app", app(3, 1_200))]).await;
    let replica = stage.start().await;
    stage.assert_at_rest().await;
    stage.scale("app", 1);
    stage.until_the_fleet_is("large-spot", &replica, 200).await;
}

#[tokio::test(start_paused = true)]
async fn a_pod_goes_to_another_architecture_only_if_it_selects_that() {
    let either = json!({"key": "kubernetes.io/arch", "operator": "In", "values": ["amd64", "arm64"]});
    let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{"matchExpressions": [either]}]}});
    let arm = mixed(group("arm-spot", 0, 0), &[("m6g.xlarge", None)], 0);
    let groups = fixture([pool("xlarge", 1), Group { max: 5, ..arm }]);
    let stage = Stage::with_pods(groups, CHEAPER, &[("app", app(1, 3_000))]).await;
    let replica = stage.start().await;
    pass(300).await;
    replica.assert_waits_for("it does not select kubernetes.io/arch, so its image may not run on another");
    assert_eq!(stage.raises(), 0);
    stage.edit_pods("app", &json!({"spec": {"affinity": {"nodeAffinity": required}}}));
    stage.until_the_fleet_is("arm-spot", &replica, 200).await;
}

#[tokio::test(start_paused = true)]
async fn no_node_of_another_architecture_is_launched_where_a_pod_could_land_on_it_by_accident() {
    let either = json!({"key": "kubernetes.io/arch", "operator": "In", "values": ["amd64", "arm64"]});
    let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{"matchExpressions": [either]}]}});
    let arm = Group { max: 5, ..mixed(group("arm-spot", 0, 0), &[("m6g.xlarge", None)], 0) };
    let on_demand = |millicores| SimWorkload { selects: ON_DEMAND_ONLY, ..app(1, millicores) };
    let workloads = [("both", on_demand(3_000)), ("plain", on_demand(300)), ("rest", app(1, 3_000))];
    let stage = Stage::with_pods(fixture([pool("xlarge", 1), pool("xlarge-spot", 1), arm]), CHEAPER, &workloads).await;
    stage.sim.world().disturb("xlarge-spot", |group| group.now.group.max = 1);
    stage.edit_pods("", &json!({"spec": {"nodeSelector": null}}));
    stage.edit_pods("both", &json!({"spec": {"affinity": {"nodeAffinity": required}}}));
    let _replica = stage.start().await;
    pass(300).await;
    assert_eq!(stage.raises(), 0);
}

#[tokio::test(start_paused = true)]
async fn with_no_prices_spot_still_beats_its_twin() {
    let groups = [pool("xlarge", 1), pool("xlarge-spot", 0)];
    let stage = Stage::with_pods(fixture(groups), CHEAPER, &[("app", app(3, 1_200))]).await;
    stage.sim.faults().always(Operation::GetProducts.action(), Fault::Fail(ErrorKind::Denied));
    let replica = stage.start().await;
    assert_eq!(replica.only_move().dollars_a_month, None);
    stage.until_the_fleet_is("xlarge-spot", &replica, 200).await;
}

#[tokio::test(start_paused = true)]
async fn pods_go_only_to_groups_that_have_it_on_and_only_for_the_least_saving() {
    for (config, words) in [
        (
            "groups: {xlarge: {replace: {cheaper: true, settle: 30s}}}",
            Some("group xlarge-spot does not have cheaper on"),
        ),
        (
            "groups: {xlarge-spot: {replace: {cheaper: true, settle: 30s}}}",
            Some("group xlarge does not have cheaper on"),
        ),
        ("defaults: {replace: {cheaper: true, settle: 30s, minSaving: 70%}}", None),
    ] {
        let stage = Stage::with_twins(config).await;
        let replica = stage.start().await;
        pass(300).await;
        assert_eq!((replica.plan().pop().map(|row| row.waits_for).as_deref(), stage.raises()), (words, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn the_priority_expanders_order_is_respected() {
    let groups = || priced([pool("4xlarge", 1), pool("large", 0), pool("large-spot", 0)]);
    for (order, fleet) in [
        ("10: ['.*']\n50: ['^4xlarge$']", "4xlarge"),
        ("10: ['.*']\n50: ['^large$']", "large"),
        ("10: ['.*']", "large-spot"),
        ("10: ['(']", "4xlarge"),
    ] {
        let stage = Stage::with_pods(groups(), CHEAPER, &[("app", app(1, 200))]).await;
        set_priorities(&stage, order);
        let _replica = stage.start().await;
        pass(400).await;
        assert_eq!((stage.fleet(), stage.raises()), (fleet.to_owned(), usize::from(fleet != "4xlarge")), "{order}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_pod_with_a_volume_moves_to_its_own_zone_of_a_split_group_and_is_no_gamble_in_a_whole_one() {
    let pods = [("db", SimWorkload { zone: Some("us-east-1a".into()), ..app(1, 3_000) })];
    let whole = || in_three_zones(pool("xlarge-spot", 0));

    let stage = Stage::with_pods(priced([pool("xlarge", 1), whole()]), CHEAPER, &pods).await;
    let replica = stage.start().await;
    pass(300).await;
    replica.assert_waits_for("AWS chooses the zone in group xlarge-spot");
    assert_eq!(stage.raises(), 0);

    let stage = Stage::with_pods(priced([pool("xlarge", 1), split(whole())]), CHEAPER, &pods).await;
    stage.until_the_fleet_is("xlarge-spot", &stage.start().await, 200).await;
    assert_eq!(&*stage.pool("xlarge-spot").instances[0].zone, "us-east-1a");
}

#[tokio::test(start_paused = true)]
async fn nodes_with_volumes_in_every_zone_move_to_a_whole_group_whichever_zone_comes() {
    let mut old = in_three_zones(pool("xlarge", 3));
    old.suspended = vec!["AZRebalance".into()];
    for (member, zone) in old.instances.iter_mut().zip(&old.zones) {
        member.zone = zone.as_str().into();
    }
    let in_zone = |letter| SimWorkload { zone: Some(format!("us-east-1{letter}")), ..app(1, 3_000) };
    let pods = [("a", in_zone("a")), ("b", in_zone("b")), ("c", in_zone("c"))];
    let stage = Stage::with_pods(priced([old, in_three_zones(pool("xlarge-spot", 0))]), CHEAPER, &pods).await;
    stage.until_the_fleet_is("xlarge-spot xlarge-spot xlarge-spot", &stage.start().await, 600).await;
    assert_eq!(stage.evictions(), 3);
}

#[tokio::test(start_paused = true)]
async fn eks_managed_groups_take_part_but_not_during_an_update() {
    let of_eks = |group: Group| {
        let name = group.name.to_string();
        tagged(group, &[("eks:cluster-name", "prod"), ("eks:nodegroup-name", &name)])
    };
    let mut fleet = priced([pool("xlarge", 1), pool("xlarge-spot", 0)].map(of_eks));
    let nodegroup =
        |name: &str| Nodegroup { cluster: "prod".into(), name: name.into(), is_busy: true, ..Nodegroup::default() };
    fleet.nodegroups = ["xlarge", "xlarge-spot"].map(nodegroup).into();
    let stage = Stage::with_pods(fleet, CHEAPER, &[("app", app(3, 1_200))]).await;
    let replica = stage.start().await;
    pass(300).await;
    replica.assert_waits_for("EKS is updating");
    assert_eq!(stage.raises(), 0);

    stage.sim.catalog().nodegroups.iter_mut().for_each(|each| each.is_busy = false);
    stage.until_the_fleet_is("xlarge-spot", &replica, 800).await;
    assert_eq!(replica.service.look_up(&provider_id("xlarge", 0)).await, Ok(String::new()));
}

#[tokio::test(start_paused = true)]
async fn a_move_whose_new_node_has_got_anothers_pods_uses_the_others_room() {
    let groups = priced([pool("4xlarge", 1), pool("4xlarge-spot", 0), pool("2xlarge", 1), pool("2xlarge-spot", 0)]);
    let stage = Stage::with_pods(groups, CHEAPER, &[("app", app(19, 1_200))]).await;
    let (later, kept) = (stage.pool("2xlarge").instances[0].id.clone(), "karpenter.sh/do-not-disrupt");
    stage.cluster.state().edit_node(&later, &annotation(kept, "true"));
    let replica = stage.start().await;
    let allow = |most| stage.cluster.state().workloads.get_mut("app").unwrap().most_unavailable = Some(most);
    stage.until(200, |stage| stage.raises() == 1).await;
    pass(10).await;
    stage.cluster.state().edit_node(&later, &annotation(kept, "false"));
    stage.until(60, |stage| stage.raises() == 2).await;
    stage.until(200, |stage| stage.evictions() == 1).await;
    allow(0);
    pass(3).await;
    // As the scheduler does while that node's daemon sets start.
    let [from, to] = ["4xlarge-spot", "2xlarge-spot"].map(|name| stage.pool(name).instances[0].id.to_string());
    let is_moved =
        |pod: &&mut SimPod| pod.node() == from && pod.object.metadata.name.as_ref().unwrap().starts_with("app");
    stage.cluster.state().pods.iter_mut().find(is_moved).unwrap().object.spec.as_mut().unwrap().node_name = Some(to);
    pass(30).await;
    allow(1);
    stage.until_the_fleet_is("2xlarge-spot 4xlarge-spot", &replica, 600).await;
    assert_eq!((stage.raises(), stage.evictions(), replica.steps("MoveUndone")), (2, 19, 0));
}

#[tokio::test(start_paused = true)]
async fn no_node_is_launched_in_place_of_some_that_are_as_good() {
    let groups = priced([pool("2xlarge", 3), pool("xlarge", 1), pool("large", 2), pool("4xlarge", 0)]);
    let stage = Stage::with_pods(groups, CHEAPER, &[("app", app(30, 500))]).await;
    let _replica = stage.start().await;
    pass(600).await;
    assert_eq!((stage.raises(), stage.fleet(), stage.evictions()), (0, "2xlarge 2xlarge".to_owned(), 16));
}
