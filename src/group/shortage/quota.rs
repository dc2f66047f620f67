//! Which instance types share a vCPU quota. The buckets are those of EC2's user guide.

use std::sync::Arc;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Bucket {
    /// The A, C, D, H, I, M, R, T and Z families.
    Standard,
    /// The G and VT families.
    Graphics,
    /// Such as `p`, `inf` or `x`. A family that we do not know shares with no other.
    Family(Arc<str>),
    /// A limit on the instances of one type.
    Type(Arc<str>),
}

impl Bucket {
    pub fn of(instance_type: &str) -> Self {
        match instance_type.split(|c: char| !c.is_ascii_alphabetic()).next().unwrap_or_default() {
            "a" | "c" | "d" | "h" | "i" | "im" | "is" | "m" | "r" | "t" | "z" => Self::Standard,
            "g" | "gr" | "vt" => Self::Graphics,
            family => Self::Family(family.into()),
        }
    }
}
