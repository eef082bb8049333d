//! Runs compiled kernels on a [`Group`] of ranks. It needs no compiler and no LLVM.
//!
//! A [`Program`](tutti_bundle::Program) is machine code: read only bundles that you trust.

mod abort;
mod buffer;
mod call;
mod cpu;
mod cuda;
mod device;
mod error;
mod group;
#[cfg(feature = "hip")]
mod hip;
mod kernel;
mod launch;
mod loading;
mod options;
mod order;
mod pack;
mod recording;
mod rendezvous;
mod scratch;
mod state;

pub use abort::Aborter;
pub use buffer::{Buffer, View};
pub use call::{Arguments, Call};
pub use device::Stream;
pub use error::{Error, Fault};
pub use group::Group;
pub use kernel::{Dispatch, Kernel};
pub use options::{DeviceKind, Options};
pub use pack::Pointer;
pub use recording::Recording;
pub use rendezvous::UniqueId;
pub use tutti_abi::Number;
pub use tutti_bundle as bundle;
