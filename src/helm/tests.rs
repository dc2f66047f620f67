use serde_json::{Value, json};

use super::{Options, overlay};

const DISCOVERED: &str = "autoDiscovery: {clusterName: prod}\nawsRegion: eu-west-1\n";

fn made(values: &str, options: Options) -> (Value, Vec<String>, Vec<String>) {
    let overlay = overlay(values, &Options { image: "example.com/provider:1".into(), ..options }).unwrap();
    (serde_saphyr::from_str(&overlay.yaml).unwrap(), overlay.provider_flags, overlay.remarks)
}

fn with(more: &str) -> (Value, Vec<String>, Vec<String>) {
    made(&format!("{DISCOVERED}{more}"), Options::default())
}

fn names(list: &Value, field: &str) -> Vec<String> {
    list.as_array().unwrap().iter().map(|item| item[field].as_str().unwrap().to_owned()).collect()
}

fn starting(flags: &[String], prefix: &str) -> Vec<String> {
    flags.iter().filter_map(|flag| flag.strip_prefix(prefix)).map(str::to_owned).collect()
}

#[test]
fn groups_are_found_as_the_chart_finds_them() {
    let (_, flags, remarks) = made(&format!("USER-SUPPLIED VALUES:\n{DISCOVERED}"), Options::default());
    let usual = "asg:tag=k8s.io/cluster-autoscaler/enabled,k8s.io/cluster-autoscaler/prod";
    assert_eq!(
        (starting(&flags, "--node-group-auto-discovery="), starting(&flags, "--cluster-name="), remarks),
        (vec![usual.into()], vec!["prod".into()], vec![])
    );

    let values = "autoDiscovery: {clusterName: any, tags: ['team={{ .Values.autoDiscovery.clusterName }}']}\n\
        autoscalingGroups: [{name: a, minSize: 0, maxSize: '5'}]\nextraArgs: {nodes_1: '1:2:b'}\ncustomArgs: ['--nodes=2:3:c']";
    let (_, flags, _) = made(values, Options::default());
    assert_eq!(starting(&flags, "--nodes="), ["0:5:a", "1:2:b", "2:3:c"]);
    assert_eq!(
        (starting(&flags, "--node-group-auto-discovery="), starting(&flags, "--cluster-name=")),
        (vec!["asg:tag=team=any".into()], vec![])
    );
}

#[test]
fn the_releases_lists_and_choices_are_kept() {
    let (values, ..) = with(
        "tolerations: [{key: CriticalAddonsOnly, operator: Exists}]\ninitContainers: [{name: certificates}]\n\
        extraObjects: [{kind: NetworkPolicy}]\nsecurityContext: {fsGroup: 1001}\ndnsPolicy: None",
    );
    assert_eq!(names(&values["tolerations"], "key"), ["CriticalAddonsOnly", "node.cluster.x-k8s.io/uninitialized"]);
    assert_eq!(names(&values["initContainers"], "name"), ["certificates", "asg-provider"]);
    assert_eq!(values["extraObjects"][0], json!({"kind": "NetworkPolicy"}));
    assert_eq!([values.get("securityContext"), values.get("dnsPolicy")], [None, None]);
}

#[test]
fn credentials_proxies_and_the_cloud_config_reach_the_sidecar_and_no_key_is_printed() {
    let (values, flags, _) = with(
        "awsAccessKeyID: an-id\nawsSecretAccessKey: a-secret\nextraEnv: {HTTPS_PROXY: 'http://proxy:3128', RETRIES: 5}\n\
        envFromSecret: more\nextraVolumeSecrets: {cloud: {mountPath: /cloud}}\ncustomArgs: [--cloud-config=/cloud/config, --v=2]\n\
        image: {tag: v1.35.0}",
    );
    let sidecar = &values["initContainers"][0];
    let variables = ["POD_NAME", "AWS_REGION", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "HTTPS_PROXY", "RETRIES"];
    assert_eq!(
        (names(&sidecar["env"], "name"), &sidecar["env"][5]["value"]),
        (variables.map(String::from).into(), &json!("5"))
    );
    assert_eq!(sidecar["envFrom"], json!([{"secretRef": {"name": "more"}}]));
    assert!(names(&sidecar["volumeMounts"], "mountPath").contains(&"/cloud".into()));
    assert_eq!(
        (starting(&flags, "--cloud-config="), &values["customArgs"]),
        (vec!["/cloud/config".into()], &json!(["--v=2"]))
    );
    assert!(!values.to_string().contains("a-secret"));
}

