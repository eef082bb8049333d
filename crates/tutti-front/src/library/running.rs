//! `sum`, `max` and `min` of a tuple or a generator, which reduce their elements in order.

use tutti_abi::DType;
use tutti_ir::Binary;
use tutti_syntax::Kind;
use tutti_syntax::ast::BinaryOp;

use crate::budget::Budget;
use crate::calculator::Calculator;
use crate::diagnostics::{Outcome, Stop};
use crate::scopes::Scopes;
use crate::value::Val;

/// The reduction of the elements so far.
pub struct Running<'a> {
    op: Binary,
    total: Val<'a>,
    /// Whether there has been an element, which may be known only at run time.
    any: Val<'a>,
}

impl<'a> Running<'a> {
    /// A generator keeps its reduction in the scope, so that a run-time loop carries it like any
    /// variable. No source can spell this name.
    pub const NAME: &'static str = "the reduction";

    pub fn new(op: Binary) -> Self {
        // `False` gives way to every other type.
        Self { op, total: Val::Bool(false), any: Val::Bool(false) }
    }

    /// The reduction of all of `items`.
    pub fn over(
        calc: &mut Calculator<'a>,
        budget: &Budget,
        op: Binary,
        items: &[Val<'a>],
    ) -> Outcome<Val<'a>> {
        let mut running = Self::new(op);
        budget.nested(|| {
            items.iter().try_for_each(|item| running.add(calc, item, &Val::Bool(true)))
        })?;
        running.finish(calc)
    }

    pub fn load(op: Binary, scopes: &Scopes<'a>) -> Outcome<Self> {
        let Some(Val::Tuple(state)) = scopes.locals().get(Self::NAME) else {
            return Err(Stop::REPORTED);
        };
        Ok(Self { op, total: state[0].clone(), any: state[1].clone() })
    }

    pub fn store(self, scopes: &mut Scopes<'a>) {
        scopes.assign(Self::NAME, Val::Tuple(vec![self.total, self.any]));
    }

    /// Takes in `item`, but only if `wanted` holds at run time.
    pub fn add(
        &mut self,
        calc: &mut Calculator<'a>,
        item: &Val<'a>,
        wanted: &Val<'a>,
    ) -> Outcome<()> {
        let (op, total, any) = (self.op, &self.total, &self.any);
        let class = calc.class(item)?;
        let item = match (op, item, class.ty.dtype) {
            (Binary::Add, &Val::Bool(value), _) => Val::int(value),
            (Binary::Add, _, DType::Bool) => class.wrap(calc.materialise(item, DType::I64)?),
            (Binary::Add, _, dtype) if dtype.is_narrow_float() => {
                class.wrap(calc.materialise(item, dtype.computed())?)
            }
            _ => item.clone(),
        };
        let mut next = item.clone();
        if any.truth() != Some(false) {
            let combined = if op == Binary::Add {
                calc.binary(BinaryOp::Add, total, &item)?
            } else {
                calc.extreme(op, total, &item)?
            };
            next =
                if any.truth().is_some() { combined } else { calc.select(any, &combined, &item)? };
        }
        if wanted.truth().is_none() {
            next = calc.select(wanted, &next, total)?;
        }
        let any = if wanted.truth().or(any.truth()) == Some(true) {
            Val::Bool(true)
        } else {
            calc.binary(BinaryOp::BitOr, any, wanted)?
        };
        (self.total, self.any) = (next, any);
        Ok(())
    }

    pub fn finish(self, calc: &Calculator) -> Outcome<Val<'a>> {
        match (self.op, self.any.truth()) {
            (Binary::Add, Some(false)) => Ok(Val::int(0)),
            (op, Some(false)) => Err(calc.error(
                Kind::Value,
                format!("`{op}` of no elements has no value"),
                "guard it with an `if`",
            )),
            _ => Ok(self.total),
        }
    }
}
