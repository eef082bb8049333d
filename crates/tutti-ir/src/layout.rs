//! The layout algebra: where each element of a tile lives.
//!
//! An element's position along a dimension is written as digits in mixed radices, and each digit is
//! a field of the number of the thread, the register or the shared-memory offset that holds it.
//! In text the most significant digit comes first, and `thread/4%8` is `thread / 4 % 8`:
//!
//! | Layout | What it is |
//! |---|---|
//! | `[7168: reg%4 thread%256 vec%8]` | A row in vectors of 8, padded to 8,192 |
//! | `[3: reg%3, 64: thread%64]` | A tile from each of three ranks |
//! | `[16: reg%2 thread/4%8, 8: thread%4 vec%2]` | The accumulator of `mma.m16n8k16` |
//! | `[64: offset/64%64, 64: offset%64] swizzle 8 from 64 to 8` | A bf16 tile under the 128-byte swizzle |
//!
//! Registers are numbered in the order of their digits, since renaming them is free. Threads that
//! differ only in bits that no digit names hold the same elements.

mod conversion;
mod dim;
mod shape;
pub(crate) mod text;
mod views;

pub use self::conversion::{Conversion, Via};
pub use self::dim::{Digit, Dim, Unit};
pub use self::shape::{Layout, Swizzle};
pub use self::views::View;