#[test]
fn groups_are_balanced_by_our_label_unless_the_release_names_its_own() {
    for (more, by_our_label) in [
        ("image: {tag: v1.35.2}\nextraArgs: {balancing-ignore-label_1: rack}", true),
        ("image: {tag: v1.37.0}\nextraArgs: {balancing-ignore-label_1: rack}", true),
        ("image: {tag: v1.37.0}\nextraArgs: {balancing-label: pool}", false),
    ] {
        let (values, flags, _) = with(more);
        assert_eq!(values["extraArgs"].get("balancing-label_asg-provider").is_some(), by_our_label, "{more}");
        let ours = ["--label-balancing-sets", "--balancing-ignore-label=rack"].map(|flag| flags.contains(&flag.into()));
        assert_eq!(ours, [by_our_label; 2], "{more}");
    }
}

#[test]
fn each_release_has_a_lease_of_its_own_and_the_right_to_it() {
    for (release, flag, lease) in [
        (None, None, None),
        (Some("blue"), None, Some("blue-asg-provider-drain")),
        (Some("blue"), Some("--drain-lease=mine"), Some("mine")),
    ] {
        let (release, further_flags) = (release.map(Into::into), Vec::from_iter(flag.map(Into::into)));
        let (values, flags, _) =
            made(DISCOVERED, Options { release, further_flags, drains: true, ..Options::default() });
        assert_eq!(starting(&flags, "--drain-lease="), Vec::from_iter(lease));
        let rules = values["rbac"]["additionalRules"].as_array().unwrap().iter();
        let granted =
            rules.filter(|rule| rule["resources"] == json!(["leases"])).filter_map(|rule| rule.get("resourceNames"));
        assert_eq!(granted.collect::<Vec<_>>(), [&json!([lease.unwrap_or("asg-provider-drain")]); 2]);
    }
}

#[test]
fn a_trial_owns_nothing_of_the_live_releases_and_writes_nothing() {
    let values = format!(
        "{DISCOVERED}fullnameOverride: live\nextraObjects: [{{kind: NetworkPolicy}}]\nextraEnvSecrets: {{TOKEN: {{key: token}}}}\n\
        extraArgs: {{enable-provisioning-requests: true}}\ncustomArgs: [--scale-down-enabled=true]"
    );
    let (trial, flags, _) = made(&values, Options { is_trial: true, ..Options::default() });
    assert!(
        flags.contains(&"--dry-run".into()) && !names(&trial["extraObjects"], "kind").contains(&"NetworkPolicy".into())
    );
    assert_eq!(
        [
            &trial["fullnameOverride"],
            &trial["rbac"]["serviceAccount"]["name"],
            &trial["extraEnvSecrets"]["TOKEN"]["name"]
        ],
        ["", "live", "live"]
    );
    assert_eq!(
        (&trial["extraArgs"]["enable-provisioning-requests"], &trial["customArgs"]),
        (&json!(false), &json!([]))
    );
}

#[test]
fn what_cannot_be_carried_over_is_said_or_refused() {
    assert!(with("rbac: {create: false}").2[0].contains("grant the rules"));
    for (values, cause) in [
        ("cloudProvider: azure", "not aws"),
        ("cluster-autoscaler: {autoDiscovery: {clusterName: prod}}", "dependency"),
        ("autoDiscovery: {clusterName: '{{ .Values.global.name }}'}", "only Helm can fill in"),
        ("autoscalingGroups: [{name: a}]", "minSize"),
        ("autoDiscovery: {clusterName: a}\nimage: {tag: v1.28.2}", "1.29 or later"),
        ("extraArgs: {cloud-provider: externalgrpc}", "have the overlay already"),
        ("[1]", "no groups"),
        ("a: [", "line 1"),
    ] {
        let error = overlay(values, &Options::default()).err().unwrap();
        assert!(error.contains(cause), "{values}: {error}");
    }
}

