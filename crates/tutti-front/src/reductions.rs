//! Reductions within a tile.

use tutti_abi::DType;
use tutti_ir::{Binary, Extent, OpKind, Type, Value};
use tutti_syntax::Kind;
use tutti_syntax::ast::BinaryOp;

use crate::arguments::Arguments;
use crate::builder::{Front, Outcome};
use crate::builtins::Builtin;
use crate::constants::truth;
use crate::value::Val;

impl<'a> Front<'a> {
    pub fn reduction(
        &mut self,
        builtin: Builtin,
        arguments: &mut Arguments<'a>,
    ) -> Outcome<Val<'a>> {
        let val = self.required(arguments, "v")?;
        let is_tile = self.class(&val).is_ok_and(|class| !class.ty.is_scalar());
        match (builtin.fold(), &val) {
            (Some(op), Val::Tuple(items)) => return self.fold_items(op, items),
            // Python's `max(a, b)`.
            (Some(op @ (Binary::Max | Binary::Min)), _) if !is_tile => {
                return self.fold_items(op, &[vec![val], arguments.rest()].concat());
            }
            _ => {}
        }
        let value = self.typed(&val)?;
        let ty = self.ty(value);
        let axes = self.axes(arguments.optional("axis"), &ty)?;
        let keep = arguments.optional("keepdim").unwrap_or(Val::Bool(false));
        let keep = truth(&keep).ok_or_else(|| {
            self.expected(
                "`True` or `False` for `keepdim`",
                &keep,
                "it decides a shape, so it must be a constant",
            )
        })?;
        let reduced = match builtin {
            Builtin::Argmax => self.argmax(value, &axes)?,
            Builtin::Max => self.extremum(Binary::Max, value, &axes),
            Builtin::Min => self.extremum(Binary::Min, value, &axes),
            _ => self.total(value, &axes, builtin == Builtin::Mean)?,
        };
        let shape = self
            .ty(reduced)
            .shape
            .into_iter()
            .enumerate()
            .filter(|(axis, _)| keep || !axes.contains(axis));
        Ok(Val::Tile(self.reshape(reduced, &shape.map(|(_, extent)| extent).collect::<Vec<_>>())))
    }

    /// The axes that an `axis` argument names, last first.
    fn axes(&self, axis: Option<Val<'a>>, ty: &Type) -> Outcome<Vec<usize>> {
        let count = ty.shape.len() as i128;
        let given = match axis {
            None | Some(Val::None) => (0..count).map(Val::Int).collect(),
            Some(Val::Tuple(items)) => items,
            Some(axis) => vec![axis],
        };
        let position = |val: &Val| match *val {
            Val::Int(axis) if (-count..count).contains(&axis) => {
                Ok(axis.rem_euclid(count) as usize)
            }
            Val::Int(axis) => {
                let message =
                    format!("a tile of shape {} has no axis {axis}", self.show_shape(&ty.shape));
                Err(self.error(Kind::Shape, message, "axes count from 0, or back from -1; to compare two values, use `maximum` or `minimum`"))
            }
            _ => Err(self.expected(
                "an axis",
                val,
                "give a constant; to compare two values, use `maximum` or `minimum`",
            )),
        };
        let axes =
            given.iter().map(position).collect::<Outcome<std::collections::BTreeSet<_>>>()?;
        Ok(axes.into_iter().rev().collect())
    }

    fn reduce(&mut self, op: Binary, value: Value, axes: &[usize]) -> Value {
        axes.iter().fold(value, |value, &axis| {
            let mut ty = self.ty(value);
            match std::mem::replace(&mut ty.shape[axis], Extent::Fixed(1)) {
                Extent::Fixed(1) => value,
                _ => self.pure(OpKind::Reduce(op, axis as u32), &[value], ty),
            }
        })
    }

    pub fn extremum(&mut self, op: Binary, value: Value, axes: &[usize]) -> Value {
        let dtype = self.ty(value).dtype;
        let wide =
            self.convert(value, if dtype == DType::Bool { DType::U8 } else { dtype.computed() });
        let reduced = self.reduce(op, wide, axes);
        self.convert(reduced, dtype)
    }

    fn total(&mut self, value: Value, axes: &[usize], mean: bool) -> Outcome<Value> {
        let ty = self.ty(value);
        let wide = self.convert(
            value,
            if ty.dtype.is_float() || ty.dtype == DType::U64 {
                ty.dtype.computed()
            } else {
                DType::I64
            },
        );
        let sum = self.reduce(Binary::Add, wide, axes);
        if !mean {
            return Ok(sum);
        }
        let count = axes.iter().try_fold(Val::Int(1), |count, &axis| {
            let length = self.length(ty.shape[axis]);
            self.binary(BinaryOp::Mul, &count, &length)
        })?;
        let mean = self.binary(BinaryOp::Div, &Val::Tile(sum), &count)?;
        self.typed(&mean)
    }

    /// How many lanes of the current tile exist along `extent`.
    fn length(&mut self, extent: Extent) -> Val<'a> {
        match extent {
            Extent::Fixed(length) => Val::Int(length.into()),
            Extent::Tile(axis) => {
                Val::Number(self.pure(OpKind::Length(axis), &[], Type::scalar(DType::I64)))
            }
        }
    }

    /// The least row-major position, over `axes`, that holds the maximum or a NaN.
    fn argmax(&mut self, value: Value, axes: &[usize]) -> Outcome<Value> {
        let (shape, val) = (self.ty(value).shape, Val::Tile(value));
        let mut position = Val::Int(0);
        for &axis in axes.iter().rev() {
            let along =
                self.pure(OpKind::Iota, &[], Type { dtype: DType::I64, shape: vec![shape[axis]] });
            let aligned: Vec<Extent> = (0..shape.len())
                .map(|other| if other == axis { shape[axis] } else { Extent::Fixed(1) })
                .collect();
            let (along, length) =
                (Val::Tile(self.reshape(along, &aligned)), self.length(shape[axis]));
            let skipped = self.binary(BinaryOp::Mul, &position, &length)?;
            position = self.binary(BinaryOp::Add, &skipped, &along)?;
        }
        let greatest = Val::Tile(self.extremum(Binary::Max, value, axes));
        let (equal, is_nan) =
            (self.binary(BinaryOp::Eq, &val, &greatest)?, self.binary(BinaryOp::Ne, &val, &val)?);
        let (wins, position) = (
            self.binary(BinaryOp::BitOr, &equal, &is_nan)?,
            Val::Tile(self.materialise(&position, DType::I32)?),
        );
        let candidates = self.select(&wins, &position, &Val::Int(i32::MAX.into()))?;
        let candidates = self.typed(&candidates)?;
        let first = self.reduce(Binary::Min, candidates, axes);
        Ok(self.convert(first, DType::I64))
    }
}
