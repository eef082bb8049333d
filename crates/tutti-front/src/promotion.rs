//! Bringing values to one dtype and one shape, by PyTorch's rules.

use tutti_abi::{DType, Size};
use tutti_ir::{Binary, Extent, OpKind, Type, Value};
use tutti_syntax::Kind;

use crate::builder::{Front, Outcome};
use crate::constants::float;
use crate::value::Val;

/// The type of a numeric value.
#[derive(Clone, Debug, PartialEq)]
pub struct Class {
    pub ty: Type,
    /// Whether it is a Python number, whose dtype gives way to any other of its category.
    pub weak: bool,
}

impl Class {
    pub fn wrap<'a>(&self, value: Value) -> Val<'a> {
        if self.weak { Val::Number(value) } else { Val::Tile(value) }
    }

    /// Within a category, the operand with the higher priority gives its dtype.
    fn priority(&self) -> u8 {
        u8::from(!self.weak) + u8::from(!self.ty.is_scalar())
    }
}

fn category(dtype: DType) -> u8 {
    u8::from(dtype != DType::Bool) + u8::from(dtype.is_float())
}

/// The narrowest dtype that holds both, of one category.
fn holding(a: DType, b: DType) -> Option<DType> {
    let (narrow, wide) = if a.bytes() <= b.bytes() { (a, b) } else { (b, a) };
    if a.is_float() {
        return Some(if a != b && a.bytes() == b.bytes() { DType::F32 } else { wide });
    }
    let holds = |outer: &DType, inner: DType| {
        let ((least, greatest), (low, high)) = (outer.integer_range(), inner.integer_range());
        least <= low && high <= greatest
    };
    [wide, DType::I32, DType::I64]
        .into_iter()
        .find(|dtype| holds(dtype, narrow) && holds(dtype, wide))
}

/// The shape that both broadcast to.
pub fn common_shape(a: &[Extent], b: &[Extent]) -> Option<Vec<Extent>> {
    let at = |shape: &[Extent], back: usize| {
        shape.len().checked_sub(back).map_or(Extent::Fixed(1), |index| shape[index])
    };
    let extent = |back| match (at(a, back), at(b, back)) {
        (Extent::Fixed(1), extent) | (extent, Extent::Fixed(1)) => Some(extent),
        (a, b) => (a == b).then_some(a),
    };
    (1..=a.len().max(b.len())).rev().map(extent).collect()
}

impl<'a> Front<'a> {
    pub fn class(&self, val: &Val) -> Outcome<Class> {
        let number = |dtype| Ok(Class { ty: Type::scalar(dtype), weak: true });
        match val {
            Val::Bool(_) => number(DType::Bool),
            Val::Int(_) | Val::Size(_) => number(DType::I64),
            Val::Float(_) => number(DType::F64),
            Val::Number(value) => number(self.kernel.ty(*value).dtype),
            Val::Tile(value) => Ok(Class { ty: self.ty(*value), weak: false }),
            Val::Run { axis, .. } => Ok(Class {
                ty: Type { dtype: DType::I64, shape: vec![Extent::Tile(*axis)] },
                weak: false,
            }),
            Val::Tensor(id, _) => Err(self.expected(
                "a tile or a number",
                val,
                format!("load from it first, as in `{}[t]`", self.tensor_name(*id)),
            )),
            _ => Err(self.expected(
                "a tile or a number",
                val,
                "only tiles and numbers can be computed with",
            )),
        }
    }

    /// The class of a result computed from values of both classes.
    pub fn join(&self, a: &Class, b: &Class) -> Outcome<Class> {
        let shape = self.broadcast_shape(&a.ty.shape, &b.ty.shape)?;
        let weak = a.weak && b.weak;
        let rank = |class: &Class| (category(class.ty.dtype), class.priority());
        let leader = if rank(a) >= rank(b) { a } else { b };
        let dtype = match leader.ty.dtype {
            _ if rank(a) == rank(b) => holding(a.ty.dtype, b.ty.dtype).ok_or_else(|| {
                let message = format!("no dtype holds both {} and {}", a.ty.dtype, b.ty.dtype);
                self.error(Kind::Type, message, "convert one side with `.to(...)`")
            })?,
            DType::F64 if leader.weak && !weak => DType::F32,
            dtype => dtype,
        };
        Ok(Class { ty: Type { dtype, shape }, weak })
    }

