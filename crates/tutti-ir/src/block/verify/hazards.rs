//! The rule that a block barrier stands between a store to shared memory and any other access to it.
//!
//! It shares no code with the pass that places those barriers.

use std::collections::BTreeSet;

use crate::block::kernel::BlockKernel;
use crate::block::kind::{BlockOp, BlockRegion};
use crate::kind::{OpKind, Scope};
use crate::verify::rule::{VerifyError, require};

/// Ranges of addresses, each with whether it is stored to.
type Accesses = BTreeSet<(u32, u32, bool)>;

/// What some operations do to shared memory, on any path through them.
struct Summary {
    /// The accesses before the first barrier.
    first: Accesses,
    /// Those after the last.
    last: Accesses,
    /// Whether there may be no barrier.
    open: bool,
}

pub fn check(kernel: &BlockKernel) -> Result<(), VerifyError> {
    region(kernel, &kernel.tiles.body).map(drop)
}

fn region(kernel: &BlockKernel, region: &BlockRegion) -> Result<Summary, VerifyError> {
    let mut whole = Summary { first: Accesses::new(), last: Accesses::new(), open: true };
    for op in &region.ops {
        let Summary { first, last, open } = operation(kernel, op)?;
        ordered(&whole.last, &first, op)?;
        whole.first.extend(first.into_iter().filter(|_| whole.open));
        if !open {
            (whole.last, whole.open) = (Accesses::new(), false);
        }
        whole.last.extend(last);
    }
    Ok(whole)
}

fn operation(kernel: &BlockKernel, op: &BlockOp) -> Result<Summary, VerifyError> {
    let access = op.kind.shared_access().map(|(buffer, stores)| {
        let span = kernel.buffers[buffer].span();
        (span.start, span.end, stores)
    });
    let open = !op.is(&OpKind::LocalBarrier(Scope::Block)) && !op.is(&OpKind::If);
    let mut own =
        Summary { first: access.into_iter().collect(), last: access.into_iter().collect(), open };
    for inner in &op.regions {
        let Summary { first, last, open } = region(kernel, inner)?;
        own.first.extend(first);
        own.last.extend(last);
        own.open |= open;
    }
    if op.is_loop() {
        ordered(&own.last, &own.first, op)?;
    }
    Ok(own)
}

fn ordered(earlier: &Accesses, later: &Accesses, op: &BlockOp) -> Result<(), VerifyError> {
    let races = later.iter().any(|&(start, end, stores)| {
        earlier.iter().any(|other| start < other.1 && other.0 < end && (stores || other.2))
    });
    require(!races, "no barrier stands between a store to shared memory and another access")
        .map_err(|rule| VerifyError { location: op.location, rule })
}
