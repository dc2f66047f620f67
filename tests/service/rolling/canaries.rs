//! A new target costs at most one node until it has shown that it works.

use asg_provider::testkit::{
    capabilities::rbac::ROLLS_CONFIG_MAP,
    cluster::stored::Stored,
    model::{
        cloud_error::ErrorKind,
        group::{Group, MixedPolicy, Override},
        operation::Operation,
    },
    rolling::verdict::Verdicts,
    sim::{
        faults::Fault,
        kubernetes::{Call, Flaw, SimWorkload, ready_condition},
    },
};
use serde_json::json;

use super::scene::{OUTDATED, roomy, version_of, web};
use crate::{
    draining::stage::{GROUP, Replica, Stage, annotation, pass},
    harness::seconds,
    model::moments,
    support::fleet::{NO_CAPACITY, group, provider_id},
};

async fn rolling(members: u32, flaw: Option<Flaw>) -> (Stage, Replica) {
    let stage = Stage::with_a_policy(web(members), &OUTDATED.replace("30s", "30s, budget: 2")).await;
    let replica = stage.start().await;
    stage.publish("ami-2", flaw);
    (stage, replica)
}

fn is_halted(replica: &Replica) -> bool {
    replica.finding("RollHalted").is_some()
}

#[tokio::test(start_paused = true)]
async fn one_node_goes_first_and_then_the_budget_and_each_pod_moves_once() {
    let (mut stage, replica) = rolling(5, None).await;
    let mut most = [0, 0];
    let is_done = |stage: &Stage| {
        let (has_passed, spare) = (replica.steps("CanaryPassed") as usize, stage.size().0 - 5);
        most[has_passed] = most[has_passed].max(spare);
        stage.versions() == [(2, 5)].into()
    };
    stage.until(900, is_done).await;
    pass(30).await;
    assert_eq!((most, stage.launches(), stage.evictions_of("app"), stage.fewest_ready("app")), ([1, 2], 5, 5, 4));
    assert!(stage.size() == (5, 5) && stage.has_no_marks() && replica.plan().is_empty());
}

#[tokio::test(start_paused = true)]
async fn an_image_that_never_joins_costs_no_node_and_closes_the_group_until_a_revert() {
    let (mut stage, replica) = rolling(3, Some(Flaw::NeverJoins)).await;
    stage.until(400, |_| is_halted(&replica)).await;
    pass(600).await;
    assert_eq!(
        (stage.story().as_str(), stage.versions(), stage.has_no_marks()),
        ("size=4 remove", [(1, 3)].into(), true)
    );
    let row = replica.service.app.console().groups().remove(0);
    assert_eq!((row.state.as_str(), row.max, replica.gauge("asg_provider_group_roll_halted")), ("halted", 3, Some(1)));

    stage.publish("ami-1", None);
    stage.until(60, |_| !is_halted(&replica)).await;
    assert_eq!(replica.service.app.console().groups()[0].max, 13);
}

#[tokio::test(start_paused = true)]
async fn a_time_limit_that_is_over_before_the_launch_leaves_no_instance_behind() {
    let mut hasty = web(2);
    hasty.tags.values_mut().filter(|value| *value == "3m").for_each(|value| *value = "1s".into());
    let stage = Stage::with_a_policy(hasty, &OUTDATED.replace("30s", "3s")).await;
    stage.publish("ami-2", Some(Flaw::NeverJoins));
    let replica = stage.start().await;
    stage.until(200, |_| is_halted(&replica)).await;
    pass(120).await;
    assert_eq!((stage.size(), stage.versions()), ((2, 2), [(1, 2)].into()));
}

#[tokio::test(start_paused = true)]
async fn an_image_that_breaks_pods_costs_one_nodes_pods_which_come_back_and_the_halt_outlasts_a_restart() {
    let (mut stage, replica) = rolling(3, Some(Flaw::BreaksPods)).await;
    stage.until(400, |_| is_halted(&replica)).await;
    assert!(replica.finding("RollHalted").unwrap().contains("Deployment default/app has 2 ready pods, and had 3"));
    replica.kill().await;
    let replica = stage.start().await;
    stage.until_all_are(1, 3, 120).await;
    pass(600).await;
    assert_eq!((stage.launches(), stage.fewest_ready("app"), stage.ready("app"), stage.size()), (1, 2, 3, (3, 3)));
    assert!(is_halted(&replica) && replica.waits_for("halted"));
    let old = replica.service.group_for_node("old", &provider_id(GROUP, 0)).await.unwrap();
    assert_eq!(old.min_size, 3, "the autoscaler must keep the nodes that work");

    stage.publish("ami-3", None);
    stage.until_all_are(3, 3, 900).await;
}

