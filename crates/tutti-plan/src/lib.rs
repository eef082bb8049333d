//! Which variant a call gets, on how many blocks, with how much scratch, and how long it should take.
//!
//! The tuner, the compiler and the runtime all ask here, so they cannot disagree. Everything is
//! plain data: nothing here knows the IR or a device.

mod dispatch;
mod grid;
mod hardware;
mod model;
mod plan;
mod profile;
#[cfg(test)]
mod samples;
mod scratch;
mod untuned;

pub use dispatch::{DispatchKey, KeyError, Scalars, with_dimension};
pub use grid::{GridLimit, Occupancy, most_tiles, planned_blocks};
pub use hardware::Hardware;
pub use model::{Cost, Model};
pub use plan::{Plan, Step, Topology};
pub use profile::Profile;
pub use scratch::{Claim, OverLimit, ScratchLimit};
pub use untuned::choose_by_size;
