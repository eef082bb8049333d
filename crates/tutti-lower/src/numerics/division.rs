//! Many `f32` divisions by one number, through its reciprocal and with the same bits.
//!
//! With `r` the rounded `1 / b` and `q` the rounded `a * r`, the rounded `q + (a - q * b) * r` is the
//! rounded `a / b` (Brisebarre, Muller and Raina, 2004). That holds if nothing overflows or underflows,
//! so a thread that has an operand out of range divides after all.

use std::collections::HashSet;

use tutti_ir::Compare;
use tutti_ir::thread::{Pure, Reg, Sign, Ty};

use super::arithmetic::fma;
use crate::builder::Builder;

/// A reciprocal pays from so many divisions on. As many share one check of their range; more would keep
/// all their dividends in registers beside the quotients.
const GROUP: usize = 8;
/// The bits of 2^-60 and 2^60. Between them quotients are normal, and remainders exact.
const LOW: u64 = (127 - 60) << 23;
const HIGH: u64 = (127 + 60) << 23;

/// Each of `dividends` over the divisor at its position.
pub fn divide(code: &mut Builder, dividends: &[Reg], divisors: &[Reg]) -> Vec<Reg> {
    let plain = |code: &mut Builder, (a, b)| code.op2(Pure::Div(Sign::Signed), a, b);
    let distinct = divisors.iter().collect::<HashSet<_>>().len();
    if code.ty(divisors[0]) != Ty::F32 || dividends.len() < GROUP * distinct {
        return dividends.iter().zip(divisors).map(|(&a, &b)| plain(code, (a, b))).collect();
    }
    let (one, mut all) = (code.float(Ty::F32, 1.0), vec![]);
    for (dividends, divisors) in dividends.chunks(GROUP).zip(divisors.chunks(GROUP)) {
        let reciprocals: Vec<Reg> = divisors.iter().map(|&b| plain(code, (one, b))).collect();
        let quick = are_in_range(code, dividends, divisors);
        let quotients: Vec<_> = dividends.iter().map(|_| code.declare(Ty::F32)).collect();
        code.either(quick, |code, quick| {
            for (at, &quotient) in quotients.iter().enumerate() {
                let pair = (dividends[at], divisors[at]);
                let value = if quick {
                    by_reciprocal(code, pair, reciprocals[at])
                } else {
                    plain(code, pair)
                };
                code.set(quotient, value);
            }
        });
        all.extend(code.get_all(&quotients));
    }
    all
}

/// A dividend may also be zero. A divisor must be positive, or a zero could come out with the wrong sign.
fn are_in_range(code: &mut Builder, dividends: &[Reg], divisors: &[Reg]) -> Reg {
    let (mut least, mut greatest) = (code.i32(u32::MAX), code.float(Ty::F32, 0.0));
    for &a in dividends {
        // Doubling drops the sign, and then zero wraps around.
        let bits = code.bitcast(a, Ty::I32);
        let doubled = code.add(bits, bits);
        let lowered = code.with(Pure::Sub, doubled, 1);
        least = code.op2(Pure::Min(Sign::Unsigned), least, lowered);
        let magnitude = code.pure(Pure::FloatAbs, &[a], Ty::F32);
        greatest = code.op2(Pure::Max(Sign::Signed), greatest, magnitude);
    }
    let high = code.constant(Ty::F32, HIGH);
    let (large, small) =
        (code.test(least, Compare::Ge, 2 * LOW - 1), code.is(greatest, Compare::Le, high));
    let all = code.and(large, small);
    divisors.iter().fold(all, |all, &b| {
        let bits = code.bitcast(b, Ty::I32);
        let above = code.with(Pure::Sub, bits, LOW);
        let within = code.test(above, Compare::Le, HIGH - LOW);
        code.and(all, within)
    })
}

fn by_reciprocal(code: &mut Builder, (a, b): (Reg, Reg), reciprocal: Reg) -> Reg {
    let (near, negated) = (code.mul(a, reciprocal), code.pure(Pure::FloatNeg, &[a], Ty::F32));
    let excess = fma(code, [near, b, negated]);
    let rest = code.pure(Pure::FloatNeg, &[excess], Ty::F32);
    fma(code, [rest, reciprocal, near])
}
