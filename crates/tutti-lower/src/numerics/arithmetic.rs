//! Arithmetic on one element, with the language's answer wherever the hardware has none.

use tutti_abi::DType;
use tutti_ir::thread::{Pure, Reg, Sign, Ty};
use tutti_ir::{Backend, Binary, Compare, Unary};

use super::functions::{copy_sign, function};
use crate::builder::Builder;

pub fn unary(code: &mut Builder, op: Unary, dtype: DType, a: Reg) -> Reg {
    let ty = Ty::of(dtype);
    let op = match op {
        Unary::Not => return code.not(a),
        Unary::Abs if !ty.is_float() && !dtype.is_signed_integer() => return a,
        Unary::Neg | Unary::Abs if !ty.is_float() => {
            let zero = code.constant(ty, 0);
            let negated = code.sub(zero, a);
            return if op == Unary::Neg {
                negated
            } else {
                code.op2(Pure::Max(Sign::Signed), a, negated)
            };
        }
        Unary::Neg => Pure::FloatNeg,
        Unary::Abs => Pure::FloatAbs,
        Unary::Sqrt => Pure::Sqrt,
        Unary::Floor => Pure::Floor,
        Unary::Ceil => Pure::Ceil,
        Unary::Round => Pure::RoundEven,
        Unary::Exp
        | Unary::Log
        | Unary::Rsqrt
        | Unary::Tanh
        | Unary::Sigmoid
        | Unary::Exp2
        | Unary::Log2
        | Unary::Sin
        | Unary::Cos
        | Unary::Erf => {
            return function(code, op, a);
        }
    };
    code.pure(op, &[a], ty)
}

pub fn binary(code: &mut Builder, op: Binary, dtype: DType, a: Reg, b: Reg) -> Reg {
    let sign = Sign::of(dtype);
    let op = match op {
        Binary::FloorDiv | Binary::Mod => {
            let (quotient, rest) = if dtype.is_float() {
                divide_floats(code, a, b)
            } else {
                divide_integers(code, sign, a, b)
            };
            let zero = code.constant(code.ty(a), 0);
            let by_zero = code.is(b, Compare::Eq, zero);
            return code.select(by_zero, zero, if op == Binary::Mod { rest } else { quotient });
        }
        Binary::Shl | Binary::Shr => return shift(code, op, dtype, a, b),
        Binary::Add => Pure::Add,
        Binary::Sub => Pure::Sub,
        Binary::Mul => Pure::Mul,
        Binary::Div => Pure::Div(sign),
        Binary::And => Pure::And,
        Binary::Or => Pure::Or,
        Binary::Xor => Pure::Xor,
        Binary::Max => Pure::Max(sign),
        Binary::Min => Pure::Min(sign),
    };
    code.op2(op, a, b)
}

fn shift(code: &mut Builder, op: Binary, dtype: DType, a: Reg, count: Reg) -> Reg {
    let most = u64::from(dtype.bits() - 1);
    let clamped = code.with(Pure::Min(Sign::Unsigned), count, most);
    let shifted = code.op2(
        if op == Binary::Shl { Pure::Shl } else { Pure::Shr(Sign::of(dtype)) },
        a,
        clamped,
    );
    if op == Binary::Shr && dtype.is_signed_integer() {
        return shifted;
    }
    let (beyond, zero) = (code.test(count, Compare::Gt, most), code.constant(code.ty(a), 0));
    code.select(beyond, zero, shifted)
}

/// Whether a remainder that has the dividend's sign must move over to the divisor's.
fn has_other_sign(code: &mut Builder, rest: Reg, b: Reg) -> Reg {
    let zero = code.constant(code.ty(b), 0);
    let (rest_negative, b_negative) =
        (code.is(rest, Compare::Lt, zero), code.is(b, Compare::Lt, zero));
    let (differ, any) =
        (code.op2(Pure::Xor, rest_negative, b_negative), code.is(rest, Compare::Ne, zero));
    code.and(differ, any)
}

/// The quotient rounded down, and the remainder. A divisor of zero gives anything.
fn divide_integers(code: &mut Builder, sign: Sign, a: Reg, b: Reg) -> (Reg, Reg) {
    let ty = code.ty(a);
    if let Some(divisor) = code
        .known(b)
        .filter(|&divisor| divisor.is_power_of_two() && divisor >> (ty.bits() - 1) == 0)
    {
        return (
            code.with(Pure::Shr(sign), a, divisor.ilog2().into()),
            code.with(Pure::And, a, divisor - 1),
        );
    }
    // The hardware cannot divide by 0, nor the least integer by -1.
    let (zero, one) = (code.constant(ty, 0), code.constant(ty, 1));
    let negates =
        if sign == Sign::Signed { code.test(b, Compare::Eq, u64::MAX) } else { code.bool(false) };
    let by_zero = code.is(b, Compare::Eq, zero);
    let unsafe_divisor = code.or(by_zero, negates);
    let divisor = code.select(unsafe_divisor, one, b);
    let (quotient, rest) =
        (code.op2(Pure::Div(sign), a, divisor), code.op2(Pure::Rem(sign), a, divisor));
    if sign == Sign::Unsigned {
        return (quotient, rest);
    }
    let wraps = has_other_sign(code, rest, b);
    let (lower, wrapped, negated) = (code.sub(quotient, one), code.add(rest, b), code.sub(zero, a));
    let quotient = code.select(wraps, lower, quotient);
    (code.select(negates, negated, quotient), code.select(wraps, wrapped, rest))
}

