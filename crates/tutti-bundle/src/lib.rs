//! The formats that Tutti stores: bundles of compiled kernels, and tuning tables.
//! Nothing here knows the compiler. `docs/formats.md` describes the files.

mod bundle;
mod contents;
mod directory;
mod files;
mod program;
mod seal;
mod table;

pub use bundle::Bundle;
pub use contents::MANIFEST;
#[doc(hidden)]
pub use files::read_whole;
pub use files::{FormatError, digest, source_digest, write_atomically};
pub use program::{Identity, Platform, Program, Settings, Variant};
pub use table::{Entry, Point, Table};
pub use tutti_plan::{Plan, Step, Topology};
