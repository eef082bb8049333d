//! Conversions between dtypes. Each rounds once, and gives the same bits on every target.

use tutti_abi::DType;
use tutti_abi::floats::{is_fnuz, nan};
use tutti_ir::Compare;
use tutti_ir::thread::{Native, Pure, Reg, Sign, Ty};

use super::arithmetic::{fma, unary};
use crate::builder::Builder;

/// A narrow float format, as the conversions in software need it.
struct Format {
    fraction: u64,
    bias: u64,
    /// The least magnitude that is not a finite number, if there is one.
    special: Option<u64>,
    /// What a magnitude too large becomes: infinity, or up to 8 bits the greatest number.
    overflow: u64,
}

fn format(dtype: DType) -> Format {
    match dtype {
        DType::BF16 => Format { fraction: 7, bias: 127, special: Some(0x7f80), overflow: 0x7f80 },
        DType::F16 => Format { fraction: 10, bias: 15, special: Some(0x7c00), overflow: 0x7c00 },
        DType::F8E5M2 => Format { fraction: 2, bias: 15, special: Some(0x7c), overflow: 0x7b },
        DType::F8E4M3Fnuz => Format { fraction: 3, bias: 8, special: None, overflow: 0x7f },
        DType::F8E5M2Fnuz => Format { fraction: 2, bias: 16, special: None, overflow: 0x7f },
        DType::F4E2M1 => Format { fraction: 1, bias: 1, special: None, overflow: 7 },
        _ => Format { fraction: 3, bias: 7, special: Some(0x7f), overflow: 0x7e },
    }
}

const F32_INFINITY: u64 = 0x7f80_0000;
const F32_MAGNITUDE: u64 = 0x7fff_ffff;

pub fn convert(code: &mut Builder, regs: &[Reg], from: DType, to: DType) -> Vec<Reg> {
    if from == to {
        return regs.to_vec();
    }
    if from.computed() != from {
        let wide: Vec<Reg> = regs.iter().map(|&reg| widen(code, reg, from)).collect();
        return convert(code, &wide, from.computed(), to);
    }
    if to == DType::I4 {
        return convert(code, regs, from, DType::I8)
            .into_iter()
            .map(|byte| to_nibble(code, byte, from.is_float()))
            .collect();
    }
    if !to.is_narrow_float() {
        return regs.iter().map(|&reg| convert_wide(code, reg, from, to)).collect();
    }
    let singles: Vec<Reg> = regs.iter().map(|&reg| round_to_odd(code, reg, from)).collect();
    if to == DType::F8E8M0 {
        return singles.into_iter().map(|single| to_exponent(code, single)).collect();
    }
    if !code.target.native_floats.contains(&to) {
        let narrow = |single| match to {
            DType::F4E2M1 => to_e2m1(code, single),
            _ => narrow_in_software(code, single, to),
        };
        return singles.into_iter().map(narrow).collect();
    }
    let mut narrow = vec![];
    for pair in singles.chunks(2) {
        let both = code.pure(
            Pure::NarrowPair(to),
            &[pair[0], pair[pair.len() - 1]],
            Ty::int(2 * to.bits()),
        );
        narrow.extend((0..pair.len() as u32).map(|half| {
            let own = code.cut(both, half * to.width(), Ty::of(to));
            if to.is_packed() { code.with(Pure::And, own, 0xf) } else { own }
        }));
    }
    narrow
}

fn to_nibble(code: &mut Builder, mut byte: Reg, saturates: bool) -> Reg {
    if saturates {
        let (least, greatest) = DType::I4.integer_range();
        byte = code.with(Pure::Max(Sign::Signed), byte, least as u64);
        byte = code.with(Pure::Min(Sign::Signed), byte, greatest as u64);
    }
    code.with(Pure::And, byte, 0xf)
}

/// Half of the least normal `f32`, which is the least `f8e8m0`.
const HALF_UNIT: u64 = 1 << 22;

/// Ties round up, but not the one that is the least value itself.
fn to_exponent(code: &mut Builder, single: Reg) -> Reg {
    let bits = code.bitcast(single, Ty::I32);
    let magnitude = code.with(Pure::And, bits, F32_MAGNITUDE);
    let (nudged, zero) = (code.with(Pure::Add, magnitude, HALF_UNIT), code.i32(0));
    let (exponent, none) = (
        code.with(Pure::Shr(Sign::Unsigned), nudged, 23),
        code.constant(Ty::I32, nan(DType::F8E8M0)),
    );
    let (exponent, is_least) = (
        code.with(Pure::Min(Sign::Unsigned), exponent, 254),
        code.test(magnitude, Compare::Eq, HALF_UNIT),
    );
    let (exponent, is_nan) =
        (code.select(is_least, zero, exponent), code.test(magnitude, Compare::Gt, F32_INFINITY));
    let exponent = code.select(is_nan, none, exponent);
    code.resize(exponent, Ty::I8)
}

