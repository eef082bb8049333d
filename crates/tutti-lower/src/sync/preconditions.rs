//! Drops the assertions that the runtime judges before a launch, so that they cost a kernel nothing.

use tutti_abi::Assertion;
use tutti_ir::{Kernel, OpKind, Region};

pub fn run(kernel: &mut Kernel) {
    let mut assertions = kernel.assertions().into_iter();
    if assertions.len() > 0 {
        drop_from(&mut kernel.body, &mut assertions);
        kernel.remove_unused();
    }
}

fn drop_from(region: &mut Region, assertions: &mut impl Iterator<Item = Assertion>) {
    region.ops.retain_mut(|op| {
        op.regions.iter_mut().for_each(|region| drop_from(region, assertions));
        !matches!(op.kind, OpKind::Assert(_))
            || assertions.next().is_none_or(|assertion| assertion.precondition.is_none())
    });
}
