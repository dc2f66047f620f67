//! What the sidecar and a trial take from a release's values.

use serde_json::{Value, json};

use super::{DISCOVERED, Options, answer_to, at_render, first_time, made, names, says, starting, with};

#[test]
fn groups_are_found_as_the_chart_finds_them() {
    let (_, flags, remarks) = made(&format!("USER-SUPPLIED VALUES:\n{DISCOVERED}"), Options::default());
    let usual = "asg:tag=k8s.io/cluster-autoscaler/enabled,k8s.io/cluster-autoscaler/prod";
    assert_eq!(
        (starting(&flags, "--node-group-auto-discovery="), starting(&flags, "--cluster-name=")),
        (vec![usual.into()], vec!["prod".into()])
    );
    assert!(remarks.len() == 2 && says(&remarks, "IMDSv2") && says(&remarks, "hides"), "{remarks:?}");
    assert_eq!(with("rbac: {serviceAccount: {annotations: {eks.amazonaws.com/role-arn: a}}}").2, remarks[1..]);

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
    assert_eq!(values.get("tolerations"), None, "the hook adds ours to the release's");
    assert_eq!(names(at_render(&values, "append", "tolerations"), "key"), ["node.cluster.x-k8s.io/uninitialized"]);
    assert_eq!(names(&values["initContainers"], "name"), ["certificates", "asg-provider"]);
    assert_eq!(values["extraObjects"][0], json!({"kind": "NetworkPolicy"}));
    assert_eq!(["securityContext", "dnsPolicy"].map(|key| at_render(&values, "set", key)), [&Value::Null; 2]);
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
        (names(&sidecar["env"], "name"), &sidecar["env"][5]["valueFrom"]["secretKeyRef"]["key"]),
        (variables.map(String::from).into(), &json!("RETRIES"))
    );
    assert_eq!(sidecar["envFrom"], json!([{"secretRef": {"name": "more"}}]));
    assert!(names(&sidecar["volumeMounts"], "mountPath").contains(&"/cloud".into()));
    assert_eq!(
        (starting(&flags, "--cloud-config="), at_render(&values, "append", "customArgs")),
        (vec!["/cloud/config".into()], &json!(["--cloud-config=/etc/asg-provider/cloud-config.yaml"]))
    );
    assert!(!values.to_string().contains("a-secret") && !values.to_string().contains("proxy:3128"));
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
        let flags = flag.into_iter().chain(["--drain-nodes"]).map(Into::into).collect();
        let (values, flags, _) =
            made(DISCOVERED, Options { release: release.map(Into::into), flags, ..Options::default() });
        assert_eq!(starting(&flags, "--drain-lease="), Vec::from_iter(lease));
        let rules =
            values["extraObjects"].as_array().unwrap().iter().filter_map(|role| role["rules"].as_array()).flatten();
        let granted =
            rules.filter(|rule| rule["resources"] == json!(["leases"])).filter_map(|rule| rule.get("resourceNames"));
        assert_eq!(granted.collect::<Vec<_>>(), [&json!([lease.unwrap_or("asg-provider-drain")])]);
    }
}

#[test]
fn a_trial_owns_nothing_of_the_live_releases_and_writes_nothing() {
    let values = format!(
        "{DISCOVERED}fullnameOverride: live\nextraObjects: [{{kind: NetworkPolicy}}]\nextraEnvSecrets: {{TOKEN: {{key: token}}}}\n\
        extraArgs: {{enable-provisioning-requests: true, capacity-buffer-controller-enabled: true}}\ncustomArgs: [--scale-down-enabled=true]"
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
        (&trial["extraArgs"]["enable-provisioning-requests"], at_render(&trial, "append", "customArgs")),
        (&json!(false), &json!(["--scale-down-enabled=false"]))
    );
    assert_eq!(trial["extraArgs"]["capacity-buffer-controller-enabled"], false);
    assert!(!names(&trial["extraObjects"], "kind").iter().any(|kind| kind.contains("Role")));
}

#[test]
fn the_probes_and_the_service_follow_the_port() {
    let (values, _, remarks) = made(
        &format!("{DISCOVERED}hostNetwork: true\npodAnnotations: {{prometheus.io/scrape: 'true'}}"),
        Options { flags: vec!["--http-listen=:9090".into()], ..Options::default() },
    );
    assert!(!values.to_string().contains("8087") && says(&remarks, "port 9090"), "{values}");
    assert_eq!(values["initContainers"][0]["startupProbe"]["httpGet"]["port"], 9090);
}

#[test]
fn a_flag_that_would_cut_the_sidecar_off_is_refused() {
    for flag in ["--listen=:1", "--simulate=a.json", "--tls-cert=a", "--http-listen=127.0.0.1:9", "--http-listen=:0"] {
        let error = answer_to(&[DISCOVERED], &Options { flags: vec![flag.into()], ..first_time() }).err().unwrap();
        assert!(error.contains(flag), "{error}");
    }
}

