//! Go-style durations, as in the built-in provider's tags and flags.

use std::time::Duration;

use jiff::SignedDuration;

pub fn parse(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    if text == "0" {
        return Ok(Duration::ZERO);
    }
    let parsed = text.parse::<SignedDuration>().ok().and_then(|signed| Duration::try_from(signed).ok());
    // The autoscaler holds a duration as 64 bits of nanoseconds.
    parsed
        .filter(|duration| i64::try_from(duration.as_nanos()).is_ok())
        .ok_or_else(|| format!("{text:?} is not a duration such as 90s, 10m or 1h30m"))
}

pub fn parse_positive(text: &str) -> Result<Duration, String> {
    parse(text).and_then(|duration| if duration.is_zero() { Err("it must be above zero".into()) } else { Ok(duration) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn go_forms_parse_and_others_are_refused() {
        for (text, millis) in
            [("0", 0), ("250ms", 250), ("10m0s", 600_000), ("1.5h", 5_400_000), (" 1h0m30s", 3_630_000)]
        {
            assert_eq!(parse(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in ["", "10", "-5s", "1d", "soon", "9999999h"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
