//! Plans a request that gives capacity back. What it does not lower the group by is written off when it is answered.

use tokio::time::Instant;

use super::{
    job::{Job, ReadState, Task},
    sender::Plan,
    write_off,
};
use crate::{
    group::{
        plan,
        state::{GroupState, placeholders, write_off::Taking},
    },
    model::{
        refusal::Refusal,
        write::{Reason, Write},
    },
};

/// None if the group is not to be lowered now.
pub fn plan(job: &mut Job, state: &GroupState, now: Instant) -> Result<Option<Plan>, Refusal> {
    let listed = state.placeholders().listed();
    if let Task::Decrease(nodes) = job.task {
        if state.idle_placeholders() == 0 {
            return Err(Refusal::NothingMissing);
        }
        job.task = Task::GiveBack(placeholders::to_give_back(listed, nodes.min(state.idle_placeholders())));
    }
    let nodes = match &job.task {
        Task::GiveBack(_) if state.idle_placeholders() == 0 => return Err(Refusal::NothingMissing),
        Task::GiveBack(ids) if plan::is_safe_to_lower(state, now) => {
            listed.iter().filter(|entry| ids.contains(&entry.id)).count() as u32
        }
        Task::EndWriteOff if write_off::is_the_moment(state, now) => write_off::lowerable(state),
        Task::Lower(nodes) => *nodes,
        _ => return Ok(None),
    };
    let under_way = if job.launches == ReadState::Unreadable { state.may_be_under_way(now) } else { 0 };
    let from = state.ledger().desired();
    Ok(plan::lower(state, nodes, under_way.max(state.under_way_at_most())).map(|to| Plan {
        taking: matches!(job.task, Task::EndWriteOff).then(|| Taking::Lowered(state.sizing().nodes_for(from - to))),
        ..Plan::of(Write::resize(from, to, Reason::GivenBack, job.rpc))
    }))
}
