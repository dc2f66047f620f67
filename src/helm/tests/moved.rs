//! A release that has moved already keeps its choices.

use super::{DISCOVERED, Options, answer_to, first_time, read, says, starting};
use crate::helm::tree::{lay_over, to_yaml};

const CONFIG: &str = "# {{ not a template }}\ngroups: {web: {paused: true}}\n";
const CHOSEN: [&str; 3] = ["--drain-nodes", "--interruption-queue=http://127.0.0.1/1/q", "--protect-instances"];

fn overlay() -> String {
    let (flags, config) = (CHOSEN.map(Into::into).into(), Some(CONFIG.into()));
    answer_to(&[DISCOVERED], &Options { flags, config, release: Some("blue".into()), ..first_time() }).unwrap().yaml
}

/// As `helm get values` prints them.
fn live(overlay: &str) -> String {
    let mut values = read(DISCOVERED);
    lay_over(&mut values, read(overlay));
    to_yaml(&values).unwrap()
}

#[test]
fn the_flags_the_config_the_image_and_the_release_are_kept_and_the_rest_follows_the_values() {
    let (overlay, edited) = (overlay(), DISCOVERED.replace("prod", "next"));
    let live = live(&overlay).replace("clusterName: prod", "clusterName: next");
    for texts in [&[edited.as_str(), &overlay][..], &[&live]] {
        let answer = answer_to(texts, &Options::default()).unwrap();
        let (flags, config) = answer.sidecar.unwrap();
        assert!(flags.ends_with(&CHOSEN.map(String::from)) && config.unwrap() == CONFIG, "{flags:?}");
        assert_eq!(starting(&flags, "--cluster-name="), ["next"]);
        assert_eq!(starting(&flags, "--drain-lease="), ["blue-asg-provider-drain"]);
        assert_eq!(read(&answer.yaml)["initContainers"][0]["image"], "example.com/provider:1");
    }
}

#[test]
fn a_choice_goes_only_when_that_is_asked_for() {
    let flags_to_remove = vec!["--config".into(), "--protect-instances".into()];
    let options = Options { flags: vec!["--drain-nodes=false".into()], flags_to_remove, ..Options::default() };
    let answer = answer_to(&[DISCOVERED, &overlay()], &options).unwrap();
    let (flags, config) = answer.sidecar.unwrap();
    assert!(CHOSEN.iter().all(|flag| !flags.contains(&(*flag).into())) && config.is_none(), "{flags:?}");
    assert!(!answer.yaml.contains("pods/eviction"));
}

#[test]
fn an_overlay_that_was_edited_by_hand_gives_its_choices_and_loses_the_version() {
    let by_hand = include_str!("../../../deploy/sidecar-values.yaml")
        .replace("my-cluster", "old")
        .replace("      - serve\n", "      - serve\n      - --autoscaler-version=1.33\n      - --sync-labels\n");
    let answer = answer_to(&[DISCOVERED, &by_hand], &Options::default()).unwrap();
    let flags = answer.sidecar.unwrap().0;
    assert!(flags.contains(&"--sync-labels".into()) && starting(&flags, "--autoscaler-version").is_empty());
    assert!(says(&answer.remarks, "--cluster-name=old"), "{:?}", answer.remarks);

    let flags = answer_to(&[&live(&by_hand)], &Options::default()).unwrap().sidecar.unwrap().0;
    assert_eq!(starting(&flags, "--cluster-name="), ["old"], "only the sidecar still knew it");
}

#[test]
fn edits_of_the_container_by_hand_are_kept_each_time() {
    let mut values = read(&live(&overlay()));
    let sidecar = &mut values["initContainers"][0];
    lay_over(
        sidecar,
        read("{imagePullPolicy: Always, securityContext: {runAsUser: 1}, resources: {limits: {memory: 2Gi}}}"),
    );
    sidecar["env"].as_array_mut().unwrap().push(read("{name: RUST_LOG, value: debug}"));
    let (expected, mut text) = (sidecar.clone(), to_yaml(&values).unwrap());
    for _ in 0..2 {
        text = answer_to(&[&text], &Options { in_place: true, ..Options::default() }).unwrap().yaml;
        assert_eq!(read(&text)["initContainers"][0], expected);
    }
}

#[test]
fn values_from_0_2_keep_the_pods_class_and_lose_what_that_release_added() {
    let mut values = read(&live(include_str!("../../../deploy/sidecar-values.yaml")));
    let eviction = "rbac: {additionalRules: [{apiGroups: [''], resources: [pods/eviction], verbs: [create]}]}";
    lay_over(&mut values, read(&format!("{eviction}\nextraArgs: {{balancing-ignore-label_aws5: lifecycle}}")));
    let text =
        answer_to(&[&to_yaml(&values).unwrap()], &Options { in_place: true, ..Options::default() }).unwrap().yaml;
    assert_eq!(read(&text)["initContainers"][0]["resources"]["requests"]["memory"], "64Mi");
    assert!(!text.contains("lifecycle") && !text.contains("pods/eviction") && read(&text)["securityContext"].is_null());
}

#[test]
fn a_new_config_file_is_told_what_it_drops() {
    let with = |config: &str| Options { config: Some(config.into()), ..first_time() };
    let earlier = "version: 1\ngroups: {batch: {paused: true, maxNodes: 3}}\nmaxReplacing: 2";
    let overlay = answer_to(&[DISCOVERED], &with(earlier)).unwrap().yaml;
    let dropped = |config: &str| {
        let remarks = answer_to(&[DISCOVERED, &overlay], &with(config)).unwrap().remarks;
        remarks.iter().find_map(|remark| Some(remark.split_once("that also set: ")?.1.to_owned()))
    };
    assert_eq!(dropped("groups: {batch: {maxNodes: 4}}").unwrap(), "groups.batch.paused, maxReplacing");
    assert_eq!(dropped("# nothing").unwrap(), "groups, maxReplacing");
    assert_eq!(dropped(earlier), None);
}