#[tokio::test(start_paused = true)]
async fn a_revert_rolls_out_what_was_launched_from_the_bad_image() {
    let (stage, replica) = rolling(2, Some(Flaw::BreaksPods)).await;
    stage.until(400, |_| is_halted(&replica)).await;
    stage.until_all_are(1, 2, 120).await;
    replica.service.increase(GROUP, 1).await.unwrap();
    pass(60).await;
    stage.deploy("late", SimWorkload { replicas: 1, ..SimWorkload::default() });
    pass(10).await;
    assert_eq!(stage.ready("late"), 0);
    stage.publish("ami-1", None);
    stage.until(600, |stage| stage.versions() == [(1, 2), (3, 1)].into() && stage.ready("late") == 1).await;
}

#[tokio::test(start_paused = true)]
async fn an_image_that_breaks_a_daemon_set_costs_no_eviction_and_lifting_the_halt_tries_again() {
    let (mut stage, replica) = rolling(3, Some(Flaw::BreaksDaemons)).await;
    stage.until(400, |_| is_halted(&replica)).await;
    stage.until_all_are(1, 3, 120).await;
    assert_eq!((stage.evictions_of("app"), stage.launches()), (0, 1));

    stage.cluster.state().flaws.clear();
    let stored = Stored::<Verdicts>::read(&*stage.cluster).await.unwrap();
    let mut verdicts = stored.contents.clone();
    assert!(verdicts.lift("other").is_none() && verdicts.groups_with_a_halt().eq([GROUP]));
    verdicts.lift(GROUP).unwrap();
    stored.write(&*stage.cluster, &verdicts).await.unwrap();
    stage.until_all_are(2, 3, 900).await;
}

