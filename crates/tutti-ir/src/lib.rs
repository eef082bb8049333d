//! Tutti's intermediate representations, in plain Rust. Nothing here knows syntax or LLVM.
//!
//! A [`Kernel`] says what one block does to whole tiles. Straight from the source it is *tile IR*.
//! Once lowering has given its axes sizes and placed its fences it is *sync IR*: the same
//! operations, and the same [text form](text). A [`thread::Program`] says what one thread does.

mod accumulators;
mod assertions;
mod config;
mod exchange;
mod kernel;
mod op;
mod target;
pub mod text;
pub mod thread;
mod verify;

pub use accumulators::Accumulator;
pub use config::{Choices, Config, ConfigError, VECTOR_BYTES};
pub use exchange::{Algorithm, Counter, Fold, Mail, Pattern, Protocol, Route};
pub use kernel::{Axis, AxisId, Extent, Kernel, Location, Region, TensorId, Type, Value};
pub use op::{Index, Op, OpKind, Place, Scope, Sync, is_a_rank};
pub use target::{Backend, Hardware, Target};
pub use tutti_abi::{Binary, Compare, Unary};
pub use verify::{Verified, VerifyError};

/// The longest that a tile can be along one axis.
pub const MAX_LENGTH: u32 = 1 << 20;
