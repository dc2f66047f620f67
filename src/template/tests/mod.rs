//! Templates describe the node that will really arrive.

mod beyond_eks;
mod from_user_data;
mod real_nodes;

use std::sync::Arc;

use super::{
    Mode, Settings, Source, Variant,
    build::{Built, Facts, build},
    config::Config,
    declared::TAG_PREFIX,
    learned::{Entry, Kind, Learned},
    portrait::{Member, Portrait, SETTLES_AFTER},
    traits::Traits,
};
use crate::model::{
    bootstrap::{Bootstrap, Distribution},
    examples,
    finding::Severity,
    group::Group,
    hardware::{Family, Image, LaunchSpec, Market, Nodegroup, windows_build},
    static_types,
};

#[derive(Default)]
struct Case {
    group: Group,
    types: Vec<&'static str>,
    spec: LaunchSpec,
    family: Family,
    kubernetes_minor: Option<u32>,
    image_name: &'static str,
    nodegroup: Option<Nodegroup>,
    learned: Learned,
    settings: Settings,
}

impl Case {
    fn of(types: &[&'static str]) -> Self {
        Self { group: examples::group(0, 0), types: types.to_vec(), family: Family::Al2023, ..Self::default() }
    }

    fn tags(mut self, tags: &[(&str, &str)]) -> Self {
        self.group.tags.extend(tags.iter().map(|(key, value)| (format!("{TAG_PREFIX}{key}"), (*value).to_owned())));
        self
    }

    fn config(mut self, yaml: &str) -> Self {
        self.settings.config = Config::parse(yaml).unwrap();
        self
    }

    fn build(&self) -> Built {
        let image = Arc::new(Image {
            family: self.family,
            kubernetes_minor: self.kubernetes_minor,
            distribution: Distribution::from_image_name(self.image_name),
            windows_build: windows_build(self.image_name).map(str::to_owned),
            ..Image::default()
        });
        let variant = |name: &&str| Variant {
            user_data_limit: None,
            instance_type: Arc::new(static_types::find(name).unwrap()),
            spec: Arc::new(self.spec.clone()),
            image_id: Some("ami-1".into()),
            image: Some(Arc::clone(&image)),
        };
        let variants: Vec<Variant> = self.types.iter().map(variant).collect();
        let (nodegroup, learned) = (self.nodegroup.as_ref(), &self.learned);
        build(
            Facts {
                group: &self.group,
                variants: &variants,
                nodegroup,
                region: "eu-central-1",
                zone_id: Some("euc1-az3"),
                learned,
            },
            &self.settings,
        )
    }

    fn offers(&self, resource: &str) -> Option<String> {
        self.build().template.unwrap().allocatable.get(resource).map(|amount| amount.value.to_string())
    }

    fn label(&self, key: &str) -> Option<String> {
        self.build().template.unwrap().labels.remove(key).map(|label| label.value)
    }

    fn taints(&self) -> Vec<String> {
        self.build().template.unwrap().taints.iter().map(|taint| taint.value.to_string()).collect()
    }

    fn problems(&self) -> Vec<&'static str> {
        self.build()
            .findings
            .iter()
            .filter(|finding| finding.severity != Severity::Note)
            .map(|finding| finding.code.name())
            .collect()
    }
}

#[test]
fn allocatable_is_what_the_kubelet_leaves() {
    let case = Case::of(&["m5.large"]);
    let offered = ["cpu", "memory", "pods", "ephemeral-storage"].map(|name| case.offers(name).unwrap());
    assert_eq!(offered, ["1930m", "6901Mi", "29", "18181869946"]);
    assert_eq!(case.build().template.unwrap().allocatable["pods"].source, Source::Assumed);
    for (name, cpu) in [("m5.xlarge", "3920m"), ("m5.4xlarge", "15890m"), ("m5.16xlarge", "63770m")] {
        assert_eq!(Case::of(&[name]).offers("cpu").unwrap(), cpu);
    }
}

#[test]
fn storage_follows_the_volume_that_the_family_uses() {
    let volumes = [("/dev/xvda".into(), 100), ("/dev/xvdb".into(), 50)].into();
    let mut case = Case { spec: LaunchSpec { volumes, ..LaunchSpec::default() }, ..Case::of(&["m5.large"]) };
    let capacity = |case: &Case| case.build().template.unwrap().capacity["ephemeral-storage"].value.to_string();
    assert_eq!(capacity(&case), "104779756Ki");
    case.family = Family::Bottlerocket;
    assert_eq!(capacity(&case), "48Gi");
}

