//! `exp`, `log` and their kin, as series in plain arithmetic. So they need no vendor's library, and
//! give the same bits on every target.

use std::f64::consts::{LN_2, LOG2_E, SQRT_2};

use tutti_ir::thread::{Pure, Reg, Sign, Ty};
use tutti_ir::{Compare, Unary};

use super::Emitter;

struct Format {
    fraction: u64,
    bias: u64,
    /// `exp` is zero or infinite beyond this.
    range: f64,
    exp_terms: u32,
    log_terms: u32,
}

fn format(ty: Ty) -> Format {
    match ty {
        Ty::F32 => Format { fraction: 23, bias: 127, range: 105.0, exp_terms: 7, log_terms: 5 },
        _ => Format { fraction: 52, bias: 1023, range: 746.0, exp_terms: 13, log_terms: 11 },
    }
}

/// `ln 2` in two parts, the first so short that its product with any exponent is exact.
const LN_2_HIGH: f64 = 355.0 / 512.0;
const LN_2_LOW: f64 = (LN_2 - LN_2_HIGH) + 2.319_046_813_846_299_6e-17;

impl Emitter<'_> {
    pub fn function(&mut self, op: Unary, x: Reg) -> Reg {
        let ty = self.ty(x);
        let one = self.float(ty, 1.0);
        let divisor = match op {
            Unary::Exp => return self.exp(x),
            Unary::Log => return self.log(x),
            Unary::Tanh => return self.tanh(x),
            Unary::Rsqrt if ty == Ty::F32 && self.target.native_rsqrt => {
                return self.pure(Pure::Rsqrt, &[x], ty);
            }
            Unary::Rsqrt => self.pure(Pure::Sqrt, &[x], ty),
            _ => {
                let negated = self.pure(Pure::FloatNeg, &[x], ty);
                let power = self.exp(negated);
                self.add(one, power)
            }
        };
        self.op2(Pure::Div(Sign::Signed), one, divisor)
    }

    /// `x op constant`
    fn by(&mut self, op: Pure, x: Reg, constant: f64) -> Reg {
        let constant = self.float(self.ty(x), constant);
        self.op2(op, x, constant)
    }

    /// `x * (c[0] + x * (c[1] + ...))`
    fn series(&mut self, x: Reg, coefficients: &[f64]) -> Reg {
        let (&last, rest) = coefficients.split_last().expect("a series has a term");
        let first = self.by(Pure::Mul, x, last);
        rest.iter().rev().fold(first, |total, &coefficient| {
            let sum = self.by(Pure::Add, total, coefficient);
            self.mul(sum, x)
        })
    }

    /// An integer `k` and a small `q`, such that `exp(x)` is `2^k * (1 + q)`.
    fn split_exp(&mut self, x: Reg) -> (Reg, Reg) {
        let Format { fraction, exp_terms, .. } = format(self.ty(x));
        // Adding this leaves a whole number in the low bits.
        let magic = self.float(self.ty(x), (3u64 << (fraction - 1)) as f64);
        let scaled = self.by(Pure::Mul, x, LOG2_E);
        let shifted = self.add(scaled, magic);
        let k = self.sub(shifted, magic);
        let rest = [LN_2_HIGH, LN_2_LOW].into_iter().fold(x, |rest, part| {
            let multiple = self.by(Pure::Mul, k, part);
            self.sub(rest, multiple)
        });
        let coefficients: Vec<f64> =
            (1..=exp_terms).map(|term| 1.0 / (1..=term).map(f64::from).product::<f64>()).collect();
        let [shifted, magic] =
            [shifted, magic].map(|value| self.bitcast(value, Ty::int(self.ty(x).bits())));
        (self.sub(shifted, magic), self.series(rest, &coefficients))
    }

    fn power_of_two(&mut self, exponent: Reg, ty: Ty) -> Reg {
        let biased = self.with(Pure::Add, exponent, format(ty).bias);
        let bits = self.with(Pure::Shl, biased, format(ty).fraction);
        self.bitcast(bits, ty)
    }

    fn exp(&mut self, x: Reg) -> Reg {
        let ty = self.ty(x);
        let x = self.by(Pure::Min(Sign::Signed), x, format(ty).range);
        let x = self.by(Pure::Max(Sign::Signed), x, -format(ty).range);
        let (k, q) = self.split_exp(x);
        // In two factors, so that each is a normal number.
        let half = self.with(Pure::Shr(Sign::Signed), k, 1);
        let (rest, mantissa) = (self.sub(k, half), self.by(Pure::Add, q, 1.0));
        [half, rest].into_iter().fold(mantissa, |value, exponent| {
            let factor = self.power_of_two(exponent, ty);
            self.mul(value, factor)
        })
    }

    /// `e / (e + 2)` with `e = exp(2|x|) - 1`, which loses nothing near zero.
    fn tanh(&mut self, x: Reg) -> Reg {
        let ty = self.ty(x);
        let magnitude = self.pure(Pure::FloatAbs, &[x], ty);
        let magnitude = self.by(Pure::Min(Sign::Signed), magnitude, 20.0);
        let doubled = self.add(magnitude, magnitude);
        let (k, q) = self.split_exp(doubled);
        let scale = self.power_of_two(k, ty);
        let (small, large) = (self.mul(scale, q), self.by(Pure::Sub, scale, 1.0));
        let e = self.add(small, large);
        let divisor = self.by(Pure::Add, e, 2.0);
        let ratio = self.op2(Pure::Div(Sign::Signed), e, divisor);
        self.copy_sign(ratio, x)
    }

    /// `k ln 2 + 2 atanh((m - 1) / (m + 1))`, where `x` is `2^k * m` and `m` is near 1.
    fn log(&mut self, x: Reg) -> Reg {
        let (ty, Format { fraction, bias, log_terms, .. }) = (self.ty(x), format(self.ty(x)));
        let (integer, least_normal) = (Ty::int(ty.bits()), self.constant(ty, 1 << fraction));
        let (tiny, lifted) = (
            self.is(x, Compare::Lt, least_normal),
            self.by(Pure::Mul, x, (1u64 << fraction) as f64),
        );
        let (normal, least) = (self.select(tiny, lifted, x), self.float(ty, SQRT_2 / 2.0));
        let [bits, least] = [normal, least].map(|value| self.bitcast(value, integer));
        let above = self.sub(bits, least);
        let (k, within) = (
            self.with(Pure::Shr(Sign::Signed), above, fraction),
            self.with(Pure::And, above, (1 << fraction) - 1),
        );
        let (m, lowered) = (self.add(within, least), self.with(Pure::Sub, k, fraction));
        let (m, k) = (self.bitcast(m, ty), self.select(tiny, lowered, k));
        let (k, less, more) = (
            self.pure(Pure::Cast(Sign::Signed), &[k], ty),
            self.by(Pure::Sub, m, 1.0),
            self.by(Pure::Add, m, 1.0),
        );
        let s = self.op2(Pure::Div(Sign::Signed), less, more);
        let (square, twice) = (self.mul(s, s), self.add(s, s));
        let tail = self.series(
            square,
            &(1..=log_terms).map(|term| 1.0 / f64::from(2 * term + 1)).collect::<Vec<_>>(),
        );
        let terms = [self.by(Pure::Mul, k, LN_2_LOW), twice, self.by(Pure::Mul, k, LN_2_HIGH)];
        let tail = self.mul(tail, twice);
        let finite = terms.into_iter().fold(tail, |total, term| self.add(total, term));

        let (zero, infinity) = (self.float(ty, 0.0), self.constant(ty, (2 * bias + 1) << fraction));
        let (nan, minus_infinity) = (self.float(ty, f64::NAN), self.float(ty, f64::NEG_INFINITY));
        [
            (Compare::Gt, zero, finite),
            (Compare::Eq, zero, minus_infinity),
            (Compare::Eq, infinity, infinity),
        ]
        .into_iter()
        .fold(nan, |result, (compare, bound, value)| {
            let applies = self.is(x, compare, bound);
            self.select(applies, value, result)
        })
    }
}
