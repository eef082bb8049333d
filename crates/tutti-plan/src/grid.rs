//! How many blocks a launch gets.
//!
//! Blocks spin on their peers, so all of a grid must be resident at once. A [`GridLimit`] starts as
//! what is resident, the [scratch limit](crate::ScratchLimit::share) may lower it, and each launch
//! takes as much of it as its plan and its tiles ask for.

use tutti_abi::{Number, Signature, Size};

use crate::dispatch::DispatchKey;
use crate::plan::Plan;

/// The room that a GPU has for one variant's blocks. The runtime has it from the driver, and the
/// cost model estimates it.
#[derive(Clone, Copy, Debug)]
pub struct Occupancy {
    pub multiprocessors: u32,
    /// The blocks that each of them holds at once.
    pub blocks_each: u32,
    /// In a block.
    pub warps: u32,
    /// The grids that share the GPU: one for each rank on it, of each group that may run there.
    pub grids: u32,
}

impl Occupancy {
    /// A multiprocessor's registers and warps are in so many partitions, and a block needs room in each.
    const PARTITIONS: u32 = 4;
    /// What NVIDIA's driver keeps of shared memory for each block.
    const RESERVED_BYTES: u32 = 1 << 10;
    /// Just too much for a multiprocessor that is set up for 32 KiB of shared memory. The next size is 64 KiB.
    const PADDED_BYTES: u32 = 36 << 10;

    /// The most blocks of each grid with which, while one grid is late, some multiprocessor has a quarter
    /// of its room free. The kernels that the late one comes after can then run.
    fn leaving_room(self) -> u32 {
        let in_partition = (self.blocks_each * self.warps).div_ceil(Self::PARTITIONS);
        // Blocks of fewer warps than that may all have theirs in one partition.
        let allowed = in_partition * 3 / 4 / self.warps.div_ceil(Self::PARTITIONS);
        (self.multiprocessors * (allowed + 1) - 1)
            .checked_div(self.grids - 1)
            .map_or(u32::MAX, |most| most.max(1))
    }

    /// The shared memory that each block should ask for beyond its own `shared_bytes`, on NVIDIA's GPUs.
    ///
    /// A multiprocessor divides its memory between shared memory and cache only while it is idle, and then
    /// for the least that the kernel needs. Even a kernel that uses none may need more than that, for the
    /// driver's part, and could not start beside blocks that wait for what comes after it.
    pub fn padding(self, shared_bytes: u32) -> u32 {
        let each = Self::PADDED_BYTES / self.blocks_each.max(1);
        if self.grids > 1 { each.saturating_sub(Self::RESERVED_BYTES + shared_bytes) } else { 0 }
    }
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
    /// Where a `team` of blocks holds each tile, it counts as one block from here on.
    pub fn resident(occupancy: Occupancy, pdl: bool, team: u32) -> Option<Self> {
        let blocks = occupancy.multiprocessors * occupancy.blocks_each / occupancy.grids / team;
        let (blocks, pdl) = match blocks {
            0 => return None,
            2.. if pdl => (blocks / 2, pdl),
            _ => (blocks, false),
        };
        Some(Self { blocks: blocks.min(occupancy.leaving_room() / team).max(1), pdl })
    }

