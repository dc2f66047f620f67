//! Each form of values is answered in the same form, and is as it was once ours is removed.

use serde_json::json;

use super::{DISCOVERED, Options, answer_to, first_time, names, read, says, starting};

const PLAIN: &str = "# Ours.\nautoDiscovery:\n  clusterName: prod # a comment\n\nextraArgs:\n  v: '2'\n";
const UMBRELLA: &str =
    "global: {a: b}\n# The autoscaler.\nscaler:\n  autoDiscovery:\n    clusterName: prod\nother: {}\n";
const FLUX: &str = "\
apiVersion: source.toolkit.fluxcd.io/v1
kind: HelmRepository
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {name: ca}
spec:
  targetNamespace: infra
  values:
    # Found by tags.
    autoDiscovery:
      clusterName: prod
";
const ARGO_TEXT: &str = "\
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: ca}
spec:
  source:
    helm:
      values: |
        autoDiscovery:
          clusterName: prod
";
const ARGO_SOURCES: &str = "\
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: app}
spec:
  sources:
  - ref: values
  - chart: cluster-autoscaler
    helm:
      releaseName: ca
      parameters:
      - {name: autoDiscovery.clusterName, value: prod}
      valuesObject:
        autoDiscovery: {clusterName: beaten}
";

fn in_place() -> Options {
    Options { in_place: true, ..first_time() }
}

#[test]
fn each_form_gets_the_sidecar_where_its_values_are_and_loses_it_again() {
    for (text, pointer, lease) in [
        (PLAIN, "", None),
        (UMBRELLA, "/scaler", None),
        (FLUX, "/spec/values", Some("infra-ca-asg-provider-drain")),
        (ARGO_TEXT, "/spec/source/helm/values", Some("ca-asg-provider-drain")),
        (ARGO_SOURCES, "/spec/sources/1/helm/valuesObject", Some("ca-asg-provider-drain")),
    ] {
        let first = answer_to(&[text], &in_place()).unwrap();
        let values = read(first.yaml.rsplit("\n---\n").next().unwrap()).pointer(pointer).unwrap().clone();
        assert_eq!(names(&values.as_str().map_or(values.clone(), read)["initContainers"], "name"), ["asg-provider"]);
        let flags = first.sidecar.unwrap().0;
        assert_eq!(starting(&flags, "--cluster-name="), ["prod"], "{text}");
        assert_eq!(starting(&flags, "--drain-lease="), Vec::from_iter(lease));

        let again = answer_to(&[&first.yaml], &Options { image: None, ..in_place() }).unwrap();
        assert_eq!(again.yaml, first.yaml);
        assert_eq!(answer_to(&[&first.yaml], &Options { removes: true, ..in_place() }).unwrap().yaml, text);
    }
}

#[test]
fn several_files_are_merged_as_helm_does_and_only_the_last_is_rewritten() {
    let base = "autoDiscovery: {clusterName: base}\nextraEnv: {A: $(a), B: $(b)}\n";
    let answer = answer_to(&[base, "autoDiscovery: {clusterName: prod}\nextraEnv: {B: $(c)}\n"], &in_place()).unwrap();
    let values = read(&answer.yaml);
    assert_eq!((answer.target.as_str(), values["extraEnv"].get("A")), ("1.yaml", None));
    assert_eq!(starting(&answer.sidecar.unwrap().0, "--cluster-name="), ["prod"]);
    let variables = values["initContainers"][0]["env"].as_array().unwrap();
    assert_eq!(variables[1..], [json!({"name": "A", "value": "$(a)"}), json!({"name": "B", "value": "$(c)"})]);
}

#[test]
fn an_umbrellas_overlay_is_nested() {
    let overlay = read(&answer_to(&[UMBRELLA], &first_time()).unwrap().yaml);
    assert_eq!(overlay.as_object().unwrap().keys().collect::<Vec<_>>(), ["scaler"]);
}

#[test]
fn values_that_an_object_takes_from_elsewhere_are_asked_for_and_then_read() {
    let object = format!("{FLUX}  valuesFrom: [{{kind: ConfigMap, name: base}}]\n");
    assert!(says(&answer_to(&[&object], &first_time()).unwrap().remarks, "valuesFrom"));
    let answer = answer_to(&[&object, DISCOVERED], &first_time()).unwrap();
    assert!(answer.yaml.contains("eu-west-1") && answer.yaml.contains("kind: HelmRelease"));
}

