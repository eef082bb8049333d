//! Collectives on tiles.

use tutti_abi::DType;
use tutti_ir::{Extent, OpKind, Pattern, ReduceOp, Type, Value};
use tutti_syntax::Kind;

use crate::calculator::Calculator;
use crate::describe::show_shape;
use crate::diagnostics::Outcome;
use crate::library::arguments::Arguments;
use crate::value::Val;

pub fn collective<'a>(
    calc: &mut Calculator<'a>,
    pattern: Pattern,
    arguments: &mut Arguments<'a>,
) -> Outcome<Val<'a>> {
    let given = arguments.required("v")?;
    let items =
        if let Val::Tuple(items) = &given { &items[..] } else { std::slice::from_ref(&given) };
    let mut operands = items.iter().map(|item| calc.typed(item)).collect::<Outcome<Vec<_>>>()?;
    let root = pattern
        .has_root()
        .then(|| arguments.required("root").and_then(|root| calc.peer(&root)))
        .transpose()?;
    let reduce_op =
        pattern.reduces().then(|| reduce_op_named(calc, arguments.optional("op"))).transpose()?;
    let types = operands
        .iter()
        .map(|&operand| exchanged(calc, pattern, reduce_op, operand))
        .collect::<Outcome<Vec<_>>>()?;
    if types.is_empty() {
        return Ok(given);
    }
    operands.extend(root);
    let mut results: Vec<Val> = calc
        .ir
        .emit(OpKind::Collective(pattern, reduce_op), operands, types, vec![])
        .into_iter()
        .map(Val::Tile)
        .collect();
    Ok(if let Val::Tuple(_) = given { Val::Tuple(results) } else { results.remove(0) })
}

fn reduce_op_named(calc: &Calculator, op: Option<Val>) -> Outcome<ReduceOp> {
    match op {
        None => Ok(ReduceOp::Sum),
        Some(Val::Str(name)) if let Ok(reduce_op) = name.parse() => Ok(reduce_op),
        Some(val) => Err(calc.expected(
            "a reduction",
            &val,
            r#"`op` is "sum", "prod", "max", "min" or "avg""#,
        )),
    }
}

/// The type that `operand` has after the exchange.
fn exchanged(
    calc: &Calculator,
    pattern: Pattern,
    reduce_op: Option<ReduceOp>,
    operand: Value,
) -> Outcome<Type> {
    let (mut ty, ranks) = (calc.ir.ty(operand).clone(), Extent::Fixed(calc.ir.kernel().world));
    if reduce_op == Some(ReduceOp::Avg) && ty.dtype == DType::Bool {
        return Err(calc.error(Kind::Type, "bool has no average", "convert it with `.to(f32)`"));
    }
    if pattern.scatters() {
        if ty.shape.first() != Some(&ranks) {
            let message = format!(
                "`{pattern}` needs a first axis of {}, the world, but the shape is {}",
                calc.ir.kernel().world,
                show_shape(&calc.ir, &ty.shape)
            );
            return Err(calc.error(
                Kind::Shape,
                message,
                "load one row for each rank, as in `x[:, t]` from `x: In[T, world, N]`",
            ));
        }
        ty.shape.remove(0);
    }
    ty.shape.splice(..0, pattern.gathers().then_some(ranks));
    Ok(ty)
}
