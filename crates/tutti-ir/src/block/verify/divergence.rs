//! The rule on branches that the warps of a block take differently, which are those on `owner`.

use cranelift_entity::EntitySet;

use crate::block::kernel::BlockKernel;
use crate::kind::{Class, OpKind};
use crate::verify::rule::{VerifyError, each_op, require};

pub fn check(kernel: &BlockKernel) -> Result<(), VerifyError> {
    let mut varying = EntitySet::new();
    each_op(&kernel.tiles.body, |op| {
        // A loop's carried values do not steer it.
        let steering =
            if op.is_loop() { &op.operands[..op.loop_header().0] } else { &op.operands[..] };
        if !op.is(&OpKind::Owner) && !steering.iter().any(|&value| varying.contains(value)) {
            return Ok(());
        }
        let scalars = op.results.iter().filter(|&&result| kernel.tiles.ty(result).is_scalar());
        varying.extend(scalars.copied().filter(|_| op.is_pure()));
        let needs_block = op
            .walk()
            .skip(1)
            .any(|op| matches!(op.class(), Class::Flag | Class::LocalBarrier | Class::Private));
        require(
            !needs_block,
            "a barrier or shared memory is in a branch that warps take differently",
        )
    })
}
