//! What an expression can evaluate to.

use tutti_abi::{DType, Size};
use tutti_ir::{AxisId, TensorId, Value};
use tutti_syntax::Span;
use tutti_syntax::ast::Function;

use crate::builtins::Builtin;

#[derive(Clone, Debug, PartialEq)]
pub enum Val<'a> {
    None,
    Bool(bool),
    Int(i128),
    Float(f64),
    Str(String),
    DType(DType),
    /// An integer that follows from the kernel's dimensions.
    Size(Size),
    /// A Python number known only at run time, such as `rank`. It adapts to the dtype that it meets.
    Number(Value),
    /// A tile, or a scalar with a dtype of its own.
    Tile(Value),
    Tuple(Vec<Val<'a>>),
    /// A tensor, and the rank whose copy is meant if that was given.
    Tensor(TensorId, Option<Value>),
    /// A tile loop's variable, perhaps shifted: consecutive indices from `begin`.
    Run {
        axis: AxisId,
        begin: Value,
    },
    /// What `shard` returns: `(begin, size)`.
    Shard(Box<[Val<'a>; 2]>),
    /// `(start, end, step)`
    Range(Box<[Val<'a>; 3]>),
    Function(&'a Function),
    Builtin(Builtin),
    /// A name that cannot be read.
    Lost(Loss),
}

/// Why a name has no value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Loss {
    /// Its assignment failed, which has been reported.
    Reported,
    /// The outermost tile loop at this place assigns it.
    Parallel(Span),
    /// The paths through the statement at this place do not give it one type.
    Paths(Span),
}

impl Val<'_> {
    /// How many values it is, nested ones included.
    pub fn weight(&self) -> usize {
        match self {
            Val::Tuple(items) => 1 + items.iter().map(Val::weight).sum::<usize>(),
            _ => 1,
        }
    }

    /// The value as it is written after `--set NAME=`, for those that can be.
    pub fn text(&self) -> Option<String> {
        Some(match self {
            Val::Bool(true) => "True".into(),
            Val::Bool(false) => "False".into(),
            Val::Int(value) => value.to_string(),
            Val::Float(value) => format!("{value:?}"),
            Val::Str(text) => text.clone(),
            Val::DType(dtype) => dtype.to_string(),
            _ => return None,
        })
    }

    /// The inverse of [`Val::text`].
    pub fn from_text(text: &str) -> Self {
        match (text, text.parse()) {
            ("True" | "true", _) => Val::Bool(true),
            ("False" | "false", _) => Val::Bool(false),
            (_, Ok(tutti_abi::Number::Int(value))) => Val::Int(value),
            (_, Ok(tutti_abi::Number::Float(value))) => Val::Float(value),
            _ => text
                .parse()
                .map_or_else(|_| Val::Str(text.trim_matches(['"', '\'']).into()), Val::DType),
        }
    }
}

impl From<Size> for Val<'_> {
    fn from(size: Size) -> Self {
        match size {
            Size::Const(value) => Val::Int(value.into()),
            size => Val::Size(size),
        }
    }
}
