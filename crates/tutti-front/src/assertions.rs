//! `assert`: settled at compile time where it can be, and else left to each call.

use tutti_abi::DType;
use tutti_ir::{Binary, OpKind};
use tutti_syntax::Kind;
use tutti_syntax::ast::Expr;

use crate::builder::{Front, Outcome};
use crate::constants::truth;
use crate::value::Val;

/// How much of a condition's source stands in for a message.
const MAX_QUOTED: usize = 200;

impl<'a> Front<'a> {
    pub fn assert(&mut self, condition: &'a Expr, message: Option<&'a Expr>) -> Outcome<()> {
        let val = self.expr(condition)?;
        let known = truth(&val);
        if known == Some(true) {
            if let Val::Tuple(_) = val {
                let help = "leave out the parentheses, as in `assert condition, \"why\"`";
                self.warn(
                    Kind::Value,
                    "this asserts a tuple, which always holds".into(),
                    help.into(),
                );
            }
            return Ok(());
        }
        let reason = message.map(|message| self.expr(message)).transpose()?;
        let reason = reason.and_then(|val| val.text());
        self.span = condition.span;
        if known.is_some() && !self.is_conditional() {
            let message = reason.map_or("this assertion fails".into(), |reason| {
                format!("assertion failed: {reason}")
            });
            return Err(self.error(
                Kind::Value,
                message,
                "compile the kernel for values that it supports",
            ));
        }
        // Of a tile, every element must hold.
        let each = self.as_bool(&val)?;
        let each = self.materialise(&each, DType::Bool)?;
        let axes: Vec<usize> = (0..self.kernel.ty(each).shape.len()).rev().collect();
        let all = if axes.is_empty() { each } else { self.extremum(Binary::Min, each, &axes) };
        let all = self.reshape(all, &[]);
        let source = &self.definition.source.text()[condition.span.start..condition.span.end];
        let source = &source[..source.floor_char_boundary(MAX_QUOTED)];
        let quoted =
            || format!("it needs `{}`", source.split_whitespace().collect::<Vec<_>>().join(" "));
        self.effect(OpKind::Assert(reason.unwrap_or_else(quoted)), vec![all]);
        Ok(())
    }
}
