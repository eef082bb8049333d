//! Operators and elementwise functions.

use tutti_abi::DType;
use tutti_ir::{Binary, OpKind, Type, Unary, Value};
use tutti_syntax::Kind;
use tutti_syntax::ast::{BinaryOp, UnaryOp};

use crate::builder::{Front, Outcome, Stop};
use crate::constants::{comparison, float, truth};
use crate::promotion::Class;
use crate::value::Val;

const MAX_EXPONENT: i128 = 64;

impl<'a> Front<'a> {
    pub fn binary(&mut self, op: BinaryOp, a: &Val<'a>, b: &Val<'a>) -> Outcome<Val<'a>> {
        if let Some(val) = self.fold(op, a, b)? {
            return Ok(val);
        }
        if let Some(val) = self.shift_run(op, a, b)? {
            return Ok(val);
        }
        let binary = match op {
            _ if let Some(compare) = comparison(op) => return self.compare(compare, a, b),
            BinaryOp::And | BinaryOp::BitAnd => Binary::And,
            BinaryOp::Or | BinaryOp::BitOr => Binary::Or,
            BinaryOp::BitXor => Binary::Xor,
            BinaryOp::Shl => Binary::Shl,
            BinaryOp::Shr => Binary::Shr,
            BinaryOp::Add => Binary::Add,
            BinaryOp::Sub => Binary::Sub,
            BinaryOp::Mul => Binary::Mul,
            BinaryOp::Div => Binary::Div,
            BinaryOp::FloorDiv => Binary::FloorDiv,
            BinaryOp::Mod => Binary::Mod,
            _ => return self.power(a, b),
        };
        self.elementwise(binary, op.symbol(), a, b)
    }

    /// `t + k` stays a run of consecutive indices, so that accesses through it stay wide.
    fn shift_run(&mut self, op: BinaryOp, a: &Val<'a>, b: &Val<'a>) -> Outcome<Option<Val<'a>>> {
        let (&Val::Run { axis, begin }, shift) = (match (op, a) {
            (BinaryOp::Add | BinaryOp::Sub, Val::Run { .. }) => (a, b),
            (BinaryOp::Add, _) => (b, a),
            _ => return Ok(None),
        }) else {
            return Ok(None);
        };
        let ty = self.class(shift)?.ty;
        if !ty.is_scalar() || ty.dtype.is_float() {
            return Ok(None);
        }
        let shift = self.materialise(shift, DType::I64)?;
        let op = if op == BinaryOp::Add { Binary::Add } else { Binary::Sub };
        Ok(Some(Val::Run {
            axis,
            begin: self.pure(OpKind::Binary(op), &[begin, shift], Type::scalar(DType::I64)),
        }))
    }

    pub fn joined(&self, a: &Val, b: &Val) -> Outcome<Class> {
        self.join(&self.class(a)?, &self.class(b)?)
    }

    fn misapplied(&self, name: &str, dtype: DType) -> Stop {
        let help = if dtype.is_float() {
            "reinterpret it with `.bitcast(...)`, or convert it"
        } else {
            "convert it with `.to(i32)`"
        };
        self.error(Kind::Type, format!("`{name}` does not apply to {dtype}"), help)
    }

    /// `val` as an operand of arithmetic whose result has type `ty`. As in PyTorch, a scalar that
    /// meets a narrow float is not rounded to it first.
    fn operand(&mut self, val: &Val, ty: &Type) -> Outcome<Value> {
        let class = self.class(val)?;
        let rounded = !class.weak && class.ty.is_scalar() == ty.is_scalar();
        let value = self.materialise(val, if rounded { ty.dtype } else { ty.dtype.computed() })?;
        self.coerce(&Val::Tile(value), &ty.with(ty.dtype.computed()))
    }

    pub fn elementwise(
        &mut self,
        mut op: Binary,
        name: &str,
        a: &Val<'a>,
        b: &Val<'a>,
    ) -> Outcome<Val<'a>> {
        let mut class = self.joined(a, b)?;
        match (op, class.ty.dtype) {
            (Binary::And | Binary::Or | Binary::Xor | Binary::Shl | Binary::Shr, dtype)
                if dtype.is_float() =>
            {
                return Err(self.misapplied(name, dtype));
            }
            (Binary::Div, dtype) if !dtype.is_float() => {
                class.ty.dtype = if class.weak { DType::F64 } else { DType::F32 }
            }
            (Binary::And | Binary::Or | Binary::Xor, _) => {}
            (_, DType::Bool) if class.weak => class.ty.dtype = DType::I64,
            (Binary::Add | Binary::Max, DType::Bool) => op = Binary::Or,
            (Binary::Mul | Binary::Min, DType::Bool) => op = Binary::And,
            (_, DType::Bool) => return Err(self.misapplied(name, DType::Bool)),
            _ => {}
        }
        // Under the other operations, wrapping an operand comes to the same as wrapping the result.
        if matches!(op, Binary::FloorDiv | Binary::Mod | Binary::Shl | Binary::Shr) {
            [a, b].into_iter().for_each(|val| self.lint_wrapping(val, class.ty.dtype));
        }
        let operands = [self.operand(a, &class.ty)?, self.operand(b, &class.ty)?];
        let result =
            self.pure(OpKind::Binary(op), &operands, class.ty.with(class.ty.dtype.computed()));
        Ok(class.wrap(self.convert(result, class.ty.dtype)))
    }

    fn power(&mut self, base: &Val<'a>, exponent: &Val<'a>) -> Outcome<Val<'a>> {
        let &Val::Int(exponent @ 1..=MAX_EXPONENT) = exponent else {
            let what = format!("a constant exponent from 1 to {MAX_EXPONENT}");
            return Err(self.expected(
                &what,
                exponent,
                "use `sqrt`, `rsqrt`, `1 << n` or `exp(b * log(a))`",
            ));
        };
        let class = self.class(base)?;
        let factor = class.wrap(self.materialise(base, class.ty.dtype.computed())?);
        let product = (1..exponent).try_fold(factor.clone(), |product, _| {
            self.elementwise(Binary::Mul, "**", &product, &factor)
        })?;
        Ok(class.wrap(self.materialise(&product, class.ty.dtype)?))
    }

    pub fn unary(&mut self, op: UnaryOp, val: &Val<'a>) -> Outcome<Val<'a>> {
        match (op, val) {
            (UnaryOp::Not, _) if let Some(truth) = truth(val) => Ok(Val::Bool(!truth)),
            (UnaryOp::Not, _) => {
                let truth = self.as_bool(val)?;
                self.function(Unary::Not, &truth)
            }
            (UnaryOp::Plus, _) => self.class(val).map(|_| val.clone()),
            (UnaryOp::Minus, Val::Float(value)) => Ok(Val::Float(-value)),
            (UnaryOp::Minus, Val::Bool(_) | Val::Int(_) | Val::Size(_)) => {
                self.binary(BinaryOp::Sub, &Val::Int(0), val)
            }
            (UnaryOp::Minus, _) => self.function(Unary::Neg, val),
            (UnaryOp::Invert, Val::Bool(value)) => Ok(Val::Bool(!value)),
            (UnaryOp::Invert, Val::Int(_)) => self.binary(BinaryOp::Sub, &Val::Int(-1), val),
            (UnaryOp::Invert, _) => self.function(Unary::Not, val),
        }
    }

    pub fn as_bool(&mut self, val: &Val<'a>) -> Outcome<Val<'a>> {
        match truth(val) {
            Some(truth) => Ok(Val::Bool(truth)),
            None => Ok(self.class(val)?.wrap(self.materialise(val, DType::Bool)?)),
        }
    }

    pub fn function(&mut self, op: Unary, val: &Val<'a>) -> Outcome<Val<'a>> {
        if let Some(val) = fold_function(op, val) {
            return Ok(val);
        }
        let mut class = self.class(val)?;
        match (op, class.ty.dtype) {
            (Unary::Not, dtype) if dtype.is_float() => return Err(self.misapplied("~", dtype)),
            (Unary::Neg, DType::Bool) if class.weak => class.ty.dtype = DType::I64,
            (Unary::Neg, DType::Bool) => return Err(self.misapplied("-", DType::Bool)),
            (Unary::Abs, DType::Bool) => return Ok(val.clone()),
            (Unary::Floor | Unary::Ceil | Unary::Round, dtype) if !dtype.is_float() => {
                return Ok(val.clone());
            }
            (Unary::Not | Unary::Neg | Unary::Abs, _) => {}
            (_, dtype) if !dtype.is_float() => {
                class.ty.dtype = if class.weak { DType::F64 } else { DType::F32 }
            }
            _ => {}
        }
        let operand = self.operand(val, &class.ty)?;
        let result = self.pure(OpKind::Unary(op), &[operand], self.ty(operand));
        Ok(class.wrap(self.convert(result, class.ty.dtype)))
    }

    /// `where(condition, a, b)`
    pub fn select(&mut self, condition: &Val<'a>, a: &Val<'a>, b: &Val<'a>) -> Outcome<Val<'a>> {
        let (chooser, mut class) = (self.class(condition)?, self.joined(a, b)?);
        class.ty.shape = self.broadcast_shape(&chooser.ty.shape, &class.ty.shape)?;
        if class.weak && !class.ty.is_scalar() {
            class.weak = false;
            class.ty.dtype = if class.ty.dtype.is_float() { DType::F32 } else { class.ty.dtype };
        }
        [a, b].into_iter().for_each(|val| self.lint_wrapping(val, class.ty.dtype));
        let operands = [
            self.coerce(condition, &class.ty.with(DType::Bool))?,
            self.coerce(a, &class.ty)?,
            self.coerce(b, &class.ty)?,
        ];
        Ok(class.wrap(self.pure(OpKind::Select, &operands, class.ty.clone())))
    }
}

fn fold_function<'a>(op: Unary, val: &Val) -> Option<Val<'a>> {
    let value = float(val)?;
    Some(match (op, val) {
        (Unary::Abs, Val::Int(value)) => Val::Int(value.abs()),
        (Unary::Abs, Val::Float(_)) => Val::Float(value.abs()),
        (Unary::Floor, Val::Float(_)) => Val::Float(value.floor()),
        (Unary::Ceil, Val::Float(_)) => Val::Float(value.ceil()),
        (Unary::Round, Val::Float(_)) => Val::Float(value.round_ties_even()),
        (Unary::Sqrt, _) => Val::Float(value.sqrt()),
        (Unary::Rsqrt, _) => Val::Float(1.0 / value.sqrt()),
        _ => return None,
    })
}
