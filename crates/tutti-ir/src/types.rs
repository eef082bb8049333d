//! The types of values, and the axes that their shapes name.

use tutti_abi::{DType, MAX_WORLD, Share};

use crate::entities::AxisId;

/// The longest that a tile can be along one axis.
pub const MAX_LENGTH: u32 = 1 << 20;

/// A position in the source, counted from 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Location {
    pub line: u32,
    pub column: u32,
}

/// The length of one dimension of a tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Extent {
    /// That of the axis's current tile. Positions past it are masked.
    Tile(AxisId),
    Fixed(u32),
}

impl Extent {
    /// Whether a sum along it goes in order of position, and so has the same bits on every target.
    /// That holds up to the largest world, so that it never depends on the number of ranks.
    pub fn sums_in_order(self) -> bool {
        matches!(self, Extent::Fixed(length) if length <= MAX_WORLD)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Type {
    pub dtype: DType,
    /// Empty for a scalar.
    pub shape: Vec<Extent>,
}

impl Type {
    pub fn scalar(dtype: DType) -> Self {
        Self { dtype, shape: vec![] }
    }

    pub fn is_scalar(&self) -> bool {
        self.shape.is_empty()
    }

    pub fn with(&self, dtype: DType) -> Self {
        Self { dtype, shape: self.shape.clone() }
    }

    /// The shape with neighbouring fixed dimensions merged and those of length 1 dropped.
    /// A reshape keeps it.
    pub fn segments(&self) -> Vec<Extent> {
        let mut segments = vec![];
        for &extent in self.shape.iter().filter(|&&extent| extent != Extent::Fixed(1)) {
            match (segments.last_mut(), extent) {
                (Some(Extent::Fixed(merged)), Extent::Fixed(length)) => {
                    *merged = merged.saturating_mul(length)
                }
                _ => segments.push(extent),
            }
        }
        segments
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Axis {
    /// The length of a whole tile. In tile IR only pinned axes have one.
    pub size: Option<u32>,
    /// Whether the source gave the size, so that tiles must start at its multiples.
    pub pinned: bool,
    /// Whether a product's tiles must be numbered in row-major order, though another would be faster.
    pub row_major: bool,
    /// That of a parallel loop's first axis says who runs the loop.
    pub blocks: Blocks,
}

/// The blocks of the grid that take turns at a parallel loop's tiles.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Blocks {
    #[default]
    All,
    First(Share),
    /// Those that are not the first.
    Others(Share),
}

impl Blocks {
    pub fn of(self, grid: u32) -> std::ops::Range<u32> {
        match self {
            Blocks::All => 0..grid,
            Blocks::First(share) => 0..share.of(grid),
            Blocks::Others(share) => share.first_other(grid)..grid,
        }
    }
}
