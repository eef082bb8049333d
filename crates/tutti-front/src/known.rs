//! Values that must be known before a launch, or at compile time: sizes, shapes and dtypes.

use tutti_abi::{DType, Size};
use tutti_ir::{OpKind, Value};
use tutti_syntax::Kind;

use crate::builder::{Front, Outcome};
use crate::value::Val;
use tutti_ir::Extent;

/// The longest dimension that a tile can have.
pub const MAX_EXTENT: i128 = tutti_ir::MAX_LENGTH as i128;

const MAX_SIZE_DEPTH: u32 = 8;

impl<'a> Front<'a> {
    pub fn bound_dimension(&self, name: &str) -> Outcome<i64> {
        let help = format!(
            "pass `--set {name}=` with a whole number, or loop over it with `tile({name})`"
        );
        let Some(text) = self.bindings.get(name) else {
            return Err(self.error(
                Kind::Value,
                format!("`{name}` must be known at compile time here, and has no value"),
                help,
            ));
        };
        let value = text.parse().ok().filter(|value| *value >= 0);
        value.ok_or_else(|| {
            self.error(Kind::Value, format!("the dimension `{name}` cannot be {text}"), help)
        })
    }

    /// `val` as an expression that the runtime can evaluate, if it is one.
    pub fn size(&self, val: &Val) -> Option<Size> {
        match val {
            Val::Int(value) => i64::try_from(*value).ok().map(Size::Const),
            Val::Size(size) => Some(size.clone()),
            Val::Tile(value) | Val::Number(value) => self.size_of(*value, MAX_SIZE_DEPTH),
            _ => None,
        }
    }

    fn size_of(&self, value: Value, depth: u32) -> Option<Size> {
        self.spend(2);
        let (kind, operands) =
            self.origins.get(&value).filter(|_| self.kernel.ty(value).dtype.is_integer())?;
        let operand = |index: usize| self.size_of(operands[index], depth.checked_sub(1)?);
        match kind {
            OpKind::Const(_) => self.known_integer(value)?.try_into().ok().map(Size::Const),
            OpKind::Scalar(index) => Some(Size::Scalar(*index)),
            OpKind::Convert if self.kernel.ty(value).dtype == DType::I64 => operand(0),
            OpKind::Binary(op) => Some(Size::binary(op.size_op()?, operand(0)?, operand(1)?)),
            _ => None,
        }
    }

    /// `val` as the length of a tensor's axis.
    pub fn dimension(&self, val: &Val) -> Outcome<Size> {
        let help = "a dimension is a name, a whole number, `world`, or `+ - * //` of these";
        match self.size(val) {
            Some(Size::Const(length)) if length < 0 => {
                Err(self.error(Kind::Shape, format!("a dimension cannot be {length}"), help))
            }
            Some(size) => Ok(size),
            None => Err(self.expected("a dimension", val, help)),
        }
    }

    /// `val` as a compile-time integer. The dimensions that it depends on become specialised.
    pub fn constant_integer(&mut self, val: &Val, what: &str) -> Outcome<i128> {
        let scalars = &self.kernel.signature.scalars;
        match val {
            Val::Int(value) => Ok(*value),
            Val::Size(size)
                if size.scalars().iter().all(|&index| scalars[index].is_dimension()) =>
            {
                let mut values = vec![None; scalars.len()];
                for index in size.scalars() {
                    values[index] = Some(self.bound_dimension(&scalars[index].name)?);
                    self.specialised.insert(scalars[index].name.clone());
                }
                let value = size.evaluate(&|index| values[index]).map(i128::from);
                value.ok_or_else(|| {
                    self.error(Kind::Limit, format!("{what} overflows"), "use smaller dimensions")
                })
            }
            _ => Err(self.expected(
                &format!("{what} known at compile time"),
                val,
                "use a literal, a `Const` or a dimension",
            )),
        }
    }

    pub fn dtype(&self, val: &Val) -> Outcome<DType> {
        match val {
            Val::DType(dtype) => Ok(*dtype),
            Val::Str(text) if let Ok(dtype) = text.parse() => Ok(dtype),
            _ => Err(self.expected("a dtype", val, "write one such as `f32`, `bf16` or `i32`")),
        }
    }

    /// A tile's shape, from tile loop variables and lengths.
    pub fn shape(&mut self, lengths: &[Val<'a>]) -> Outcome<Vec<Extent>> {
        let extent = |length: &Val<'a>| match length {
            Val::Run { axis, .. } => Ok(Extent::Tile(*axis)),
            _ => self
                .constant_integer(length, "a length")
                .and_then(|length| self.fixed_extent(length)),
        };
        let shape: Vec<Extent> = lengths.iter().map(extent).collect::<Outcome<_>>()?;
        self.allow_axes(shape.len()).map(|()| shape)
    }

    pub fn fixed_extent(&self, length: i128) -> Outcome<Extent> {
        match length {
            1..=MAX_EXTENT => Ok(Extent::Fixed(length as u32)),
            ..=0 => Err(self.error(
                Kind::Shape,
                format!("a tile's axis cannot have length {length}"),
                "loop with `tile` over an axis that may be empty",
            )),
            _ => Err(self.error(
                Kind::Limit,
                format!("an axis of length {length} is too long for one tile"),
                "loop over it with `tile`",
            )),
        }
    }
}
