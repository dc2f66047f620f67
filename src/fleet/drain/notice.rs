//! What AWS has said of one instance, whichever way it reached us.

use jiff::Timestamp;

use crate::fleet::group::{GroupName, InstanceId};

#[derive(Clone, Debug, PartialEq)]
pub struct Notice {
    pub instance: InstanceId,
    pub kind: Kind,
    /// By AWS's clock: when maintenance begins, and for the other kinds when the notice was given.
    pub at: Timestamp,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    /// Spot or reserved capacity is taken back in two minutes.
    Reclaim,
    /// The instance is going down now.
    Stopping,
    Maintenance,
    /// It was cancelled, or is done.
    MaintenanceOver,
    /// A reclaim has become more likely.
    Rebalance,
    /// Its group is terminating it, and waits for this lifecycle hook.
    Hook {
        group: GroupName,
        name: String,
    },
}

impl Kind {
    /// The codes of a spot request that come with two minutes to spare. A reclaim for capacity can skip the mark.
    pub const SPOT_WARNINGS: [&str; 7] = [
        "marked-for-termination",
        "marked-for-termination-by-experiment",
        "marked-for-stop",
        "marked-for-stop-by-experiment",
        "marked-for-hibernation",
        "instance-terminated-no-capacity",
        "instance-stopped-no-capacity",
    ];
    /// Those that say that the reclaim has happened.
    pub const SPOT_ENDINGS: [&str; 7] = [
        "instance-terminated-by-price",
        "instance-terminated-by-experiment",
        "instance-terminated-capacity-oversubscribed",
        "instance-terminated-launch-group-constraint",
        "instance-stopped-by-price",
        "instance-stopped-by-experiment",
        "instance-stopped-capacity-oversubscribed",
    ];

    pub fn of_spot_status(code: &str) -> Option<Self> {
        let warning = Self::SPOT_WARNINGS.contains(&code).then_some(Self::Reclaim);
        warning.or(Self::SPOT_ENDINGS.contains(&code).then_some(Self::Stopping))
    }
}
