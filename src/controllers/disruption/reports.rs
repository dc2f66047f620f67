//! What a group's plan says to the operator.

use crate::{
    disruption::plan::{Disruptions, Plan, Wait},
    inventory::Standing,
    model::{
        drain_record::Reason,
        finding::{Code, Finding},
    },
    rolling::due::Obstacle,
};

/// One for a group, however many of its nodes wait.
pub fn finding(plan: &Plan, disruptions: &Disruptions) -> Option<Finding> {
    let (instance, wait) = plan.waits.iter().find(|(_, wait)| wait.is_trouble())?;
    let (node, demand) = (&disruptions.get(instance)?.node.as_ref()?.name, plan.demands.get(instance)?);
    let cause = format!("Node {node} is due to be replaced ({}), and stays in service for now: {wait}", demand.name());
    let fix = match wait {
        Wait::Roll(Obstacle::Outage) => "find what the unready Nodes have in common; repairs go on once fewer are",
        Wait::Roll(Obstacle::RefreshesUnread) => "allow autoscaling:DescribeInstanceRefreshes in the IAM policy",
        Wait::Roll(Obstacle::ZoneGone) => "give the group that zone again, or move the node's pods yourself",
        _ => "let the group launch one more node that joins; we try again by ourselves",
    };
    Some(Finding::warning(Code::ReplacementHeld, cause, fix))
}

/// None if no policy asks for anything.
pub fn standing(plan: &Plan) -> Option<Standing> {
    let mut demands = plan.demands.iter().filter_map(|(id, demand)| Some((id, demand.reason?))).peekable();
    demands.peek()?;
    let wait_of = |id| plan.waits.iter().find(|(waiting, _)| waiting == id).map(|(_, wait)| wait);
    let routine = demands.filter(|(_, reason)| Reason::is_routine(*reason));
    let moves: Vec<Option<bool>> =
        routine.map(|(id, _)| plan.decided.contains(id).then(|| wait_of(id).is_none_or(is_part_of_a_roll))).collect();
    let is_under_way = if moves.contains(&Some(true)) { Some(true) } else { (!moves.contains(&None)).then_some(false) };
    Some(Standing { waits: plan.waits.iter().map(|(id, wait)| (id.clone(), wait.to_string())).collect(), is_under_way })
}

fn is_part_of_a_roll(wait: &Wait) -> bool {
    use Obstacle::{AnotherCanary, AnotherZone, Budget, FleetBudget, OnProbation, Uncompared, WrongZone};
    matches!(
        wait,
        Wait::AnotherNode
            | Wait::Replacement
            | Wait::Roll(AnotherCanary | AnotherZone | Budget | FleetBudget | OnProbation | Uncompared | WrongZone)
    )
}