#[test]
fn the_pod_limit_follows_the_network_and_the_kubelet() {
    let pods = |case: Case| case.offers("pods").unwrap();
    let managed = |ami: &str| Some(Nodegroup { ami_type: Some(ami.into()), ..Nodegroup::default() });
    assert_eq!(pods(Case::of(&["t3.large"])), "35");
    assert_eq!(pods(Case::of(&["t3.large"]).config("defaults: {podDensity: prefix-delegation}")), "110");
    assert_eq!(pods(Case::of(&["t3.large"]).config("defaults: {maxPods: 50}")), "50");
    assert_eq!(pods(Case { nodegroup: managed("AL2023_x86_64_STANDARD"), ..Case::of(&["r5.4xlarge"]) }), "110");
    assert_eq!(pods(Case { nodegroup: managed("CUSTOM"), ..Case::of(&["r5.4xlarge"]) }), "234");

    let spec =
        LaunchSpec { bootstrap: Bootstrap { max_pods: Some(110), ..Bootstrap::default() }, ..LaunchSpec::default() };
    let stated = |family| Case { spec: spec.clone(), family, ..Case::of(&["m5.large"]) };
    assert_eq!(pods(stated(Family::Al2023)), "110");
    assert_eq!(pods(stated(Family::Al2023).config("defaults: {podDensity: eni, maxPods: 20}")), "20");
    let tagged = Case { family: Family::Bottlerocket, ..Case::of(&["m5.large"]) }.tags(&[("resources/pods", "110")]);
    assert_eq!(tagged.offers("memory").unwrap(), "6010Mi");
    assert_eq!(
        [Family::Al2023, Family::Bottlerocket].map(|family| stated(family).offers("memory").unwrap()),
        ["6901Mi", "6010Mi"]
    );
}

#[test]
fn devices_have_their_own_resource_names() {
    for (name, resource, count) in [
        ("g4dn.12xlarge", "nvidia.com/gpu", Some("4")),
        ("g6f.large", "nvidia.com/gpu", Some("1")),
        ("m5.large", "nvidia.com/gpu", None),
        ("trn1.32xlarge", "aws.amazon.com/neuroncore", Some("32")),
        ("trn3.48xlarge", "aws.amazon.com/neuron", Some("16")),
        ("p5.48xlarge", "vpc.amazonaws.com/efa", None),
    ] {
        assert_eq!(Case::of(&[name]).offers(resource).as_deref(), count, "{name}");
    }
    let with_efa =
        Case { spec: LaunchSpec { efa_interfaces: 4, ..LaunchSpec::default() }, ..Case::of(&["p5.48xlarge"]) };
    assert_eq!(with_efa.offers("vpc.amazonaws.com/efa").unwrap(), "4");
    assert_eq!(
        Case::of(&["m5.large"]).config("defaults: {podEnis: 9}").offers("vpc.amazonaws.com/pod-eni").unwrap(),
        "9"
    );
}

#[test]
fn the_gpu_label_is_asked_for_with_a_gpu_and_never_served_without_one() {
    let label = [("label/k8s.amazonaws.com/accelerator", "nvidia-tesla-t4")];
    assert_eq!(Case::of(&["g4dn.xlarge"]).problems(), ["GpuLabelMissing"]);
    assert_eq!(Case::of(&["g4dn.xlarge"]).tags(&label).problems(), [""; 0]);
    let no_gpu = Case::of(&["m5.large"]).tags(&label);
    assert_eq!((no_gpu.label("k8s.amazonaws.com/accelerator"), no_gpu.problems()), (None, vec!["GpuLabelWithoutGpu"]));
}

