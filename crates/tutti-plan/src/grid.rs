//! How many blocks a launch gets.
//!
//! Blocks spin on their peers, so all of a grid must be resident at once. A [`GridLimit`] starts as
//! what is resident, the [scratch limit](crate::ScratchLimit::share) may lower it, and each launch
//! takes as much of it as its plan and its tiles ask for.

use tutti_abi::{Signature, Size};

use crate::plan::Plan;

/// The room that a GPU has for one variant's blocks. The runtime has it from the driver, and the
/// cost model estimates it.
#[derive(Clone, Copy, Debug)]
pub struct Occupancy {
    pub multiprocessors: u32,
    /// The blocks that each of them holds at once.
    pub blocks_each: u32,
    /// The grids that share the GPU: one for each rank on it, of each group that may run there.
    pub grids: u32,
}

/// The most blocks that any launch of one variant may have on each rank.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GridLimit {
    /// At least one.
    pub blocks: u32,
    /// Whether there is room for programmatic dependent launch, under which two grids are resident.
    pub pdl: bool,
}

impl GridLimit {
    /// What is resident of a variant that was compiled with or without `pdl`, unless not even one block is.
    pub fn resident(occupancy: Occupancy, pdl: bool) -> Option<Self> {
        let blocks = occupancy.multiprocessors * occupancy.blocks_each / occupancy.grids;
        match blocks {
            0 => None,
            2.. if pdl => Some(Self { blocks: blocks / 2, pdl }),
            _ => Some(Self { blocks, pdl: false }),
        }
    }

    /// The grid of a launch that has work for `tiles` blocks, and whose plan allows `planned`.
    #[inline]
    pub fn grid(self, planned: u32, tiles: u64) -> u32 {
        tiles.clamp(1, planned.min(self.blocks).into()) as u32
    }

    /// The largest grid of any launch whose plan allows `planned`.
    #[inline]
    pub fn largest_grid(self, planned: u32) -> u32 {
        self.grid(planned, u64::MAX)
    }
}

/// The blocks for which a call has work: the tiles of its longest parallel loop. Without the loops'
/// `bounds` that is any number.
#[inline]
pub fn most_tiles(bounds: Option<&[Size]>, signature: &Signature, scalars: &[u64]) -> u64 {
    let count = |bound| signature.evaluate(bound, scalars).map_or(u64::MAX, |n| n.max(0) as u64);
    bounds.map_or(u64::MAX, |loops| loops.iter().map(count).max().unwrap_or(1))
}

/// The most blocks that `plan` allows `variant` at any size.
#[inline]
pub fn planned_blocks(plan: &Plan, variant: usize) -> u32 {
    let own = plan.steps.iter().filter(|step| step.variant == variant);
    own.map(|step| step.blocks).max().unwrap_or(1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::samples::{plan, rows};

    #[test]
    fn ranks_and_dependent_launches_share_what_is_resident() {
        let resident = |blocks_each, grids, pdl| {
            let occupancy = Occupancy { multiprocessors: 10, blocks_each, grids };
            GridLimit::resident(occupancy, pdl).map(|limit| (limit.blocks, limit.pdl))
        };
        assert_eq!(resident(4, 3, false), Some((13, false)));
        assert_eq!(resident(4, 3, true), Some((6, true)));
        assert_eq!(resident(1, 8, true), Some((1, false)), "one block leaves no room for a second");
        assert_eq!(resident(1, 11, false), None);
    }

    #[test]
    fn a_grid_is_the_least_of_tiles_plan_and_limit() {
        let limit = GridLimit { blocks: 20, pdl: false };
        let grids = [(8, 5), (8, 100), (64, 100), (8, 0)].map(|(most, n)| limit.grid(most, n));
        assert_eq!(grids, [5, 8, 20, 1]);
    }

    #[test]
    fn the_longest_loop_has_the_most_tiles() {
        let tiles = |bounds: Option<&[Size]>| most_tiles(bounds, &rows(), &[9, 4, 0]);
        assert_eq!(tiles(Some(&[Size::Scalar(1), Size::Scalar(0).ceil_div(2)])), 5);
        assert_eq!(tiles(Some(&[Size::Const(-3)])), 0);
        assert_eq!([tiles(Some(&[])), tiles(None)], [1, u64::MAX]);
    }

    #[test]
    fn a_variant_is_planned_for_its_largest_step() {
        let plan = plan(&[(0, 0, 4), (100, 1, 64), (200, 0, 16)]);
        assert_eq!([0, 1].map(|variant| planned_blocks(&plan, variant)), [16, 64]);
    }
}
