//! Applies edits of the config file while the service runs.

use std::{path::Path, time::Duration};

use tokio::{signal::unix::Signal, time::sleep};
use tracing::info;

use crate::{
    inventory::{Inventory, Settings},
    model::finding::{Code, Finding},
    text_file,
};

/// The file is read by its path each time, which also sees a ConfigMap's links being swapped.
const LOOK_EVERY: Duration = Duration::from_secs(1);

type Text = Result<String, String>;

pub fn read(path: &Path) -> Text {
    text_file::parse(path, text_file::SETTINGS_MIB, |text| Ok(text.to_owned()))
}

/// `in_force` is the file's text at the start, and `settings_with` makes the settings for another. Never returns.
pub async fn run(
    file: Option<(&Path, String)>,
    settings_with: impl Fn(&str) -> Result<Settings, String>,
    inventory: &Inventory,
    mut hangups: Signal,
) {
    // A pipe can be read only once.
    let Some((path, in_force)) = file.filter(|(path, _)| path.is_file()) else {
        while hangups.recv().await.is_some() {
            info!("there is no config file to reload");
        }
        return;
    };
    let (mut handled, mut last_seen): (Text, Text) = (Ok(in_force.clone()), Ok(in_force));
    loop {
        let is_asked = tokio::select! {
            _ = hangups.recv() => true,
            () = sleep(LOOK_EVERY) => false,
        };
        // A file that is being written may be empty or cut short, and valid all the same.
        let earlier = std::mem::replace(&mut last_seen, read(path));
        if !is_asked && (last_seen != earlier || last_seen == handled) {
            continue;
        }
        handled = last_seen.clone();
        // Each bad edit is named, also one that follows another.
        let finding = match handled.as_deref().map_err(Clone::clone).and_then(&settings_with) {
            Ok(settings) => {
                inventory.reconfigure(settings).await;
                None
            }
            Err(cause) => {
                let about = crate::model::fingerprint(&cause);
                let cause = format!("the config file's edit is ignored, and the last good one stays in force: {cause}");
                Some(
                    Finding::error(Code::ConfigInvalid, cause, "correct the file; a restart would fail on it")
                        .about(about),
                )
            }
        };
        inventory.findings.set(None, "config", finding);
    }
}
