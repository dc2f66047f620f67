//! Groups that are alike share a balancing set.

use asg_provider::testkit::{
    inventory::Settings,
    model::group::Group,
    template::{
        self,
        balancing::{LABEL, Rules},
    },
};

use crate::{
    harness::{Harness, settings},
    support::fleet::{fixture, group, in_three_zones, mixed, split, tagged},
};

fn declaring(name: &str, what: &str, value: &str) -> Group {
    tagged(group(name, 0, 0), &[(&format!("k8s.io/cluster-autoscaler/node-template/{what}"), value)])
}

#[tokio::test(start_paused = true)]
async fn only_type_market_and_what_is_declared_set_groups_apart() {
    let groups = [
        group("like", 2, 2),
        Group { zones: vec!["us-east-1c".into()], ..group("like-elsewhere", 0, 0) },
        declaring("like-but-for-its-name", "label/alpha.eksctl.io/nodegroup-name", "x"),
        declaring("like-by-our-flag", "label/rack", "7"),
        mixed(group("like-with-more-types", 0, 0), &[("m5.large", None), ("m5a.large", None)], 100),
        split(in_three_zones("like-split", [1, 0, 0])),
        mixed(group("spot", 0, 0), &[("m5.large", None)], 0),
        mixed(group("part-spot", 0, 0), &[("m5.large", None)], 50),
        mixed(group("larger", 0, 0), &[("m5.xlarge", None)], 100),
        declaring("other-team", "label/team", "data"),
        declaring("licensed", "resources/example.com/licence", "1"),
    ];
    let balancing = Some(Rules { ignored: vec!["rack".into()] });
    let settings = Settings { templates: template::Settings { balancing, ..Default::default() }, ..settings() };
    let service = Harness::with(fixture(groups), settings).await;

    let mut sets = std::collections::BTreeMap::<String, Vec<String>>::new();
    for id in service.names().await {
        sets.entry(service.label(&id, LABEL).await.unwrap()).or_default().push(id);
    }
    let like = sets.remove(&service.label("like", LABEL).await.unwrap()).unwrap();
    assert!(like.len() == 8 && like.iter().all(|id| id.starts_with("like")), "{like:?}");
    assert_eq!(sets.len(), 5, "{sets:?}");
}

#[tokio::test(start_paused = true)]
async fn without_the_flag_no_template_has_the_label() {
    assert_eq!(Harness::of([group("web", 0, 0)]).await.label("web", LABEL).await, None);
}

#[tokio::test(start_paused = true)]
async fn where_the_type_is_ignored_its_size_still_counts() {
    let types = ["m5.large", "m5a.large", "m5.xlarge", "m6g.large"];
    let balancing = Some(Rules { ignored: vec!["node.kubernetes.io/instance-type".into()] });
    let settings = Settings { templates: template::Settings { balancing, ..Default::default() }, ..settings() };
    let groups = types.map(|name| mixed(group(name, 0, 0), &[(name, None)], 100));
    let service = Harness::with(fixture(groups), settings).await;
    let sets = futures::future::join_all(types.map(|name| service.label(name, LABEL))).await;
    assert_eq!(sets.iter().map(|set| *set == sets[0]).collect::<Vec<_>>(), [true, true, false, false]);
}
