//! How a broken rule is reported.

use crate::kind::Dialect;
use crate::op::{Op, Region};
use crate::types::Location;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("malformed IR for line {}: {rule}", location.line)]
pub struct VerifyError {
    pub location: Location,
    pub rule: &'static str,
}

/// For a rule that no one operation breaks.
impl From<&'static str> for VerifyError {
    fn from(rule: &'static str) -> Self {
        Self { location: Location::default(), rule }
    }
}

pub type Check<T = ()> = Result<T, &'static str>;

pub fn require(holds: bool, rule: &'static str) -> Check {
    if holds { Ok(()) } else { Err(rule) }
}

/// Checks every operation in `region`, each before those it holds.
pub fn each_op<K: Dialect>(
    region: &Region<K>,
    mut check: impl FnMut(&Op<K>) -> Check,
) -> Result<(), VerifyError> {
    region
        .walk()
        .try_for_each(|op| check(op).map_err(|rule| VerifyError { location: op.location, rule }))
}