#[test]
fn the_gpu_label_is_neither_asked_for_nor_given_where_it_would_keep_a_node_unready() {
    let label = ("label/k8s.amazonaws.com/accelerator", "any");
    let (amd, gaudi) = (("resources/amd.com/gpu", "1"), ("resources/habana.ai/gaudi", "8"));
    let (slices, dra) = (("resources/nvidia.com/mig-1g.5gb", "7"), ("label/nvidia.com/dra-kubelet-plugin", "true"));
    for (name, tag) in [("m5.large", amd), ("m5.large", gaudi), ("p4d.24xlarge", slices), ("g5.xlarge", dra)] {
        assert_eq!(Case::of(&[name]).tags(&[tag]).problems(), [""; 0], "{tag:?}");
        let labelled = Case::of(&[name]).tags(&[tag, label]);
        assert_eq!(labelled.problems(), ["GpuLabelWithoutGpu"], "{tag:?}");
        assert!(!labelled.build().node_labels.contains_key(super::labels::GPU), "{tag:?}");
    }
    let mut newer = Case::of(&["m5.large"]).tags(&[amd, label]);
    newer.settings.knows_every_gpu = true;
    assert_eq!((newer.problems(), newer.build().node_labels.len()), (vec![], 1));
}

#[test]
fn builtin_mode_keeps_the_gpu_label_in_the_template_alone() {
    let mut case = Case::of(&["m5.large"]).tags(&[("label/k8s.amazonaws.com/accelerator", "any")]);
    case.settings.mode = Mode::Builtin;
    assert_eq!((case.label(super::labels::GPU).unwrap(), case.build().node_labels.len()), ("any".into(), 0));
}

#[test]
fn nodeadm_marks_gpu_nodes_only_from_1_35() {
    let names =
        ["amazon-eks-node-al2023-x86_64-nvidia-1.31-v20250101", "/aws/service/eks/optimized-ami/1.35/x", "custom"];
    let labels = names.map(|name| {
        let kubernetes_minor = crate::model::hardware::kubernetes_minor(name);
        Case { kubernetes_minor, ..Case::of(&["g5.xlarge"]) }.label("nvidia.com/gpu.present")
    });
    assert_eq!(labels, [None, Some("true".into()), None]);
}

#[test]
fn a_linux_node_has_huge_pages_at_zero() {
    let pages = |case: Case| ["hugepages-1Gi", "hugepages-2Mi"].map(|name| case.offers(name));
    assert_eq!(pages(Case::of(&["m5.large"])), [Some("0".to_owned()), Some("0".to_owned())]);
    assert_eq!(pages(Case { family: Family::Windows, ..Case::of(&["m5.large"]) }), [None, None]);
}

#[test]
fn a_mixed_group_that_launches_into_a_capacity_block_says_so() {
    let mut case = Case::of(&["p5.48xlarge"]);
    case.spec.market = Market::CapacityBlock;
    case.group.mix =
        Some(crate::model::group::MixedPolicy { overrides: vec![], on_demand_base: 0, on_demand_percent: 100 });
    assert_eq!(case.label("eks.amazonaws.com/capacityType").unwrap(), "CAPACITY_BLOCK");
}

#[test]
fn a_self_managed_group_has_the_capacity_type_only_if_its_nodes_may() {
    const LABEL: &str = "eks.amazonaws.com/capacityType";
    let with = |bootstrap| Case { spec: LaunchSpec { bootstrap, ..LaunchSpec::default() }, ..Case::of(&["m5.large"]) };
    let read = Bootstrap { family: Family::Al2023, ..Bootstrap::default() };
    let unread = Bootstrap { unread: [crate::model::bootstrap::Setting::Labels].into(), ..read.clone() };
    assert_eq!(with(unread).label(LABEL).unwrap(), "ON_DEMAND");
    let declared = Bootstrap { labels: [(LABEL.into(), "SPOT".into())].into(), ..read.clone() };
    assert_eq!(with(declared).label(LABEL).unwrap(), "SPOT");

    let mut case = with(read.clone());
    assert_eq!(case.label(LABEL), None);
    let (kind, _) = case.build().kinds.remove(0);
    case.learned.add(Entry { kind, ..Entry::default() });
    assert_eq!(case.label(LABEL).unwrap(), "ON_DEMAND", "a real Node has it");

    let mut managed = with(read);
    managed.group.tags.insert("eks:nodegroup-name".into(), "ci".into());
    assert_eq!(managed.label(LABEL).unwrap(), "ON_DEMAND");
}

