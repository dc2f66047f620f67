//! `/status`: one page, with no script and no outside asset. maud escapes every value.

use std::{cmp::Reverse, time::Duration};

use jiff::{SignedDuration, Timestamp};
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::{
    Console, findings,
    groups::{Row, dollars, total_cost},
    history::{Filter, History},
    plan::HOURS_A_MONTH,
    state::{self, STATES},
    wording,
};
use crate::{
    group::member::Member,
    model::{decision::Decision, node::Drainer, split},
};

const EVENTS: usize = 200;
const MOVES: usize = 50;

/// `wanted` narrows the page to the groups with that in their names.
pub async fn render(console: &Console, wanted: Option<&str>, patience: Duration) -> String {
    let inventory = &console.inventory;
    let single = wanted.and_then(|name| inventory.groups.get(name));
    let is_shown = |name: &str| match &single {
        Some(view) => name == view.name() || split::parse_id(name).is_some_and(|(whole, _)| whole == view.name()),
        None => wanted.is_none_or(|part| name.contains(part)),
    };
    let group = single.as_ref().map(|view| view.name().to_owned());
    let part_of_name = wanted.filter(|_| single.is_none()).map(str::to_owned);
    let filter = Filter { group, part_of_name, most: Some(EVENTS), ..Filter::default() };
    let history = console.history(&filter, patience).await;
    let mut rows = console.groups();
    rows.retain(|row| is_shown(&row.name));
    // Among thousands of groups, one that rolls or has nodes must not be lost below the empty ones.
    rows.sort_by_key(|row| (STATES.iter().position(|state| *state == row.state), row.due == 0, row.running == 0));
    let mut notices = inventory.findings.current();
    notices.retain(|notice| notice.group.as_deref().is_none_or(is_shown));

    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "asg-provider" }
                link rel="icon" href="data:,";
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                (heading(console, wanted))
                (tiles(console, &rows))
                (shortages(&rows))
                (write_offs(&rows))
                (rolls(&rows))
                (moves(console, is_shown))
                (drains(console, is_shown))
                (groups(&rows))
                (limits(&rows))
                (timeline(&history))
                (problems(&findings::bundle(&notices)))
                @if let Some(view) = &single {
                    h2 { "Tags" }
                    table { @for (key, value) in &view.group.tags { tr { td { (key) } td { (value) } } } }
                }
            }
        }
    };
    page.into_string()
}

fn heading(console: &Console, wanted: Option<&str>) -> Markup {
    let inventory = &console.inventory;
    html! {
        header {
            h1 { a href="status" { "asg-provider" } }
            span.faint { (env!("CARGO_PKG_VERSION")) " at " (format!("{:.0}", Timestamp::now())) }
            @match inventory.freshness.check() {
                Ok(()) => span.faint { "AWS was read " (span_of(inventory.freshness.age().unwrap_or_default())) " ago" },
                Err(cause) => b.error { (cause) },
            }
            @if inventory.settings.now().dry_run { b.warning { "dry run" } }
            @if inventory.autoscaler.is_standby() { b.warning { "standby: no autoscaler calls this replica" } }
            form { input type="search" name="group" value=[wanted] placeholder="Filter groups" aria-label="Filter groups"; }
        }
    }
}

fn tiles(console: &Console, rows: &[Row]) -> Markup {
    let (savings, spot_share) = (&console.inventory.savings, console.inventory.prices.spot_share());
    let sum = |count: fn(&Row) -> usize| rows.iter().map(count).sum::<usize>();
    let troubled = sum(|row| usize::from(state::is_trouble(&row.state)));
    html! {
        div.tiles {
            div { "Groups" b { (rows.len()) } }
            div { "In trouble" b.error[troubled > 0] { (troubled) } }
            div { "Running nodes" b { (sum(|row| row.running)) } }
            div { "On their way" b { (sum(|row| row.pending)) } }
            div { "Cost" b { (total_cost(rows)) } }
            @if let Some(share) = spot_share { div { "Spot, of all vCPUs" b { (format!("{:.0}%", share * 100.0)) } } }
            @if let Some(report) = savings.report().filter(|report| !report.unrequested.is_empty()) {
                @let unrequested = rows.iter().filter_map(|row| report.unrequested.get(row.name.as_str())).fold(0.0, |sum, each| sum + each);
                div { "Unrequested" b { (format!("${unrequested:.2} an hour")) } }
                div { "All moves could save" b { (format!("${:.0} a month", report.possible * HOURS_A_MONTH)) } }
                div { "Saved since the start" b { (signed_dollars(savings.saved())) } }
            }
        }
    }
}

