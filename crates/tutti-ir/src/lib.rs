//! Tutti's intermediate representations, in plain Rust. Nothing here knows syntax or LLVM.
//!
//! A [`Kernel`] says what one block does to whole tiles. Straight from the source it is *tile IR*.
//! Once lowering has given its axes sizes and placed its fences it is *sync IR*: the same
//! operations, and the same [text form](text). A [`block::BlockKernel`] adds where each element
//! lives, as a [`layout`]. A [`thread::Program`] says what one thread does.

mod accumulators;
mod assertions;
pub mod block;
mod carried;
mod config;
mod dimensions;
mod entities;
mod exchange;
mod kernel;
mod kind;
pub mod layout;
pub mod matrix;
mod minor_loops;
mod op;
mod prints;
mod shapes;
pub mod staging;
mod target;
pub mod text;
pub mod thread;
mod types;
mod verify;

pub use accumulators::Accumulator;
pub use carried::{Carried, Merge, Merging};
pub use config::{Choices, Config, ConfigError, spelling};
pub use cranelift_entity::{EntityRef, EntitySet, PrimaryMap, SecondaryMap};
pub use dimensions::{Dimension, DimensionClass, Dimensions};
pub use entities::{AxisId, TensorId, Value};
pub use exchange::{Algorithm, Counter, Message, Pattern, Protocol, ReduceOp, Route};
pub use kernel::Kernel;
pub use kind::{Class, Dialect, Index, Mnemonic, OpKind, Place, Scope, Sync, is_a_rank, swapped};
pub use minor_loops::{MINOR, MinorLoops};
pub use op::{Op, Region};
pub use shapes::Shapes;
pub use target::{Backend, Feed, Hardware, Target, VECTOR_BYTES};
pub use tutti_abi::{Binary, Compare, Unary};
pub use types::{Axis, Blocks, Extent, Location, MAX_LENGTH, Type};
pub use verify::{Verified, VerifyError};
