//! Warnings: what the language defines, and a reader of Python would take for something else.

use tutti_abi::{DType, Size};
use tutti_ir::TensorId;
use tutti_syntax::ast::{Expr, ExprKind};
use tutti_syntax::{Kind, MAX_DIAGNOSTICS};

use crate::builder::Front;
use crate::value::Val;

impl<'a> Front<'a> {
    /// A warning at the source being evaluated, unless there is one. An unrolled loop meets it many times.
    pub fn warn(&mut self, kind: Kind, message: String, help: String) {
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

    /// Warns of an index that is outside its axis each time that it is evaluated. One that is so
    /// only at times, as at a stencil's edge, is the language's way to pad.
    pub fn lint_index(&mut self, tensor: TensorId, axis: usize, expr: &Expr, val: &Val<'a>) {
        // What is computed from a compiled-in dimension may be outside only at small sizes.
        let index = self.size(val).filter(|_| !matches!(expr.kind, ExprKind::Binary(..)));
        let (length, scalars) =
            (&self.kernel.tensor(tensor).shape[axis], &self.kernel.signature.scalars);
        let compiled_in = scalars
            .iter()
            .find(|scalar| scalar.specialised().map(Size::Const).as_ref() == Some(length));
        let outside = index.and_then(|index| match (index, length) {
            (Size::Const(index @ ..0), _) => Some((NEGATIVE, index.unsigned_abs())),
            (Size::Const(index), Size::Const(length))
                if index > *length && compiled_in.is_none() =>
            {
                Some((PAST_THE_END, 1))
            }
            (index, length) => (index == *length).then_some((PAST_THE_END, 1)),
        });
        let shown = compiled_in.map_or_else(|| length.show(scalars), |scalar| scalar.name.clone());
        let site = (expr.span, self.calls.first().copied());
        self.span = expr.span;
        match outside {
            _ if self.sound_indices.contains(&site) => {}
            Some((why, back)) => self.warn(
                Kind::Index,
                format!("{why}, so it loads zero and stores nothing"),
                format!(
                    "to count from the end of `{}`, write `{shown} - {back}`",
                    self.tensor_name(tensor)
                ),
            ),
            None => {
                self.sound_indices.insert(site);
                self.warnings.retain(|old| {
                    (old.kind, (old.span, old.labels.first().map(|call| call.0)))
                        != (Kind::Index, site)
                });
            }
        }
    }
}

const NEGATIVE: &str = "a negative index does not count from the end";
const PAST_THE_END: &str = "this index is past the end of its axis";