#[test]
fn values_are_read_as_helm_and_the_autoscaler_read_them() {
    let (values, flags, _) = with(
        "extraVolumes: [{name: a, secret: {defaultMode: 0440}}]\n\
        customArgs: [--cloud-config, /cloud, --nodes, '1:2:b', --balance-similar-node-groups, --v, 2]",
    );
    assert_eq!(values["extraVolumes"][0]["secret"]["defaultMode"], 0o440);
    assert_eq!([starting(&flags, "--cloud-config="), starting(&flags, "--nodes=")], [["/cloud"], ["1:2:b"]]);
    assert_eq!(values["customArgs"], json!(["--nodes=1:2:b", "--balance-similar-node-groups", "--v=2"]));
}

#[test]
fn the_clusters_dns_is_kept_wherever_a_host_in_the_cluster_may_be_named() {
    assert_eq!(with("extraEnv: {AWS_STS_REGIONAL_ENDPOINTS: regional}").0["dnsPolicy"], "Default");
    for more in [
        "extraEnv: {https_proxy: 'squid.infra:3128'}",
        "extraEnv: {AWS_ENDPOINT_URL: a}",
        "envFromSecret: a",
        "extraArgs: {grpc-expander-url: a}",
    ] {
        let (values, _, remarks) = with(more);
        assert!(values.get("dnsPolicy").is_none() && remarks[0].contains("cluster's DNS"), "{more}");
    }
}

#[test]
fn the_taint_to_remove_is_tolerated_and_named_to_the_autoscaler() {
    let (values, ..) =
        made(DISCOVERED, Options { further_flags: vec!["--taint-to-remove=a/b".into()], ..Options::default() });
    assert!(names(&values["tolerations"], "key").contains(&"a/b".into()));
    assert_eq!(values["extraArgs"]["startup-taint_asg-provider-own"], "a/b");
}

#[test]
fn our_metrics_are_relabelled_as_the_autoscalers_are_but_not_filtered_out() {
    let (values, _, remarks) = with(
        "serviceMonitor: {enabled: true, relabelings: [{targetLabel: cluster}, {action: KeepEqual}], \
        metricRelabelings: [{action: keep, regex: 'cluster_autoscaler_.*'}]}",
    );
    assert_eq!(remarks.iter().filter(|remark| remark.contains("keep rules")).count(), 2);
    let monitor = values["extraObjects"].as_array().unwrap().last().unwrap();
    assert_eq!(monitor["spec"]["endpoints"][0]["relabelings"], json!([{"targetLabel": "cluster"}]));
    assert!(monitor["spec"]["endpoints"][0].get("metricRelabelings").is_none());
}

#[test]
fn a_trials_pod_is_not_taken_for_the_live_one_and_keeps_its_other_labels() {
    let values = format!(
        "{DISCOVERED}podLabels: {{app: ca, team: infra}}\npodAnnotations: {{prometheus.io/scrape: 'true'}}\n\
        affinity: {{podAntiAffinity: {{required: [{{labelSelector: {{matchLabels: {{app: ca}}}}}}]}}}}"
    );
    let (trial, ..) = made(&values, Options { is_trial: true, ..Options::default() });
    assert_eq!(
        (&trial["podLabels"], &trial["affinity"]),
        (&json!({"app": "trial"}), &json!({"podAntiAffinity": null}))
    );
    assert_eq!(trial["podAnnotations"]["prometheus.io/scrape"], "false");
}

#[test]
fn a_trial_leaves_the_labels_that_select_its_pod_to_the_chart() {
    let labels = "{app.kubernetes.io/name: ca}";
    let values = format!("{DISCOVERED}additionalLabels: {labels}\ndeployment: {{selector: {labels}}}");
    let (trial, _, remarks) = made(&values, Options { is_trial: true, ..Options::default() });
    assert_eq!(trial.get("additionalLabels"), Some(&Value::Null));
    assert!(remarks.iter().any(|remark| remark.contains("no additionalLabels")));
}
