//! Reads and writes a Node's `spec.providerID`.

const PLACEHOLDER_PREFIX: &str = "aws:///placeholder/";

/// What a providerID names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProviderId<'a> {
    /// An EC2 instance, by its id.
    Instance(&'a str),
    /// Capacity that `group` has asked for and that has not launched.
    Placeholder { group: &'a str },
    /// Something that can never be in an Auto Scaling group.
    Foreign,
}

impl<'a> ProviderId<'a> {
    /// Accepts every spelling that cloud-provider-aws does. Never fails.
    pub fn parse(text: &'a str) -> Self {
        if let Some((_token, group)) = text.strip_prefix(PLACEHOLDER_PREFIX).and_then(|rest| rest.split_once('/')) {
            return Self::Placeholder { group };
        }
        let path = text.strip_prefix("aws://").unwrap_or(text).trim_matches('/');
        let (zone, last) = path.rsplit_once('/').unwrap_or(("", path));
        if is_instance_id(last) && !zone.contains(['/', ':']) { Self::Instance(last) } else { Self::Foreign }
    }
}

pub fn is_instance_id(text: &str) -> bool {
    text.strip_prefix("i-")
        .is_some_and(|digits| matches!(digits.len(), 8 | 17) && digits.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

/// The spelling that cloud-provider-aws gives a Node.
pub fn canonical(zone: &str, instance_id: &str) -> String {
    ["aws:///", zone, "/", instance_id].concat()
}

/// The group comes last because its name may hold any character, `/` included.
pub fn placeholder(token: u128, group: &str) -> String {
    format!("{PLACEHOLDER_PREFIX}{token:032x}/{group}")
}

/// Names the kind of a [`ProviderId::Foreign`] node, for people.
pub fn describe_foreign(text: &str) -> &'static str {
    match text {
        "" => "the node has no providerID",
        _ if text.starts_with("eks-hybrid:") => "it is an EKS hybrid node",
        _ if text.starts_with("aws:") && text.contains("fargate-") => "it is a Fargate node",
        _ if text.contains("/sagemaker/") => "it is a SageMaker HyperPod node",
        _ if text.contains("://") && !text.starts_with("aws:") => "it belongs to another provider",
        _ => "the providerID does not end in an EC2 instance id",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: &str = "i-0123456789abcdef0";

    #[test]
    fn every_spelling_of_an_instance_gives_its_id() {
        for prefix in ["aws:///us-east-1a/", "aws:///us-west-2-lax-1a/", "aws:////", "aws:///", "aws://zone/", ""] {
            assert_eq!(ProviderId::parse(&format!("{prefix}{ID}")), ProviderId::Instance(ID), "{prefix}");
        }
        assert_eq!(ProviderId::parse("aws:///eu-west-1a/i-0123abcd"), ProviderId::Instance("i-0123abcd"));
    }

    #[test]
    fn everything_else_is_foreign() {
        for text in [
            "",
            "aws://",
            "aws:///us-east-1a/",
            "aws:///us-east-1a/i-123",
            "aws:///us-east-1a/i-0123456789abcdefé",
            "aws:///eu-west-1b/abc-def/fargate-ip-10-0-0-1.eu-west-1.compute.internal",
            "aws:///use1-az2/sagemaker/cluster/hyperpod-abc-i-0123456789abcdef0",
            "eks-hybrid:///us-east-1/prod/i-0123456789abcdef0",
            "gce://project/i-0123456789abcdef0",
            "other://i-0123456789abcdef0",
            "aws:///placeholder/",
        ] {
            assert_eq!(ProviderId::parse(text), ProviderId::Foreign, "{text}");
        }
    }

    #[test]
    fn a_placeholder_names_its_group_whatever_the_name_holds() {
        for group in ["web", "nodes.eu.example.com", "a/b/", "/i-0123456789abcdef0", "x-1"] {
            assert_eq!(ProviderId::parse(&placeholder(7, group)), ProviderId::Placeholder { group });
        }
    }
}
