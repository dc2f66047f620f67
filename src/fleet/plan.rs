//! Plans a resize: a group's state and a request in, the writes or a reasoned refusal out.

use super::{group::InstanceId, ledger::Write, state::GroupState};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    CannotGrow(&'static str),
    #[error("adding {delta} to the target of {target} would pass the maximum of {max}")]
    AboveMax { delta: u32, target: u32, max: u32 },
    #[error("terminating {count} of its instances would take the group below its minimum of {min}")]
    BelowMin { count: usize, min: u32 },
    #[error("the group is at its minimum")]
    AtMin,
    #[error("all of the target is running or launching; only DeleteNodes removes an instance")]
    NothingMissing,
    #[error("{node} belongs to group {owner}")]
    OtherGroup { node: String, owner: String },
}

pub fn increase(state: &GroupState, delta: u32) -> Result<Write, Refusal> {
    if let Some(reason) = state.group().growth_blocker() {
        return Err(Refusal::CannotGrow(reason));
    }
    if state.placeholders().hidden() > 0 {
        return Err(Refusal::CannotGrow("AWS has not been able to launch the group's minimum"));
    }
    let size = state.size();
    if delta > size.max - size.target {
        return Err(Refusal::AboveMax { delta, target: size.target, max: size.max });
    }
    Ok(resize(state, state.sizing().desired_after_adding(delta)))
}

/// Gives back up to `nodes` that have not launched. Stays at or above the
/// members plus the launches under way, or AWS would pick victims of its own.
pub fn lower(state: &GroupState, nodes: u32, under_way: u32) -> Result<Write, Refusal> {
    let sizing = state.sizing();
    let floor = sizing.committed(under_way);
    if floor >= sizing.desired {
        return Err(Refusal::NothingMissing);
    }
    if sizing.min >= sizing.desired {
        return Err(Refusal::AtMin);
    }
    let asked = sizing.desired.saturating_sub(u64::from(nodes) * sizing.step);
    Ok(resize(state, asked.max(floor).max(sizing.min)))
}

/// How a group stood just before we lowered it.
#[derive(Clone, Copy, Debug)]
pub struct BeforeLowering {
    desired: u32,
    others_writes: u64,
}

impl BeforeLowering {
    pub fn of(state: &GroupState) -> Self {
        Self { desired: state.group().desired, others_writes: state.others_writes() }
    }
}

/// Makes room again for launches that slipped in while we lowered the group.
pub fn restore(state: &GroupState, under_way: u32, before: BeforeLowering) -> Option<Write> {
    let sizing = state.sizing();
    let needed = sizing.committed(under_way).min(before.desired.into());
    // Someone else's later write is not ours to undo.
    (state.others_writes() == before.others_writes && needed > sizing.desired).then(|| resize(state, needed))
}

/// Terminates those of `named` that are still live, or none of them.
pub fn terminations(state: &GroupState, named: &[InstanceId]) -> Result<Vec<Write>, Refusal> {
    let group = state.group();
    let mut desired = group.desired;
    let mut writes = Vec::new();
    for instance in group.live().filter(|instance| named.contains(&instance.id)) {
        let to = units(u64::from(desired).saturating_sub(state.weight(instance)));
        writes.push(Write::Terminate { instance: instance.id.clone(), from: desired, to });
        desired = to;
    }
    if !writes.is_empty() && u64::from(desired) < state.sizing().min {
        return Err(Refusal::BelowMin { count: writes.len(), min: state.size().min });
    }
    Ok(writes)
}

fn resize(state: &GroupState, to: u64) -> Write {
    Write::Resize { from: state.group().desired, to: units(to) }
}

fn units(count: u64) -> u32 {
    u32::try_from(count).unwrap_or(u32::MAX)
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;
    use crate::fleet::{
        examples::{group, id, state, weighted},
        group::Group,
        state::Moment,
    };

    fn to(plan: Result<Write, Refusal>) -> Result<u32, Refusal> {
        plan.map(|write| write.desired().1)
    }

    #[test]
    fn an_increase_adds_the_smallest_weight_for_each_node() {
        assert_eq!(to(increase(&state(weighted(4, &[4], &[2, 4])), 3)), Ok(10));
        assert_eq!(
            to(increase(&state(weighted(4, &[4], &[2, 4])), 4)),
            Err(Refusal::AboveMax { delta: 4, target: 1, max: 4 })
        );
    }

    #[test]
    fn lowering_stops_at_members_launches_and_the_minimum() {
        assert_eq!(to(lower(&state(group(5, 1)), 4, 0)), Ok(1));
        assert_eq!(to(lower(&state(group(5, 1)), 9, 2)), Ok(3));
        assert_eq!(to(lower(&state(Group { min: 4, ..group(5, 1) }), 4, 0)), Ok(4));
        assert_eq!(to(lower(&state(group(5, 5)), 4, 0)), Err(Refusal::NothingMissing));
        assert_eq!(to(lower(&state(Group { min: 5, ..group(5, 1) }), 1, 0)), Err(Refusal::AtMin));
    }

    #[test]
    fn a_restore_never_passes_the_old_value_nor_undoes_another_writer() {
        let restored = |our_writes: &[u32], desired, live| {
            let mut state = state(group(7, 5));
            let before = BeforeLowering::of(&state);
            for to in our_writes {
                state.wrote(resize(&state, u64::from(*to)), Timestamp::UNIX_EPOCH);
            }
            state.observe(group(desired, live), Moment::at(Timestamp::UNIX_EPOCH));
            restore(&state, 0, before).map(|write| write.desired().1)
        };
        assert_eq!([restored(&[5], 5, 5), restored(&[5], 5, 6), restored(&[5], 5, 9)], [None, Some(6), Some(7)]);
        assert_eq!(restored(&[5, 6], 6, 7), Some(7), "an earlier restore is no reason to stop");
        assert_eq!(restored(&[5], 2, 7), None);
    }

    #[test]
    fn a_batch_counts_each_live_instance_once_and_is_refused_whole() {
        let three = state(Group { min: 2, ..group(3, 3) });
        assert_eq!(terminations(&three, &[id(0), id(0), id(9)]).unwrap().len(), 1);
        assert_eq!(terminations(&three, &[id(0), id(1)]).unwrap_err(), Refusal::BelowMin { count: 2, min: 2 });
    }
}
