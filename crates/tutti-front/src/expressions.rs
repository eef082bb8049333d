//! Evaluating expressions and names.

use strum::VariantNames;
use tutti_abi::DType;
use tutti_ir::{Extent, OpKind, Type};
use tutti_syntax::ast::{BinaryOp, Expr, ExprKind, Name, UnaryOp};
use tutti_syntax::{Kind, closest};

use crate::builder::{Front, Outcome, Stop};
use crate::builtins::Builtin;
use crate::constants::truth;
use crate::value::{Loss, Val};

/// The most values in a tuple, nested ones included.
const MAX_TUPLE: usize = 4096;
const MAX_STRING_BYTES: usize = 200;

impl<'a> Front<'a> {
    /// Evaluates `expr`, and leaves its span as the current one.
    pub fn expr(&mut self, expr: &'a Expr) -> Outcome<Val<'a>> {
        self.span = expr.span;
        self.step()?;
        let val = self.evaluate(expr);
        self.span = expr.span;
        self.admit(val?)
    }

    /// Counts `val` against the limits.
    fn admit(&mut self, val: Val<'a>) -> Outcome<Val<'a>> {
        self.spend(val.weight());
        if let Val::Tile(value) = val {
            self.allow_axes(self.kernel.ty(value).shape.len())?;
        }
        Ok(val)
    }

    /// Evaluates `expr`, which is about to be called `name`.
    pub fn named_value(&mut self, name: &str, expr: &'a Expr) -> Outcome<Val<'a>> {
        match &expr.kind {
            ExprKind::Call { callee, arguments } => {
                let val = self.call(expr.span, callee, arguments, Some(name))?;
                self.span = expr.span;
                self.admit(val)
            }
            _ => self.expr(expr),
        }
    }

    fn evaluate(&mut self, expr: &'a Expr) -> Outcome<Val<'a>> {
        match &expr.kind {
            ExprKind::Name(name) => self.name(name),
            ExprKind::Int(value) => Ok(Val::Int(*value)),
            ExprKind::Float(value) => Ok(Val::Float(*value)),
            ExprKind::Str(text) if text.len() > MAX_STRING_BYTES => Err(self.error(
                Kind::Limit,
                format!("a string that is used as a value has at most {MAX_STRING_BYTES} bytes"),
                "shorten it",
            )),
            ExprKind::Str(text) => Ok(Val::Str(text.clone())),
            ExprKind::Bool(value) => Ok(Val::Bool(*value)),
            ExprKind::None => Ok(Val::None),
            ExprKind::Tuple(items) => {
                let items = items.iter().map(|item| self.expr(item)).collect::<Outcome<_>>()?;
                self.tuple(items)
            }
            ExprKind::Unary(op, operand) => {
                let operand = self.expr(operand)?;
                self.span = expr.span;
                self.unary(*op, &operand)
            }
            ExprKind::Binary(op @ (BinaryOp::And | BinaryOp::Or), a, b) => {
                self.logical(expr, *op, a, b)
            }
            ExprKind::Binary(op, a, b) => {
                let (a, b) = (self.expr(a)?, self.expr(b)?);
                self.span = expr.span;
                self.binary(*op, &a, &b)
            }
            ExprKind::Conditional { condition, then, otherwise } => {
                self.conditional(expr.span, condition, then, otherwise)
            }
            ExprKind::Attribute(base, name) => {
                self.refuse_habit(base, name)?;
                let base = self.expr(base)?;
                self.attribute(&base, name)
            }
            ExprKind::Call { callee, arguments } => self.call(expr.span, callee, arguments, None),
            ExprKind::Subscript(base, items) => self.subscript(expr.span, base, items),
            ExprKind::Slice(..) => Err(self.error(
                Kind::Syntax,
                "a slice is not a value",
                "use it as an index, as in `x[m, :]`",
            )),
            ExprKind::Generator(element, clauses) => self.comprehension(element, clauses),
        }
    }

    pub fn tuple(&self, items: Vec<Val<'a>>) -> Outcome<Val<'a>> {
        let tuple = Val::Tuple(items);
        if tuple.weight() > MAX_TUPLE {
            return Err(self.error(
                Kind::Limit,
                format!("a tuple holds at most {MAX_TUPLE} values"),
                "use a tile or a tensor",
            ));
        }
        Ok(tuple)
    }

    /// What `name` means here, unless it is `rank`.
    pub fn find(&self, name: &str) -> Option<Val<'a>> {
        let defined = self.scope.get(name).or_else(|| self.globals.get(name)).cloned();
        defined.or_else(|| match name {
            "world" => Some(Val::Int(self.kernel.world.into())),
            "inf" => Some(Val::Float(f64::INFINITY)),
            "nan" => Some(Val::Float(f64::NAN)),
            _ => name.parse().map(Val::Builtin).or(name.parse().map(Val::DType)).ok(),
        })
    }

    pub fn rank(&mut self) -> Val<'a> {
        Val::Number(self.pure(OpKind::Rank, &[], Type::scalar(DType::I64)))
    }

    fn name(&mut self, name: &str) -> Outcome<Val<'a>> {
        let (message, help, span, label) = match self.find(name) {
            Some(Val::Lost(Loss::Reported)) => return Err(Stop(None)),
            Some(Val::Lost(Loss::Parallel(span))) => (
                format!("`{name}` would be carried out of an iteration of the outermost tile loop"),
                "those iterations run in parallel: accumulate in a nested loop, or go through a tensor and a `barrier()`",
                span,
                "this loop assigns it",
            ),
            Some(Val::Lost(Loss::Paths(span))) => (
                format!("`{name}` does not have one type and shape on every path to here"),
                "assign it beforehand, with the shape that it has afterwards",
                span,
                "the paths part here",
            ),
            Some(val) => return Ok(val),
            None if name == "rank" => return Ok(self.rank()),
            None => return Err(self.unknown_name(name)),
        };
        let Stop(diagnostic) = self.error(Kind::Name, message, help);
        Err(Stop(diagnostic.map(|diagnostic| Box::new(diagnostic.with_label(span, label)))))
    }

    fn unknown_name(&self, name: &str) -> Stop {
        if !self.is_news(self.span, Kind::Name) {
            return Stop(None);
        }
        let is_kernel =
            self.definition.module.functions.iter().any(|function| function.name.text == name);
        let known = self
            .scope
            .keys()
            .chain(self.globals.keys())
            .chain(Builtin::VARIANTS)
            .chain(&["rank", "world", "inf"]);
        let help = match closest(name, known.copied()) {
            _ if is_kernel => {
                "kernels cannot be called: move the shared part to a `def` without `@kernel`".into()
            }
            Some(similar) => format!("did you mean `{similar}`?"),
            None => "assign it first, or make it a parameter".into(),
        };
        self.error(Kind::Name, format!("`{name}` is not defined"), help)
    }

    /// `a and b`, or `a or b`. On run-time values the result is a `bool`.
    fn logical(
        &mut self,
        whole: &Expr,
        op: BinaryOp,
        a: &'a Expr,
        b: &'a Expr,
    ) -> Outcome<Val<'a>> {
        let a = self.expr(a)?;
        if let Some(truth) = truth(&a) {
            return if truth == (op == BinaryOp::And) { self.expr(b) } else { Ok(a) };
        }
        let a = self.as_bool(&a)?;
        let needed = if op == BinaryOp::And { a.clone() } else { self.unary(UnaryOp::Not, &a)? };
        let b = self.guarded(&needed, |front| front.expr(b).and_then(|b| front.as_bool(&b)))?;
        self.span = whole.span;
        self.binary(op, &a, &b)
    }

    fn attribute(&mut self, base: &Val<'a>, name: &Name) -> Outcome<Val<'a>> {
        self.span = name.span;
        Ok(match (base, name.text.as_str()) {
            (Val::Run { begin, .. }, "begin") => Val::Number(*begin),
            (Val::Run { .. }, "index") => Val::Tile(self.materialise(base, DType::I64)?),
            (Val::Shard(parts), "begin") => parts[0].clone(),
            (Val::Shard(parts), "size") => parts[1].clone(),
            (Val::Tensor(id, _), "dtype") => Val::DType(self.kernel.tensor(*id).dtype),
            (Val::Tensor(id, _), "shape") => {
                Val::Tuple(self.kernel.tensor(*id).shape.iter().cloned().map(Val::from).collect())
            }
            (Val::Tile(value), "dtype") => Val::DType(self.kernel.ty(*value).dtype),
            (Val::Tile(value), "shape") => {
                let zero = self.index_constant(0);
                let length = |extent: &Extent| match *extent {
                    Extent::Tile(axis) => Val::Run { axis, begin: zero },
                    Extent::Fixed(length) => Val::Int(length.into()),
                };
                Val::Tuple(self.kernel.ty(*value).shape.iter().map(length).collect())
            }
            _ => return Err(self.no_attribute(base, name)),
        })
    }

    pub fn no_attribute(&self, base: &Val, name: &Name) -> Stop {
        let help = match base {
            Val::Run { .. } => "a tile of indices has `.begin` and `.index`",
            Val::Shard(_) => "a shard has `.begin` and `.size`",
            Val::Tensor(..) => {
                "a tensor has `.on(r)`, `.dtype` and `.shape`; index it to get a tile"
            }
            _ => {
                "a tile has `.to(dtype)`, `.bitcast(dtype)`, `.reshape(shape)`, `.dtype` and `.shape`; the rest are functions"
            }
        };
        self.error(Kind::Name, format!("{} has no `{}`", self.describe(base), name.text), help)
    }
}
