//! Drops the release of each block-scoped step that has nothing new to publish.
//!
//! A block has news when the kernel starts, when it touches symmetric memory, and when it learns of
//! another's accesses. One release fence covers every flag that the block stores after it.

use tutti_abi::Signature;
use tutti_ir::{EntityRef, Kernel, OpKind, Region, Scope};

pub fn run(kernel: &mut Kernel) {
    place(&mut kernel.body, &kernel.signature, true);
}

/// Returns whether there may be news at the region's end, given whether there may be at its start.
fn place(region: &mut Region, signature: &Signature, mut news: bool) -> bool {
    for op in &mut region.ops {
        news = match &mut op.kind {
            OpKind::Load(place) | OpKind::Store(place) => {
                news || signature.tensors[place.tensor.index()].access.is_symmetric()
            }
            OpKind::Barrier(sync) | OpKind::Signal(sync)
                if sync.scope == Scope::Block && sync.release =>
            {
                sync.release = news;
                sync.acquire
            }
            OpKind::If => op
                .regions
                .iter_mut()
                .fold(false, |any, region| place(region, signature, news) | any),
            // Each iteration is taken to begin with news, which spares a search for a fixed point.
            OpKind::For | OpKind::Tiles(_) => place(&mut op.regions[0], signature, true) || news,
            _ => news || op.has_effect(),
        };
    }
    news
}
