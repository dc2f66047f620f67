//! The arithmetic of a resize: a group's state and a count of nodes in, a desired capacity or a refusal out.

use tokio::time::Instant;

use super::{
    limits,
    state::{GroupState, write_off::Taking},
};
use crate::model::refusal::Refusal;

/// The size that an increase writes. With none, its nodes fit into the write-off.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Raise {
    pub to: Option<u32>,
    pub taking: Option<Taking>,
}

pub fn check_room(state: &GroupState, delta: u32) -> Result<(), Refusal> {
    if let Some(reason) = state.group().growth_blocker() {
        return Err(Refusal::CannotGrow(reason));
    }
    if state.restriction.is_paused {
        return Err(Refusal::CannotGrow("the config file pauses the group"));
    }
    let size = limits::allowed(state);
    if delta > size.max - size.target {
        return Err(Refusal::AboveMax { delta, target: size.target, max: size.max });
    }
    Ok(())
}

/// Uses the write-off first. AWS is backing off its tries to fill that, so one node is added to make it try anew.
pub fn increase(state: &GroupState, delta: u32, now: Instant) -> Result<Raise, Refusal> {
    check_room(state, delta)?;
    let (sizing, size, written_off) = (state.sizing(), limits::allowed(state), state.written_off());
    let adds_a_spare = delta <= written_off
        && size.max - size.target > written_off
        && state.under_way() == 0
        && state.write_off().is_some_and(|write_off| !write_off.has_a_spare);
    let added = delta.saturating_sub(written_off) + u32::from(adds_a_spare);
    Ok(Raise {
        to: (added > 0).then(|| with_room_for_all(state, units(sizing.desired_after_adding(added)), now)),
        taking: (written_off > 0).then_some(Taking::Reused { nodes: delta - added, adds_a_spare }),
    })
}

/// The sizes before and after a launch of `delta` nodes in one zone. It comes on top of a write-off, which AWS may fill.
pub fn launch(state: &GroupState, delta: u32, now: Instant) -> Result<(u32, u32), Refusal> {
    check_room(state, delta.saturating_add(state.written_off()))?;
    let (from, to) = (units(state.sizing().occupied()), units(state.sizing().desired_after_adding(delta)));
    let more = with_room_for_all(state, to, now) - to;
    Ok((from + more, to + more))
}

/// Launches beyond the size that we read betray a raise that our reads lack, and `to` comes on top of that.
fn with_room_for_all(state: &GroupState, to: u32, now: Instant) -> u32 {
    let (usage, group) = (state.usage(now), state.group());
    let unexplained = usage.needed().saturating_sub(usage.members.max(group.desired));
    let on_top = to.saturating_add(unexplained).min(units(state.sizing().max));
    on_top.max(usage.needed().min(group.max)).max(to)
}

/// Whether a launch that crosses a lowering cannot cost a busy node: there is none to pick, or no launch can succeed.
pub fn is_safe_to_lower(state: &GroupState, now: Instant) -> bool {
    state.group().live().all(|member| member.protected) || state.is_incurable(now)
}

/// Gives back up to `nodes` that have not launched. Stays at or above the
/// members plus the launches under way, or AWS would pick victims of its own.
pub fn lower(state: &GroupState, nodes: u32, under_way: u32) -> Option<u32> {
    let sizing = state.sizing();
    let asked = sizing.desired.saturating_sub(u64::from(nodes) * sizing.step);
    let to = asked.max(sizing.committed(under_way)).max(sizing.min);
    (to < sizing.desired).then(|| units(to))
}

pub fn units(count: u64) -> u32 {
    u32::try_from(count).unwrap_or(u32::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        group::examples::state,
        model::{
            examples::{group, weighted},
            group::Group,
        },
    };

    #[test]
    fn an_increase_adds_the_smallest_weight_for_each_node() {
        let to = |nodes| increase(&state(weighted(4, &[4], &[2, 4])), nodes, Instant::now()).map(|raise| raise.to);
        assert_eq!(to(3), Ok(Some(10)));
        assert_eq!(to(4), Err(Refusal::AboveMax { delta: 4, target: 1, max: 4 }));
    }

    #[test]
    fn lowering_stops_at_members_launches_and_the_minimum() {
        assert_eq!(lower(&state(group(5, 1)), 4, 0), Some(1));
        assert_eq!(lower(&state(group(5, 1)), 9, 2), Some(3));
        assert_eq!(lower(&state(Group { min: 4, ..group(5, 1) }), 4, 0), Some(4));
        assert_eq!(lower(&state(group(5, 5)), 4, 0), None);
        assert_eq!(lower(&state(Group { min: 5, ..group(5, 1) }), 1, 0), None);
    }
}
