//! The autoscaler's bounds on the whole cluster: `--max-nodes-total`, `--cores-total` and `--memory-total`.

use super::obstacle::Obstacle;
use crate::{
    model::flags::Flags,
    scheduling::{host::Host, resources::Resources},
};

/// Each flag, and a node's size in its unit. We know only what is allocatable, so memory comes out a little low.
const BOUNDS: [(&str, SizeOf); 3] = [
    ("max-nodes-total", |_| 1.0),
    ("cores-total", |node| (node.cpu() as f64 / 1_000.0).ceil()),
    ("memory-total", |node| node.memory() as f64 / f64::from(1 << 30)),
];

type SizeOf = fn(&Resources) -> f64;

/// Only of the flags that are given.
#[derive(Clone, Default)]
pub struct Totals(Vec<Total>);

#[derive(Clone)]
struct Total {
    flag: &'static str,
    size_of: SizeOf,
    /// How far the cluster is below the maximum, and above the minimum.
    room: f64,
    spare: f64,
}

impl Totals {
    pub fn of<'a>(flags: &Flags, hosts: &(impl Iterator<Item = &'a Host> + Clone)) -> Self {
        let total = |(flag, size_of): (&'static str, SizeOf)| {
            let text = flags.last(flag)?;
            let (min, max) = text.split_once(':').unwrap_or(("0", text));
            let (min, max): (f64, f64) = (min.parse().ok()?, max.parse().ok().filter(|max| *max > 0.0)?);
            let now: f64 = hosts.clone().map(|host| size_of(&host.allocatable)).sum();
            Some(Total { flag, size_of, room: max - now, spare: now - min })
        };
        Self(BOUNDS.into_iter().filter_map(total).collect())
    }

    /// The new nodes come before the old ones go, so they need room of their own.
    pub fn against(&self, old: &[&Resources], new: &[&Resources]) -> Option<Obstacle> {
        let is_passed = |total: &&Total| {
            let (old, new) = (total.sum(old), total.sum(new));
            new > total.room.max(0.0) || old - new > total.spare.max(0.0)
        };
        self.0.iter().find(is_passed).map(|total| Obstacle::AutoscalerFlag(total.flag))
    }

    /// For a move under way, which may yet be undone. So it only takes room, and frees none.
    pub fn count(&mut self, old: &[&Resources], new: &[&Resources]) {
        for total in &mut self.0 {
            (total.room, total.spare) = (total.room - total.sum(new), total.spare - total.sum(old));
        }
    }
}

impl Total {
    fn sum(&self, nodes: &[&Resources]) -> f64 {
        nodes.iter().copied().map(self.size_of).sum()
    }
}
