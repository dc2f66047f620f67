//! Small groups for unit tests.

use super::group::{Group, Instance, InstanceId, MixedPolicy, Override, Tags};

pub fn id(number: usize) -> InstanceId {
    format!("i-{number:017x}").into()
}

pub fn tags(pairs: &[(&str, &str)]) -> Tags {
    pairs.iter().map(|(key, value)| ((*key).to_owned(), (*value).to_owned())).collect()
}

pub fn group(desired: u32, running: usize) -> Group {
    let instance = |number| Instance { id: id(number), instance_type: "m5.large".into(), ..Instance::default() };
    Group {
        name: "web".into(),
        max: 10,
        desired,
        zones: vec!["eu-central-1b".into()],
        instances: (0..running).map(instance).collect(),
        ..Group::default()
    }
}

pub fn weighted(desired: u32, running: &[u32], launchable: &[u32]) -> Group {
    let overrides = launchable.iter().map(|weight| Override { weight: Some(*weight), ..Override::default() }).collect();
    let mut group =
        Group { mix: Some(MixedPolicy { overrides, ..MixedPolicy::default() }), ..group(desired, running.len()) };
    for (instance, weight) in group.instances.iter_mut().zip(running) {
        instance.weight = Some(*weight);
    }
    group
}