#[tokio::test(start_paused = true)]
async fn an_image_that_pods_cannot_be_scheduled_on_costs_no_eviction_unless_they_have_a_place_that_stays() {
    for has_a_place in [false, true] {
        let (stage, replica) = rolling(3, None).await;
        if has_a_place {
            let mut other = roomy(group("other", 1, 1));
            other.tags.insert("eks:nodegroup-name".into(), "other".into());
            stage.sim.world().add(other);
        }
        let taint = json!({"spec": {"taints": [{"key": "dedicated", "effect": "NoSchedule"}]}});
        for _ in 0..300 {
            for new in stage.group().live().filter(|member| version_of(member) == 2) {
                let mut cluster = stage.cluster.state();
                if !cluster.node(&new.id).is_null() && !cluster.node(&new.id).to_string().contains("dedicated") {
                    cluster.edit_node(&new.id, &taint);
                }
            }
            pass(1).await;
        }
        assert_eq!(stage.evictions_of("app") > 0, has_a_place);
        let halt = replica.finding("RollHalted");
        assert_eq!(halt.is_some_and(|halt| halt.contains("does not tolerate the taint dedicated")), !has_a_place);
        assert!(
            has_a_place || !format!("{:?}", stage.cluster.state().config_maps[ROLLS_CONFIG_MAP]).contains("images")
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_halt_holds_old_nodes_while_a_new_process_cannot_read_the_target() {
    for (is_an_alias, operation) in [(false, Operation::DescribeLaunchTemplates), (true, Operation::ResolveImage)] {
        let mut stage = Stage::with_a_policy(web(3), "defaults: {replace: {olderThan: 9h, settle: 30s}}").await;
        stage.sim.catalog().image_aliases.insert("resolve:ssm:/image".into(), "ami-2".into());
        stage.publish(if is_an_alias { "resolve:ssm:/image" } else { "ami-2" }, Some(Flaw::BreaksPods));
        stage.sim.catalog().launch_specs.iter_mut().for_each(|entry| entry.spec.id = "nodes".into());
        let replica = stage.start().await;
        stage.until(400, |_| is_halted(&replica)).await;
        stage.until_all_are(1, 3, 120).await;
        replica.kill().await;

        stage.sim.faults().always(operation.action(), Fault::Fail(ErrorKind::Throttled));
        let replica = stage.launch();
        pass(600).await;
        assert!(stage.launches() == 1 && replica.waits_for("is not known"), "{:?}", replica.plan());
    }
}

#[tokio::test(start_paused = true)]
async fn a_shortage_backs_off_and_does_not_halt() {
    let (stage, replica) = rolling(2, None).await;
    stage.in_aws(|group, _| group.failure = Some(NO_CAPACITY.into()));
    pass(900).await;
    assert!(!is_halted(&replica) && replica.finding("ReplacementHeld").is_some() && stage.closed().is_empty());
    stage.in_aws(|group, _| group.failure = None);
    stage.until(2_400, |stage| !stage.versions().contains_key(&1)).await;
}

#[tokio::test(start_paused = true)]
async fn groups_with_the_same_new_image_share_one_canary_and_its_verdict() {
    for (flaw, passes, halts) in [(Some(Flaw::BreaksDaemons), 0, 1), (None, 1, 0)] {
        let stage = Stage::with_a_policy(web(1), OUTDATED).await;
        stage.sim.world().add(roomy(group("other", 1, 1)));
        stage.deploy("more", SimWorkload { replicas: 4, ..SimWorkload::default() });
        pass(60).await;
        stage.deploy("rest", SimWorkload { replicas: 2, ..SimWorkload::default() });
        let replica = stage.start().await;
        stage.publish("ami-2", flaw);
        pass(900).await;
        assert_eq!([replica.steps("CanaryPassed"), replica.steps("CanaryFailed")], [passes, halts]);
        assert_eq!((replica.steps("ReplacementRequested"), replica.plan().len() as u64), (1 + passes, 2 * halts));
        assert!(replica.plan().iter().all(|row| row.waits_for.contains("halted")));
    }
}

#[tokio::test(start_paused = true)]
async fn a_target_that_changes_in_the_middle_needs_a_canary_of_its_own() {
    let (stage, replica) = rolling(6, None).await;
    stage.until(600, |stage| stage.versions().get(&1) == Some(&5)).await;
    stage.publish("ami-3", Some(Flaw::BreaksPods));
    let good = |stage: &Stage| stage.versions().range(..3).map(|(_, count)| count).sum::<u32>();
    stage.until(900, |stage| good(stage) < 6 || is_halted(&replica)).await;
    pass(300).await;
    assert!(good(&stage) >= 6 && stage.fewest_ready("app") == 5, "{:?}", stage.versions());
}

#[tokio::test(start_paused = true)]
async fn without_a_place_for_verdicts_or_a_way_to_judge_no_pod_is_evicted() {
    for call in [Call::GetConfigMap, Call::GetOwner] {
        let stage = Stage::with_a_policy(web(2), OUTDATED).await;
        stage.cluster.state().fail(call, 403);
        let replica = stage.start().await;
        stage.publish("ami-2", None);
        pass(600).await;
        assert!(stage.evictions_of("app") == 0 && replica.finding("KubernetesFailing").is_some(), "{call:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_kill_at_any_moment_leaves_no_mark_and_no_second_replacement() {
    for seconds in moments(20..260, 12) {
        let (mut stage, replica) = rolling(2, None).await;
        pass(seconds).await;
        replica.kill().await;
        let _next = stage.launch();
        stage.until_all_are(2, 2, 900).await;
        assert_eq!((stage.launches(), stage.evictions_of("app")), (2, 2), "killed after {seconds} s");
    }
}

#[tokio::test(start_paused = true)]
async fn the_pods_of_an_operator_fail_a_canary_too() {
    let stage = Stage::with_a_policy(web(3), OUTDATED).await;
    stage.cluster.state().workloads.remove("app");
    stage.cluster.state().pods.clear();
    stage.deploy("db", SimWorkload { replicas: 3, has_an_operator: true, ..SimWorkload::default() });
    pass(10).await;
    let replica = stage.start().await;
    stage.publish("ami-2", Some(Flaw::BreaksPods));
    stage.until(400, |_| is_halted(&replica)).await;
    stage.until_all_are(1, 3, 120).await;
    assert_eq!(stage.fewest_ready("db"), 2);
}

#[tokio::test(start_paused = true)]
async fn no_old_node_is_scaled_down_onto_a_canary_but_a_held_canary_does_not_keep_them_for_good() {
    let (stage, replica) = rolling(3, None).await;
    stage.cluster.state().workloads.get_mut("app").unwrap().most_unavailable = Some(0);
    let minimum = async || replica.service.group_for_node("old", &provider_id(GROUP, 1)).await.unwrap().min_size;
    stage.until(400, |stage| stage.closed().len() == 1).await;
    assert_eq!(minimum().await, 3);
    pass(3_600).await;
    assert!(minimum().await < 3 && !is_halted(&replica));
}

#[tokio::test(start_paused = true)]
async fn a_moment_of_being_unready_does_not_fail_a_canary_and_minutes_do() {
    let (stage, replica) = rolling(3, None).await;
    stage.cluster.state().workloads.get_mut("app").unwrap().most_unavailable = Some(0);
    pass(600).await;
    let canary = stage.group().instances[3].id.clone();
    let set_ready = |status| {
        let condition = ready_condition(status, stage.cluster.clock.now());
        stage.cluster.state().edit_node(&canary, &condition);
    };
    set_ready("False");
    pass(30).await;
    set_ready("True");
    pass(200).await;
    assert!(!is_halted(&replica) && stage.size() == (4, 4));
    // With another, that makes an outage, which is no excuse for a canary that has worked.
    stage.edit_node(1, &ready_condition("False", stage.cluster.clock.now()));
    set_ready("False");
    stage.until(200, |_| is_halted(&replica)).await;
}

#[tokio::test(start_paused = true)]
async fn a_canary_that_does_not_join_in_an_outage_closes_no_group() {
    let (stage, replica) = rolling(4, Some(Flaw::NeverJoins)).await;
    stage.until(200, |stage| stage.size() == (5, 5)).await;
    for number in 0..4 {
        stage.edit_node(number, &ready_condition("Unknown", stage.cluster.clock.now()));
    }
    pass(400).await;
    assert!(!is_halted(&replica) && stage.size() == (4, 4));
}

#[tokio::test(start_paused = true)]
async fn old_nodes_that_cannot_be_compared_get_a_canary() {
    let mut stage = Stage::with_a_policy(web(3), "defaults: {replace: {olderThan: 9h, settle: 30s, budget: 3}}").await;
    (0..3).for_each(|number| stage.set_source(number, "deleted", "1"));
    stage.publish("ami-2", Some(Flaw::BreaksPods));
    let replica = stage.start().await;
    stage.until(400, |_| is_halted(&replica)).await;
    stage.until_all_are(1, 3, 120).await;
    assert_eq!((stage.launches(), stage.ready("app")), (1, 3));
}

#[tokio::test(start_paused = true)]
async fn a_stale_launch_halts_its_own_group_alone() {
    let (stage, replica) = rolling(2, None).await;
    stage.until(200, |stage| stage.size() == (3, 3)).await;
    stage.set_source(2, "nodes", "1");
    stage.until(200, |_| is_halted(&replica)).await;
    let stored = format!("{:?}", stage.cluster.state().config_maps[ROLLS_CONFIG_MAP]);
    assert!(stored.contains("outdated itself") && !stored.contains("images"), "{stored}");
}

#[tokio::test(start_paused = true)]
async fn a_stale_launch_for_a_current_node_backs_off() {
    let mut stage = Stage::with_a_policy(web(1), "defaults: {replace: {}}").await;
    stage.publish("ami-2", None);
    stage.set_source(0, "nodes", "2");
    let replica = stage.start().await;
    stage.edit_node(0, &annotation("asg-provider/replace", "true"));
    stage.until(200, |stage| stage.size() == (2, 2)).await;
    stage.set_source(1, "nodes", "1");
    pass(240).await;
    assert_eq!((stage.launches(), stage.evictions_of("app")), (1, 0));
    assert!(replica.finding("ReplacementHeld").unwrap().contains("outdated itself"));
}

#[tokio::test(start_paused = true)]
async fn a_raise_whose_answer_died_with_the_process_is_not_repeated_although_the_group_was_lowered() {
    let (mut stage, replica) = rolling(2, None).await;
    stage.sim.faults().once("SetDesiredCapacity", Fault::DelayReply(seconds(60)));
    stage.until(200, |stage| stage.size() == (3, 3)).await;
    replica.kill().await;
    stage.in_aws(|group, _| {
        group.now.group.instances.remove(1);
        group.now.group.desired -= 1;
    });
    let _next = stage.launch();
    stage.until_all_are(2, 1, 900).await;
    assert_eq!(stage.launches(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_new_node_is_kept_while_another_replacement_waits_for_its_pods() {
    let (stage, replica) = rolling(3, None).await;
    let minimum_of_the_first = async || {
        let first = stage.group().live().find(|member| version_of(member) == 2).cloned().unwrap();
        let provider_id = format!("aws:///{}/{}", first.zone, first.id);
        replica.service.group_for_node("new", &provider_id).await.unwrap().min_size
    };
    stage.until(600, |stage| stage.versions()[&1] == 2 && !stage.closed().is_empty()).await;
    assert!(minimum_of_the_first().await >= 3);
    stage.until_all_are(2, 3, 600).await;
    pass(5).await;
    assert!(minimum_of_the_first().await < 3);
}

#[tokio::test(start_paused = true)]
async fn with_several_images_no_canary_speaks_for_the_next() {
    let of_type = |name: &str| Override { instance_type: Some(name.into()), ..Override::default() };
    let overrides = vec![of_type("m5.large"), Override { image: Some("ami-other".into()), ..of_type("m5a.large") }];
    let group = Group { mix: Some(MixedPolicy { overrides, ..MixedPolicy::default() }), ..web(3) };
    let stage = Stage::with_a_policy(group, &OUTDATED.replace("30s", "30s, budget: 2")).await;
    let replica = stage.start().await;
    stage.publish("ami-2", None);
    let is_done = |stage: &Stage| {
        assert!(stage.size().0 <= 4);
        stage.versions() == [(2, 3)].into()
    };
    stage.until(900, is_done).await;
    assert_eq!(replica.steps("CanaryPassed"), 0);
}
