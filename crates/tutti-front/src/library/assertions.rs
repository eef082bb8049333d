//! `assert`: settled at compile time where it can be, and else left to each call.

use tutti_abi::DType;
use tutti_ir::{Binary, OpKind};
use tutti_syntax::Kind;

use crate::calculator::Calculator;
use crate::diagnostics::Outcome;
use crate::library::reductions::extremum;
use crate::value::Val;

/// How much of a condition's source stands in for a message.
const MAX_QUOTED: usize = 200;

/// Asserts `val`, which is not known to hold. `text` is the source of the condition.
pub fn assert<'a>(
    calc: &mut Calculator<'a>,
    val: &Val<'a>,
    reason: Option<String>,
    text: &str,
) -> Outcome<()> {
    if val.truth().is_some() && !calc.ir.is_conditional() {
        let message = reason
            .map_or("this assertion fails".into(), |reason| format!("assertion failed: {reason}"));
        return Err(calc.error(
            Kind::Value,
            message,
            "compile the kernel for values that it supports",
        ));
    }
    // Of a tile, every element must hold.
    let each = calc.as_bool(val)?;
    let each = calc.materialise(&each, DType::Bool)?;
    let axes: Vec<usize> = (0..calc.ir.ty(each).shape.len()).rev().collect();
    let all = if axes.is_empty() { each } else { extremum(calc, Binary::Min, each, &axes) };
    let all = calc.ir.reshape(all, &[]);
    let source = &text[..text.floor_char_boundary(MAX_QUOTED)];
    let quoted =
        || format!("it needs `{}`", source.split_whitespace().collect::<Vec<_>>().join(" "));
    calc.ir.effect(OpKind::Assert(reason.unwrap_or_else(quoted)), vec![all]);
    Ok(())
}
