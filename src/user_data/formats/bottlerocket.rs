//! Bottlerocket's settings, in TOML.

use serde_json::{Value, json};

use crate::{
    model::{
        bootstrap::{Bootstrap, Disk, GpuPlugin},
        hardware::Family,
    },
    user_data::{
        budget::{Budget, Limit, Within},
        disks::KUBELET_DIRECTORY,
        host::Host,
        kernel,
        kubelet::{self, Flags},
        text::{self, entries},
    },
};

/// The parser limits how deep tables nest and how many parts a key has, but recurses through the product of the two.
const MAX_NESTED_KEY_PARTS: usize = 256;

/// None if it is something else.
pub fn read(toml: &str, budget: &mut Budget) -> Within<Option<Bootstrap>> {
    // JSON, such as Ignition, can have the word too.
    if !toml.contains("settings") || toml.trim_start().starts_with('{') {
        return Ok(None);
    }
    budget.spend_on_splitting(toml)?;
    budget.spend_on_parsing(toml)?;
    let nested_keys = toml.lines().filter_map(|line| Some(line.rsplit_once(['{', '['])?.0));
    if toml.contains('{') && nested_keys.map(|keys| keys.matches('.').count()).sum::<usize>() > MAX_NESTED_KEY_PARTS {
        return Err(Limit::Depth);
    }
    let document = toml::from_str::<Value>(toml).unwrap_or_default();
    document.get("settings").map(|settings| from_settings(settings, budget)).transpose()
}

fn from_settings(settings: &Value, budget: &mut Budget) -> Within<Bootstrap> {
    let mut found = of_the_kubelet(&settings["kubernetes"], budget)?;
    kernel::add_huge_pages(&with_its_kernel(settings, budget)?, &mut found, budget)?;
    Ok(Bootstrap {
        family: Family::Bottlerocket,
        kubelet_disk: kubelet_disk(&settings["bootstrap-commands"]),
        gpu_plugin: gpu_plugin(&settings["kubelet-device-plugins"]["nvidia"]),
        ..found
    })
}

fn of_the_kubelet(settings: &Value, budget: &mut Budget) -> Within<Bootstrap> {
    // Reserves fall back to the image's key by key. Thresholds are replaced as a whole.
    let mut config = kubelet::eks_defaults();
    if !settings["eviction-hard"].is_null() {
        config["evictionHard"] = settings["eviction-hard"].clone();
    }
    let stated = json!({
        "maxPods": settings["max-pods"],
        "kubeReserved": entries(&settings["kube-reserved"]).map(|(key, value)| (key.clone(), value.clone())).collect::<Value>(),
        "systemReserved": settings["system-reserved"],
        "reservedSystemCPUs": settings["reserved-cpus"],
        "registerWithTaints": text::pairs(&settings["node-taints"], budget)?,
    });
    text::merge(&mut config, &stated);
    let flags = Flags::parse(&[format!("--node-labels={}", text::pairs(&settings["node-labels"], budget)?.join(","))]);
    Ok(kubelet::read(config, &flags))
}

fn with_its_kernel(settings: &Value, budget: &mut Budget) -> Within<Host> {
    let (mut host, boot) = (Host::default(), &settings["boot"]);
    // Kernel parameters take a reboot.
    if boot["reboot-to-reconcile"] == true {
        let parameters = boot.get("kernel-parameters").unwrap_or(&boot["kernel"]);
        for size in text::scalars(&parameters["default_hugepagesz"]) {
            kernel::set_default_size(&mut host, &size, budget)?;
        }
        let sizes = text::scalars(&parameters["hugepagesz"]);
        for (place, count) in text::scalars(&parameters["hugepages"]).iter().enumerate() {
            kernel::set_pool(&mut host, sizes.get(place).map_or("", String::as_str), count, budget)?;
        }
    }
    for (size, pool) in entries(&settings["kernel"]["hugepages"]["static"]).filter(|(_, pool)| pool.is_object()) {
        kernel::set_pool(&mut host, size, &text::scalar(&pool["count"]).unwrap_or_default(), budget)?;
    }
    for (key, value) in entries(&settings["kernel"]["sysctl"]) {
        kernel::set(&mut host, "/proc/sys", key, &text::scalar(value).unwrap_or_default(), budget)?;
    }
    Ok(host)
}

/// With no directories named, it binds the kubelet's among others.
fn kubelet_disk(bootstrap_commands: &Value) -> Option<Disk> {
    let live = entries(bootstrap_commands).filter(|(_, entry)| entry["mode"] != "off");
    let mut commands: Vec<_> = live.flat_map(|(_, entry)| text::items(&entry["commands"])).map(text::scalars).collect();
    let has = |words: &[String], wanted: &str| words.iter().any(|word| word.trim_end_matches('/') == wanted);
    commands.retain(|words| has(words, "ephemeral-storage"));
    commands.iter().find(|words| has(words, "bind") && (has(words, KUBELET_DIRECTORY) || !has(words, "--dirs")))?;
    let named = commands.iter().flatten().filter(|word| word.starts_with("/dev/")).count();
    Some(if named == 0 { Disk::Striped } else { Disk::Array(named as u32) })
}

fn gpu_plugin(settings: &Value) -> Option<GpuPlugin> {
    let strategy = settings["device-sharing-strategy"].as_str().filter(|strategy| *strategy != "none");
    let sharing = strategy.map(|strategy| &settings[strategy]);
    let replicas =
        sharing.map_or(1, |sharing| sharing["replicas"].as_u64().and_then(|count| count.try_into().ok()).unwrap_or(2));
    let profiles = entries(&settings["mig"]["profile"]).filter(|_| settings["device-partitioning-strategy"] == "mig");
    let plugin = GpuPlugin {
        replicas: if settings["enabled"] == false { 0 } else { replicas },
        is_renamed: sharing.is_some_and(|sharing| sharing["rename-by-default"] != false),
        slices: profiles
            .filter_map(|(model, profile)| Some((model.clone(), slices_of(model, profile.as_str()?)?)))
            .collect(),
    };
    (plugin != GpuPlugin { replicas: 1, ..GpuPlugin::default() }).then_some(plugin)
}

/// A profile is a count, or such as `2g.10gb`: two sevenths of the cores, and so much of the memory, rounded up.
fn slices_of(model: &str, profile: &str) -> Option<u32> {
    let gigabytes = |text: &str| text.rsplit('.').next()?.strip_suffix("gb")?.parse::<u32>().ok();
    let Some((sevenths, _)) = profile.split_once("g.") else { return profile.parse().ok() };
    Some(
        7_u32
            .checked_div(sevenths.parse().ok()?)?
            .min(gigabytes(model)?.saturating_add(1).checked_div(gigabytes(profile)?)?)
            .max(1),
    )
}