/// As Python's `divmod`.
fn divide_floats(code: &mut Builder, a: Reg, b: Reg) -> (Reg, Reg) {
    let ty = code.ty(a);
    let (zero, half, one) = (code.float(ty, 0.0), code.float(ty, 0.5), code.float(ty, 1.0));
    let rest = float_remainder(code, a, b);
    let (wraps, multiple) = (has_other_sign(code, rest, b), code.sub(a, rest));
    let nearly = code.op2(Pure::Div(Sign::Signed), multiple, b);
    let (lower, wrapped, unwrapped) =
        (code.sub(nearly, one), code.add(rest, b), copy_sign(code, rest, b));
    let nearly = code.select(wraps, lower, nearly);
    let floor = code.pure(Pure::Floor, &[nearly], ty);
    let (fraction, ceiling) = (code.sub(nearly, floor), code.add(floor, one));
    let up = code.is(fraction, Compare::Gt, half);
    let (quotient, ratio) =
        (code.select(up, ceiling, floor), code.op2(Pure::Div(Sign::Signed), a, b));
    let (vanishes, signed_zero) =
        (code.is(nearly, Compare::Eq, zero), copy_sign(code, zero, ratio));
    (code.select(vanishes, signed_zero, quotient), code.select(wraps, wrapped, unwrapped))
}

/// C's `fmod`, by long division, in which every subtraction is exact.
fn float_remainder(code: &mut Builder, a: Reg, b: Reg) -> Reg {
    let ty = code.ty(a);
    let (dividend, divisor) =
        (code.pure(Pure::FloatAbs, &[a], ty), code.pure(Pure::FloatAbs, &[b], ty));
    let [zero, half, infinity, nan] =
        [0.0, 0.5, f64::INFINITY, f64::NAN].map(|value| code.float(ty, value));
    let (finite, positive) =
        (code.is(dividend, Compare::Lt, infinity), code.is(divisor, Compare::Gt, zero));
    let defined = code.and(finite, positive);
    let start = code.select(defined, dividend, nan);
    let (rest, multiple, needed) =
        (code.variable(start), code.variable(divisor), code.is(start, Compare::Ge, divisor));
    code.when(needed, |code| {
        code.repeat(|code| {
            let current = code.get(multiple);
            let doubled = code.add(current, current);
            let fits = code.is(doubled, Compare::Le, dividend);
            let next = code.select(fits, doubled, current);
            code.set(multiple, next);
            fits
        });
        code.repeat(|code| {
            let (left, current) = (code.get(rest), code.get(multiple));
            let (fits, reduced) = (code.is(left, Compare::Ge, current), code.sub(left, current));
            let next = [code.select(fits, reduced, left), code.mul(current, half)];
            code.set_all(&[rest, multiple], &next);
            code.is(current, Compare::Gt, divisor)
        });
    });
    let rest = code.get(rest);
    copy_sign(code, rest, a)
}

/// `a * b + c` in f32, rounded once.
pub fn fma(code: &mut Builder, operands: [Reg; 3]) -> Reg {
    if code.target.backend != Backend::Host {
        return code.pure(Pure::Fma, &operands, Ty::F32);
    }
    // In `f64` the product is exact. The sum is made odd unless it is, so it can be rounded again.
    let [a, b, c] = operands.map(|reg| code.pure(Pure::Cast(Sign::Signed), &[reg], Ty::F64));
    let product = code.mul(a, b);
    let sum = code.add(product, c);
    let second = code.sub(sum, product);
    let first = code.sub(sum, second);
    let lost = [code.sub(product, first), code.sub(c, second)];
    let (lost, zero) = (code.add(lost[0], lost[1]), code.float(Ty::F64, 0.0));
    let direction = code.mul(lost, sum);
    let [grew, inexact] = [Compare::Lt, Compare::Ne].map(|compare| {
        let holds = code.is(direction, compare, zero);
        code.resize(holds, Ty::I64)
    });
    let bits = code.bitcast(sum, Ty::I64);
    let truncated = code.sub(bits, grew);
    let odd = code.or(truncated, inexact);
    let odd = code.bitcast(odd, Ty::F64);
    code.pure(Pure::Cast(Sign::Signed), &[odd], Ty::F32)
}
