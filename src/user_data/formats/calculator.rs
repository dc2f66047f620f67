//! EKS's `max-pods-calculator.sh`. Its answer depends on the instance type, so a script gets a stand-in for it.
//!
//! That is unknown text with a number after it. Wherever it ends up but in the pod limit, it is as any unknown value.

use crate::{
    model::{pods_calculator::PodsCalculator, static_types},
    user_data::text::{UNKNOWN, is_known},
};

pub const NAME: &str = "max-pods-calculator.sh";
/// So that no other unknown text passes for an answer.
const MARK: &str = "calculated";

/// What it prints.
pub fn answer(arguments: &[String]) -> String {
    let has = |option: &str| arguments.iter().any(|word| word == option);
    let value_of = |option: &str| arguments.iter().skip_while(|word| *word != option).nth(1).map(String::as_str);
    let before = [""].into_iter().chain(arguments.iter().map(String::as_str));
    let mut unknown = arguments.iter().zip(before).filter(|(word, _)| !is_known(word));
    if unknown.any(|(_, before)| !["--instance-type", "--cni-version"].contains(&before)) {
        return UNKNOWN.to_owned();
    }
    let is_before_prefixes = |version: &str| {
        version
            .strip_prefix("1.")
            .and_then(|rest| rest.split('.').next()?.parse::<u32>().ok())
            .is_some_and(|minor| minor < 9)
    };
    let calculator = PodsCalculator {
        custom_networking: has("--cni-custom-networking-enabled"),
        prefix_delegation: has("--cni-prefix-delegation-enabled")
            && !value_of("--cni-version").is_some_and(is_before_prefixes),
        is_uncapped: has("--show-max-allowed"),
        max_enis: value_of("--cni-max-eni").and_then(|most| most.parse().ok()),
    };
    // A type that the node looks up is its own.
    if let Some(name) = value_of("--instance-type").filter(|name| is_known(name) && !has("--instance-type-from-imds")) {
        return static_types::find(name).map_or(UNKNOWN.to_owned(), |named| calculator.pods_on(&named).to_string());
    }
    let switches = [calculator.custom_networking, calculator.prefix_delegation, calculator.is_uncapped];
    let [custom, prefix, uncapped] = switches.map(u8::from);
    format!("{UNKNOWN}{MARK}{custom}{prefix}{uncapped}{}", calculator.max_enis.unwrap_or(0))
}

pub fn in_answer(text: &str) -> Option<PodsCalculator> {
    let (switches, max_enis) = text.strip_prefix(UNKNOWN)?.strip_prefix(MARK)?.split_at_checked(3)?;
    let is_on = |place: usize| switches.as_bytes().get(place) == Some(&b'1');
    let max_enis = Some(max_enis.parse().ok()?).filter(|most| *most > 0);
    Some(PodsCalculator { custom_networking: is_on(0), prefix_delegation: is_on(1), is_uncapped: is_on(2), max_enis })
}
