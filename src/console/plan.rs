//! Each node that is due to be replaced, with what differs and what it waits for, and each that could be cheaper.

use serde::{Deserialize, Serialize};

use super::Console;
use crate::{
    group::{limits::LimitReason, member::Member},
    inventory::Standing,
    model::drain_record::{Reason, Stage},
    rolling::due::{Due, Obstacle},
    saving::report::{Line, State},
    view::GroupView,
};

/// As AWS counts a month.
pub const HOURS_A_MONTH: f64 = 730.0;
const NOTHING_KNOWN: &str = "only the service that holds the Lease makes moves";

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub group: String,
    /// None if it has no Node, or no cluster is known.
    pub node: Option<String>,
    pub instance: String,
    /// `outdated`, `old`, `broken`, `requested`, `surplus` or `cheaper`.
    pub reason: String,
    pub differences: Vec<String>,
    /// `waiting`, `replacing` or `draining`, or `pinned` for a node that one pod keeps from moving.
    pub stage: String,
    pub waits_for: String,
    /// For a move: the node group of each new node. With none, its pods go to other nodes' free room.
    pub to: Vec<String>,
    /// Its share of the move's saving. None if a price is not known.
    pub dollars_a_month: Option<f64>,
    /// As `NAMESPACE/POD`.
    pub pinned_by: Option<String>,
}

impl Console {
    /// The nodes that are due by group, with those under way first. Then the moves.
    pub fn plan(&self) -> Vec<Row> {
        let mut rows = Vec::new();
        for view in self.inventory.groups.present() {
            let (roll, standing) = (self.inventory.rolls.of(&view), self.inventory.rolls.standing_of(view.name()));
            let due = roll.due.iter().filter(|(_, due)| due.cue.is_none());
            let members = due.filter_map(|(id, due)| Some((view.members.get(id)?, due)));
            rows.extend(members.map(|(member, due)| row(&view, member, due, standing.as_ref())));
        }
        rows.sort_by(|a, b| (&a.group, &a.stage).cmp(&(&b.group, &b.stage)));
        rows.extend(self.moves());
        rows
    }

    /// Those under way, then the best first, and then the nodes that are pinned.
    pub fn moves(&self) -> Vec<Row> {
        self.inventory.savings.report().iter().flat_map(|report| &report.lines).map(row_of_a_move).collect()
    }
}

impl Row {
    pub fn is_a_move(&self) -> bool {
        self.reason == Reason::Cheaper.name()
    }

    pub fn destination(&self) -> String {
        if self.to.is_empty() { "free room".to_owned() } else { self.to.join(", ") }
    }

    pub fn saving(&self) -> String {
        self.dollars_a_month.map_or_else(|| "-".to_owned(), |dollars| format!("{dollars:.2}"))
    }
}

fn row_of_a_move(line: &Line) -> Row {
    let (stage, waits_for, pinned_by) = match &line.state {
        State::Launching => ("replacing", "the new nodes do not take pods yet".to_owned(), None),
        State::Draining => ("draining", "its pods are moving".to_owned(), None),
        State::Waiting(why) => ("waiting", why.clone().unwrap_or_else(|| NOTHING_KNOWN.to_owned()), None),
        State::Pinned { pod, why } => ("pinned", format!("pod {pod} has to stay: {why}"), Some(pod.clone())),
    };
    Row {
        group: line.group.to_string(),
        node: Some(line.node.to_string()),
        instance: line.instance.to_string(),
        reason: Reason::Cheaper.name().to_owned(),
        differences: Vec::new(),
        stage: stage.to_owned(),
        waits_for,
        to: line.to.iter().map(ToString::to_string).collect(),
        dollars_a_month: line.hourly.map(|hourly| (hourly * HOURS_A_MONTH * 100.0).round() / 100.0),
        pinned_by,
    }
}

fn row(view: &GroupView, member: &Member, due: &Due, standing: Option<&Standing>) -> Row {
    let (stage, usual_wait) = match member.record().map(|record| record.stage) {
        Some(Stage::Drained) => ("draining", "its instance is about to be terminated"),
        Some(Stage::Draining) => ("draining", "its pods have yet to leave"),
        Some(Stage::Replacing) => ("replacing", "its replacement does not take pods yet"),
        Some(Stage::Waiting | Stage::Postponed) | None => ("waiting", "other nodes go first"),
    };
    let limit = [(view.restriction.is_frozen, LimitReason::Frozen), (view.restriction.is_paused, LimitReason::Paused)];
    let limit = limit.into_iter().find(|(holds, _)| *holds && due.obstacle != Some(Obstacle::NoPolicy));
    let own = standing.and_then(|standing| standing.waits.get(member.id()).cloned());
    let obstacle = due.obstacle.as_ref().filter(|obstacle| stage == "waiting" || obstacle.stops_any_stage());
    let wait = limit.map(|(_, reason)| reason.to_string()).or(own).or(obstacle.map(ToString::to_string));
    Row {
        group: view.name().to_owned(),
        node: member.node.as_ref().map(|node| node.name.to_string()),
        instance: member.id().to_string(),
        reason: due.reason.name().to_owned(),
        differences: view.drift.differences_of(member.id()).iter().map(ToString::to_string).collect(),
        stage: stage.to_owned(),
        waits_for: wait.unwrap_or_else(|| usual_wait.to_owned()),
        ..Row::default()
    }
}