#[test]
fn placement_labels_are_generated_and_siblings_differ_only_in_them() {
    let mut case =
        Case { spec: LaunchSpec { market: Market::Spot, ..LaunchSpec::default() }, ..Case::of(&["m7g.large"]) };
    case.group.zones = vec!["eu-central-1-ham-1a".into()];
    for (key, value) in [
        ("kubernetes.io/arch", "arm64"),
        ("topology.kubernetes.io/region", "eu-central-1"),
        ("topology.kubernetes.io/zone", "eu-central-1-ham-1a"),
        ("topology.ebs.csi.aws.com/zone", "eu-central-1-ham-1a"),
        ("topology.k8s.aws/zone-id", "euc1-az3"),
        ("eks.amazonaws.com/capacityType", "SPOT"),
    ] {
        assert_eq!(case.label(key).unwrap(), value);
    }
    let first = case.build().template.unwrap();
    (case.group.name, case.group.zones) = ("sibling".into(), vec!["eu-central-1c".into()]);
    let second = case.build().template.unwrap();
    assert_eq!(first.allocatable, second.allocatable);
    assert!(
        first
            .labels
            .iter()
            .all(|(key, label)| second.labels[key] == *label || key.ends_with("/zone") || key.ends_with("/hostname"))
    );
}

#[test]
fn windows_nodes_get_their_os_and_private_addresses() {
    let nodegroup = Some(Nodegroup { ami_type: Some("WINDOWS_CORE_2022_x86_64".into()), ..Nodegroup::default() });
    for case in [
        Case { nodegroup, ..Case::of(&["m5.large"]) },
        Case::of(&["m5.large"]).tags(&[("label/kubernetes.io/os", "windows")]),
    ] {
        assert_eq!(
            [case.label("kubernetes.io/os"), case.label("beta.kubernetes.io/os")].map(Option::unwrap),
            ["windows"; 2]
        );
        assert_eq!(case.offers("vpc.amazonaws.com/PrivateIPv4Address").unwrap(), "9");
    }
}

#[test]
fn a_mixed_group_promises_the_least_of_each_resource() {
    let case = Case::of(&["g4dn.xlarge", "r5.large", "c5.xlarge"]);
    assert_eq!(
        (case.offers("cpu"), case.offers("memory")),
        (Case::of(&["r5.large"]).offers("cpu"), Case::of(&["c5.xlarge"]).offers("memory"))
    );
    assert_eq!((case.offers("nvidia.com/gpu"), case.problems()), (None, vec!["MixedSizes"]));
}

#[test]
fn eks_beats_tags_which_beat_the_config_which_beats_user_data() {
    let labels = examples::tags(&[("a", "user-data"), ("b", "user-data")]);
    let bootstrap = Bootstrap { labels, taints: vec!["gpu=old:NoSchedule".into()], ..Bootstrap::default() };
    let nodegroup = Nodegroup {
        name: "ci".into(),
        labels: examples::tags(&[("d", "eks")]),
        taints: vec!["gpu=true:NO_SCHEDULE".into(), "bare=:PREFER_NO_SCHEDULE".into()],
        tags: examples::tags(&[(&format!("{TAG_PREFIX}resources/cpu"), "7")]),
        ..Nodegroup::default()
    };
    let mut case = Case {
        spec: LaunchSpec { bootstrap, ..LaunchSpec::default() },
        nodegroup: Some(nodegroup),
        ..Case::of(&["m5.large"])
    }
    .config(
        "defaults: {labels: {b: config, c: config, eks.amazonaws.com/capacityType: null}, resources: {memory: 1Gi}}",
    )
    .tags(&[
        ("label/c", "tag"),
        ("label/d", "tag"),
        ("label/topology.kubernetes.io/zone", "z"),
        ("taint/gpu", "true:NoSchedule"),
    ])
    .tags(&[("resources/cpu", "3"), ("resources/memory", "20G")]);
    case.group.tags.insert("eks:nodegroup-name".into(), "ci".into());

    assert_eq!(
        ["a", "b", "c", "d", "nodegroup-name"].map(|key| case.label(key).unwrap()),
        ["user-data", "config", "tag", "eks", "ci"]
    );
    assert_eq!(case.label("eks.amazonaws.com/capacityType"), None);
    assert_eq!(case.taints(), ["gpu=true:NoSchedule", "bare:PreferNoSchedule"]);
    assert_eq!(["cpu", "memory"].map(|name| case.offers(name).unwrap()), ["7", "20G"]);
    assert_eq!(case.build().node_labels, examples::tags(&[("b", "config"), ("c", "tag"), ("d", "eks")]));
}