fn shortages(rows: &[Row]) -> Markup {
    let short = rows.iter().filter_map(|row| Some((row, row.shortage.as_ref()?))).map(|(row, message)| {
        let left = Duration::from_secs(row.shortage_seconds_left.unwrap_or_default());
        html! { (group_cell(&row.name)) td.short { (span_of(left)) } td { (message) } }
    });
    section("Shortages", &["Group", "Time left", "AWS said"], short)
}

fn write_offs(rows: &[Row]) -> Markup {
    let cells = rows.iter().filter(|row| row.written_off > 0).map(|row| {
        html! { (group_cell(&row.name)) td.short { (row.written_off) } td { "still in the desired capacity, and not in the target" } }
    });
    section("Written off", &["Group", "Nodes", ""], cells)
}

fn rolls(rows: &[Row]) -> Markup {
    let cells = rows.iter().filter(|row| row.due > 0).map(|row| {
        html! {
            (group_cell(&row.name))
            td.short { progress max=(row.running.max(row.due)) value=(row.running.saturating_sub(row.due)) {} }
            @for count in [row.due, row.outdated, row.replacing] { td.number.faint[count == 0] { (count) } }
            td { @if row.state == "halted" { b.error { "halted: " } (row.reason.as_deref().unwrap_or_default()) } }
        }
    });
    section("Nodes to replace", &["Group", "Current", "#Due", "#Outdated", "#Under way", ""], cells)
}

fn moves(console: &Console, is_shown: impl Fn(&str) -> bool) -> Markup {
    let mut rows = console.moves();
    rows.retain(|row| is_shown(&row.group));
    let cells = rows.iter().take(MOVES).map(|row| {
        html! {
            (group_cell(&row.group))
            td.name { (row.node.as_deref().unwrap_or_default()) }
            td.name.destination { (row.destination()) }
            td.number.monthly[row.dollars_a_month.is_some()] { (row.saving()) }
            td.short { (row.stage) }
            td.faint { (row.waits_for) }
        }
    });
    html! {
        (section("Savings", &["Group", "Node", "Could move to", "#$ a month", "Stage", "Because"], cells))
        @if rows.len() > MOVES { p.faint { "The command plan lists " (rows.len() - MOVES) " more." } }
    }
}

fn drains(console: &Console, is_shown: impl Fn(&str) -> bool) -> Markup {
    let (groups, journal) = (&console.inventory.groups, &console.inventory.journal);
    let steps = journal.entries(|entry| matches!(entry.decision, Decision::Drain(_)));
    let now = console.inventory.settings.now().clock.now();
    let row = |group: &str, member: &Member| {
        let (node, drainer) = member.node.as_ref().zip(member.drainer())?;
        let last_step = steps.iter().rev().find(|entry| wording::instances_in(&entry.decision).contains(member.id()));
        let doing = match (last_step, drainer) {
            (_, Drainer::Autoscaler) => "the autoscaler is scaling it down".to_owned(),
            (Some(entry), _) => wording::of_decision(&entry.decision).1,
            (None, _) => "another replica is draining it".to_owned(),
        };
        let lasted =
            node.draining_since.and_then(|since| now.duration_since(since).try_into().ok()).unwrap_or_default();
        Some((
            lasted,
            html! { (group_cell(group)) td.name { (node.name) } td.short { (span_of(lasted)) } td { (doing) } },
        ))
    };
    let mut rows = Vec::new();
    for view in groups.present().iter().filter(|view| is_shown(view.name())) {
        rows.extend(view.members.iter().filter_map(|member| row(view.name(), member)));
    }
    rows.sort_by_key(|(lasted, _)| Reverse(*lasted));
    section("Drains under way", &["Group", "Node", "For", "Last step"], rows.into_iter().map(|(_, row)| row))
}

