//! A command line, as the autoscaler reads its own.

/// Each flag's name and value, in order. A bare flag has the value `true`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Flags(Vec<(String, String)>);

impl Flags {
    /// The autoscaler takes no arguments but flags, so any other word is the value of the flag before it.
    pub fn parse(words: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let words = joined(words.into_iter().map(|word| word.as_ref().trim().to_owned()).collect());
        let flags = words.iter().filter(|word| word.starts_with('-')).map(|flag| split(flag));
        Self(flags.map(|(name, value)| (name.to_owned(), value.unwrap_or("true").to_owned())).collect())
    }

    pub fn values<'a>(&'a self, name: &'a str) -> impl DoubleEndedIterator<Item = &'a str> {
        self.0.iter().filter(move |(own, _)| own == name).map(|(_, value)| value.as_str())
    }

    /// The one that counts, for a flag that is not repeatable.
    pub fn last<'a>(&'a self, name: &'a str) -> Option<&'a str> {
        self.values(name).next_back()
    }

    /// None if it is not given.
    pub fn is_on(&self, name: &str) -> Option<bool> {
        parse_bool(self.last(name)?).ok()
    }

    pub fn startup_taints(&self) -> impl Iterator<Item = &str> {
        self.values("startup-taint").chain(self.values("ignore-taint"))
    }
}

/// Makes `--flag=value` of `--flag` and `value`.
pub fn joined(words: Vec<String>) -> Vec<String> {
    let mut flags: Vec<String> = Vec::new();
    for word in words {
        match flags.last_mut() {
            Some(flag) if !word.starts_with('-') && flag.starts_with('-') && !flag.contains('=') => {
                flag.extend(["=", &word]);
            }
            _ => flags.push(word),
        }
    }
    flags
}

/// As Go does.
pub fn parse_bool(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "1" | "t" | "true" => Ok(true),
        "0" | "f" | "false" => Ok(false),
        _ => Err(format!("{text:?} is neither true nor false")),
    }
}

pub fn split(flag: &str) -> (&str, Option<&str>) {
    let flag = flag.trim().trim_start_matches('-');
    flag.split_once('=').map_or((flag, None), |(name, value)| (name, Some(value)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_follows_an_equals_sign_or_a_space() {
        let flags = Flags::parse(["./cluster-autoscaler", "--nodes", "1:2:a", "-nodes=0:1:b=c", "--bare", "--v", "2"]);
        assert_eq!(flags.values("nodes").collect::<Vec<_>>(), ["1:2:a", "0:1:b=c"]);
        assert_eq!([flags.last("bare"), flags.last("v"), flags.last("other")], [Some("true"), Some("2"), None]);
    }
}
