//! Lamport's protocol: data is its own signal. A word of all ones, which is NaN in every float of up to 32 bits, marks a
//! slot empty; data with those bits travels as another NaN.
//!
//! The receiver empties what it receives. That store must land before the next message for the slot, so
//! exchanges go in rounds that use two halves of the slots in turn, with a fence or a launch between.

use tutti_ir::Compare;
use tutti_ir::thread::{Pure, Reg, Sign};

use super::wire::Wire;
use crate::builder::Builder;

const EMPTY: u64 = 0xffff_ffff;
const OTHER_NAN: u32 = 0x7fff_ffff;

pub struct Lamport;

impl Wire for Lamport {
    fn round(&self) -> Option<u32> {
        Some(2)
    }

    fn encode(&self, code: &mut Builder, word: Reg, _: Reg) -> Reg {
        let (looks_empty, other) = (code.test(word, Compare::Eq, EMPTY), code.i32(OTHER_NAN));
        code.select(looks_empty, other, word)
    }

    fn arrived(&self, code: &mut Builder, parts: &[Reg], _: Reg) -> Reg {
        let greatest = parts[1..]
            .iter()
            .fold(parts[0], |greatest, &part| code.op2(Pure::Max(Sign::Unsigned), greatest, part));
        code.test(greatest, Compare::Ne, EMPTY)
    }

    fn eraser(&self) -> Option<u64> {
        Some(EMPTY)
    }
}
