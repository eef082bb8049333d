//! The part of a grid that runs exchanges while the rest multiplies.

use serde::{Deserialize, Serialize};

/// The first blocks of a grid, in 32nds of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Share(pub u8);

impl Share {
    /// The first or the last group of rows that a product hands on overlaps nothing, so it has at least so many groups.
    pub const LEAST_GROUPS: u64 = 8;
    pub const WHOLE: u32 = 32;
    /// The most that leaves other blocks in every grid of two or more.
    pub const MOST: u8 = 16;

    /// How many they are. The one block of a grid of one does both jobs.
    pub fn of(self, grid: u32) -> u32 {
        (grid * u32::from(self.0) / Self::WHOLE).max(1)
    }

    /// The first of the other blocks.
    pub fn first_other(self, grid: u32) -> u32 {
        self.of(grid).min(grid - 1)
    }
}
