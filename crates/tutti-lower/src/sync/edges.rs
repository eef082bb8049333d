//! Narrows a kernel's first and last barrier from the grid to pairs of blocks.
//!
//! Before the first access, any block of a peer shows that the peer's earlier work is done. After
//! the last, a kernel ends only when all its blocks have, and each has met its twin on every peer.

use tutti_ir::{Kernel, Op, OpKind, Scope};

pub fn run(kernel: &mut Kernel) {
    narrow(kernel.body.ops.iter_mut());
    narrow(kernel.body.ops.iter_mut().rev());
}

/// Narrows the first of `ops` that does anything, if that is a barrier.
fn narrow<'a>(mut ops: impl Iterator<Item = &'a mut Op>) {
    if let Some(Op { kind: OpKind::Barrier(sync), .. }) = ops.find(|op| !op.is_quiet()) {
        sync.scope = Scope::Block;
    }
}
