//! Why a kernel was not lowered.

use tutti_ir::VerifyError;

#[derive(Debug, thiserror::Error)]
pub enum LowerError {
    #[error("{0}")]
    Limit(String),
    /// A pass was asked for that does not exist, or that does not take the IR that it was given.
    #[error("{0}")]
    Input(String),
    #[error("the pass `{pass}` made {error}; this is a fault in Tutti")]
    Malformed { pass: &'static str, error: VerifyError },
}
