//! The verifier. A kernel is well formed when:
//!
//! 1. Each value is defined once, before its uses and in a region that encloses them.
//! 2. Each axis belongs to one loop, and types name it only within that loop. Shapes are in range.
//! 3. Each operation has the operands, results and regions that [`OpKind`] gives it, well typed.
//! 4. Stores go to writable tensors, and remote accesses to symmetric ones.
//! 5. An outermost tile loop carries no values.
//! 6. Nothing within a tile loop has grid scope.
//! 7. All messages of one exchange buffer have one protocol, number of slots and list of tile types,
//!    and the last tensor holds the buffers.

mod messages;
pub(crate) mod rule;
pub(crate) mod structure;
pub(crate) mod typing;

use std::ops::Deref;

pub use self::rule::VerifyError;
use crate::{EntityRef, Kernel};

/// A kernel that has passed the verifier.
#[derive(Clone, Debug, PartialEq)]
pub struct Verified(Kernel);

impl Deref for Verified {
    type Target = Kernel;

    fn deref(&self) -> &Kernel {
        &self.0
    }
}

impl Verified {
    pub fn new(kernel: Kernel) -> Result<Self, VerifyError> {
        structure::check(&kernel, &|kind, types| typing::check(&kernel, kind, types))?;
        Ok(Self(kernel))
    }

    /// The same, with each axis pinned as `pinned` says, given its index and whether it is now.
    pub fn repinned(mut self, pinned: impl Fn(usize, bool) -> bool) -> Self {
        self.0.axes.iter_mut().for_each(|(id, axis)| axis.pinned = pinned(id.index(), axis.pinned));
        self
    }

    pub fn into_inner(self) -> Kernel {
        self.0
    }
}
