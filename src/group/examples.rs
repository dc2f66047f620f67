//! For unit tests.

use tokio::time::Instant;

use super::state::GroupState;
use crate::model::group::Group;

pub fn state(group: Group) -> GroupState {
    GroupState::new(group, None, 0, Instant::now())
}
