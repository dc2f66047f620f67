//! A read that fails for a moment never makes half a template.

use asg_provider::testkit::{
    model::{
        cloud_error::ErrorKind,
        group::{Group, LaunchSource, Lifecycle},
        operation::Operation,
    },
    sim::{Sim, faults::Fault, fixture::Fixture},
    template::learned::Entry,
};

use crate::{
    harness::Harness,
    support::fleet::{fixture, group, in_three_zones, launch_entry, mixed, split},
};

const LAUNCH_TEMPLATES: &str = Operation::DescribeLaunchTemplates.action();
const ALIASES: &str = Operation::ResolveImage.action();
const ALIAS: &str = "resolve:ssm:/images/nodes";

/// A mixed group, whose types are known without its launch template. Only that has its taint.
fn tainted(desired: u32, running: u32) -> Fixture {
    let mut fixture = fixture([mixed(group("web", desired, running), &[("m5.large", None)], 100)]);
    fixture.launch_specs[0].spec.bootstrap.taints = vec!["ci:NoSchedule".into()];
    fixture
}

async fn failing(fixture: Fixture, operation: &str, kind: ErrorKind) -> Harness {
    let sim = Sim::new(fixture, None);
    sim.faults().always(operation, Fault::Fail(kind));
    let service = Harness::unsynced(&sim);
    service.pass(40).await;
    service
}

async fn heal(service: &Harness) {
    service.sim.faults().clear();
    service.pass(90).await;
}

async fn taints(service: &Harness) -> usize {
    service.template("web").await.unwrap().spec.unwrap().taints.len()
}

#[tokio::test(start_paused = true)]
async fn an_empty_group_is_left_out_until_it_is_read_and_a_denial_keeps_the_fallback() {
    for kind in [ErrorKind::Throttled, ErrorKind::Unknown, ErrorKind::Credentials] {
        let service = failing(tainted(0, 0), LAUNCH_TEMPLATES, kind).await;
        assert_eq!(service.names().await, [""; 0], "{kind:?}");
        heal(&service).await;
        assert_eq!((service.names().await, taints(&service).await), (vec!["web".into()], 1));
    }
    let denied = failing(tainted(0, 0), LAUNCH_TEMPLATES, ErrorKind::Denied).await;
    assert_eq!((denied.names().await, taints(&denied).await), (vec!["web".into()], 0));
}

#[tokio::test(start_paused = true)]
async fn a_group_that_empties_before_it_is_read_stops_growing_and_is_then_left_out() {
    let service = failing(tainted(1, 1), LAUNCH_TEMPLATES, ErrorKind::Throttled).await;
    assert_eq!(service.size("web").await, (0, 1, 10), "the autoscaler has a real Node to copy");
    service.change_in_aws("web", |web| web.instances[0].state = Lifecycle::Pending);
    service.pass(20).await;
    assert_eq!(service.size("web").await, (0, 1, 1));
    service.change_in_aws("web", |web| *web = Group { desired: 0, instances: Vec::new(), ..web.clone() });
    service.pass(40).await;
    assert_eq!(service.names().await, [""; 0]);
    heal(&service).await;
    assert_eq!((service.size("web").await, taints(&service).await), ((0, 0, 10), 1));
}

#[tokio::test(start_paused = true)]
async fn a_zone_with_no_node_to_copy_does_not_grow_on_half_a_template() {
    let mut fixture = tainted(0, 0);
    fixture.groups = vec![split(mixed(in_three_zones("web", [1, 0, 0]), &[("m5.large", None)], 100))];
    let service = failing(fixture, LAUNCH_TEMPLATES, ErrorKind::Throttled).await;
    assert_eq!((service.size("web:us-east-1a").await, service.size("web:us-east-1b").await), ((0, 1, 10), (0, 0, 0)));
    heal(&service).await;
    assert_eq!(service.size("web:us-east-1b").await, (0, 0, 9));
}

#[tokio::test(start_paused = true)]
async fn the_last_whole_template_is_served_until_a_new_version_is_read() {
    let (mut fixture, mut next) = (tainted(0, 0), launch_entry("nodes", "m5.large"));
    next.source = LaunchSource::Template { template: "nodes".into(), version: "2".into() };
    next.spec.bootstrap.taints = vec!["ci:NoSchedule".into(), "new:NoSchedule".into()];
    fixture.launch_specs.push(next.clone());
    let service = Harness::unsynced(&Sim::new(fixture, None)).synced().await;

    service.sim.faults().always(LAUNCH_TEMPLATES, Fault::Fail(ErrorKind::Throttled));
    service.change_in_aws("web", |web| web.launch = Some(next.source));
    service.pass(60).await;
    assert_eq!(taints(&service).await, 1);
    heal(&service).await;
    assert_eq!(taints(&service).await, 2);
}

#[tokio::test(start_paused = true)]
async fn an_alias_that_cannot_be_resolved_keeps_its_image_and_what_was_learned() {
    let mut fixture = fixture([group("web", 0, 0)]);
    (fixture.launch_specs[0].spec.id, fixture.launch_specs[0].spec.image) = ("lt-1".into(), Some(ALIAS.into()));
    fixture.image_aliases.insert(ALIAS.into(), "ami-1".into());
    let service = Harness::unsynced(&Sim::new(fixture.clone(), None)).synced().await;
    let kind_of = |service: &Harness| service.inventory.groups.present()[0].description.built.kinds[0].0.clone();
    let kind = kind_of(&service);
    assert_eq!(kind.image.as_deref(), Some("ami-1"));

    for failure in [ErrorKind::Throttled, ErrorKind::Denied] {
        service.sim.faults().always(ALIASES, Fault::Fail(failure));
        service.pass(400).await;
        assert_eq!(kind_of(&service), kind, "{failure:?}");
    }
    let findings = service.inventory.findings.current();
    assert!(findings.iter().any(|notice| notice.finding.fix == "allow ssm:GetParameters in the IAM policy"));
    assert!(findings.iter().all(|notice| !notice.finding.fix.contains("correct the group's launch template")));

    let restarted = failing(fixture, ALIASES, ErrorKind::Denied).await;
    assert!(kind_of(&restarted).covers(&kind));
    let allocatable = [("pods".to_owned(), "77".parse().unwrap())].into();
    restarted.inventory.templates.update_learned(|all| all.add(Entry { kind, allocatable, ..Entry::default() })).await;
    assert_eq!(restarted.template("web").await.unwrap().status.unwrap().allocatable["pods"].text, "77");
}
