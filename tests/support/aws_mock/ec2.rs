//! EC2's XML.

use std::collections::BTreeMap;

use asg_provider::testkit::{
    model::{
        cloud_error::{CloudError, ErrorKind},
        group::LaunchSource,
        hardware::{Arch, Device, Family, Image, InstanceType, LaunchSpec, Market, Product, Range, Requirements},
        operation::Operation,
    },
    ports::cloud::{CloudResult, Describe},
    sim::Sim,
};

use super::{Form, element, list, optional, text, user_data};

pub async fn answer(sim: &Sim, action: &str, form: &Form, scripts: &BTreeMap<String, String>) -> CloudResult<String> {
    let result = match action {
        "DescribeLaunchTemplateVersions" if form.get("ResolveAlias") == Some("true") => {
            let id = form.get("LaunchTemplateId").unwrap();
            let spec = sim.catalog().launch_specs.iter().find(|entry| entry.spec.id == id).unwrap().spec.clone();
            let resolved = LaunchSpec { image: Some(sim.resolve_image(&spec).await?), ..spec };
            list("launchTemplateVersionSet", "item", [&resolved], |spec| launch_version(spec, scripts))
        }
        "DescribeLaunchTemplateVersions"
            if form.get("LaunchTemplateId").or(form.get("LaunchTemplateName")).is_none() =>
        {
            all_templates(sim, form, scripts).await?
        }
        "DescribeLaunchTemplateVersions" => {
            let template = form.get("LaunchTemplateId").or(form.get("LaunchTemplateName")).unwrap().to_owned();
            let source = LaunchSource::Template { template, version: form.list("LaunchTemplateVersion").concat() };
            list("launchTemplateVersionSet", "item", [&sim.launch_spec(&source).await?], |spec| {
                launch_version(spec, scripts)
            })
        }
        "DescribeInstanceTypes" => {
            let names = form.list("InstanceType");
            let types = sim.instance_types(Some(&names[..]).filter(|names| !names.is_empty())).await?;
            if types.len() < names.len() {
                return Err(CloudError::new(
                    ErrorKind::Rejected,
                    Operation::DescribeInstanceTypes,
                    "an instance type does not exist",
                ));
            }
            list("instanceTypeSet", "item", &types, instance_type)
        }
        "GetInstanceTypesFromInstanceRequirements" => {
            let range = |field: &str, name: &str| {
                let min = form.get(&format!("InstanceRequirements.{name}.Min")).map(|min| min.parse().unwrap());
                (field.to_owned(), Range { min, max: None })
            };
            let ranges = [range(Requirements::VCPUS, "VCpuCount"), range(Requirements::MEMORY_MIB, "MemoryMiB")].into();
            let arch = if form.get("ArchitectureType.1") == Some("arm64") { Arch::Arm64 } else { Arch::Amd64 };
            let names = sim.types_matching(&Requirements { ranges, ..Requirements::default() }, arch).await?;
            list("instanceTypeSet", "item", names, |name| text("instanceType", name))
        }
        "DescribeImages" => list("imagesSet", "item", [&sim.image(form.get("ImageId.1").unwrap()).await?], image),
        "DescribeInstances" => {
            let ids: Vec<_> = form.list("Filter.1.Value").into_iter().map(Into::into).collect();
            let instances = list("instancesSet", "item", sim.markets(&ids).await?, |(id, market)| {
                text("instanceId", id) + &optional("instanceLifecycle", (market == Market::Spot).then_some("spot"))
            });
            element("reservationSet", element("item", instances))
        }
        "DescribeAvailabilityZones" => list("availabilityZoneInfo", "item", sim.zones().await?, |zone| {
            text("zoneName", zone.name) + &text("zoneId", zone.id)
        }),
        "DescribeSpotPriceHistory" => {
            let product = Product { instance_type: form.list("InstanceType").concat(), windows: false };
            let offer = |(zone, price)| text("availabilityZone", zone) + &text("spotPrice", price);
            list("spotPriceHistorySet", "item", sim.spot_prices(&product).await?, offer)
        }
        other => panic!("the mock has no {other}"),
    };
    Ok(element(&format!("{action}Response"), result))
}

/// One page of the account's latest or default versions.
async fn all_templates(sim: &Sim, form: &Form, scripts: &BTreeMap<String, String>) -> CloudResult<String> {
    let listed = form.list("LaunchTemplateVersion").concat();
    let [first, most] = ["NextToken", "MaxResults"].map(|key| form.get(key).map_or(0, |text| text.parse().unwrap()));
    assert!(listed.starts_with('$') && (1..=200).contains(&most));
    let mut sources: Vec<LaunchSource> = sim.catalog().launch_specs.iter().map(|entry| entry.source.clone()).collect();
    sources.retain(|source| matches!(source, LaunchSource::Template { version, .. } if *version == listed));
    let page = sim.launch_specs(&sources[first..sources.len().min(first + most)]).await?;
    let versions = list("launchTemplateVersionSet", "item", page, |(source, spec)| {
        let LaunchSource::Template { template, .. } = source else { unreachable!() };
        text("launchTemplateName", template) + &launch_version(&spec, scripts)
    });
    Ok(versions + &optional("nextToken", Some(first + most).filter(|next| *next < sources.len())))
}

fn launch_version(spec: &LaunchSpec, scripts: &BTreeMap<String, String>) -> String {
    let data = [
        optional("instanceType", spec.instance_type.as_ref()),
        optional("imageId", spec.image.as_ref()),
        text("userData", scripts.get(&spec.id).cloned().unwrap_or_else(|| user_data(spec))),
        volumes("blockDeviceMappingSet", &spec.volumes),
    ];
    text("launchTemplateId", &spec.id)
        + &text("versionNumber", &spec.revision)
        + &element("launchTemplateData", data.concat())
}

fn volumes(name: &str, volumes: &BTreeMap<String, u32>) -> String {
    list(name, "item", volumes, |(device, gib)| text("deviceName", device) + &element("ebs", text("volumeSize", gib)))
}

fn architecture(arch: Arch) -> &'static str {
    if arch == Arch::Arm64 { "arm64" } else { "x86_64" }
}

fn instance_type(known: &InstanceType) -> String {
    let gpus = known.devices.get(&Device::Nvidia);
    [
        text("instanceType", &known.name),
        element(
            "processorInfo",
            list("supportedArchitectures", "item", [known.arch], |arch| architecture(arch).into()),
        ),
        element("vCpuInfo", text("defaultVCpus", known.vcpus)),
        element("memoryInfo", text("sizeInMiB", known.memory_mib)),
        element(
            "networkInfo",
            text("maximumNetworkInterfaces", known.enis) + &text("ipv4AddressesPerInterface", known.ips_per_eni),
        ),
        element(
            "instanceStorageInfo",
            text("totalSizeInGB", known.store.gb)
                + &list("disks", "item", [known.store.disks], |count| text("count", count))
                + &text("nvmeSupport", if known.store.disks > 0 { "required" } else { "unsupported" }),
        ),
        element("gpuInfo", list("gpus", "item", gpus, |count| text("manufacturer", "NVIDIA") + &text("count", count))),
    ]
    .concat()
}

fn image(image: &Image) -> String {
    let name = if image.family == Family::Al2023 { "amazon-eks-node-al2023-standard" } else { "custom" };
    let fields = [
        text("name", name),
        text("architecture", architecture(image.arch)),
        text("rootDeviceName", &image.root_device),
    ];
    fields.concat() + &volumes("blockDeviceMapping", &image.volumes)
}
