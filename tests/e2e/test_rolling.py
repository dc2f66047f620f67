"""Rolls, with the real scheduler and controllers, and an autoscaler that removes an idle node within seconds."""

import json

import pytest

from harness import objects
from harness.process import eventually
from harness.provider import command_line
from harness.roll_stage import BUDGET, NEVER_JOINS, THIRTY_NODES, OurStage
from harness.scraper import Scraper
from harness.workloads import BREAKS_PODS, workload

pytestmark = pytest.mark.scaling


def plan(stage):
    """Without the savings, which are shown for every fleet."""
    rows = json.loads(command_line("plan", f"--server=http://{stage.provider.http}", "--output=json"))
    return [row for row in rows if row["reason"] != "cheaper"]


def is_halted(stage):
    return stage.provider.metrics()['asg_provider_group_roll_halted{group="web"}']


def test_thirty_nodes_roll_within_every_budget_and_each_pod_moves_once(kube):
    with OurStage(kube, THIRTY_NODES) as stage:
        stage.deploy_the_fleet()
        sizes, workloads = stage.sizes(), stage.workloads
        stage.publish("ami-second")
        assert {row["differences"][0] for row in eventually(lambda: plan(stage), every=1)} == {
            "image ami-first, not ami-second"
        }
        stage.await_only("ami-second", 1200)
        assert stage.most_replaced == BUDGET
        assert (workloads.fewest["web"], workloads.fewest["api"], workloads.fewest["db"]) == (9, 9, 8)
        assert (list(workloads.moved.values()), workloads.killed, stage.aws.victims) == ([False] * 39, set(), [])
        assert (stage.sizes(), plan(stage), len(kube.events("CanaryPassed"))) == (sizes, [], 1)
        assert stage.provider.log("WARN") == stage.provider.log("ZoneRebalancing")


def test_an_image_that_never_joins_costs_no_node_and_no_eviction(kube):
    with OurStage(kube, {"web": 3}, joins_within="30s") as stage:
        stage.deploy_the_fleet()
        first = stage.aws.members()
        stage.publish(NEVER_JOINS)
        eventually(lambda: is_halted(stage) and stage.aws.members() == first and not stage.marked(), 180, every=1)
        with Scraper(kube, lambda: stage.provider.http) as scraper:
            scraper.pass_minutes(20)
            scraper.assert_fired(["RollHalted"])
        assert (stage.aws.members(), stage.aws.launches, stage.workloads.moved) == (first, 4, {})

        assert "never become a Node" in command_line("retry", "web", f"--kubeconfig={kube.provider_config}")
        eventually(lambda: stage.aws.launches == 5, 60, every=1)


def test_an_image_that_breaks_pods_costs_one_node_and_a_revert_heals_it(kube):
    with OurStage(kube, {"web": 3}) as stage:
        stage.deploy_the_fleet()
        first = stage.aws.members()
        stage.publish(BREAKS_PODS)
        eventually(lambda: is_halted(stage), 240, every=1)
        stage.await_only("ami-first", 120)
        assert (stage.aws.members(), stage.aws.launches, stage.workloads.fewest["web"]) == (first, 4, 2)

        # A scale-up still launches the bad image.
        kube.kubectl("scale", "deployment/web", "--namespace=default", "--replicas=4")
        eventually(lambda: stage.images()[BREAKS_PODS])
        stage.publish("ami-first")
        eventually(lambda: stage.workloads.ready["web"] == 4 and set(stage.images()) == {"ami-first"}, 300, every=1)
        assert not is_halted(stage) and all(member in stage.aws.members() for member in first)


def test_a_single_replica_stays_ready_and_a_kill_at_each_step_leaves_no_taint_and_no_second_replacement(kube):
    with OurStage(kube, {"web": 1}) as stage:
        # With one zone there is no other to launch in.
        stage.aws.zones = stage.aws.zones[:1]
        stage.workloads.deploy(workload("Deployment", "single", "1100m", 1), objects.budget("single", minAvailable=1))
        stage.start_rolling()
        stage.workloads.begin()
        stage.publish("ami-second")
        steps = (
            lambda: stage.marked(),
            lambda: stage.aws.launches == 2,
            lambda: stage.provider.log("cordoned the Node"),
            lambda: "restartedAt" in kube.kubectl("get", "deployments", "--namespace=default", "--output=json"),
            lambda: stage.provider.log("has held as the canary"),
            lambda: stage.provider.log("the Node is drained"),
        )
        for has_happened in steps:
            eventually(has_happened, 120, every=0.1)
            stage.provider.kill()
            stage.start_provider()
        eventually(lambda: stage.images() == {"ami-second": 1} and not stage.marked(), 120, every=1)
        assert (stage.workloads.fewest["single"], stage.aws.launches, stage.workloads.killed) == (1, 2, set())
