//! Finds out the autoscaler's version and flags, so that nobody has to keep ours in step with them.

use std::{ops::RangeInclusive, sync::Arc};

use tracing::info;

use super::{Findings, Groups, LiveSettings, Templates, settings::Seen};
use crate::model::{
    finding::{Code, Finding},
    flags::Flags,
    version::{self, AutoscalerVersion},
};

pub struct Detection {
    pub(super) settings: Arc<LiveSettings>,
    pub(super) groups: Arc<Groups>,
    pub(super) templates: Arc<Templates>,
    pub(super) findings: Arc<Findings>,
}

impl Detection {
    /// Returns whether another build calls than before. The form of its options is then unknown.
    pub fn note_user_agent(&self, user_agent: &str) -> bool {
        let Some(grpc) = version::grpc_minor(user_agent) else { return false };
        self.see(|seen| {
            if seen.version.grpc.replace(grpc) != Some(grpc) {
                seen.version.options = None;
            }
        })
    }

    /// `minors` are the versions that send options in the form that has come.
    pub fn note_options(&self, minors: Option<RangeInclusive<u32>>) {
        self.see(|seen| seen.version.options = minors);
    }

    /// The autoscaler's container in our own Pod.
    pub async fn note_container(&self, image: Option<AutoscalerVersion>, flags: Flags) {
        self.see(|seen| (seen.version.image, seen.flags) = (image, flags));
        self.templates.rebuild().await;
    }

    fn see(&self, change: impl FnOnce(&mut Seen)) -> bool {
        let before = self.settings.now().autoscaler_version;
        let is_news = self.settings.see(change);
        let now = self.settings.now().autoscaler_version;
        if now != before {
            self.groups.reconfigure();
            self.templates.ask_for_a_round();
            info!(version = now.map(|version| version.to_string()), "found the autoscaler's version");
            let stale = self.settings.given_version().zip(now).filter(|(given, seen)| given != seen);
            self.findings.set(None, "version", stale.map(|(given, seen)| stale_flag(given, seen)));
        }
        is_news
    }
}

fn stale_flag(given: AutoscalerVersion, seen: AutoscalerVersion) -> Finding {
    let cause = format!("--autoscaler-version says {given}, but the autoscaler is seen to be {seen}, so that counts");
    Finding::warning(Code::AutoscalerVersionStale, cause, "remove the flag, or the variable AUTOSCALER_VERSION")
}
