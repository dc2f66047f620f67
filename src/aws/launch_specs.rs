//! Reads launch templates and launch configurations, one at a time or in bulk.

use std::collections::HashSet;

use aws_sdk_autoscaling::types::LaunchConfiguration;
use aws_sdk_ec2::types::LaunchTemplateVersion;

use super::{
    Aws,
    call::{Page, on_another_thread},
    describe::found,
    ec2_types, groups,
};
use crate::{
    model::{group::LaunchSource, hardware::LaunchSpec, operation::Operation},
    ports::cloud::{CloudResult, Urgency::Load},
};

const LATEST: &str = "$Latest";
const DEFAULT: &str = "$Default";
const TEMPLATES_PER_PAGE: i32 = 200;
const CONFIGURATIONS_PER_CALL: usize = 50;
/// A listing of the 5,000 templates that an account may have takes this many calls. Fewer are read one by one.
const WORTH_A_LISTING: usize = 25;

type Specs = Vec<(LaunchSource, LaunchSpec)>;

impl Aws {
    pub(super) async fn launch_template(
        &self,
        template: &str,
        version: &str,
        operation: Operation,
    ) -> CloudResult<LaunchTemplateVersion> {
        let request = self
            .ec2
            .describe_launch_template_versions()
            .versions(version)
            .set_resolve_alias((operation == Operation::ResolveImage).then_some(true));
        let is_id = template
            .strip_prefix("lt-")
            .is_some_and(|rest| rest.len() >= 8 && rest.bytes().all(|byte| byte.is_ascii_hexdigit()));
        let request = if is_id { request.launch_template_id(template) } else { request.launch_template_name(template) };
        let answer = self.caller.read(operation, Load, || request.clone().send()).await?;
        let first = answer.launch_template_versions.into_iter().flatten().next();
        found(first, operation, format_args!("version {version} of {template}"))
    }

    /// Also hands in its user data to be read.
    pub(super) fn spec_of_template(&self, source: &LaunchSource, from: &LaunchTemplateVersion) -> Option<LaunchSpec> {
        let spec = ec2_types::launch_spec(from)?;
        self.user_data.submit(source, &spec, from.launch_template_data()?.user_data().unwrap_or_default());
        Some(spec)
    }

    /// Also hands in its user data to be read.
    fn spec_of_configuration(&self, from: &LaunchConfiguration) -> (LaunchSource, LaunchSpec) {
        let spec = groups::launch_configuration(from);
        let source = LaunchSource::Configuration(spec.revision.clone());
        self.user_data.submit(&source, &spec, from.user_data().unwrap_or_default());
        (source, spec)
    }

    pub(super) async fn launch_configuration(&self, name: &str) -> CloudResult<LaunchSpec> {
        const OPERATION: Operation = Operation::DescribeLaunchConfigurations;
        let request = self.autoscaling.describe_launch_configurations().launch_configuration_names(name);
        let answer = self.caller.read(OPERATION, Load, || request.clone().send()).await?;
        found(answer.launch_configurations().first().map(|from| self.spec_of_configuration(from).1), OPERATION, name)
    }

    pub(super) async fn launch_specs_in_bulk(&self, sources: &[LaunchSource]) -> Specs {
        // A role that may not read these must still get its templates in bulk.
        let mut specs = self.launch_configurations(sources).await.unwrap_or_default();
        let is_a_template = |source: &&LaunchSource| matches!(source, LaunchSource::Template { .. });
        let mut wanted: HashSet<&LaunchSource> = sources.iter().filter(is_a_template).collect();
        for (listed, other) in [(LATEST, DEFAULT), (DEFAULT, LATEST)] {
            // A numbered version is most often one of the two.
            let may_be_listed =
                |source: &&LaunchSource| matches!(source, LaunchSource::Template { version, .. } if version != other);
            if wanted.iter().copied().filter(may_be_listed).count() > WORTH_A_LISTING {
                self.list_templates(listed, &mut wanted, &mut specs).await;
            }
        }
        specs
    }

    /// Goes through the `listed` version of each of the account's templates, and moves what it finds to `found`.
    async fn list_templates(&self, listed: &str, wanted: &mut HashSet<&LaunchSource>, found: &mut Specs) {
        let request = self.ec2.describe_launch_template_versions().versions(listed).max_results(TEMPLATES_PER_PAGE);
        let send = |token| on_another_thread(request.clone().set_next_token(token).send());
        let listing = self.caller.list(Operation::DescribeLaunchTemplates, Load, send, |page| {
            for version in page.launch_template_versions() {
                for source in names_of(version, listed).into_iter().filter(|source| wanted.remove(source)) {
                    found.extend(self.spec_of_template(&source, version).map(|spec| (source, spec)));
                }
            }
            Page::<()> { items: Vec::new(), next: page.next_token.filter(|_| !wanted.is_empty()) }
        });
        // What the pages before a failure gave is good all the same.
        let _ = listing.await;
    }

    async fn launch_configurations(&self, sources: &[LaunchSource]) -> CloudResult<Specs> {
        let name_of = |source: &LaunchSource| match source {
            LaunchSource::Configuration(name) => Some(name.clone()),
            LaunchSource::Template { .. } => None,
        };
        let mut specs = Vec::new();
        for names in sources.iter().filter_map(name_of).collect::<Vec<_>>().chunks(CONFIGURATIONS_PER_CALL) {
            let request =
                self.autoscaling.describe_launch_configurations().set_launch_configuration_names(Some(names.to_vec()));
            let send = || on_another_thread(request.clone().send());
            let answer = self.caller.read(Operation::DescribeLaunchConfigurations, Load, send);
            specs.extend(answer.await?.launch_configurations().iter().map(|from| self.spec_of_configuration(from)));
        }
        Ok(specs)
    }
}

/// Each way in which a group may name this version.
fn names_of(version: &LaunchTemplateVersion, listed: &str) -> Vec<LaunchSource> {
    let number = version.version_number.map(|number| number.to_string());
    let versions = [Some(listed), number.as_deref(), (version.default_version == Some(true)).then_some(DEFAULT)];
    let mut names = Vec::new();
    for template in [&version.launch_template_id, &version.launch_template_name].into_iter().flatten() {
        let source = |version: &str| LaunchSource::Template { template: template.clone(), version: version.to_owned() };
        names.extend(versions.into_iter().flatten().map(source));
    }
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_latest_version_stands_for_the_default_one_only_if_it_is_that_too() {
        for (listed, is_default, expected) in [
            (LATEST, false, &[LATEST, "3"][..]),
            (LATEST, true, &[LATEST, "3", DEFAULT]),
            (DEFAULT, true, &[DEFAULT, "3", DEFAULT]),
        ] {
            let version = LaunchTemplateVersion::builder().launch_template_id("lt-1").launch_template_name("web");
            let names = names_of(&version.version_number(3).default_version(is_default).build(), listed);
            let spelt = |template: &'static str| {
                expected
                    .iter()
                    .map(move |&version| LaunchSource::Template { template: template.into(), version: version.into() })
            };
            assert_eq!(names, spelt("lt-1").chain(spelt("web")).collect::<Vec<_>>());
        }
    }
}
