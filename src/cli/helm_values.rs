//! `asg-provider helm-values`

use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::{Parser, builder::NonEmptyStringValueParser};

use super::{
    Cli, Command, Switch, UsageError,
    fleet_args::blame,
    output::{Text, print, warn},
    reload,
};
use crate::{
    helm::{self, File, Options},
    model::version::AutoscalerVersion,
    template::config::Config,
    text_file,
};

#[derive(clap::Args)]
pub struct Args {
    /// The release's values, a Flux HelmRelease or an Argo CD Application, or - for standard input. Repeatable, in Helm's order
    #[arg(long, value_name = "FILE", required = true)]
    values: Vec<PathBuf>,

    /// Write into the last of those files, and do not print
    #[arg(long, switch())]
    in_place: bool,

    /// Where you pushed asg-provider's image; needed the first time
    #[arg(long, value_name = "IMAGE", value_parser = NonEmptyStringValueParser::new())]
    image: Option<String>,

    /// The live release's name, from which the chart makes its ServiceAccount's; by default the HelmRelease's or Application's, or cluster-autoscaler
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    release: Option<String>,

    /// The key of the chart's values in an umbrella chart's, if they are not found without
    #[arg(long, value_name = "KEY", value_parser = NonEmptyStringValueParser::new())]
    subchart: Option<String>,

    /// How many Nodes the cluster grows to, to size both containers by
    #[arg(long, value_name = "NODES", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    cluster_size: Option<u32>,

    /// Print the values of a second release that runs beside the live one, and changes nothing
    #[arg(long, switch())]
    trial: bool,

    /// Take asg-provider out of the values, to go back to the built-in provider
    #[arg(long, switch())]
    remove: bool,

    /// A config file for the service, to be mounted from a ConfigMap
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// Give the sidecar this --autoscaler-version. It needs none
    #[arg(long, value_name = "VERSION")]
    autoscaler_version: Option<AutoscalerVersion>,

    /// Turn draining on, with the rights that it needs
    #[arg(long, override_switch())]
    drain_nodes: Option<bool>,

    /// Any further flag for serve, such as --arg=--protect-instances, in place of earlier ones of its name. Repeatable
    #[arg(long, value_name = "FLAG", allow_hyphen_values = true)]
    arg: Vec<String>,

    /// A flag that the sidecar was given earlier and is to lose; --config drops the config file. Repeatable
    #[arg(long, value_name = "FLAG", allow_hyphen_values = true)]
    remove_arg: Vec<String>,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let files: Vec<File> =
        args.values.iter().map(|path| read(path)).collect::<Result<_, _>>().map_err(blame("--values"))?;
    if args.in_place && (args.trial || files.iter().any(|file| file.name == "-")) {
        return Err(UsageError("--in-place goes with neither --trial nor standard input".into()).into());
    }
    let answer = helm::answer(&files, &args.options()?).map_err(blame("--values"))?;
    // Better now than as a pod that never starts.
    if let Some((flags, config)) = answer.sidecar {
        check_flags(flags, config.as_deref(), args.trial).map_err(UsageError)?;
    }
    for remark in &answer.remarks {
        warn(remark);
    }
    if args.in_place {
        return replace(Path::new(&answer.target), &answer.yaml)
            .with_context(|| format!("cannot write {}", answer.target));
    }
    Ok(print(&Text::file(answer.yaml))?)
}

impl Args {
    fn options(&self) -> Result<Options, UsageError> {
        let checked =
            |path| text_file::parse(path, text_file::SETTINGS_MIB, |text| Config::parse(text).map(|_| text.to_owned()));
        let drains =
            self.drain_nodes.map(|drains| if drains { "--drain-nodes" } else { "--drain-nodes=false" }.to_owned());
        let version = self.autoscaler_version.map(|version| format!("--autoscaler-version={version}"));
        Ok(Options {
            image: self.image.clone(),
            release: self.release.clone(),
            subchart: self.subchart.clone(),
            is_trial: self.trial,
            in_place: self.in_place,
            removes: self.remove,
            config: self.config.as_deref().map(checked).transpose().map_err(blame("--config"))?,
            cluster_size: self.cluster_size,
            flags: drains.into_iter().chain(version).chain(self.arg.iter().cloned()).collect(),
            flags_to_remove: self.remove_arg.clone(),
        })
    }
}

fn read(path: &Path) -> Result<File, String> {
    let name = path.to_str().ok_or_else(|| format!("{}: the name is not UTF-8", path.display()))?.to_owned();
    let text =
        if name == "-" { text_file::read(std::io::stdin(), text_file::SETTINGS_MIB) } else { reload::read(path) }?;
    Ok(File { name, text })
}

/// A write that fails halfway must not cost the user's values. The file may hold keys, so it keeps its mode.
fn replace(path: &Path, text: &str) -> std::io::Result<()> {
    let path = path.canonicalize()?;
    let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new("/")))?;
    std::io::Write::write_all(&mut draft, text.as_bytes())?;
    draft.as_file().set_permissions(path.metadata()?.permissions())?;
    draft.persist(&path).map(drop).map_err(|failure| failure.error)
}

fn check_flags(flags: Vec<String>, config: Option<&str>, is_trial: bool) -> Result<(), String> {
    let refusal = |cause: String| format!("serve would refuse its flags: {cause}");
    match Cli::try_parse_from(["asg-provider".to_owned()].into_iter().chain(flags)).map(|cli| cli.command) {
        Ok(Command::Serve(args)) if args.dry_run != is_trial => Err(if is_trial {
            "a trial must be a dry run, or two autoscalers would scale the same groups".into()
        } else {
            "--dry-run would stop all scaling in the live release; give --trial for a dry run beside it".into()
        }),
        Ok(Command::Serve(args)) => {
            args.inventory_settings(config).map(drop).map_err(|error| refusal(error.to_string()))
        }
        Ok(_) => Ok(()),
        Err(error) => {
            let cause = error.to_string();
            let first_lines: Vec<&str> = cause.lines().take_while(|line| !line.is_empty()).map(str::trim).collect();
            Err(refusal(first_lines.join(" ").trim_start_matches("error: ").to_owned()))
        }
    }
}