fn from_exponent(code: &mut Builder, a: Reg) -> Reg {
    let exponent = code.resize(a, Ty::I32);
    // With the exponents at both ends, the top bit of the fraction gives the least value and NaN.
    let next = code.with(Pure::Add, a, 1);
    let (is_end, plain) = (code.test(next, Compare::Le, 1), code.with(Pure::Shl, exponent, 23));
    let marked = code.with(Pure::Or, plain, HALF_UNIT);
    let bits = code.select(is_end, marked, plain);
    code.bitcast(bits, Ty::F32)
}

fn convert_wide(code: &mut Builder, a: Reg, from: DType, to: DType) -> Reg {
    let (source, ty) = (Ty::of(from), Ty::of(to));
    if to == DType::Bool {
        let zero = code.constant(source, 0);
        return code.is(a, Compare::Ne, zero);
    }
    if !from.is_float() || to.is_float() {
        return code.pure(Pure::Cast(Sign::of(from)), &[a], ty);
    }
    if source == Ty::F32 && ty != Ty::I64 && code.target.native_functions {
        let word = code.pure(Pure::Native(Native::Saturate(to)), &[a], Ty::I32);
        return code.resize(word, ty);
    }
    let (least, greatest) = to.integer_range();
    let [low, high, zero] = [least, greatest + 1, 0].map(|bound| code.float(source, bound as f64));
    let (above, below) = (code.is(a, Compare::Gt, low), code.is(a, Compare::Lt, high));
    let inside = code.and(above, below);
    let safe = code.select(inside, a, zero);
    let mut integer = code.pure(Pure::Cast(Sign::of(to)), &[safe], ty);
    for (compare, bound, saturated) in [(Compare::Le, low, least), (Compare::Ge, high, greatest)] {
        let (beyond, saturated) = (code.is(a, compare, bound), code.constant(ty, saturated as u64));
        integer = code.select(beyond, saturated, integer);
    }
    integer
}

/// `a` as an `f32` that is odd unless it is exact. Rounding that to fewer bits is as good as
/// rounding `a` itself.
fn round_to_odd(code: &mut Builder, a: Reg, from: DType) -> Reg {
    let sign = Sign::of(from);
    let double = match Ty::of(from) {
        Ty::F32 | Ty::I1 | Ty::I8 | Ty::I16 => return code.pure(Pure::Cast(sign), &[a], Ty::F32),
        Ty::I64 => {
            // Beyond 2^53 the low bits only matter for being there, so they become one bit.
            let low = code.with(Pure::And, a, 0x7ff);
            let carry = code.with(Pure::Add, low, 0x7ff);
            let sticky = code.or(a, carry);
            let sticky = code.with(Pure::And, sticky, !0x7ff);
            let magnitude = unary(code, tutti_ir::Unary::Abs, from, a);
            let large = code.test(magnitude, Compare::Ge, 1 << 53);
            let exact = code.select(large, sticky, a);
            code.pure(Pure::Cast(sign), &[exact], Ty::F64)
        }
        _ => code.pure(Pure::Cast(sign), &[a], Ty::F64),
    };
    let single = code.pure(Pure::Cast(sign), &[double], Ty::F32);
    let back = code.pure(Pure::Cast(sign), &[single], Ty::F64);
    let [exact, rounded] = [double, back].map(|value| code.pure(Pure::FloatAbs, &[value], Ty::F64));
    let (grew, shrank) =
        (code.is(rounded, Compare::Gt, exact), code.is(rounded, Compare::Lt, exact));
    let inexact = code.or(grew, shrank);
    let (bits, grew, inexact) =
        (code.bitcast(single, Ty::I32), code.resize(grew, Ty::I32), code.resize(inexact, Ty::I32));
    let truncated = code.sub(bits, grew);
    let odd = code.or(truncated, inexact);
    code.bitcast(odd, Ty::F32)
}

