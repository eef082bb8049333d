//! The C interface. `cargo xtask header` writes `include/tutti.h` from it, comments included.

mod buffer;
mod group;
mod kernel;
mod status;
