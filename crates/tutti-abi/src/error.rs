//! What is wrong with a call's sizes or scalars.

use crate::Number;

/// Why a call's sizes or scalars do not fit a signature.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum SignatureError {
    #[error("`{0}` has no value")]
    Missing(String),
    #[error("`{name}` is {expected}, which cannot be {value}")]
    OutOfRange { name: String, expected: String, value: Number },
    #[error("the kernel was compiled for {name}={compiled}, not {value}")]
    Specialised { name: String, compiled: i64, value: Number },
    #[error("an axis of `{tensor}`, {size}, is negative or too large for these sizes")]
    BadSize { tensor: String, size: String },
    #[error("`{tensor}` has shape {found:?}, but the kernel declares {declared}{known}")]
    Shape { tensor: String, found: Vec<u64>, declared: String, known: String },
}
