//! Where in a tile this thread's elements lie. Positions are `I32`.

use tutti_ir::Compare;
use tutti_ir::layout::{Dim, Layout};
use tutti_ir::thread::{Pure, Reg, Sign};

use crate::builder::Builder;

/// That of the thread's first slot.
pub fn first_position(code: &mut Builder, dim: &Dim) -> Reg {
    let (thread, zero) = (code.thread(), code.i32(0));
    let digits = dim.weighted().map(|(digit, weight)| (digit.thread_bits(), weight));
    digits.filter(|&(bits, _)| bits != 0).fold(zero, |sum, (bits, weight)| {
        let field = if bits == code.threads - 1 {
            thread
        } else {
            code.with(Pure::And, thread, bits.into())
        };
        let digit = code.with(Pure::Shr(Sign::Unsigned), field, bits.trailing_zeros().into());
        let part = code.with(Pure::Mul, digit, weight.into());
        code.add(sum, part)
    })
}

pub fn position(code: &mut Builder, dim: &Dim, slot: u32) -> Reg {
    let first = first_position(code, dim);
    code.with(Pure::Add, first, dim.position(0, slot).into())
}

/// Whether these slots of this thread are an element, rather than padding.
pub fn unpadded(code: &mut Builder, layout: &Layout, slots: &[u32]) -> Reg {
    let all = code.bool(true);
    let padded = layout.dims.iter().zip(slots).filter(|(dim, slot)| dim.is_padded(**slot));
    padded.fold(all, |all, (dim, &slot)| {
        let position = position(code, dim, slot);
        let inside = code.test(position, Compare::Lt, dim.length.into());
        code.and(all, inside)
    })
}

/// Whether this thread is the first of those whose numbers differ only in `bits`.
pub fn is_first_copy(code: &mut Builder, bits: u32) -> Reg {
    let thread = code.thread();
    let copy = code.with(Pure::And, thread, bits.into());
    code.test(copy, Compare::Eq, 0)
}