#[test]
fn tags_are_read_as_people_type_them() {
    let mut case = Case::of(&["m5.large"]).tags(&[
        ("taint/a", "NoSchedule"),
        ("taint/b", ":noexecute"),
        ("taint/c ", " true : NO_SCHEDULE "),
        ("taint/starting", "NoSchedule"),
        ("label/ team", " ci "),
        ("autoscaling-options/ScaleDownUnneededTime", " 10m0s"),
        ("autoscaling-options/ignoredaemonsetsutilization", "T"),
    ]);
    case.settings.startup_taints = vec!["starting".into()];
    assert_eq!(case.taints(), ["a:NoSchedule", "b:NoExecute", "c=true:NoSchedule"]);
    assert_eq!((case.label("team").unwrap(), case.problems()), ("ci".into(), vec![]));
    let options: Vec<_> = case.build().template.unwrap().options.entries().map(|(_, value)| value).collect();
    assert_eq!(options, ["600s", "true"]);
}

#[test]
fn a_senseless_tag_is_named_and_changes_nothing() {
    let plain = Case::of(&["m5.large"]).build().template;
    let prefixed = [
        ("taint/a", "a:b:NoSchedule"),
        ("taint/a", "x:NoScheduleZ"),
        ("taint/a", ""),
        ("label/a", "two words"),
        ("label/", "x"),
        ("team", "no-label-section"),
        ("labels/team", "ci"),
        ("resources/memory", "4GB"),
        ("autoscaling-options/scaledownutilizationthreshold", "NaN"),
        ("autoscaling-options/maxnodeprovisiontime", "0s"),
        ("autoscaling-options/zeroormaxnodescaling", "true"),
    ];
    let misspelt = ("k8s.io/cluster-autoscalar/node-templates/label/a".to_owned(), "x");
    for (key, value) in prefixed.map(|(key, value)| (format!("{TAG_PREFIX}{key}"), value)).into_iter().chain([misspelt])
    {
        let mut case = Case::of(&["m5.large"]);
        case.group.tags.insert(key.clone(), value.into());
        let built = case.build();
        assert_eq!((case.problems(), &built.template), (vec!["BadTag"], &plain), "{key}");
        assert!(built.findings[0].cause.contains(&key));
    }
}

#[test]
fn builtin_mode_gives_the_built_in_providers_template() {
    let mut case = Case::of(&["c5.xlarge", "c5.large"]).tags(&[("resources/ephemeral-storage", "100G")]);
    case.settings.mode = Mode::Builtin;
    let template = case.build().template.unwrap();
    let figures: Vec<String> =
        template.allocatable.iter().map(|(name, amount)| format!("{name}={}", amount.value)).collect();
    assert_eq!(figures, ["cpu=4", "ephemeral-storage=100G", "memory=8Gi", "nvidia.com/gpu=0", "pods=110"]);
    assert_eq!((template.labels.len(), template.capacity), (7, template.allocatable));
}

#[test]
fn learned_sizes_beat_the_estimate_are_lent_to_siblings_and_lose_to_tags() {
    let mut case = Case::of(&["m5.large"]);
    let (kind, _) = case.build().kinds.remove(0);
    for (memory, pods) in [("7100Mi", "110"), ("7000Mi", "120")] {
        let figures = [("memory", memory), ("pods", pods), ("ephemeral-storage", "9Gi")]
            .map(|(name, text)| (name.into(), text.parse().unwrap()));
        case.learned.add(Entry {
            kind: Kind { volume_gib: 20, ..kind.clone() },
            capacity: figures.clone().into(),
            allocatable: figures.into(),
            lacks_capacity_type: true,
            ..Entry::default()
        });
    }
    assert_eq!(["memory", "pods"].map(|name| case.offers(name).unwrap()), ["7000Mi", "110"]);

    assert_eq!(case.label("eks.amazonaws.com/capacityType"), None);

    let custom = |yaml, resource| {
        Case { learned: case.learned.clone(), ..Case::of(&["m5.large"]) }.config(yaml).offers(resource).unwrap()
    };
    assert_eq!(custom("defaults: {maxPods: 20}", "pods"), "20");
    let mut reserving =
        Case { learned: case.learned.clone(), ..Case::of(&["m5.large"]) }.config("defaults: {reserved: {memory: 2Gi}}");
    reserving.group.name = "reserving".into();
    assert_eq!(reserving.offers("memory").unwrap(), "5427Mi");

    case.group.name = "sibling".into();
    case.spec.volumes.insert("/dev/xvda".into(), 100);
    assert_eq!(["memory", "ephemeral-storage"].map(|name| case.offers(name).unwrap()), ["7000Mi", "95491281146"]);
    case.types.push("c5.large");
    assert_eq!(case.offers("pods").unwrap(), "29");
    assert_eq!(case.tags(&[("resources/pods", "200")]).offers("pods").unwrap(), "200");
}