#[test]
fn what_cannot_be_carried_over_is_said_or_refused() {
    assert!(says(&with("rbac: {create: false}").2, "grant the rules"));
    for (values, cause) in [
        ("cloudProvider: azure", "not aws"),
        ("a: {autoDiscovery: {clusterName: a}}\nb: {autoDiscovery: {clusterName: b}}", "--subchart"),
        ("autoDiscovery: {clusterName: '{{ .Values.global.name }}'}", "write its value out"),
        ("autoscalingGroups: [{name: a}]", "minSize"),
        ("autoDiscovery: {clusterName: a}\nimage: {tag: v1.28.2}", "1.29 or later"),
        ("extraArgs: {cloud-provider: externalgrpc}", "not aws"),
        ("[1]", "a map of keys"),
        ("replicaCount: 2", "no groups"),
        ("apiVersion: v1\nkind: ConfigMap", "HelmRelease"),
        ("a: [", "line 1"),
    ] {
        let error = answer_to(&[values], &first_time()).err().unwrap();
        assert!(error.contains(cause), "{values}: {error}");
    }
}

#[test]
fn values_are_read_as_helm_and_the_autoscaler_read_them() {
    let (values, flags, _) = with(
        "extraObjects: [{defaultMode: 0440}]\n\
        customArgs: [--cloud-config, /cloud, --nodes, '1:2:b', --balance-similar-node-groups, --v, 2]",
    );
    assert_eq!(values["extraObjects"][0]["defaultMode"], 0o440);
    assert_eq!([starting(&flags, "--cloud-config="), starting(&flags, "--nodes=")], [["/cloud"], ["1:2:b"]]);
    assert_eq!(values.get("customArgs"), None);
}

#[test]
fn the_clusters_dns_is_kept_wherever_a_host_in_the_cluster_may_be_named() {
    assert_eq!(at_render(&with("extraEnv: {AWS_STS_REGIONAL_ENDPOINTS: regional}").0, "set", "dnsPolicy"), "Default");
    for more in [
        "extraEnv: {https_proxy: 'squid.infra:3128'}",
        "extraEnv: {AWS_ENDPOINT_URL: a}",
        "envFromSecret: a",
        "extraArgs: {grpc-expander-url: a}",
    ] {
        let (values, _, remarks) = with(more);
        assert!(at_render(&values, "set", "dnsPolicy").is_null() && says(&remarks, "cluster's DNS"), "{more}");
    }
}

#[test]
fn the_taint_to_remove_is_tolerated_and_named_to_the_autoscaler() {
    let (values, ..) = made(DISCOVERED, Options { flags: vec!["--taint-to-remove=a/b".into()], ..Options::default() });
    assert!(names(at_render(&values, "append", "tolerations"), "key").contains(&"a/b".into()));
    assert_eq!(values["extraArgs"]["startup-taint_asg-provider-own"], "a/b");
}

#[test]
fn our_metrics_are_relabelled_as_the_autoscalers_are_but_not_filtered_out() {
    let (values, _, remarks) = with(
        "serviceMonitor: {enabled: true, relabelings: [{targetLabel: cluster}, {action: KeepEqual}], \
        metricRelabelings: [{action: keep, regex: 'cluster_autoscaler_.*'}]}",
    );
    assert_eq!(remarks.iter().filter(|remark| remark.contains("keep rules")).count(), 2);
    let monitor =
        values["extraObjects"].as_array().unwrap().iter().find(|each| each["kind"] == "ServiceMonitor").unwrap();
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

#[test]
fn a_policy_brings_its_rights_and_only_restart_the_one_to_patch_deployments() {
    for (policy, verbs) in [("{outdated: true}", json!(["get"])), ("{singleReplica: restart}", json!(["get", "patch"]))]
    {
        let options = Options { config: Some(format!("defaults: {{replace: {policy}}}")), ..Options::default() };
        let objects = made(DISCOVERED, options).0["extraObjects"].clone();
        let rules = objects.as_array().unwrap().iter().filter_map(|object| object["rules"].as_array()).flatten();
        let verbs_on =
            |resource: &str| rules.clone().find(|rule| rule["resources"][0] == resource).unwrap()["verbs"].clone();
        assert_eq!((verbs_on("deployments"), verbs_on("pods/eviction")), (verbs, json!(["create"])));
    }
}

#[test]
fn of_two_like_keys_the_last_counts_as_in_helm() {
    let (_, flags, _) = with("extraArgs:\n  startup-taint: a/one\n  startup-taint: a/two\n");
    assert_eq!(starting(&flags, "--startup-taint=a/"), ["two"]);
}

#[test]
fn numbers_and_switches_are_read_as_helm_reads_them() {
    let (_, flags, _) = with(
        "autoscalingGroups: [{name: 010, minSize: 1.0, maxSize: 1_0}]\nextraArgs: {aws-use-static-instance-list: yes}",
    );
    assert_eq!(
        [starting(&flags, "--nodes="), starting(&flags, "--aws-use-static-instance-list=")],
        [["1:10:8"], ["true"]]
    );
}

#[test]
fn a_discovery_tag_is_never_dropped() {
    let values = "autoDiscovery: {clusterName: prod, tags: [k8s.io/cluster-autoscaler/enabled, {team: web}]}";
    assert!(
        super::answer_to(&[values], &super::first_time()).err().unwrap().contains("autoDiscovery.tags must be text")
    );
}
