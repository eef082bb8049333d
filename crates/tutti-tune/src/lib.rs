//! Timing kernels, checking them against the interpreter, and searching for the fastest choices.
//! Nothing here knows the command line.

mod cache;
mod choices;
mod error;
mod jointly;
mod moves;
mod pool;
mod search;
mod session;
mod sizes;
mod timing;
mod workload;

pub use choices::show_choices;
pub use error::TuneError;
pub use pool::{Candidate, Space};
pub use search::{Event, Search};
pub use session::{Listener, Session, Terms};
pub use sizes::calls_for;
pub use timing::microseconds;
pub use tutti_plan::Scalars;
pub use workload::{Ground, Workload};
