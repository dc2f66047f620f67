//! `asg-provider helm-values`

use std::path::{Path, PathBuf};

use clap::Parser;

use super::{
    Cli, Command, Switch, UsageError,
    fleet_args::blame,
    output::{Text, print, warn},
    reload,
};
use crate::{
    helm::{self, Options},
    model::version::AutoscalerVersion,
    template::config::Config,
    text_file,
};

#[derive(clap::Args)]
pub struct Args {
    /// The release's own values, or - to read them from standard input
    #[arg(long, value_name = "FILE")]
    values: PathBuf,

    /// Where you pushed asg-provider's image
    #[arg(long, value_name = "IMAGE", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    image: String,

    /// The live release's name, from which the chart makes its ServiceAccount's; by default cluster-autoscaler
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    release: Option<String>,

    /// Print the values of a second release that runs beside the live one, and changes nothing
    #[arg(long, switch())]
    trial: bool,

    /// A config file for the service, to be mounted from a ConfigMap
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// The autoscaler's version, if not that of image.tag
    #[arg(long, value_name = "VERSION")]
    autoscaler_version: Option<AutoscalerVersion>,

    /// Turn draining on, with the rights that it needs
    #[arg(long, switch())]
    drain_nodes: bool,

    /// Any further flag for serve, such as --arg=--protect-instances. Repeatable
    #[arg(long, value_name = "FLAG", allow_hyphen_values = true)]
    arg: Vec<String>,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let values = if args.values == Path::new("-") {
        text_file::read(std::io::stdin(), text_file::SETTINGS_MIB)
    } else {
        reload::read(&args.values)
    };
    let checked =
        |path| text_file::parse(path, text_file::SETTINGS_MIB, |text| Config::parse(text).map(|_| text.to_owned()));
    let options = Options {
        image: args.image.clone(),
        release: args.release.clone(),
        is_trial: args.trial,
        config: args.config.as_deref().map(checked).transpose().map_err(blame("--config"))?,
        version: args.autoscaler_version,
        drains: args.drain_nodes,
        further_flags: args.arg.clone(),
    };
    let overlay = values.and_then(|values| helm::overlay(&values, &options)).map_err(blame("--values"))?;
    // Better now than as a pod that never starts.
    check_flags(overlay.provider_flags, options.config.as_deref())
        .map_err(|cause| UsageError(format!("serve would refuse its flags: {cause}")))?;
    for remark in &overlay.remarks {
        warn(remark);
    }
    Ok(print(&Text::file(overlay.yaml))?)
}

fn check_flags(flags: Vec<String>, config: Option<&str>) -> Result<(), String> {
    match Cli::try_parse_from(["asg-provider".to_owned()].into_iter().chain(flags)).map(|cli| cli.command) {
        Ok(Command::Serve(args)) => args.inventory_settings(config).map(drop).map_err(|error| error.to_string()),
        Ok(_) => Ok(()),
        Err(error) => {
            let cause = error.to_string();
            let first_lines: Vec<&str> = cause.lines().take_while(|line| !line.is_empty()).map(str::trim).collect();
            Err(first_lines.join(" ").trim_start_matches("error: ").to_owned())
        }
    }
}
