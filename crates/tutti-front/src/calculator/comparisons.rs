//! Comparisons, `maximum` and `minimum`. They go by what the numbers mean, also where promotion
//! gives a dtype that cannot hold a scalar operand.

use tutti_abi::{DType, Size, floats};
use tutti_ir::{Binary, Compare, OpKind, Type, Unary, Value};

use super::constants::fold_extreme;
use super::promotion::Calculator;
use crate::diagnostics::Outcome;
use crate::value::Val;

impl<'a> Calculator<'a> {
    /// The least and the greatest that `val` can be, if it is an integer.
    fn bounds(&self, val: &Val) -> Option<(i128, i128)> {
        let dtype = self.class(val).ok()?.ty.dtype;
        match val {
            _ if !dtype.is_integer() => None,
            Val::Int(value, _) => Some((*value, *value)),
            Val::Size(Size::Scalar(_)) => Some((0, i64::MAX.into())),
            Val::Number(value) if let Some((OpKind::Rank, _)) = self.ir.origins().of(*value) => {
                Some((0, i128::from(self.ir.kernel().world) - 1))
            }
            _ => Some(dtype.integer_range()),
        }
    }

    /// Whether `val` may be an integer that the integer type `dtype` cannot hold.
    pub(super) fn may_wrap(&self, val: &Val, dtype: DType) -> bool {
        let (least, greatest) = dtype.integer_range();
        dtype.is_integer()
            && self.bounds(val).is_some_and(|(low, high)| low < least || high > greatest)
    }

    /// The nearest value to the integer `val` that `dtype` holds.
    fn saturate(&mut self, val: &Val<'a>, dtype: DType) -> Outcome<Val<'a>> {
        let Some((low, high)) = self.bounds(val).filter(|_| self.may_wrap(val, dtype)) else {
            return Ok(val.clone());
        };
        let (least, greatest) = dtype.integer_range();
        if let Val::Int(value, _) = *val {
            return Ok(Val::int(value.clamp(least, greatest)));
        }
        let mut val = val.clone();
        for (op, end, passed) in
            [(Binary::Max, least, low < least), (Binary::Min, greatest, high > greatest)]
        {
            if passed {
                val = self.elementwise(op, &op.to_string(), &val, &Val::int(end))?;
            }
        }
        Ok(val)
    }

    /// `maximum` or `minimum`.
    pub fn extreme(&mut self, op: Binary, a: &Val<'a>, b: &Val<'a>) -> Outcome<Val<'a>> {
        if let Some(val) = fold_extreme(op, a, b) {
            return Ok(val);
        }
        let class = self.joined(a, b)?;
        let (least, greatest) = class.ty.dtype.integer_range();
        for val in [a, b] {
            // Such a constant is always the result, which takes a dtype that holds it.
            if let Val::Int(value, _) = *val
                && class.ty.dtype.is_integer()
                && if op == Binary::Max { value > greatest } else { value < least }
            {
                let holds = |dtype: &DType| !self.may_wrap(val, *dtype);
                let dtype = [DType::I32, DType::I64].into_iter().find(holds).unwrap_or(DType::U64);
                return Ok(class.wrap(self.coerce(val, &class.ty.with(dtype))?));
            }
        }
        let (a, b) = (self.saturate(a, class.ty.dtype)?, self.saturate(b, class.ty.dtype)?);
        self.elementwise(op, &op.to_string(), &a, &b)
    }

    pub(super) fn compare(&mut self, op: Compare, a: &Val<'a>, b: &Val<'a>) -> Outcome<Val<'a>> {
        let mut class = self.joined(a, b)?;
        let wraps = |dtype| self.may_wrap(a, dtype) || self.may_wrap(b, dtype);
        if class.ty.is_scalar() && wraps(class.ty.dtype) && !wraps(DType::I64) {
            class.ty.dtype = DType::I64;
        }
        let (dtype, result) = (class.ty.dtype, class.ty.with(DType::Bool));
        let operands = [self.comparand(a, &class.ty)?, self.comparand(b, &class.ty)?];
        let mut holds = self.ir.pure(OpKind::Compare(op), &operands, result.clone());
        // A scalar beyond an end of the dtype's range is on that side of every element.
        let (least, greatest) = dtype.integer_range();
        for (val, sign) in [(a, 1), (b, -1)] {
            let Some((low, high)) = self.bounds(val).filter(|_| self.may_wrap(val, dtype)) else {
                continue;
            };
            let ends = [
                (Compare::Lt, least, low < least, -sign),
                (Compare::Gt, greatest, high > greatest, sign),
            ];
            for (beyond, end, _, difference) in ends.into_iter().filter(|end| end.2) {
                let outside = match val {
                    Val::Int(..) => Val::Bool(true),
                    _ => self.compare(beyond, val, &Val::int(end))?,
                };
                let answer = Val::Bool(op.holds(difference, 0));
                let operands =
                    [self.coerce(&outside, &result)?, self.coerce(&answer, &result)?, holds];
                holds = self.ir.pure(OpKind::Select, &operands, result.clone());
            }
        }
        Ok(class.wrap(holds))
    }

    /// `val` as an operand of a comparison in `ty`. As in PyTorch it is rounded to a narrow float
    /// first, but not if it lies beyond that type's range.
    fn comparand(&mut self, val: &Val<'a>, ty: &Type) -> Outcome<Value> {
        let (dtype, wide) = (ty.dtype, ty.dtype.computed());
        let rounded = self.materialise(val, dtype)?;
        let mut value = self.ir.convert(rounded, wide);
        let fits = |value: f64| value.abs() <= floats::greatest(dtype);
        if dtype.is_narrow_float()
            && self.class(val)?.ty.dtype != dtype
            && !val.float().is_some_and(fits)
        {
            let (exact, own) = (self.materialise(val, wide)?, self.ir.ty(value).clone());
            let size = self.ir.pure(OpKind::Unary(Unary::Abs), &[exact], own.clone());
            let limit = self.coerce(&Val::Float(floats::greatest(dtype)), &own)?;
            let beyond =
                self.ir.pure(OpKind::Compare(Compare::Gt), &[size, limit], own.with(DType::Bool));
            value = self.ir.pure(OpKind::Select, &[beyond, exact, value], own);
        }
        Ok(self.ir.broadcast(value, &ty.shape))
    }
}
