//! `asg-provider history`

use std::num::NonZeroUsize;

use jiff::{Span, Timestamp, tz::TimeZone};

use super::{
    UsageError,
    output::{Format, Text, table, warn},
    server::{self, Server},
};
use crate::console::history::{Event, History};

#[derive(clap::Args)]
pub struct Args {
    /// The --http-listen address of the service
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:8087", value_parser = server::parse)]
    server: Server,

    /// Only what concerns this group
    #[arg(long, value_name = "NAME")]
    group: Option<String>,

    /// Only what concerns this node: its name, its providerID or its instance id
    #[arg(long, value_name = "NODE")]
    node: Option<String>,

    /// Only from then: a duration back from now, such as 1h, or a time such as 2030-01-31T12:00:00Z
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<Timestamp>,

    /// Only up to then, in the same forms
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<Timestamp>,

    /// Only so many of the latest events
    #[arg(long, value_name = "COUNT", default_value = "5000")]
    limit: NonZeroUsize,

    /// The form of the answer
    #[arg(long, short, value_name = "FORMAT", default_value = "table")]
    output: Format,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    if args.since.zip(args.until).is_some_and(|(since, until)| since > until) {
        return Err(UsageError("--since is later than --until; a longer duration is an earlier time".into()).into());
    }
    let limit = Some(args.limit.to_string());
    let [since, until] = [args.since, args.until].map(|time| time.map(|time| time.to_string()));
    let filters =
        [("group", &args.group), ("node", &args.node), ("since", &since), ("until", &until), ("limit", &limit)];
    let query: Vec<(&str, &str)> =
        filters.into_iter().filter_map(|(name, value)| Some((name, value.as_deref()?))).collect();
    let History { events, is_cut, .. } = args.server.get_with_history("history", &query, |history| history).await?;
    if is_cut {
        warn(&format!("these are the latest {} events; see older ones with --until, or raise --limit", args.limit));
    }
    args.output
        .print(&events, || if events.is_empty() { Text::line("nothing has happened") } else { as_table(&events) })
}

pub fn as_table(events: &[Event]) -> Text {
    let row = |event: &Event| {
        let group = event.group.clone().unwrap_or_else(|| "-".to_owned());
        let text =
            if event.instances.is_empty() { event.text() } else { format!("{}: {}", event.subject(), event.text()) };
        [format!("{:.0}", event.time), group, event.source.clone(), event.kind.clone(), text]
    };
    table(["TIME", "GROUP", "FROM", "KIND", "WHAT HAPPENED"], events.iter().map(row))
}

fn parse_time(text: &str) -> Result<Timestamp, String> {
    let back_from_now = || {
        let span = text.trim().parse::<Span>().ok().filter(|span| !span.is_negative())?;
        Some(Timestamp::now().to_zoned(TimeZone::UTC).checked_sub(span).ok()?.timestamp())
    };
    let time = text.trim().parse().ok().or_else(back_from_now);
    time.ok_or_else(|| "it is neither a duration such as 90m or 1d, nor a time such as 2030-01-31T12:00:00Z".to_owned())
}
