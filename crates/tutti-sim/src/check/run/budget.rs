//! The work that a run may take, counted in operations.

use std::cell::Cell;

/// The most operations of one sequence of calls.
pub const MAX_OPERATIONS: u64 = 4_000_000;
/// This many lanes of a tile, or ranges of a footprint, count as one operation.
const ITEMS_AN_OPERATION: usize = 8;

/// The operations that work on this many lanes or ranges counts as.
pub fn cost(items: usize) -> u64 {
    (items / ITEMS_AN_OPERATION) as u64
}

pub struct Budget {
    spent: Cell<u64>,
    limit: u64,
}

impl Budget {
    pub fn new(limit: u64) -> Self {
        Self { spent: Cell::new(0), limit }
    }

    pub fn spend(&self, operations: u64) {
        self.spent.set(self.spent.get() + operations.min(MAX_OPERATIONS));
    }

    pub fn spent(&self) -> u64 {
        self.spent.get()
    }

    pub fn is_exceeded(&self) -> bool {
        self.spent() > self.limit
    }
}