fn widen(code: &mut Builder, a: Reg, from: DType) -> Reg {
    if from == DType::I4 {
        let high = code.with(Pure::Shl, a, 4);
        return code.with(Pure::Shr(Sign::Signed), high, 4);
    }
    if from == DType::F8E8M0 {
        return from_exponent(code, a);
    }
    let Format { fraction, bias, special, .. } = format(from);
    if from == DType::BF16 {
        // It is the upper half of an `f32`, so within its word one mask or one shift does it.
        let bits = match code.cuts.get(&a).copied().filter(|&(word, _)| code.ty(word) == Ty::I32) {
            Some((word, 16)) => code.with(Pure::And, word, 0xffff_0000),
            cut => {
                let word = cut.map_or_else(|| code.resize(a, Ty::I32), |(word, _)| word);
                code.with(Pure::Shl, word, 16)
            }
        };
        return code.bitcast(bits, Ty::F32);
    }
    if code.target.native_floats.contains(&from) {
        return code.pure(Pure::Widen(from), &[a], Ty::F32);
    }
    let (bits, top) = (code.resize(a, Ty::I32), 1 << (from.width() - 1));
    let (magnitude, sign) = (code.with(Pure::And, bits, top - 1), code.with(Pure::And, bits, top));
    let moved = code.with(Pure::Shl, magnitude, 23 - fraction);
    let (unscaled, scale) =
        (code.bitcast(moved, Ty::F32), code.constant(Ty::F32, (254 - bias) << 23));
    let finite = code.mul(unscaled, scale);
    let (finite, beyond) = (
        code.bitcast(finite, Ty::I32),
        code.with(Pure::Or, moved, F32_INFINITY | if is_fnuz(from) { HALF_UNIT } else { 0 }),
    );
    let is_special = match special {
        Some(least) => code.test(magnitude, Compare::Ge, least),
        None if is_fnuz(from) => code.test(bits, Compare::Eq, nan(from)),
        None => code.bool(false),
    };
    let (unsigned, sign) = (
        code.select(is_special, beyond, finite),
        code.with(Pure::Shl, sign, (32 - from.width()).into()),
    );
    let bits = code.or(unsigned, sign);
    code.bitcast(bits, Ty::F32)
}

/// The codes of 0 to 2, of 2 to 4 and of 4 to 6 each lie on a line, and a magnitude's own line is the lowest
/// there. From 2^23 on, the last bit of a float counts ones, so the adder rounds each line to a code.
fn to_e2m1(code: &mut Builder, single: Reg) -> Reg {
    const ONES: f64 = (1 << 23) as f64;
    let magnitude = code.pure(Pure::FloatAbs, &[single], Ty::F32);
    let mut least = code.i32((ONES as f32 + 7.0).to_bits());
    for (slope, start) in [(2.0, 0.0), (1.0, 2.0), (0.5, 4.0)] {
        let line = [magnitude, code.float(Ty::F32, slope), code.float(Ty::F32, ONES + start)];
        let rounded = fma(code, line);
        let bits = code.bitcast(rounded, Ty::I32);
        least = code.op2(Pure::Min(Sign::Unsigned), least, bits);
    }
    let bits = code.bitcast(single, Ty::I32);
    let high = code.with(Pure::Shr(Sign::Unsigned), bits, 28);
    let (encoded, sign) = (code.with(Pure::And, least, 7), code.with(Pure::And, high, 8));
    let (signed, is_nan) = (code.or(encoded, sign), code.is(single, Compare::Ne, single));
    let narrow = code.select(is_nan, encoded, signed);
    code.resize(narrow, Ty::of(DType::F4E2M1))
}

fn narrow_in_software(code: &mut Builder, single: Reg, to: DType) -> Reg {
    let Format { fraction, bias, overflow, .. } = format(to);
    let (dropped, top) = (23 - fraction, 1 << (to.width() - 1));
    let bits = code.bitcast(single, Ty::I32);
    let magnitude = code.with(Pure::And, bits, F32_MAGNITUDE);

    // Just under half a unit, and one more if the result would be odd, rounds ties to even.
    let kept = code.with(Pure::Shr(Sign::Unsigned), magnitude, dropped);
    let odd = code.with(Pure::And, kept, 1);
    let nudged = code.add(magnitude, odd);
    let rebiased = code.with(
        Pure::Add,
        nudged,
        ((1u64 << (dropped - 1)) - 1).wrapping_sub((127 - bias) << 23),
    );
    let normal = code.with(Pure::Shr(Sign::Unsigned), rebiased, dropped);
    let mut encoded = code.with(Pure::Min(Sign::Unsigned), normal, overflow);
    if bias < 127 {
        // Adding a number whose last bit is worth the least subnormal makes the adder round.
        let magic = (128 - bias + dropped) << 23;
        let (absolute, addend) = (code.bitcast(magnitude, Ty::F32), code.constant(Ty::F32, magic));
        let sum = code.add(absolute, addend);
        let sum = code.bitcast(sum, Ty::I32);
        let (subnormal, tiny) = (
            code.with(Pure::Sub, sum, magic),
            code.test(magnitude, Compare::Lt, (128 - bias) << 23),
        );
        encoded = code.select(tiny, subnormal, encoded);
    }
    let high = code.with(Pure::Shr(Sign::Unsigned), bits, (32 - to.width()).into());
    let mut sign = code.with(Pure::And, high, top);
    if is_fnuz(to) {
        let is_zero = code.test(encoded, Compare::Eq, 0);
        sign = code.select(is_zero, encoded, sign);
    }
    let (signed, is_nan, nan) = (
        code.or(encoded, sign),
        code.test(magnitude, Compare::Gt, F32_INFINITY),
        code.constant(Ty::I32, nan(to)),
    );
    let narrow = code.select(is_nan, nan, signed);
    code.resize(narrow, Ty::of(to))
}
