//! User data for the mock's launch templates.

use asg_provider::testkit::{model::group::LaunchSource, sim::fixture::Fixture};
use base64::Engine;

pub fn encoded(script: &str) -> String {
    base64::engine::general_purpose::STANDARD.encode(script)
}

pub fn plain_script(taint: &str) -> String {
    format!("#!/bin/bash\nkubelet --register-with-taints={taint}:NoSchedule\n")
}

/// 15 KB of tests that only the node can decide.
pub fn branching_script(taint: &str) -> String {
    let branch = |number: usize| {
        let variable = number % 8;
        format!(
            "if [ -f /etc/feature-{number:03} ]; then MODE{variable}=on; else echo 'feature {number:03} is off'; fi\n"
        )
    };
    let branches: String = (0..200).map(branch).collect();
    format!("#!/bin/bash\n{branches}{}", plain_script(taint))
}

/// Makes each launch template's name its id, by which the mock finds its user data.
pub fn with_ids(mut fleet: Fixture) -> Fixture {
    for entry in &mut fleet.launch_specs {
        if let LaunchSource::Template { template, .. } = &entry.source {
            entry.spec.id.clone_from(template);
        }
    }
    fleet
}