    /// The same for a variant in which no block waits for another, on a GPU that so many `ranks` share. Its blocks
    /// always end, so they need leave no room, unless they are launched early and wait for a kernel that does need some.
    pub fn wait_free(occupancy: Occupancy, pdl: bool, ranks: u32) -> Option<Self> {
        if pdl && occupancy.grids > 1 {
            return Self::resident(occupancy, pdl, 1);
        }
        let blocks = occupancy.multiprocessors * occupancy.blocks_each;
        (blocks > 0).then_some(Self { blocks: (blocks / ranks).max(1), pdl })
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

/// Whether the loops' `bounds` depend on anything that ranks need not agree on.
pub fn grids_may_differ(bounds: Option<&[Size]>, signature: &Signature) -> bool {
    let mut scalars = bounds.into_iter().flatten().flat_map(Size::scalars);
    scalars.any(|index| !signature.scalars[index].agreed)
}

/// The most blocks that `plan` allows `variant` at any size.
#[inline]
pub fn planned_blocks(plan: &Plan, variant: usize) -> u32 {
    let own = plan.steps.iter().filter(|step| step.variant == variant);
    own.map(|step| step.blocks).max().unwrap_or(1)
}

/// The most tiles of any call that `plan` gives to `variant`, as far as that is known.
pub fn planned_tiles(
    plan: &Plan,
    variant: usize,
    bounds: Option<&[Size]>,
    signature: &Signature,
) -> u64 {
    let most = || {
        let key = DispatchKey::of(signature);
        let varied = key.sole_dimension(signature).filter(|_| signature.cuts.is_empty())?;
        bounds?.iter().flat_map(Size::scalars).all(|scalar| scalar == varied).then_some(())?;
        let beyond =
            plan.steps.get(plan.steps.iter().rposition(|step| step.variant == variant)? + 1)?;
        let others = signature.scalars.iter().filter(|own| own.bind(None).is_err());
        let given = others.filter(|own| own.name != signature.scalars[varied].name);
        let given = given.map(|own| (own.name.clone(), Number::Int(1))).collect();
        let words =
            signature.words(&key.call_of(signature, &given, beyond.from_bytes).ok()?).ok()?;
        Some(most_tiles(bounds, signature, &words))
    };
    most().unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::samples::{plan, rows};

    #[test]
    fn ranks_and_dependent_launches_share_what_is_resident() {
        let resident = |blocks_each, grids, pdl| {
            let occupancy = Occupancy { multiprocessors: 10, blocks_each, warps: 4, grids };
            GridLimit::resident(occupancy, pdl, 1).map(|limit| (limit.blocks, limit.pdl))
        };
        assert_eq!(resident(4, 3, false), Some((13, false)));
        assert_eq!(resident(4, 3, true), Some((6, true)));
        assert_eq!(resident(1, 8, true), Some((1, false)), "one block leaves no room for a second");
        assert_eq!(resident(1, 11, false), None);
    }

    #[test]
    fn blocks_that_never_wait_leave_no_room_for_other_groups() {
        let blocks = |grids, pdl, ranks| {
            let occupancy = Occupancy { multiprocessors: 132, blocks_each: 1, warps: 12, grids };
            GridLimit::wait_free(occupancy, pdl, ranks).unwrap().blocks
        };
        assert_eq!([blocks(2, false, 1), blocks(1, true, 1), blocks(8, false, 4)], [132, 132, 33]);
        assert_eq!(blocks(2, true, 1), 33, "early blocks wait for the kernel before");
    }

    #[test]
    fn a_late_ranks_earlier_kernel_finds_room() {
        let on_hopper = |blocks_each, warps, grids| Occupancy {
            multiprocessors: 132,
            blocks_each,
            warps,
            grids,
        };
        let blocks = |occupancy| GridLimit::resident(occupancy, false, 1).unwrap().blocks;
        // Two such blocks fill two partitions, if they get the same ones.
        assert_eq!(blocks(on_hopper(4, 2, 8)), (2 * 132 - 1) / 7);
        assert_eq!(
            [on_hopper(4, 2, 1), on_hopper(2, 8, 4), on_hopper(1, 32, 8)].map(blocks),
            [528, 66, 16]
        );
        for blocks_each in 1..=32 {
            let total = blocks_each * (on_hopper(blocks_each, 1, 4).padding(64) + 64 + 1024);
            assert!((33 << 10..=64 << 10).contains(&total), "{blocks_each} blocks ask for {total}");
        }
        assert_eq!(on_hopper(2, 8, 1).padding(64), 0);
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
    fn a_variant_for_small_calls_has_few_tiles() {
        let (mut signature, plan) = (rows(), plan(&[(0, 0, 64), (4000, 1, 64)]));
        signature.scalars[1].role = tutti_abi::ScalarRole::Specialised(100);
        let tiles = |variant| planned_tiles(&plan, variant, Some(&[Size::Scalar(0)]), &signature);
        assert_eq!([0, 1].map(tiles), [10, u64::MAX]);
    }

    #[test]
    fn a_variant_is_planned_for_its_largest_step() {
        let plan = plan(&[(0, 0, 4), (100, 1, 64), (200, 0, 16)]);
        assert_eq!([0, 1].map(|variant| planned_blocks(&plan, variant)), [16, 64]);
    }
}
