//! Each release's Rust client. They use the usual test harness, and so are no part of the suite.

// The clients stay as they were released, whatever today's formatter and lints would have.
#![allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks)]

#[rustfmt::skip]
#[path = "c92a7f4/client.rs"]
mod c92a7f4;
