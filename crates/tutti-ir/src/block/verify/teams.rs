//! The rule on teams: their blocks share no memory and no barrier, and meet only in `reduce_team`.

use std::collections::HashMap;

use tutti_abi::Access;

use crate::block::kernel::BlockKernel;
use crate::block::kind::{BlockOp, BlockOpKind};
use crate::entities::Value;
use crate::kind::{Class, Dialect, OpKind, Scope};
use crate::layout::Layout;
use crate::verify::rule::{VerifyError, each_op, require};

/// Whether a block holds under `to` only elements that it holds under `from`.
pub fn stays_in_block(kernel: &BlockKernel, from: &Layout, to: &Layout) -> bool {
    let (bits, threads) = (kernel.settings.team_bits(), kernel.settings.threads);
    let mut used = (0..threads.ilog2())
        .map(|shift| 1 << shift)
        .filter(|bit| bit & bits & !from.spare_bits(threads) != 0);
    used.all(|bit| from.stripes(bit) == to.stripes(bit))
}

pub fn check(kernel: &BlockKernel) -> Result<(), VerifyError> {
    let (bits, definitions, mut stored) =
        (kernel.settings.team_bits(), kernel.tiles.definitions(), HashMap::new());
    let (layout, mut epochs) = (|value: Value| &kernel.layouts[value], vec![]);
    let last = kernel.tiles.signature.tensors.last();
    require(
        bits == 0 || last.is_some_and(|own| own.access == Access::Scratch && own.shape.len() == 2),
        "a team has no exchange buffers",
    )?;
    each_op(&kernel.tiles.body, |op| {
        let holds = match op.kind {
            BlockOpKind::ReduceTeam(_, dimension) => {
                let (dim, epoch) =
                    (&layout(op.operands[0]).dims[dimension as usize], op.operands[1]);
                let is_own = !epochs.contains(&epoch);
                epochs.push(epoch);
                is_own
                    && definitions[epoch]
                        .and_then(BlockOp::epoch_counter)
                        .is_some_and(|own| own.round.is_none())
                    && (dim.held(), dim.thread_bits(), dim.length)
                        == (1, bits, kernel.settings.team)
            }
            _ if bits == 0 => true,
            BlockOpKind::SharedStore(buffer) => {
                stored.insert(buffer, layout(op.operands[0])).is_none()
            }
            BlockOpKind::SharedLoad(buffer) => stored
                .get(&buffer)
                .is_some_and(|from| stays_in_block(kernel, from, layout(op.results[0]))),
            _ => {
                let by_shards = matches!(op.kind.as_tile(), Some(OpKind::ReduceShard(..)));
                !matches!(op.class(), Class::Flag | Class::Atomic)
                    && op.scope() != Some(Scope::Grid)
                    && !by_shards
            }
        };
        require(holds, "the blocks of a team would have to meet in a way that they cannot")
    })?;
    require(
        kernel.idle_threads.values().all(|idle| idle & bits == 0),
        "a whole block of a team is idle",
    )
    .map_err(Into::into)
}
