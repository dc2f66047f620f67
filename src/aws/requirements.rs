//! Carries instance requirements from a group or launch template to EC2's query.
//! The three SDK types have the same field names, and nothing else in common.

use aws_sdk_ec2::types as ec2;

use crate::model::hardware::{Range, Requirements};

const HIBERNATION: &str = "require_hibernate_support";
const CPU_BASELINE: &str = "baseline_cpu_families";

/// Price protection is left out: it only narrows the list, by prices that change.
macro_rules! convert_fields {
    (ranges: $($range:ident as $request:ident in $number:ty),*; lists: $($list:ident),*; words: $($word:ident),*) => {
        macro_rules! read_fields {
            ($from:ident) => {{
                let mut all = Requirements::default();
                $(if let Some(range) = &$from.$range {
                    let range = Range { min: range.min.map(f64::from), max: range.max.map(f64::from) };
                    all.ranges.insert(stringify!($range).into(), range);
                })*
                let mut choose = |field: &str, choices: Vec<String>| {
                    if !choices.is_empty() {
                        all.choices.insert(field.into(), choices);
                    }
                };
                $(choose(stringify!($list), $from.$list().iter().map(ToString::to_string).collect());)*
                $(choose(stringify!($word), $from.$word.iter().map(ToString::to_string).collect());)*
                choose(HIBERNATION, $from.require_hibernate_support.iter().map(ToString::to_string).collect());
                let baselines = $from.baseline_performance_factors().and_then(|factors| factors.cpu()).into_iter();
                choose(CPU_BASELINE, baselines.flat_map(|cpu| cpu.references()).filter_map(|to| to.instance_family.clone()).collect());
                all
            }};
        }

        pub fn to_request(from: &Requirements) -> ec2::InstanceRequirementsRequest {
            let mut request = ec2::InstanceRequirementsRequest::builder().build();
            let choices = |field: &str| from.choices.get(field).map(|choices| choices.iter().map(String::as_str));
            $(request.$range = from.ranges.get(stringify!($range)).map(|range| {
                let [min, max] = [range.min, range.max].map(|bound| bound.map(|bound| bound as $number));
                ec2::$request::builder().set_min(min).set_max(max).build()
            });)*
            $(request.$list = choices(stringify!($list)).map(|choices| choices.map(Into::into).collect());)*
            $(request.$word = choices(stringify!($word)).and_then(|mut choices| choices.next()).map(Into::into);)*
            request.require_hibernate_support = from.allows(HIBERNATION, "true").then_some(true);
            request.baseline_performance_factors = choices(CPU_BASELINE).map(|families| {
                let references = families.map(|family| ec2::PerformanceFactorReferenceRequest::builder().instance_family(family).build());
                let cpu = ec2::CpuPerformanceFactorRequest::builder().set_references(Some(references.collect())).build();
                ec2::BaselinePerformanceFactorsRequest::builder().cpu(cpu).build()
            });
            request
        }
    };
}

convert_fields! {
    ranges:
        v_cpu_count as VCpuCountRangeRequest in i32,
        memory_mib as MemoryMiBRequest in i32,
        memory_gib_per_v_cpu as MemoryGiBPerVCpuRequest in f64,
        network_interface_count as NetworkInterfaceCountRequest in i32,
        total_local_storage_gb as TotalLocalStorageGbRequest in f64,
        baseline_ebs_bandwidth_mbps as BaselineEbsBandwidthMbpsRequest in i32,
        accelerator_count as AcceleratorCountRequest in i32,
        accelerator_total_memory_mib as AcceleratorTotalMemoryMiBRequest in i32,
        network_bandwidth_gbps as NetworkBandwidthGbpsRequest in f64;
    lists:
        cpu_manufacturers, excluded_instance_types, allowed_instance_types, instance_generations,
        local_storage_types, accelerator_types, accelerator_manufacturers, accelerator_names;
    words:
        bare_metal, burstable_performance, local_storage
}

pub fn from_group(from: &aws_sdk_autoscaling::types::InstanceRequirements) -> Requirements {
    read_fields!(from)
}

pub fn from_template(from: &ec2::InstanceRequirements) -> Requirements {
    read_fields!(from)
}

#[cfg(test)]
mod tests {
    use aws_sdk_autoscaling::types as group;

    use super::*;

    #[test]
    fn a_groups_requirements_reach_ec2_whole() {
        let asked = group::InstanceRequirements::builder()
            .memory_mib(group::MemoryMiBRequest::builder().min(65_536).build())
            .network_bandwidth_gbps(group::NetworkBandwidthGbpsRequest::builder().max(12.5).build())
            .allowed_instance_types("r6*")
            .cpu_manufacturers(group::CpuManufacturer::Amd)
            .burstable_performance(group::BurstablePerformance::Excluded)
            .require_hibernate_support(true)
            .build();
        let expected = ec2::InstanceRequirementsRequest::builder()
            .memory_mib(ec2::MemoryMiBRequest::builder().min(65_536).build())
            .network_bandwidth_gbps(ec2::NetworkBandwidthGbpsRequest::builder().max(12.5).build())
            .allowed_instance_types("r6*")
            .cpu_manufacturers(ec2::CpuManufacturer::Amd)
            .burstable_performance(ec2::BurstablePerformance::Excluded)
            .require_hibernate_support(true)
            .build();
        assert_eq!(to_request(&from_group(&asked)), expected);
    }
}
