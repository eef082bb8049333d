//! How a broken rule is reported.

use crate::Location;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("malformed IR for line {}: {rule}", location.line)]
pub struct VerifyError {
    pub location: Location,
    pub rule: &'static str,
}

pub type Check<T = ()> = Result<T, &'static str>;

pub fn require(holds: bool, rule: &'static str) -> Check {
    if holds { Ok(()) } else { Err(rule) }
}
