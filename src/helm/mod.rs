//! Makes the values that add asg-provider, as a sidecar, to a release of upstream's cluster-autoscaler chart. Pure.
//!
//! ```text
//! files ──> Input ──> the release's own values ──> Draft ──> our values ──> Input ──> the same form as it came in
//!             └─────> an earlier sidecar ──> Choices ──┘
//! ```
//!
//! It starts from the files in `deploy/`. What it takes from the release's values, a [`hook`] checks at each render.

mod choices;
mod draft;
mod edit;
mod environment;
mod flags;
mod hand_edits;
mod hook;
mod input;
mod manifest;
mod moved;
mod objects;
mod release;
mod rights;
mod sizing;
mod tree;
mod trial;

#[cfg(test)]
mod tests;

use self::{choices::Choices, draft::Draft, input::Input, release::Release};
pub use self::{choices::Options, input::File};

const SIDECAR: &str = "asg-provider";

pub struct Answer {
    pub yaml: String,
    /// The name of the file that it is to replace, for `--in-place`.
    pub target: String,
    /// The sidecar's arguments and config file. None if it has been removed.
    pub sidecar: Option<(Vec<String>, Option<String>)>,
    /// What could not be carried over.
    pub remarks: Vec<String>,
}

/// `files` are in the order in which Helm gets them.
pub fn answer(files: &[File], options: &Options) -> Result<Answer, String> {
    let input = Input::read(files, options)?;
    let (mut remarks, target) = (input.remarks.clone(), input.target().unwrap_or_default().to_owned());
    if options.removes {
        return Ok(Answer { yaml: input.without_ours(&mut remarks)?, target, sidecar: None, remarks });
    }
    let choices = Choices::of(options, &input)?;
    remarks.extend(choices::dropped_settings(options, &input));
    let release = Release::new(input.values.clone(), choices.release.as_deref(), input.chart_name())?;
    let mut draft = Draft::new(&release, &choices)?;
    let flags = draft.set_flags()?;
    draft.set_environment();
    draft.set_resources()?;
    draft.add_objects()?;
    draft.add_rights(&flags);
    draft.fit_the_pod();
    if choices.is_trial {
        draft.make_a_trial()?;
    }
    draft.keep_hand_edits();
    draft.add_the_hook(&input);
    remarks.append(&mut draft.remarks);
    let yaml = input.with_ours(draft.into_values(), &mut remarks)?;
    Ok(Answer { yaml, target, sidecar: Some((flags, choices.config)), remarks })
}
