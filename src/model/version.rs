//! The autoscaler's version, which the wire does not tell.

use std::str::FromStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AutoscalerVersion {
    pub minor: u32,
}

impl AutoscalerVersion {
    /// Earlier ones count every node in a group's target as coming, whoever asked for it.
    pub fn ignores_unasked_launches(self) -> bool {
        self.minor >= 36
    }

    /// Up to 1.34.2, only NVIDIA's count as GPUs.
    pub fn knows_every_gpu(self) -> bool {
        self.minor >= 35
    }
}

impl FromStr for AutoscalerVersion {
    type Err = String;

    /// Takes an image's tag as it is.
    fn from_str(text: &str) -> Result<Self, String> {
        let rest = text.trim().trim_start_matches('v').strip_prefix("1.");
        let minor = rest.and_then(|rest| rest.split(['.', '-', '+', '@']).next()?.parse().ok());
        minor.map(|minor| Self { minor }).ok_or_else(|| format!("{text:?} is not a version such as 1.37 or v1.37.0"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn launches_are_claimed_from_1_36() {
        let claims = |text: &str| text.parse().map(AutoscalerVersion::ignores_unasked_launches).ok();
        assert_eq!(["1.4", "1.35", "v1.35.9"].map(claims), [Some(false); 3]);
        assert_eq!(["1.36", "v1.37.0", "1.37-rc.1", "1.100"].map(claims), [Some(true); 4]);
        assert_eq!(["", "37", "1.", "1.x", "9.37.0", "latest"].map(claims), [None; 6]);
    }
}
