//! A branch on a run-time condition.

use std::collections::BTreeSet;

use tutti_abi::DType;
use tutti_ir::{Op, OpKind, Region, Value};
use tutti_syntax::Kind;

use crate::budget::Budget;
use crate::builder::Draft;
use crate::calculator::Calculator;
use crate::control::carrier::Carrier;
use crate::describe::describe;
use crate::diagnostics::{Outcome, Stop};
use crate::scopes::Scope;
use crate::value::{Loss, Val};

/// What merging one value is worth in [work](crate::budget::Budget::spend).
const MERGE_WORK: usize = 4;

pub struct Branch {
    condition: Value,
    /// What runs if the condition holds, and what runs if it does not.
    pub sides: [Draft; 2],
}

impl Branch {
    pub fn on(calc: &mut Calculator, val: &Val) -> Outcome<Self> {
        if !calc.class(val)?.ty.is_scalar() {
            return Err(calc.expected(
                "a scalar as the condition",
                val,
                "choose for each element with `where(condition, a, b)`",
            ));
        }
        Ok(Self { condition: calc.materialise(val, DType::Bool)?, sides: Default::default() })
    }

    /// Emits an `if` over both sides, and gives each pair of values as one.
    fn merge<'a>(self, calc: &mut Calculator, pairs: &[[Val<'a>; 2]]) -> Outcome<Vec<Val<'a>>> {
        let lost = |pair: &[Val<'a>; 2]| {
            let earlier = pair.iter().find(|val| matches!(val, Val::Lost(_)));
            Carrier::Same(
                earlier.cloned().unwrap_or(Val::Lost(Loss::Paths(calc.diagnostics.span()))),
            )
        };
        let carriers: Vec<Carrier> = pairs
            .iter()
            .map(|pair| {
                Carrier::Same(pair[0].clone()).widen(calc, &pair[1]).unwrap_or_else(|| lost(pair))
            })
            .collect();
        let mut regions = vec![];
        for (side, draft) in self.sides.into_iter().enumerate() {
            let mut yields = vec![];
            calc.ir.enter(draft);
            let handed = carriers
                .iter()
                .zip(pairs)
                .try_for_each(|(carrier, pair)| carrier.hand_on(calc, &pair[side], &mut yields));
            let ops = calc.ir.leave().ops;
            handed?;
            regions.push(Region { params: vec![], ops, yields });
        }
        let types =
            carriers.iter().flat_map(Carrier::classes).map(|class| class.ty.clone()).collect();
        let mut results =
            calc.ir.emit(OpKind::If, vec![self.condition], types, regions).into_iter();
        Ok(carriers.iter().map(|carrier| carrier.rebuild(&mut results)).collect())
    }

    /// As [`Branch::merge`], for the one value of an expression.
    pub fn merge_value<'a>(self, calc: &mut Calculator, pair: [Val<'a>; 2]) -> Outcome<Val<'a>> {
        match self.merge(calc, std::slice::from_ref(&pair))?.remove(0) {
            Val::Lost(Loss::Reported) => Err(Stop::REPORTED),
            Val::Lost(_) => {
                let message = format!(
                    "one path gives {}, and the other {}",
                    describe(&calc.ir, &pair[0]),
                    describe(&calc.ir, &pair[1])
                );
                Err(calc.error(
                    Kind::Type,
                    message,
                    "a run-time condition can only choose between numbers, or tiles that broadcast",
                ))
            }
            val => Ok(val),
        }
    }

    /// As [`Branch::merge`], for the names that each side ends with.
    pub fn merge_scopes<'a>(
        self,
        calc: &mut Calculator,
        budget: &Budget,
        mut scopes: [Scope<'a>; 2],
    ) -> Outcome<Scope<'a>> {
        let names: BTreeSet<&'a str> = scopes.iter().flat_map(Scope::keys).copied().collect();
        let missing = || Val::Lost(Loss::Paths(calc.diagnostics.span()));
        let pairs: Vec<_> = names
            .iter()
            .map(|name| scopes.each_mut().map(|scope| scope.remove(name).unwrap_or_else(missing)))
            .collect();
        budget.spend(MERGE_WORK * pairs.iter().flatten().map(Val::weight).sum::<usize>());
        Ok(names.into_iter().zip(self.merge(calc, &pairs)?).collect())
    }

    /// Gives `val`, which the first side computes and which is used only if the condition holds. A
    /// side with no effect runs unconditionally, which keeps its loads in flight with their neighbours.
    pub fn guard<'a>(self, calc: &mut Calculator, val: Val<'a>) -> Outcome<Val<'a>> {
        if self.sides[0].ops.iter().any(Op::has_effect) {
            return self.merge_value(calc, [val, Val::Bool(false)]);
        }
        let [side, _] = self.sides;
        calc.ir.splice(side);
        Ok(val)
    }
}
