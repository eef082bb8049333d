//! Branches, and the values that come out of them.

use tutti_abi::DType;
use tutti_ir::{OpKind, Region, Value};
use tutti_syntax::ast::{Expr, Stmt};
use tutti_syntax::{Kind, Span};

use crate::builder::{Draft, Front, Outcome, Stop};
use crate::constants::truth;
use crate::promotion::Class;
use crate::statements::{Flow, may_return};
use crate::value::{Loss, Val};

/// What merging one value is worth in [work](Front::spend).
const MERGE_WORK: usize = 4;

/// How a value that differs between paths is handed on.
#[derive(Clone, PartialEq)]
pub enum Carrier<'a> {
    /// It does not differ.
    Same(Val<'a>),
    Numeric(Class),
    Tuple(Vec<Carrier<'a>>),
}

impl<'a> Carrier<'a> {
    /// The classes of the IR values that it takes.
    pub fn classes(&self) -> Vec<&Class> {
        match self {
            Carrier::Same(_) => vec![],
            Carrier::Numeric(class) => vec![class],
            Carrier::Tuple(items) => items.iter().flat_map(Carrier::classes).collect(),
        }
    }

    /// The value again, from one IR value for each class.
    pub fn rebuild(&self, values: &mut impl Iterator<Item = Value>) -> Val<'a> {
        match self {
            Carrier::Same(val) => val.clone(),
            Carrier::Numeric(class) => class.wrap(values.next().expect("a value for each class")),
            Carrier::Tuple(items) => {
                Val::Tuple(items.iter().map(|item| item.rebuild(values)).collect())
            }
        }
    }
}

