//! Bringing the source's values to the dtype and the shape that an operation needs.

use tutti_abi::{DType, Size};
use tutti_ir::{Binary, Extent, OpKind, Type, Value, is_a_rank};
use tutti_syntax::Kind;

use super::class::{Class, common_shape};
use crate::builder::Builder;
use crate::describe::{describe, show_shape};
use crate::diagnostics::{Diagnostics, Outcome, Stop};
use crate::value::Val;

/// Checks the types of the source's values, and gives its builder only what is well typed.
pub struct Calculator<'a> {
    pub ir: Builder<'a>,
    pub diagnostics: &'a Diagnostics,
}

impl<'a> Calculator<'a> {
    pub fn new(ir: Builder<'a>, diagnostics: &'a Diagnostics) -> Self {
        Self { ir, diagnostics }
    }

    pub fn error(&self, kind: Kind, message: impl Into<String>, help: impl Into<String>) -> Stop {
        self.diagnostics.error(kind, message, help)
    }

    pub fn expected(&self, what: &str, found: &Val, help: impl Into<String>) -> Stop {
        let found = describe(&self.ir, found);
        self.error(Kind::Type, format!("expected {what}, found {found}"), help)
    }

    pub fn class(&self, val: &Val) -> Outcome<Class> {
        let number = |dtype| Ok(Class { ty: Type::scalar(dtype), weak: true });
        let refuse = |help: &str| Err(self.expected("a tile or a number", val, help));
        match *val {
            Val::Bool(_) => number(DType::Bool),
            Val::Int(..) | Val::Size(_) => number(DType::I64),
            Val::Float(_) => number(DType::F64),
            Val::Number(value) => number(self.ir.ty(value).dtype),
            Val::Tile(value) => Ok(Class { ty: self.ir.ty(value).clone(), weak: false }),
            Val::Indices { axis, .. } => Ok(Class {
                ty: Type { dtype: DType::I64, shape: vec![Extent::Tile(axis)] },
                weak: false,
            }),
            Val::Tensor(id, _) => {
                let name = self.ir.kernel().tensor(id).source_name();
                refuse(&format!("load from it first, as in `{name}[t]`"))
            }
            _ => refuse("only tiles and numbers can be computed with"),
        }
    }

    /// The class of a result computed from values of both classes.
    pub fn join(&self, a: &Class, b: &Class) -> Outcome<Class> {
        let shape = self.broadcast_shape(&a.ty.shape, &b.ty.shape)?;
        let dtype = a.promoted(b).ok_or_else(|| {
            let message = format!("no dtype holds both {} and {}", a.ty.dtype, b.ty.dtype);
            self.error(Kind::Type, message, "convert one side with `.to(...)`")
        })?;
        Ok(Class { ty: Type { dtype, shape }, weak: a.weak && b.weak })
    }

    pub(super) fn joined(&self, a: &Val, b: &Val) -> Outcome<Class> {
        self.join(&self.class(a)?, &self.class(b)?)
    }

    pub(super) fn broadcast_shape(&self, a: &[Extent], b: &[Extent]) -> Outcome<Vec<Extent>> {
        let help = "shapes line up from the right: add an axis with `v[:, None]`, or reduce with `keepdim=True`";
        common_shape(a, b).ok_or_else(|| {
            let (a, b) = (show_shape(&self.ir, a), show_shape(&self.ir, b));
            self.error(Kind::Shape, format!("tiles of shapes {a} and {b} do not broadcast"), help)
        })
    }

