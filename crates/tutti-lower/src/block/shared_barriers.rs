//! Puts a block barrier between a store to shared memory and any other access to the same addresses.

use std::convert::Infallible;

use tutti_ir::block::{BlockKernel, BlockOp, BlockOpKind, Buffer, BufferId};
use tutti_ir::{PrimaryMap, Scope};

use crate::hazards::{Access, Rules, place_barriers};

pub fn run(kernel: &mut BlockKernel) {
    place_barriers(&mut kernel.tiles.body, &Buffers(&kernel.buffers));
}

struct Buffers<'a>(&'a PrimaryMap<BufferId, Buffer>);

impl Rules<BlockOpKind> for Buffers<'_> {
    /// The first address, and the one after the last.
    type Place = (u32, u32);
    /// Tiles go through shared memory to change threads, so any thread may touch any element.
    type Owners = Infallible;

    const SCOPE: Scope = Scope::Block;

    fn accesses(&self, op: &BlockOp) -> Vec<Access<Self::Place, Infallible>> {
        let access = |(buffer, stores): (BufferId, bool)| {
            let span = self.0[buffer].span();
            Access { place: (span.start, span.end), stores, owners: None }
        };
        op.kind.shared_access().map(access).into_iter().collect()
    }

    fn may_overlap(&self, earlier: Self::Place, later: Self::Place) -> bool {
        earlier.0 < later.1 && later.0 < earlier.1
    }
}