fn limits(rows: &[Row]) -> Markup {
    let cells = rows.iter().flat_map(|row| {
        let line = |(bounds, why)| html! { (group_cell(&row.name)) td.short { (bounds) } td { (why) } };
        row.limits_in_words().into_iter().map(line)
    });
    section("Limits", &["Group", "Bound", "Because"], cells)
}

fn groups(rows: &[Row]) -> Markup {
    let cells = rows.iter().map(|row| {
        html! {
            (group_cell(&row.name))
            td class={ "short " (row.state) } { (row.state) }
            td.short { (row.types()) }
            td.number { (bound(row.min, row.own_min)) }
            td.number { (row.target) }
            td.number { (bound(row.max, row.own_max)) }
            @for count in [row.running, row.pending, row.failed] { td.number.faint[count == 0] { (count) } }
            td.number { (dollars(row.hourly_cost)) }
            td.faint { (row.reason.as_deref().unwrap_or_default()) }
        }
    });
    section(
        "Groups",
        &[
            "Group",
            "State",
            "Type",
            "#Min",
            "#Target",
            "#Max",
            "#Running",
            "#Pending",
            "#Failed",
            "#$ an hour",
            "Because",
        ],
        cells,
    )
}

/// The group's own, and what the autoscaler is told where that differs.
fn bound(told: u32, own: u32) -> Markup {
    html! { (own) @if told != own { span.faint { " (now " (told) ")" } } }
}

fn timeline(history: &History) -> Markup {
    let cells = history.events.iter().rev().map(|event| {
        html! {
            td.short.faint { (event.time.strftime("%m-%d %H:%M:%S")) }
            (group_cell(event.group.as_deref().unwrap_or_default()))
            td.short.faint { (event.source) }
            td class={ "short " (event.kind) } { (event.kind) }
            td { @if !event.instances.is_empty() { b { (event.subject()) } " " } (event.text()) }
        }
    });
    html! {
        (section("Timeline", &["UTC", "Group", "From", "Kind", "What happened"], cells))
        @if history.pending_groups > 0 { p.faint { "AWS's activities of " (history.pending_groups) " groups are still being read." } }
        @if let Some(gap) = &history.gap { p.warning { "Some of AWS's activities are missing: " (gap) } }
    }
}

fn problems(bundles: &[findings::Bundle]) -> Markup {
    let cells = bundles.iter().map(|bundle| {
        html! {
            td class={ "short " (bundle.severity.name()) } { (bundle.severity.name()) }
            td.short { (bundle.code.name()) }
            td {
                @for (groups, cause) in &bundle.lines { div { b { (groups) } " " (cause) } }
                div.faint { "Fix: " (bundle.fix) }
            }
        }
    });
    section("Findings", &["Level", "Code", "Finding"], cells)
}

/// A title that begins with `#` is of a column of numbers.
fn section(title: &str, columns: &[&str], rows: impl Iterator<Item = Markup>) -> Markup {
    let rows: Vec<Markup> = rows.collect();
    html! {
        h2 { (title) @if rows.is_empty() { span.faint { ": none" } } }
        @if !rows.is_empty() {
            div.scroll tabindex="0" {
                table {
                    thead { tr { @for column in columns { th.number[column.starts_with('#')] { (column.trim_start_matches('#')) } } } }
                    tbody { @for row in rows { tr { (row) } } }
                }
            }
        }
    }
}

fn group_cell(name: &str) -> Markup {
    let query = form_urlencoded::Serializer::new(String::new()).append_pair("group", name).finish();
    html! { td.name { a href={ "?" (query) } { (name) } } }
}

/// A move costs money until its old node has gone, so the sum may be just below zero.
fn signed_dollars(amount: f64) -> String {
    let sign = if amount <= -0.005 { "-" } else { "" };
    format!("{sign}${:.2}", amount.abs())
}

fn span_of(time: Duration) -> String {
    format!("{:#}", SignedDuration::from_secs(time.as_secs() as i64))
}

#[cfg(test)]
mod tests {
    use super::signed_dollars;

    #[test]
    fn a_loss_has_its_sign_first_and_none_if_it_rounds_to_zero() {
        assert_eq!([1.5, -0.001, -0.25].map(signed_dollars), ["$1.50", "$0.00", "-$0.25"]);
    }
}
