//! Timing kernels, checking them against the interpreter, and searching for the fastest choices.
//! Nothing here knows the command line.

mod cache;
mod jointly;
mod moves;
mod pool;
mod search;
mod sizes;
mod timing;
mod workload;

pub use cache::Cache;
pub use pool::{Candidate, Space};
pub use search::{Event, Search};
pub use sizes::calls_for;
pub use timing::microseconds;
pub use tutti_plan::Scalars;
pub use workload::{Ground, Workload};

#[derive(Debug, thiserror::Error)]
pub enum TuneError {
    #[error(transparent)]
    Runtime(#[from] tutti_runtime::Error),
    #[error(transparent)]
    Interpreter(#[from] tutti_sim::SimError),
    #[error(transparent)]
    Signature(#[from] tutti_abi::SignatureError),
    #[error("under {choices}, {mismatch}")]
    Wrong { choices: String, mismatch: Box<tutti_sim::Mismatch> },
    #[error("{0}")]
    Sizes(String),
    #[error("{0}")]
    NoCandidate(String),
    #[error(transparent)]
    Format(#[from] tutti_bundle::FormatError),
}

impl From<tutti_plan::KeyError> for TuneError {
    fn from(error: tutti_plan::KeyError) -> Self {
        match error {
            tutti_plan::KeyError::Signature(error) => error.into(),
            tutti_plan::KeyError::Ambiguous { .. } => Self::Sizes(error.to_string()),
        }
    }
}

/// Choices as `--set` takes them.
pub fn show_choices(choices: &tutti_bundle::Settings) -> String {
    choices.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(" ")
}