    /// `val` as a value of `dtype`, in its own shape.
    pub fn materialise(&mut self, val: &Val, dtype: DType) -> Outcome<Value> {
        let class = self.class(val)?;
        let value = match *val {
            Val::Bool(value) => return self.materialise(&Val::int(value), dtype),
            Val::Int(value, _) if dtype == DType::Bool => {
                self.ir.constant((value != 0).into(), dtype)
            }
            Val::Int(value, _) if dtype.is_integer() => {
                if !(i64::MIN.into()..=u64::MAX.into()).contains(&value) {
                    let message = format!("{value} does not fit in 64 bits");
                    return Err(self.error(Kind::Value, message, "write it as a float"));
                }
                self.ir.constant(dtype.wrap(value), dtype)
            }
            Val::Int(..) | Val::Float(_) => match (val.float().unwrap_or_default(), dtype) {
                (value, DType::F32) => self.ir.constant((value as f32).to_bits().into(), dtype),
                (value, _) => self.ir.constant(value.to_bits(), DType::F64),
            },
            Val::Size(ref size) => self.ir.size(size),
            Val::Indices { axis, begin } => {
                let positions = self.ir.iota(Extent::Tile(axis));
                let begin = self.ir.broadcast(begin, &class.ty.shape);
                self.ir.pure(OpKind::Binary(Binary::Add), &[begin, positions], class.ty)
            }
            Val::Number(value) | Val::Tile(value) => value,
            _ => unreachable!("only numeric values have a class"),
        };
        Ok(self.ir.convert(value, dtype))
    }

    /// `val` as a value of exactly this type, to whose shape it must broadcast.
    pub fn coerce(&mut self, val: &Val, ty: &Type) -> Outcome<Value> {
        let value = self.materialise(val, ty.dtype)?;
        Ok(self.ir.broadcast(value, &ty.shape))
    }

    /// `val` as a value with a dtype of its own. Python floats become `f32`.
    pub fn typed(&mut self, val: &Val) -> Outcome<Value> {
        let Class { ty, weak } = self.class(val)?;
        self.materialise(val, if weak && ty.dtype.is_float() { DType::F32 } else { ty.dtype })
    }

    pub fn as_bool(&mut self, val: &Val<'a>) -> Outcome<Val<'a>> {
        match val.truth() {
            Some(truth) => Ok(Val::Bool(truth)),
            None => Ok(self.class(val)?.wrap(self.materialise(val, DType::Bool)?)),
        }
    }

    /// `val` as an `i64` scalar.
    pub fn index_scalar(&mut self, val: &Val, what: &str) -> Outcome<Value> {
        match self.class(val) {
            Ok(Class { ty, .. }) if ty.is_scalar() && !ty.dtype.is_float() => {
                self.materialise(val, DType::I64)
            }
            _ => Err(self.expected(
                &format!("a whole number as {what}"),
                val,
                "use an integer scalar; `//` divides without making a float",
            )),
        }
    }

    pub fn rank(&mut self) -> Val<'a> {
        Val::Number(self.ir.index(OpKind::Rank, &[]))
    }

    /// `val` as the number of a rank, checked at run time unless it is sure to exist.
    pub fn peer(&mut self, val: &Val) -> Outcome<Value> {
        let peer = self.index_scalar(val, "a rank")?;
        let (origins, world) = (self.ir.origins(), self.ir.kernel().world);
        match origins.integer(peer) {
            _ if is_a_rank(peer, world, |value| origins.of(value)) => {}
            Some(known) if !self.ir.is_conditional() => {
                return Err(self.error(
                    Kind::Value,
                    format!("there is no rank {known} in a world of {world}"),
                    "ranks count from 0; wrap with `% world`",
                ));
            }
            _ => self.ir.effect(OpKind::CheckRank, vec![peer]),
        }
        Ok(peer)
    }

    /// `val` as an expression that the runtime can evaluate, if it is one.
    pub fn size(&self, val: &Val) -> Option<Size> {
        match val {
            Val::Int(value, _) => i64::try_from(*value).ok().map(Size::Const),
            Val::Size(size) => Some(size.clone()),
            Val::Tile(value) | Val::Number(value) => self.ir.origins().size(*value),
            _ => None,
        }
    }

    pub fn dtype(&self, val: &Val) -> Outcome<DType> {
        match val {
            Val::DType(dtype) => Ok(*dtype),
            Val::Str(text) if let Ok(dtype) = text.parse() => Ok(dtype),
            _ => Err(self.expected("a dtype", val, "write one such as `f32`, `bf16` or `i32`")),
        }
    }
}
