//! Warnings: what the language defines, and a reader of Python would take for something else.

use tutti_abi::{DType, Size};
use tutti_ir::TensorId;
use tutti_syntax::ast::{Expr, ExprKind};
use tutti_syntax::{Kind, MAX_DIAGNOSTICS};

use crate::builder::Front;
use crate::value::Val;

impl<'a> Front<'a> {
    /// A warning at the source being evaluated, unless there is one. An unrolled loop meets it many times.
    fn warn(&mut self, kind: Kind, message: String, help: String) {
        let known = self.warnings.iter().any(|old| (old.span, old.kind) == (self.span, kind));
        if !known && self.warnings.len() < MAX_DIAGNOSTICS {
            self.warnings.extend(self.error(kind, message, help).0.map(|warning| *warning));
        }
    }

    /// Warns if `val` is a constant that becomes another number in `dtype`.
    pub fn lint_wrapping(&mut self, val: &Val<'a>, dtype: DType) {
        if let Val::Int(value) = *val
            && self.may_wrap(val, dtype)
        {
            let wrapped = dtype.integer(dtype.wrap(value));
            let message = format!("{value} does not fit in {dtype}, and is taken as {wrapped}");
            let help = format!("convert the other value with `.to(...)` first, or write {wrapped}");
            self.warn(Kind::Value, message, help);
        }
    }

    /// Whether `expr` is the same wherever it is evaluated. A loop's variable that leaves an axis,
    /// as in a stencil, is the language's way to pad.
    fn is_fixed(&self, expr: &Expr) -> bool {
        let scalars = &self.kernel.signature.scalars;
        match &expr.kind {
            ExprKind::Int(_) => true,
            ExprKind::Name(name) => {
                !self.scope.contains_key(name.as_str())
                    || scalars.iter().any(|scalar| scalar.name == *name)
            }
            ExprKind::Unary(_, operand) => self.is_fixed(operand),
            _ => false,
        }
    }

    /// Warns if `expr`, whose value is `val`, never names a position on this axis.
    pub fn lint_index(&mut self, tensor: TensorId, axis: usize, expr: &Expr, val: &Val<'a>) {
        let Some(index) = self.size(val).filter(|_| self.is_fixed(expr)) else { return };
        let (length, scalars) =
            (&self.kernel.tensor(tensor).shape[axis], &self.kernel.signature.scalars);
        let shown = length.show(scalars);
        let (why, back) = match (index, length.specialised(scalars)) {
            (Size::Const(index @ ..0), _) => {
                ("a negative index does not count from the end", index.unsigned_abs())
            }
            (Size::Const(index), Size::Const(length)) if index >= length => (PAST_THE_END, 1),
            (index, length) if index == length => (PAST_THE_END, 1),
            _ => return,
        };
        self.span = expr.span;
        self.warn(
            Kind::Index,
            format!("{why}, so it loads zero and stores nothing"),
            format!(
                "to count from the end of `{}`, write `{shown} - {back}`",
                self.tensor_name(tensor)
            ),
        );
    }
}

const PAST_THE_END: &str = "this index is past the end of its axis";
