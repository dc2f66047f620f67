//! `asg-provider doctor`

use std::{path::PathBuf, process::ExitCode};

use serde::Serialize;

use super::{
    UsageError,
    config_changes::{self, Change},
    drain_args::DrainArgs,
    fleet_args::{OptionsArgs, QueryArgs, blame},
    output::{Progress, Text, table},
    permissions::{self, Check},
};
use crate::{
    capabilities::iam,
    console::findings,
    disruption::coverage::{self, Sources},
    grpc::options::{self, Policy},
    inventory::{Inventory, findings::Notice},
    model::{
        cloud_error::{CloudError, ErrorKind},
        finding::{Code, Finding, Severity},
        operation::Operation,
    },
    ports::cloud::Cloud,
    template::{Mode, Settings, Template, config::Config},
    text_file,
};

#[derive(clap::Args)]
pub struct Args {
    /// An earlier config file, to show what --config changes for each group
    #[arg(long, value_name = "FILE", requires = "config")]
    against: Option<PathBuf>,

    #[command(flatten)]
    options: OptionsArgs,

    #[command(flatten)]
    query: QueryArgs,

    #[command(flatten)]
    drain: DrainArgs,
}

#[derive(Default, Serialize)]
struct Report {
    checks: Vec<Check>,
    findings: Vec<Notice>,
    /// Only with `--against`.
    #[serde(skip_serializing_if = "Option::is_none")]
    changes: Option<Vec<Change>>,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let progress = Progress::start("checking AWS and each group");
    let mut report = examine(&args).await?;
    drop(progress);
    report.findings.sort_by(|a, b| (a.finding.severity, &a.group).cmp(&(b.finding.severity, &b.group)));
    args.query.output.print(&report, || report.as_text())?;
    Ok(if report.count(Severity::Error) > 0 { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

async fn examine(args: &Args) -> anyhow::Result<Report> {
    let (mut report, settings) = (Report::default(), args.query.fleet.settings()?);
    let earlier = args.against.as_deref().map(|path| text_file::parse(path, text_file::SETTINGS_MIB, Config::parse));
    let earlier = earlier
        .transpose()
        .map_err(blame("--against"))?
        .map(|config| args.query.fleet.settings_of(config))
        .transpose()?;
    let cloud = match args.query.fleet.connect().await {
        Ok(cloud) => cloud,
        Err(error) if error.is::<UsageError>() => return Err(error),
        Err(error) => {
            report.add(None, Finding::error(Code::AwsSetup, error.to_string(), "correct the environment"));
            return Ok(report);
        }
    };
    report.checks.push(Check::ok("region", cloud.describe.region()));

    let inventory = args.query.fleet.inventory(settings, cloud.clone());
    if let Err(error) = inventory.lister.sync_once().await {
        if error.kind == ErrorKind::Credentials {
            report.checks.push(Check { name: "credentials", status: "failed", detail: error.message });
        } else {
            report.checks.extend(permissions::checks(&inventory.capabilities));
        }
        report.findings = inventory.findings.current();
        return Ok(report);
    }
    report.checks.push(Check::ok("credentials", "accepted"));
    report.checks.push(Check::ok("groups", format!("{} are managed", inventory.groups.present().len())));
    args.query.add_learned_sizes(&inventory).await?;

    if let Some(settings) = earlier {
        let before = args.query.fleet.inventory(settings, cloud.clone());
        before.lister.sync_once().await?;
        args.query.add_learned_sizes(&before).await?;
        tokio::join!(before.prices.load(), inventory.prices.load());
        report.changes = Some(config_changes::between(&before, &inventory));
    }

    inventory.lister.read_launches_once().await;
    permissions::probe_aws(&cloud, &inventory, args.drain.drains()).await;
    if let Some(connection) = args.query.connect_to_the_cluster().await? {
        permissions::review_rbac(&connection, &inventory, &args.drain).await;
        report.checks.push(Check::ok("Kubernetes", "its rights are checked for whoever runs this command"));
    }
    report.checks.extend(permissions::checks(&inventory.capabilities));
    report.findings = inventory.findings.current();
    report.add_group_findings(&inventory, args.options.policy()).await;
    if args.drain.drain_nodes != Some(false) {
        report.add_drain_coverage(&cloud, &inventory, &args.drain).await;
    }
    Ok(report)
}

impl Report {
    fn add(&mut self, group: Option<&str>, finding: Finding) {
        self.findings.push(Notice { group: group.map(str::to_owned), finding });
    }

    async fn add_group_findings(&mut self, inventory: &Inventory, policy: Policy) {
        let builtin = Settings { mode: Mode::Builtin, ..Settings::default() };
        for view in inventory.groups.present() {
            let Some(ours) = view.template() else { continue };
            let theirs = inventory.templates.template_with(&view, &builtin).await;
            let findings =
                [options::forecast(&ours.options, policy), theirs.and_then(|theirs| difference(ours, &theirs))];
            findings.into_iter().flatten().for_each(|finding| self.add(Some(view.name()), finding));
        }
    }

    async fn add_drain_coverage(&mut self, cloud: &Cloud, inventory: &Inventory, args: &DrainArgs) {
        let is_allowed = |operation| !inventory.capabilities.access(iam::need(operation)).has_failed();
        let sources = Sources {
            reclaims: is_allowed(Operation::DescribeSpotRequests),
            events: is_allowed(Operation::DescribeInstanceStatus),
            has_queue: args.interruption_queue.is_some(),
        };
        let (policy, mut may_read_hooks) = (args.policy(), true);
        for view in inventory.groups.present() {
            let hooks = if may_read_hooks { Some(cloud.forecasts.hooks(view.name()).await) } else { None };
            may_read_hooks = !matches!(&hooks, None | Some(Err(CloudError { kind: ErrorKind::Denied, .. })));
            let hooks = hooks.and_then(Result::ok);
            let findings = if args.drains() {
                coverage::of(&view, hooks.as_deref(), sources, &policy)
            } else {
                Vec::from_iter(coverage::without_a_drainer(&view, &hooks.unwrap_or_default(), &policy))
            };
            for finding in findings {
                self.add(Some(view.name()), finding);
            }
        }
    }

    fn count(&self, severity: Severity) -> usize {
        self.findings.iter().filter(|notice| notice.finding.severity == severity).count()
    }

    fn as_text(&self) -> Text {
        let checks =
            self.checks.iter().map(|check| [check.name.to_owned(), check.status.to_owned(), check.detail.clone()]);
        let findings = findings::bundle(&self.findings).into_iter().flat_map(|bundle| {
            let lines =
                bundle.lines.into_iter().map(move |(groups, cause)| [bundle.severity.name().to_owned(), groups, cause]);
            lines.chain([[String::new(), String::new(), format!("fix: {} ({})", bundle.fix, bundle.code.name())]])
        });
        let changes = self.changes.as_ref().map(|changes| {
            let or_none = |value: &Option<String>| value.clone().unwrap_or_else(|| "-".to_owned());
            let row = |change: &Change| {
                [change.group.clone(), change.setting.clone(), or_none(&change.before), or_none(&change.after)]
            };
            if changes.is_empty() {
                Text::line("no group changes")
            } else {
                table(["GROUP", "CHANGES", "FROM", "TO"], changes.iter().map(row))
            }
        });
        let [errors, warnings, notes] =
            [Severity::Error, Severity::Warning, Severity::Note].map(|severity| self.count(severity));
        let sections = [
            (!self.checks.is_empty()).then(|| table(["CHECK", "STATUS", "DETAIL"], checks)),
            (!self.findings.is_empty()).then(|| table(["LEVEL", "GROUP", "FINDING"], findings)),
            changes,
            Some(Text::line(&format!("errors: {errors}, warnings: {warnings}, notes: {notes}"))),
        ];
        Text::sections(sections.into_iter().flatten())
    }
}

fn difference(ours: &Template, theirs: &Template) -> Option<Finding> {
    let resources = ours.allocatable.iter().filter_map(|(name, figure)| {
        let before = theirs.allocatable.get(name).map(|figure| &figure.value);
        let differs = before.is_none_or(|before| before.as_millis() != figure.value.as_millis());
        differs.then(|| {
            format!("{name} {} -> {}", before.map_or_else(|| "none".to_owned(), ToString::to_string), figure.value)
        })
    });
    let changed_labels = ours.labels.iter().filter_map(|(key, label)| {
        let before = theirs.labels.get(key).filter(|before| before.value != label.value)?;
        Some(format!("{key} {} -> {}", before.value, label.value))
    });
    let new_taints =
        ours.taints.iter().filter(|taint| !theirs.taints.contains(taint)).map(|taint| format!("taint {}", taint.value));
    let new_labels = ours.labels.keys().filter(|key| !theirs.labels.contains_key(*key)).count();
    let changes: Vec<String> = resources
        .chain(changed_labels)
        .chain(new_taints)
        .chain((new_labels > 0).then(|| format!("{new_labels} more labels")))
        .collect();
    (!changes.is_empty()).then(|| {
        let cause = format!("against the built-in provider's template: {}", changes.join(", "));
        Finding::note(Code::TemplateDiffers, cause, "none is needed; --templates=builtin keeps the old figures")
    })
}
