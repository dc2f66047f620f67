//! Which groups have nodes that are starting.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use tokio::time::Instant;

use super::Groups;
use crate::{
    group::member::{Member, Members, Phase},
    model::group::{GroupName, InstanceId, Lifecycle},
};

/// What the autoscaler allows, by default, for an instance to become a Node and again for the Node to become Ready.
const LONGEST_STAGE: Duration = Duration::from_mins(15);
/// The autoscaler's own list of Nodes may be behind ours.
const LINGER: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Stage {
    /// It may have a Node before we hear of it.
    Booting,
    Registered,
    /// Without a watch of Nodes, there is no telling when its start is over.
    Unwatched,
}

#[derive(Default)]
pub struct StartUps {
    since: HashMap<(InstanceId, Stage), Instant>,
    last_seen: HashMap<GroupName, Instant>,
}

impl StartUps {
    /// Only groups with option tags are looked at. `provision_time` is the autoscaler's own, if it has told us.
    pub fn look(&mut self, groups: &Groups, provision_time: Option<Duration>) -> HashSet<GroupName> {
        let (now, before) = (Instant::now(), std::mem::take(&mut self.since));
        for view in groups.present() {
            let options = view.template().map(|template| template.options);
            let Some(options) = options.filter(|options| !options.is_empty()) else { continue };
            // A longer time in a tag must be in force again before the autoscaler's own runs out.
            let outlasted = provision_time.filter(|own| options.provision_time > Some(*own));
            let longest_boot = outlasted.map_or(LONGEST_STAGE, |own| own.saturating_sub(LINGER * 2).min(LONGEST_STAGE));
            for member in view.members.iter().filter(|member| member.is_live()) {
                let is_known_as_new = before.contains_key(&(member.id().clone(), Stage::Unwatched));
                let Some((stage, began)) = stage_of(member, &view.members, is_known_as_new, now) else { continue };
                let key = (member.id().clone(), stage);
                let since = before.get(&key).copied().unwrap_or(began);
                if now < since + if stage == Stage::Registered { LONGEST_STAGE } else { longest_boot } {
                    self.last_seen.insert(view.group.name.clone(), now);
                }
                self.since.insert(key, since);
            }
        }
        self.last_seen.retain(|_, last| now < *last + LINGER);
        self.last_seen.keys().cloned().collect()
    }
}

/// With when it began, as far as we know. None for a member that has started.
fn stage_of(member: &Member, all: &Members, is_known_as_new: bool, now: Instant) -> Option<(Stage, Instant)> {
    let first_seen = member.arrived.or(all.first_look)?;
    let is_new = is_known_as_new || member.arrived.is_some() || member.instance.state == Lifecycle::Pending;
    match member.phase() {
        _ if !all.is_watched => is_new.then_some((Stage::Unwatched, first_seen)),
        Phase::Launching => Some((Stage::Booting, first_seen)),
        Phase::Starting => Some((Stage::Registered, now)),
        _ => None,
    }
}
