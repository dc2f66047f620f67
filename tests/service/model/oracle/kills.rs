//! What a run of histories counts.

use std::ops::AddAssign;

/// Instances that died undrained because of a write of ours, by the window that it fell in.
#[derive(Debug, Default)]
pub struct Kills {
    pub(super) late_launch: u64,
    pub(super) overwrite: u64,
    pub(super) counted_twice: u64,
    pub(super) uncovered_launch: u64,
    /// Of those, the ones that had been in service for a minute, and so would have had pods.
    pub(super) of_them_busy: u64,
    /// Sent while the caller waited, and carried out after it had left.
    pub(super) late_terminate: u64,
    pub(super) lowerings: u64,
    pub(super) zone_launches: u64,
    pub(super) claims: u64,
}

impl AddAssign<&Self> for Kills {
    fn add_assign(&mut self, more: &Self) {
        self.late_launch += more.late_launch;
        self.overwrite += more.overwrite;
        self.counted_twice += more.counted_twice;
        self.of_them_busy += more.of_them_busy;
        self.late_terminate += more.late_terminate;
        self.lowerings += more.lowerings;
        self.uncovered_launch += more.uncovered_launch;
        self.zone_launches += more.zone_launches;
        self.claims += more.claims;
    }
}
