use asg_provider::testkit::model::hardware::Nodegroup;
use serde_json::json;

use super::stage::{GROUP, HOOK, Stage, TEN_DAYS, blocked, pass, spot};
use crate::{harness::logged, support::fleet::tagged};

const EKSS_HOOK: &str = "Terminate-LC-Hook";

fn with_eks_tags() -> Stage {
    Stage::of(tagged(spot(3), &[("eks:cluster-name", "prod"), ("eks:nodegroup-name", GROUP)]))
}

fn managed() -> Stage {
    let stage = with_eks_tags();
    stage.sim.catalog().nodegroups.push(Nodegroup {
        cluster: "prod".into(),
        name: GROUP.into(),
        ..Nodegroup::default()
    });
    stage
}

#[tokio::test(start_paused = true)]
async fn a_managed_group_is_drained_for_a_reclaim_and_for_a_reboot() {
    let mut stage = managed();
    stage.schedule_reboot(0, TEN_DAYS);
    let _replica = stage.start().await;
    pass(100).await;
    stage.reclaim(1);
    pass(200).await;
    assert_eq!((stage.story().as_str(), stage.size()), ("size=4 close evict remove close size=4 evict remove", (3, 3)));
}

#[tokio::test(start_paused = true)]
async fn our_hook_is_completed_and_ekss_own_never_is() {
    let mut stage = managed().with_hooks(&[HOOK, EKSS_HOOK]);
    stage.drain.policy.hooks.push(EKSS_HOOK.into());
    let _replica = stage.start().await;
    stage.terminate(0);
    pass(200).await;
    assert_eq!(stage.story(), "close evict continue timeout");
}

#[tokio::test(start_paused = true)]
async fn an_update_gets_no_resize_of_ours_and_no_hook_is_held_through_it() {
    for is_told_by_a_taint in [false, true] {
        let mut stage = managed().with_hooks(&[HOOK]);
        let taint = json!({"key": "eks.amazonaws.com/nodegroup", "value": "unschedulable", "effect": "NoSchedule"});
        if is_told_by_a_taint {
            stage.edit_node(0, &json!({"spec": {"taints": [taint]}}));
        } else {
            stage.sim.catalog().nodegroups[0].is_busy = true;
        }
        stage.schedule(0, TEN_DAYS);
        stage.set_pods(1, [blocked("db")]);
        let _replica = stage.start().await;
        stage.terminate(1);
        pass(140).await;
        assert_eq!(stage.story(), "close continue");
        stage.reclaim(2);
        pass(100).await;
        assert_eq!(stage.story(), "close continue close evict");
    }
}

#[tokio::test(start_paused = true)]
async fn a_self_managed_group_with_ekss_tags_is_like_any_other() {
    let mut stage = with_eks_tags().with_hooks(&[HOOK]);
    let _replica = stage.start().await;
    stage.terminate(0);
    pass(60).await;
    assert_eq!((stage.story().as_str(), logged("WARN")), ("close evict continue", vec![]));
}
