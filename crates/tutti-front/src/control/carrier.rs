//! Handing a value on from one region to another.

use tutti_ir::Value;

use crate::calculator::{Calculator, Class};
use crate::diagnostics::Outcome;
use crate::value::Val;

/// How a value that differs between paths is handed on.
#[derive(Clone, PartialEq)]
pub enum Carrier<'a> {
    /// It does not differ.
    Same(Val<'a>),
    Numeric(Class),
    Tuple(Vec<Carrier<'a>>),
}

impl<'a> Carrier<'a> {
    /// A carrier for `val` that lets its numbers change.
    pub fn varying(calc: &Calculator<'a>, val: &Val<'a>) -> Carrier<'a> {
        match val {
            Val::Tuple(items) => {
                Carrier::Tuple(items.iter().map(|item| Self::varying(calc, item)).collect())
            }
            _ => calc.class(val).map_or_else(|_| Carrier::Same(val.clone()), Carrier::Numeric),
        }
    }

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

    /// A carrier for all that this one holds and for `val`, if there is one.
    pub fn widen(&self, calc: &Calculator, val: &Val<'a>) -> Option<Self> {
        match (self, val) {
            // A number that is `world` on only one path is still a constant, but no longer `world`.
            (Carrier::Same(Val::Int(a, _)), Val::Int(b, _))
                if a == b && *self != Carrier::Same(val.clone()) =>
            {
                Some(Carrier::Same(Val::int(*a)))
            }
            // Equal floats may still be zeros of opposite signs.
            (Carrier::Same(same), _)
                if same == val && same.text() == val.text() && !matches!(val, Val::Tuple(_)) =>
            {
                Some(self.clone())
            }
            (Carrier::Same(Val::Tuple(items)), _) => {
                Carrier::Tuple(items.iter().cloned().map(Carrier::Same).collect()).widen(calc, val)
            }
            (Carrier::Same(same), _) => Carrier::Numeric(calc.class(same).ok()?).widen(calc, val),
            (Carrier::Numeric(class), _) => {
                calc.join(class, &calc.class(val).ok()?).ok().map(Carrier::Numeric)
            }
            (Carrier::Tuple(carriers), Val::Tuple(items)) if carriers.len() == items.len() => {
                carriers
                    .iter()
                    .zip(items)
                    .map(|(carrier, item)| carrier.widen(calc, item))
                    .collect::<Option<_>>()
                    .map(Carrier::Tuple)
            }
            (Carrier::Tuple(_), _) => None,
        }
    }

    /// Appends the IR values by which it hands on `val`.
    pub fn hand_on(
        &self,
        calc: &mut Calculator,
        val: &Val,
        values: &mut Vec<Value>,
    ) -> Outcome<()> {
        match (self, val) {
            (Carrier::Numeric(class), _) => {
                calc.lint_wrapping(val, class.ty.dtype);
                values.push(calc.coerce(val, &class.ty)?)
            }
            (Carrier::Tuple(carriers), Val::Tuple(items)) => {
                carriers
                    .iter()
                    .zip(items)
                    .try_for_each(|(carrier, item)| carrier.hand_on(calc, item, values))?;
            }
            _ => {}
        }
        Ok(())
    }
}