    pub fn broadcast_shape(&self, a: &[Extent], b: &[Extent]) -> Outcome<Vec<Extent>> {
        common_shape(a, b).ok_or_else(|| {
            let message = format!("tiles of shapes {} and {} do not broadcast", self.show_shape(a), self.show_shape(b));
            self.error(Kind::Shape, message, "shapes line up from the right: add an axis with `v[:, None]`, or reduce with `keepdim=True`")
        })
    }

    /// `val` as a value of `dtype`, in its own shape.
    pub fn materialise(&mut self, val: &Val, dtype: DType) -> Outcome<Value> {
        let class = self.class(val)?;
        let value = match *val {
            Val::Bool(value) => return self.materialise(&Val::Int(value.into()), dtype),
            Val::Int(value) if dtype == DType::Bool => {
                self.pure(OpKind::Const((value != 0).into()), &[], Type::scalar(dtype))
            }
            Val::Int(value) if dtype.is_integer() => {
                if !(i64::MIN.into()..=u64::MAX.into()).contains(&value) {
                    return Err(self.error(
                        Kind::Value,
                        format!("{value} does not fit in 64 bits"),
                        "write it as a float",
                    ));
                }
                self.pure(OpKind::Const(dtype.wrap(value)), &[], Type::scalar(dtype))
            }
            Val::Int(_) | Val::Float(_) => match (float(val).unwrap_or_default(), dtype) {
                (value, DType::F32) => self.pure(
                    OpKind::Const((value as f32).to_bits().into()),
                    &[],
                    Type::scalar(dtype),
                ),
                (value, _) => {
                    self.pure(OpKind::Const(value.to_bits()), &[], Type::scalar(DType::F64))
                }
            },
            Val::Size(ref size) => self.size_value(size),
            Val::Run { begin, .. } => {
                let positions = self.pure(OpKind::Iota, &[], class.ty.clone());
                let begin = self.broadcast(begin, &class.ty.shape);
                self.pure(OpKind::Binary(Binary::Add), &[begin, positions], class.ty)
            }
            Val::Number(value) | Val::Tile(value) => value,
            _ => unreachable!("only numeric values have a class"),
        };
        Ok(self.convert(value, dtype))
    }

    /// `val` as a value of exactly this type, to whose shape it must broadcast.
    pub fn coerce(&mut self, val: &Val, ty: &Type) -> Outcome<Value> {
        let value = self.materialise(val, ty.dtype)?;
        Ok(self.broadcast(value, &ty.shape))
    }

    /// `val` as a value with a dtype of its own. Python floats become `f32`.
    pub fn typed(&mut self, val: &Val) -> Outcome<Value> {
        let class = self.class(val)?;
        self.materialise(
            val,
            if class.weak && class.ty.dtype.is_float() { DType::F32 } else { class.ty.dtype },
        )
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

    fn size_value(&mut self, size: &Size) -> Value {
        match size {
            Size::Const(value) => self.index_constant((*value).into()),
            Size::Scalar(index) => {
                let dtype = self.kernel.signature.scalars[*index as usize].dtype;
                let value = self.pure(OpKind::Scalar(*index), &[], Type::scalar(dtype));
                self.convert(value, DType::I64)
            }
            Size::Binary(op, a, b) => {
                let operands = [self.size_value(a), self.size_value(b)];
                self.pure(OpKind::Binary((*op).into()), &operands, Type::scalar(DType::I64))
            }
        }
    }

    pub fn convert(&mut self, value: Value, dtype: DType) -> Value {
        let ty = self.ty(value);
        if ty.dtype == dtype { value } else { self.pure(OpKind::Convert, &[value], ty.with(dtype)) }
    }

    pub fn reshape(&mut self, value: Value, shape: &[Extent]) -> Value {
        let ty = self.ty(value);
        if ty.shape == shape {
            value
        } else {
            self.pure(OpKind::Reshape, &[value], Type { dtype: ty.dtype, shape: shape.to_vec() })
        }
    }

    /// `value` under a shape that its own broadcasts to.
    pub fn broadcast(&mut self, mut value: Value, shape: &[Extent]) -> Value {
        let ty = self.ty(value);
        if !ty.is_scalar() {
            let padding = vec![Extent::Fixed(1); shape.len() - ty.shape.len()];
            value = self.reshape(value, &[padding, ty.shape].concat());
        }
        if self.kernel.ty(value).shape == shape {
            return value;
        }
        self.pure(OpKind::Broadcast, &[value], Type { dtype: ty.dtype, shape: shape.to_vec() })
    }
}
