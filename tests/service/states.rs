//! A group's state tells the truth, and its counters begin at zero.

use asg_provider::testkit::{
    inventory::Settings,
    model::finding::Severity,
    template::{self, config::Config},
};

use crate::{
    harness::{Harness, settings},
    support::fleet::{fixture, group, in_three_zones, tagged},
};

fn states(service: &Harness) -> Vec<String> {
    service.console().groups().into_iter().map(|row| row.state).collect()
}

fn series(service: &Harness) -> Vec<String> {
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &service.app.metrics.registry(&service.inventory)).unwrap();
    text.lines().filter(|line| !line.starts_with('#')).map(str::to_owned).collect()
}

#[tokio::test(start_paused = true)]
async fn a_capped_group_and_one_with_an_error_are_not_ok() {
    let config = Config::parse("groups: {capped: {maxNodes: 2}}").unwrap();
    let bad = tagged(group("mistagged", 0, 0), &[("k8s.io/cluster-autoscaler/node-template/taint/a", "b:Nonsense")]);
    let settings = Settings { templates: template::Settings { config, ..Default::default() }, ..settings() };
    let service = Harness::with(fixture([group("capped", 2, 2), bad, group("plain", 1, 1)]), settings).await;
    assert_eq!(states(&service), ["capped", "misconfigured", "ok"]);
    assert!(service.console().groups()[1].reason.as_ref().unwrap().contains("Nonsense"));
}

#[tokio::test(start_paused = true)]
async fn a_deleted_image_counts_from_zero_and_keeps_the_group_failing_until_a_launch_succeeds() {
    let service = Harness::settled([group("web", 0, 0)]).await;
    let before = series(&service);
    let no_image = "The image id '[ami-1]' does not exist. Launching EC2 instance failed.";
    service.sim.world().disturb("web", |web| web.failure = Some(no_image.into()));
    service.increase("web", 1).await.unwrap();
    service.aws_steps("web", 1);
    service.pass(5).await;
    service.delete("web", &service.placeholders("web").await).await.unwrap();
    service.pass(600).await;
    assert_eq!(states(&service), ["failing"]);
    let counted: Vec<String> =
        series(&service).into_iter().filter(|line| line.contains("_total{") && !before.contains(line)).collect();
    assert!(counted.iter().any(|line| line.contains("launch_failures")));
    for line in counted {
        assert!(before.contains(&format!("{} 0", line.rsplit_once(' ').unwrap().0)), "{line}");
    }

    service.sim.world().disturb("web", |web| web.failure = None);
    service.increase("web", 1).await.unwrap();
    service.aws_steps("web", 4);
    service.pass(20).await;
    assert_eq!(states(&service), ["ok"]);
}

#[tokio::test(start_paused = true)]
async fn an_eks_group_in_several_zones_gets_no_warning_and_no_advice_that_harms() {
    let eks = [("eks:cluster-name", "prod"), ("eks:nodegroup-name", "web")];
    let service = Harness::of([tagged(in_three_zones("web", [1; 3]), &eks)]).await;
    let findings = service.inventory.findings.current();
    assert!(findings.iter().any(|notice| notice.finding.code.name() == "SeveralZones"));
    for notice in findings {
        assert!(notice.finding.severity == Severity::Note && !notice.finding.fix.contains("AZRebalance"), "{notice:?}");
    }
}