#[test]
fn what_one_type_has_shown_of_its_hardware_is_not_promised_for_another() {
    let mut case = Case::of(&["g4dn.xlarge", "g5.xlarge"]);
    let (kind, _) = case.build().kinds.remove(1);
    let seen = serde_json::json!({
        "labels": {"nvidia.com/gpu.product": "A10G", "team": "ml"},
        "extended": {"nvidia.com/gpu": 4, "vpc.amazonaws.com/pod-eni": 9},
    });
    case.learned.add(Entry { kind, traits: serde_json::from_value(seen).unwrap(), ..Entry::default() });
    assert_eq!(["nvidia.com/gpu.product", "team"].map(|key| case.label(key)), [None, Some("ml".into())]);
    assert_eq!(["nvidia.com/gpu", "vpc.amazonaws.com/pod-eni"].map(|name| case.offers(name)), [Some("4".into()), None]);
}

#[test]
fn one_node_with_a_broken_driver_does_not_speak_for_its_group() {
    let member = |uid: &str, gpus: Option<u64>| {
        let extended = gpus.map(|count| ("nvidia.com/gpu".to_owned(), count)).into_iter().collect();
        let portrait = Arc::new(Portrait { extended, ..Portrait::default() });
        Member { uid: uid.into(), created: jiff::Timestamp::UNIX_EPOCH, age: SETTLES_AFTER, portrait }
    };
    let (both, mut traits) = ([member("healthy", Some(4)), member("broken", None)], Traits::default());
    traits.follow(&[], &both, |_, _, _| true);
    traits.note_gpus(&both);
    assert!(!traits.offers_no_gpu);
    traits.follow(&both, &both[..1], |_, _, _| true);
    assert_eq!(traits.extended["nvidia.com/gpu"], 4);
}

#[test]
fn a_reserve_that_leaves_nothing_is_an_error() {
    assert_eq!(
        Case::of(&["m5.large"]).config("defaults: {reserved: {memory: 200Gi}}").problems(),
        ["NothingAllocatable"]
    );
}

#[test]
fn an_amount_that_cannot_be_meant_is_left_out_and_named() {
    let plain = Case::of(&["m5.large"]).build().template;
    for (entry, words) in [
        (
            "reserved: {memory: 512m}",
            "reserved.memory in the config file is ignored: 512m is thousandths of a byte; write 512Mi",
        ),
        ("reserved: {ephemeral-storage: 5}", "5 is less than a megabyte"),
        ("reserved: {cpu: 500M}", "write 500m"),
        ("resources: {hugepages-2Mi: 512}", "resources.hugepages-2Mi"),
        ("resources: {nvidia.com/gpu: 0.5}", "0.5 is not a whole number"),
        ("maxPods: 0", "maxPods"),
        ("labels: {node-role.kubernetes.io/ci: }", "there is none to remove"),
    ] {
        let built = Case::of(&["m5.large"]).config(&format!("defaults: {{{entry}}}")).build();
        assert!(built.findings.iter().any(|finding| finding.cause.contains(words)), "{:?}", built.findings);
        assert_eq!(built.template, plain);
    }
    let tagged = Case::of(&["m5.large"]).tags(&[("resources/ephemeral-storage", "100")]);
    assert_eq!((tagged.problems(), tagged.build().template), (vec!["BadTag"], plain));
    let taken_back = Case::of(&["m5.large"]).config("defaults: {labels: {a: b}}\ngroups: {'*': {labels: {a: null}}}");
    assert!(taken_back.build().findings.iter().all(|finding| finding.code.name() != "ConfigUnused"));
}
