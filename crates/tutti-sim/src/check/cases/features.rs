//! What tells one call from another.

use std::hash::{BuildHasher, Hash};

use rustc_hash::FxBuildHasher;

/// What is new in a call, from the most telling down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Worth {
    /// It takes a side of a branch, or enters a loop.
    Branch,
    /// Two accesses overlap in some way, or a loop or a peer differs.
    Detail,
    /// It only leads the search on, and need not be checked.
    Lead,
    /// The parts of a condition hold in a new way, which may lead to where all do.
    Hunch,
    /// It has such a detail on another path through the kernel.
    Combination,
}

/// Something that one call has and another may lack.
pub type Feature = (Worth, u64);

pub fn digest(parts: impl Hash) -> u64 {
    FxBuildHasher.hash_one(parts)
}
