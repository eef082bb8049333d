//! A kernel's run-time assertions, and the formulas by which the runtime judges them before a launch.

use serde::{Deserialize, Serialize};

use crate::{Binary, Compare, DType, Number, Signature, Unary, elementwise};

/// An `assert` that compile time could not settle.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assertion {
    pub line: u32,
    pub message: String,
    /// What a call must meet. Without it, only the running kernel can tell.
    pub precondition: Option<Formula>,
}

/// One step of a [`Formula`]. Its operands are the positions of earlier terms.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Term {
    /// These bits, as a whole number.
    Bits(Number),
    /// The launch word of the signature's scalar with this index.
    Scalar(u32),
    Rank,
    Unary(Unary, u8),
    Binary(Binary, u8, u8),
    Compare(Compare, u8, u8),
    Convert(u8),
    Bitcast(u8),
    /// `(condition, if true, if false)`
    Select(u8, u8, u8),
}

/// Arithmetic on a call's scalars, as the kernel would do it. The last term is the result.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Formula(Vec<(DType, Term)>);

impl Formula {
    pub const MAX_TERMS: usize = 1 << u8::BITS;

    /// Adds a term with a result of `dtype`, and gives its position if there was room.
    pub fn push(&mut self, dtype: DType, term: Term) -> Option<u8> {
        let position = self.0.len().try_into().ok()?;
        self.0.push((dtype, term));
        Some(position)
    }

    /// The indices of the scalars that it reads.
    fn scalars(&self) -> impl Iterator<Item = usize> {
        self.0.iter().filter_map(|(_, term)| match term {
            Term::Scalar(index) => Some(*index as usize),
            _ => None,
        })
    }

    /// The bits of the result, or `None` if the formula is malformed. It does not allocate.
    fn evaluate(&self, words: &[u64], rank: u32) -> Option<u64> {
        let mut values = [0; Self::MAX_TERMS];
        for (position, &(dtype, term)) in self.0.iter().enumerate() {
            let bits = |operand: u8| values[usize::from(operand)];
            let from = |operand: u8| Some(self.0[..position].get(usize::from(operand))?.0);
            let of = |dtype, operand| (from(operand)? == dtype).then(|| bits(operand));
            let value = match term {
                Term::Bits(number) => number.to_word(DType::U64)?,
                Term::Scalar(index) => *words.get(index as usize)?,
                Term::Rank => rank.into(),
                Term::Unary(op, _)
                    if !dtype.is_float() && !matches!(op, Unary::Neg | Unary::Not | Unary::Abs) =>
                {
                    return None;
                }
                Term::Unary(op, a) => elementwise::unary(op, dtype, of(dtype, a)?),
                Term::Binary(op, a, b) => {
                    elementwise::binary(op, dtype, of(dtype, a)?, of(dtype, b)?)
                }
                Term::Compare(op, a, b) => {
                    elementwise::compare(op, from(a)?, bits(a), of(from(a)?, b)?)
                }
                Term::Convert(a) => elementwise::convert(from(a)?, dtype, bits(a)),
                Term::Bitcast(a) => bits(a),
                Term::Select(condition, a, b) => bits(if bits(condition) != 0 { a } else { b }),
            };
            *values.get_mut(position)? = dtype.wrap(value.into());
        }
        Some(values[self.0.len().checked_sub(1)?])
    }
}

impl Signature {
    /// The first assertion that refuses these launch words on `rank`. One that reads only what ranks
    /// agree on is judged for them all, so that none launches alone.
    #[inline]
    pub fn refusal(&self, words: &[u64], rank: u32, world: u32) -> Option<&Assertion> {
        let fails = |formula: &Formula| {
            let agreed = |index: usize| self.scalars.get(index).is_some_and(|scalar| scalar.agreed);
            let shared = formula.0.iter().any(|(_, term)| *term == Term::Rank)
                && formula.scalars().all(agreed);
            let mut ranks = if shared { 0..world } else { rank..rank + 1 };
            ranks.any(|rank| formula.evaluate(words, rank) != Some(1))
        };
        self.assertions.iter().find(|assertion| assertion.precondition.as_ref().is_some_and(fails))
    }

    /// Whether no assertion refuses a call in which every rank passes these launch words.
    pub fn admits(&self, words: &[u64], world: u32) -> bool {
        (0..world).all(|rank| self.refusal(words, rank, world).is_none())
    }

    /// The scalars that `assertion` reads, each as in `N=5`.
    pub fn show_read(&self, assertion: &Assertion, words: &[u64]) -> Vec<String> {
        let read: Vec<usize> = assertion.precondition.iter().flat_map(Formula::scalars).collect();
        let all = self.scalars.iter().zip(words).enumerate();
        all.filter(|(index, _)| read.contains(index))
            .map(|(_, (scalar, &word))| scalar.show(word))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_malformed_formula_has_no_value() {
        let one = (DType::I64, Term::Bits(Number::Int(1)));
        for terms in [
            vec![],
            vec![(DType::Bool, Term::Scalar(0))],
            vec![(DType::I64, Term::Convert(0))],
            vec![one, (DType::I64, Term::Unary(Unary::Sqrt, 0))],
            vec![one, (DType::F8E4M3, Term::Binary(Binary::Add, 0, 0))],
            vec![one; Formula::MAX_TERMS + 1],
        ] {
            assert_eq!(Formula(terms.clone()).evaluate(&[], 0), None, "{terms:?}");
        }
        assert_eq!(Formula(vec![one; Formula::MAX_TERMS]).evaluate(&[], 0), Some(1));
    }
}
