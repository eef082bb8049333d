//! Values and shapes in the words of a message.

use tutti_ir::{EntityRef, Extent};
use tutti_syntax::Kind;

use crate::builder::{Front, Stop};
use crate::value::Val;

impl Front<'_> {
    /// A shape as the source would write it, as in `[m, 128]`.
    pub fn show_shape(&self, shape: &[Extent]) -> String {
        let show = |extent: &Extent| match extent {
            Extent::Tile(axis) => self.axis_names[axis.index()].clone(),
            Extent::Fixed(length) => length.to_string(),
        };
        format!("[{}]", shape.iter().map(show).collect::<Vec<_>>().join(", "))
    }

    /// What `val` is, for the middle of a sentence.
    pub fn describe(&self, val: &Val) -> String {
        match val {
            Val::None => "`None`".into(),
            Val::Bool(_) | Val::Int(_) | Val::Float(_) => {
                format!("the number {}", val.text().unwrap_or_default())
            }
            Val::Str(text) => format!("the string {text:?}"),
            Val::DType(dtype) => format!("the dtype {dtype}"),
            Val::Size(size) => {
                format!("the run-time size {}", size.show(&self.kernel.signature.scalars))
            }
            Val::Number(value) | Val::Tile(value) => match self.kernel.ty(*value) {
                ty if ty.is_scalar() => format!("a run-time {} scalar", ty.dtype),
                ty => format!("a tile of {} with shape {}", ty.dtype, self.show_shape(&ty.shape)),
            },
            Val::Tuple(items) => format!("a tuple of {}", items.len()),
            Val::Tensor(id, _) => format!("the tensor `{}`", self.tensor_name(*id)),
            Val::Run { axis, .. } => {
                format!("the tile of indices `{}`", self.axis_names[axis.index()])
            }
            Val::Shard(_) => "a shard".into(),
            Val::Range(_) => "a range".into(),
            Val::Function(function) => format!("the helper `{}`", function.name.text),
            Val::Builtin(builtin) => format!("the function `{builtin}`"),
            Val::Lost(_) => "undefined".into(),
        }
    }

    pub fn tensor_name(&self, id: tutti_ir::TensorId) -> &str {
        self.kernel.tensor(id).source_name()
    }

    pub fn expected(&self, what: &str, found: &Val, help: impl Into<String>) -> Stop {
        self.error(Kind::Type, format!("expected {what}, found {}", self.describe(found)), help)
    }
}