impl<'a> Front<'a> {
    /// A carrier for all that `carrier` holds and for `val`, if there is one.
    pub fn widen(&self, carrier: &Carrier<'a>, val: &Val<'a>) -> Option<Carrier<'a>> {
        match (carrier, val) {
            // Equal floats may still be zeros of opposite signs.
            (Carrier::Same(same), _)
                if same == val && same.text() == val.text() && !matches!(val, Val::Tuple(_)) =>
            {
                Some(carrier.clone())
            }
            (Carrier::Same(Val::Tuple(items)), _) => {
                self.widen(&Carrier::Tuple(items.iter().cloned().map(Carrier::Same).collect()), val)
            }
            (Carrier::Same(same), _) => self.widen(&Carrier::Numeric(self.class(same).ok()?), val),
            (Carrier::Numeric(class), _) => {
                self.join(class, &self.class(val).ok()?).ok().map(Carrier::Numeric)
            }
            (Carrier::Tuple(carriers), Val::Tuple(items)) if carriers.len() == items.len() => {
                carriers
                    .iter()
                    .zip(items)
                    .map(|(carrier, item)| self.widen(carrier, item))
                    .collect::<Option<_>>()
                    .map(Carrier::Tuple)
            }
            _ => None,
        }
    }

    /// Appends the IR values by which `carrier` hands on `val`.
    pub fn hand_on(
        &mut self,
        carrier: &Carrier<'a>,
        val: &Val<'a>,
        values: &mut Vec<Value>,
    ) -> Outcome<()> {
        match (carrier, val) {
            (Carrier::Numeric(class), _) => {
                self.lint_wrapping(val, class.ty.dtype);
                values.push(self.coerce(val, &class.ty)?)
            }
            (Carrier::Tuple(carriers), Val::Tuple(items)) => {
                carriers
                    .iter()
                    .zip(items)
                    .try_for_each(|(carrier, item)| self.hand_on(carrier, item, values))?;
            }
            _ => {}
        }
        Ok(())
    }

    fn condition(&mut self, val: &Val<'a>) -> Outcome<Value> {
        if !self.class(val)?.ty.is_scalar() {
            return Err(self.expected(
                "a scalar as the condition",
                val,
                "choose for each element with `where(condition, a, b)`",
            ));
        }
        self.materialise(val, DType::Bool)
    }

    /// Emits an `if` over both drafts, and gives each pair of values as one.
    fn merge(
        &mut self,
        condition: Value,
        mut drafts: [Draft; 2],
        pairs: &[[Val<'a>; 2]],
    ) -> Outcome<Vec<Val<'a>>> {
        let lost = |pair: &[Val<'a>; 2]| {
            let earlier = pair.iter().find(|val| matches!(val, Val::Lost(_)));
            Carrier::Same(earlier.cloned().unwrap_or(Val::Lost(Loss::Paths(self.span))))
        };
        let carriers: Vec<Carrier> = pairs
            .iter()
            .map(|pair| {
                self.widen(&Carrier::Same(pair[0].clone()), &pair[1]).unwrap_or_else(|| lost(pair))
            })
            .collect();
        let mut regions = vec![];
        for (side, draft) in drafts.iter_mut().enumerate() {
            let mut yields = vec![];
            self.within(draft, |front| {
                carriers.iter().zip(pairs).try_for_each(|(carrier, pair)| {
                    front.hand_on(carrier, &pair[side], &mut yields)
                })
            })?;
            regions.push(Region { params: vec![], ops: std::mem::take(&mut draft.ops), yields });
        }
        let types =
            carriers.iter().flat_map(Carrier::classes).map(|class| class.ty.clone()).collect();
        let mut results = self.emit(OpKind::If, vec![condition], types, regions).into_iter();
        Ok(carriers.iter().map(|carrier| carrier.rebuild(&mut results)).collect())
    }

    /// As [`Front::merge`], for the one value of an expression.
    fn merge_value(
        &mut self,
        condition: Value,
        drafts: [Draft; 2],
        pair: [Val<'a>; 2],
    ) -> Outcome<Val<'a>> {
        match self.merge(condition, drafts, std::slice::from_ref(&pair))?.remove(0) {
            Val::Lost(Loss::Reported) => Err(Stop(None)),
            Val::Lost(_) => {
                let message = format!(
                    "one path gives {}, and the other {}",
                    self.describe(&pair[0]),
                    self.describe(&pair[1])
                );
                Err(self.error(
                    Kind::Type,
                    message,
                    "a run-time condition can only choose between numbers, or tiles that broadcast",
                ))
            }
            val => Ok(val),
        }
    }

    /// An `if` statement. `rest` is what remains of the function, if a branch may skip that.
    pub fn branch(
        &mut self,
        statement: &Stmt,
        condition: &'a Expr,
        sides: [&'a [Stmt]; 2],
        rest: Option<&[&'a Stmt]>,
    ) -> Outcome<Flow<'a>> {
        let run = |front: &mut Self, side: &'a [Stmt]| {
            let flow = front.block(
                side.iter().chain(rest.unwrap_or_default().iter().copied()).collect(),
                rest.is_some(),
            );
            flow.or(rest.map(|_| Val::None))
        };
        let val = self.expr(condition)?;
        if let Some(truth) = truth(&val) {
            return Ok(run(self, sides[usize::from(!truth)]));
        }
        let condition = self.condition(&val)?;
        self.span = statement.span;
        if rest.is_none() && may_return(statement) {
            return Err(self.return_in_loop());
        }
        let before = self.copy_scope();
        let mut drafts = [Draft::default(), Draft::default()];
        let [(then_flow, mut then), (otherwise_flow, mut otherwise)] = [0, 1].map(|side| {
            let flow = self.nested(|front| {
                Ok(front.within(&mut drafts[side], |front| run(front, sides[side])))
            });
            (flow, std::mem::replace(&mut self.scope, before.clone()))
        });
        self.span = statement.span;
        if let (Some(a), Some(b)) = (then_flow?, otherwise_flow?) {
            return self.merge_value(condition, drafts, [a, b]).map(Some);
        }
        let mut names: Vec<&'a str> = then.keys().chain(otherwise.keys()).copied().collect();
        names.sort_unstable();
        names.dedup();
        let missing = || Val::Lost(Loss::Paths(statement.span));
        let pairs: Vec<_> = names
            .iter()
            .map(|name| {
                [&mut then, &mut otherwise].map(|scope| scope.remove(name).unwrap_or_else(missing))
            })
            .collect();
        self.spend(MERGE_WORK * pairs.iter().flatten().map(Val::weight).sum::<usize>());
        self.scope = names.into_iter().zip(self.merge(condition, drafts, &pairs)?).collect();
        Ok(None)
    }

    pub fn return_in_loop(&self) -> Stop {
        self.error(
            Kind::Unsupported,
            "a `return` cannot leave a loop at run time",
            "put the rest of the loop's body under an `if`",
        )
    }

    /// `then if condition else otherwise`
    pub fn conditional(
        &mut self,
        span: Span,
        condition: &'a Expr,
        then: &'a Expr,
        otherwise: &'a Expr,
    ) -> Outcome<Val<'a>> {
        let val = self.expr(condition)?;
        if let Some(truth) = truth(&val) {
            return self.expr(if truth { then } else { otherwise });
        }
        let condition = self.condition(&val)?;
        let mut drafts = [Draft::default(), Draft::default()];
        let pair = [
            self.within(&mut drafts[0], |front| front.expr(then))?,
            self.within(&mut drafts[1], |front| front.expr(otherwise))?,
        ];
        self.span = span;
        self.merge_value(condition, drafts, pair)
    }

    /// Evaluates a value that is used only where `needed` holds. If that has no effect it is done
    /// unconditionally, which keeps its loads in flight with their neighbours.
    pub fn guarded(
        &mut self,
        needed: &Val<'a>,
        evaluate: impl FnOnce(&mut Self) -> Outcome<Val<'a>>,
    ) -> Outcome<Val<'a>> {
        if truth(needed).is_some() || !self.class(needed)?.ty.is_scalar() {
            return evaluate(self);
        }
        let condition = self.condition(needed)?;
        let mut draft = Draft::default();
        let val = self.within(&mut draft, evaluate)?;
        if draft.ops.iter().any(tutti_ir::Op::has_effect) {
            return self.merge_value(condition, [draft, Draft::default()], [val, Val::Bool(false)]);
        }
        self.splice(draft);
        Ok(val)
    }
}