#[test]
fn an_objects_trial_is_a_second_object() {
    let trial = read(&answer_to(&[ARGO_SOURCES], &Options { is_trial: true, ..first_time() }).unwrap().yaml);
    let helm = &trial["spec"]["sources"][1]["helm"];
    assert_eq!([&trial["metadata"]["name"], &helm["releaseName"]], ["app-trial", "asg-trial"]);
    assert_eq!(helm["valuesObject"]["autoDiscovery"]["clusterName"], "prod");
}

#[test]
fn a_file_that_cannot_be_edited_line_by_line_keeps_its_values_and_says_so() {
    let answer = answer_to(&["# A comment.\n{autoDiscovery: {clusterName: prod}, a: b}"], &in_place()).unwrap();
    assert!(read(&answer.yaml)["a"] == "b" && says(&answer.remarks, "comments are not kept"));
}

#[test]
fn the_comments_in_a_list_and_the_line_ends_stay() {
    let text =
        format!("{PLAIN}initContainers:\n  # First.\n  - name: wait # for DNS\n    image: a\n").replace('\n', "\r\n");
    let first = answer_to(&[&text], &in_place()).unwrap();
    assert!(first.yaml.contains("  # First.\r\n  - name: wait # for DNS\r\n") && !says(&first.remarks, "comments"));
    assert_eq!(answer_to(&[&first.yaml], &Options { removes: true, ..in_place() }).unwrap().yaml, text);

    let flow = answer_to(&[&format!("{DISCOVERED}extraArgs: {{v: 4}} # loud\n")], &in_place()).unwrap();
    assert!(says(&flow.remarks, "comments are not kept"));
}

#[test]
fn nothing_is_hidden_or_left_behind_in_an_earlier_file() {
    let refusal = |texts: &[&str], options| answer_to(texts, &options).err().unwrap();
    assert!(
        refusal(&["extraObjects: [{kind: Secret}]", DISCOVERED], in_place()).starts_with("0.yaml has extraObjects")
    );
    let moved = answer_to(&[DISCOVERED], &in_place()).unwrap().yaml;
    assert!(refusal(&[&moved, &moved], Options { removes: true, ..in_place() }).starts_with("0.yaml has the sidecar"));
}

#[test]
fn a_list_that_ours_would_hide_is_named_unless_there_is_one_file() {
    let says_so = |texts: &[&str], options| says(&answer_to(texts, &options).unwrap().remarks, "hides");
    assert!(says_so(&[DISCOVERED], first_time()) && says_so(&["a: b", DISCOVERED], in_place()));
    assert!(!says_so(&[DISCOVERED], in_place()));
}

#[test]
fn going_back_keeps_an_earlier_files_objects_switched_off() {
    let (base, own) = ("extraObjects: [{kind: Secret}]", format!("{DISCOVERED}extraObjects: []\n"));
    let moved = answer_to(&[base, &own], &in_place()).unwrap().yaml;
    let back = answer_to(&[base, &moved], &Options { removes: true, ..in_place() }).unwrap().yaml;
    assert_eq!(read(&back), read(&own));
}

#[test]
fn a_trial_is_never_made_into_a_live_release() {
    let as_a_trial = || Options { is_trial: true, ..first_time() };
    let (overlay, object) = [DISCOVERED, FLUX].map(|text| answer_to(&[text], &as_a_trial()).unwrap().yaml).into();
    for texts in [&[DISCOVERED, &overlay][..], &[&object]] {
        for options in [in_place(), first_time()] {
            assert!(answer_to(texts, &options).err().unwrap().contains("second live autoscaler"));
        }
        assert!(answer_to(texts, &as_a_trial()).unwrap().sidecar.unwrap().0.contains(&"--dry-run".into()));
    }
}

#[test]
fn documents_are_merged_and_an_error_shows_no_value() {
    let answer = answer_to(&[&format!("{DISCOVERED}---\nawsRegion: us-west-2\n")], &first_time()).unwrap();
    assert!(answer.yaml.contains("us-west-2") && answer.yaml.contains("--cluster-name=prod"));
    let error = answer_to(&["awsSecretAccessKey: a-secret\n  b: c\n"], &first_time()).err().unwrap();
    assert!(error.contains("line 2") && !error.contains("a-secret"), "{error}");
}
