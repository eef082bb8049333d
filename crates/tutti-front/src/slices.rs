//! The length of a slice, which must be known even where its ends are not.

use std::collections::BTreeMap;

use tutti_ir::{Binary, Extent, OpKind, Value};
use tutti_syntax::Kind;

use crate::builder::{Front, Outcome};
use crate::value::Val;

impl<'a> Front<'a> {
    /// Its length, and its first index.
    pub fn slice(&mut self, start: &Val<'a>, end: &Val<'a>) -> Outcome<(Extent, Value)> {
        let bounds = [
            self.index_scalar(start, "a slice's start")?,
            self.index_scalar(end, "a slice's end")?,
        ];
        let mut terms = BTreeMap::new();
        self.add_terms(bounds[0], -1, &mut terms, 0);
        self.add_terms(bounds[1], 1, &mut terms, 0);
        let mut length = terms.remove(&None).unwrap_or(0);
        for (value, factor) in terms.into_iter().filter(|(_, factor)| *factor != 0) {
            let size = value.and_then(|value| self.size(&Val::Number(value))).ok_or_else(|| {
                let help = "write it as `start:start + 64`, or loop over the range with `tile`";
                self.error(
                    Kind::Shape,
                    "the length of this slice is not known at compile time",
                    help,
                )
            })?;
            length = length.wrapping_add(
                factor.wrapping_mul(self.constant_integer(&size.into(), "a slice's length")?),
            );
        }
        Ok((self.fixed_extent(length)?, bounds[0]))
    }

    /// Adds `factor * value` to a sum of multiples of values, in which `None` stands for 1.
    fn add_terms(
        &self,
        value: Value,
        factor: i128,
        terms: &mut BTreeMap<Option<Value>, i128>,
        depth: u32,
    ) {
        self.spend(2);
        let mut add = |value, factor| self.add_terms(value, factor, terms, depth + 1);
        match self
            .origins
            .get(&value)
            .filter(|_| depth < 12)
            .map(|(kind, operands)| (kind, &operands[..]))
        {
            Some((OpKind::Binary(op @ (Binary::Add | Binary::Sub)), &[a, b])) => {
                add(a, factor);
                add(b, if *op == Binary::Add { factor } else { factor.wrapping_neg() });
            }
            Some((OpKind::Binary(Binary::Mul), &[a, b])) if let Some(b) = self.known_integer(b) => {
                add(a, factor.wrapping_mul(b))
            }
            Some((OpKind::Binary(Binary::Mul), &[a, b])) if let Some(a) = self.known_integer(a) => {
                add(b, factor.wrapping_mul(a))
            }
            // Offsets computed in a narrower integer type are taken not to wrap.
            Some((OpKind::Convert, &[a])) if self.kernel.ty(a).dtype.is_integer() => add(a, factor),
            _ => {
                let (key, amount) = self
                    .known_integer(value)
                    .map_or((Some(value), factor), |known| (None, factor.wrapping_mul(known)));
                let term = terms.entry(key).or_default();
                *term = term.wrapping_add(amount);
            }
        }
    }
}
