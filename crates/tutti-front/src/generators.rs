//! Generators: as tuples, and folded in order by `sum`, `max` and `min`.

use tutti_abi::DType;
use tutti_ir::Binary;
use tutti_syntax::Kind;
use tutti_syntax::ast::{BinaryOp, Clause, Expr};

use crate::builder::{Front, Outcome};
use crate::constants::truth;
use crate::loops::{MAX_UNROLLED, UNROLLED};
use crate::value::Val;

/// A fold keeps its state in the scope, under a name that no source can spell, so that a run-time
/// loop carries it like any variable. It is `(total, whether there has been an element)`.
const STATE: &str = "the fold";

impl<'a> Front<'a> {
    /// Runs `inner` with the generator's own names kept out of the enclosing scope.
    fn enclosed<T>(&mut self, inner: impl FnOnce(&mut Self) -> Outcome<T>) -> Outcome<T> {
        let (scope, span) = (self.copy_scope(), self.span);
        let outcome = self.nested(inner);
        (self.scope, self.span) = (scope, span);
        outcome
    }

    pub fn comprehension(&mut self, element: &'a Expr, clauses: &'a [Clause]) -> Outcome<Val<'a>> {
        let mut items = vec![];
        self.enclosed(|front| front.collect(element, clauses, &mut items))?;
        self.tuple(items)
    }

    fn collect(
        &mut self,
        element: &'a Expr,
        clauses: &'a [Clause],
        items: &mut Vec<Val<'a>>,
    ) -> Outcome<()> {
        let help = "only a generator given straight to `sum`, `max` or `min` can depend on run-time values";
        match clauses {
            [] => items.push(self.expr(element)?),
            [Clause::If(condition), rest @ ..] => {
                let val = self.expr(condition)?;
                if truth(&val)
                    .ok_or_else(|| self.expected("a condition known at compile time", &val, help))?
                {
                    self.nested(|front| front.collect(element, rest, items))?;
                }
            }
            [Clause::For(target, iterable), rest @ ..] => {
                let val = self.expr(iterable)?;
                for item in self.known_items(&val, MAX_UNROLLED).ok_or_else(|| {
                    self.expected("a short range known at compile time", &val, help)
                })? {
                    self.assign(target, item)?;
                    self.nested(|front| front.collect(element, rest, items))?;
                }
            }
        }
        Ok(())
    }

    pub fn fold_generator(
        &mut self,
        op: Binary,
        element: &'a Expr,
        clauses: &'a [Clause],
    ) -> Outcome<Val<'a>> {
        self.folding(op, |front| front.fold_clauses(op, element, clauses, &Val::Bool(true)))
    }

    pub fn fold_items(&mut self, op: Binary, items: &[Val<'a>]) -> Outcome<Val<'a>> {
        self.folding(op, |front| {
            items.iter().try_for_each(|item| front.fold_in(op, item, &Val::Bool(true)))
        })
    }

    fn folding(
        &mut self,
        op: Binary,
        fold: impl FnOnce(&mut Self) -> Outcome<()>,
    ) -> Outcome<Val<'a>> {
        let (total, any) = self.enclosed(|front| {
            // `False` gives way to every other type.
            front.scope.insert(STATE, Val::Tuple(vec![Val::Bool(false), Val::Bool(false)]));
            fold(front)?;
            front.fold_state()
        })?;
        match (op, truth(&any)) {
            (Binary::Add, Some(false)) => Ok(Val::Int(0)),
            (_, Some(false)) => Err(self.error(
                Kind::Value,
                format!("`{op}` of no elements has no value"),
                "guard it with an `if`",
            )),
            _ => Ok(total),
        }
    }

    fn fold_state(&self) -> Outcome<(Val<'a>, Val<'a>)> {
        match self.scope.get(STATE) {
            Some(Val::Tuple(state)) => Ok((state[0].clone(), state[1].clone())),
            _ => Err(crate::builder::Stop(None)),
        }
    }

    /// Folds in the elements that `clauses` give, each only if `wanted` holds at run time.
    fn fold_clauses(
        &mut self,
        op: Binary,
        element: &'a Expr,
        clauses: &'a [Clause],
        wanted: &Val<'a>,
    ) -> Outcome<()> {
        match clauses {
            [] => {
                let item = self.guarded(wanted, |front| front.expr(element))?;
                self.fold_in(op, &item, wanted)
            }
            [Clause::If(condition), rest @ ..] => {
                let passes = self.guarded(wanted, |front| {
                    front.expr(condition).and_then(|val| front.as_bool(&val))
                })?;
                let wanted = self.binary(BinaryOp::BitAnd, wanted, &passes)?;
                if passes == Val::Bool(false) {
                    Ok(())
                } else {
                    self.nested(|front| front.fold_clauses(op, element, rest, &wanted))
                }
            }
            [Clause::For(target, iterable), rest @ ..] => {
                let val = self.expr(iterable)?;
                let mut each = |front: &mut Self, item| {
                    front.assign(target, item)?;
                    front.nested(|front| front.fold_clauses(op, element, rest, wanted))
                };
                match self.known_items(&val, UNROLLED) {
                    Some(items) => items.into_iter().try_for_each(|item| each(self, item)),
                    None => {
                        let header = self.range_header(&val, iterable.span)?;
                        self.run_time_loop(&header, &[STATE], &mut each)
                    }
                }
            }
        }
    }

    fn fold_in(&mut self, op: Binary, item: &Val<'a>, wanted: &Val<'a>) -> Outcome<()> {
        let (total, any) = self.fold_state()?;
        let class = self.class(item)?;
        let item = match (op, item, class.ty.dtype) {
            (Binary::Add, &Val::Bool(value), _) => Val::Int(value.into()),
            (Binary::Add, _, DType::Bool) => class.wrap(self.materialise(item, DType::I64)?),
            (Binary::Add, _, dtype) if dtype.is_narrow_float() => {
                class.wrap(self.materialise(item, dtype.computed())?)
            }
            _ => item.clone(),
        };
        let mut next = item.clone();
        if truth(&any) != Some(false) {
            let combined = if op == Binary::Add {
                self.binary(BinaryOp::Add, &total, &item)?
            } else {
                self.extreme(op, &total, &item)?
            };
            next =
                if truth(&any).is_some() { combined } else { self.select(&any, &combined, &item)? };
        }
        if truth(wanted).is_none() {
            next = self.select(wanted, &next, &total)?;
        }
        let any = if truth(wanted).or(truth(&any)) == Some(true) {
            Val::Bool(true)
        } else {
            self.binary(BinaryOp::BitOr, &any, wanted)?
        };
        self.scope.insert(STATE, Val::Tuple(vec![next, any]));
        Ok(())
    }
}
