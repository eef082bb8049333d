//! Random conditions and shifts. Their constants are small, so that the judge's ranges reach both
//! sides of each.

use super::generator::Generator;
use super::tree::{Expr, N, Name, Operator, RANK, WORLD};

/// What an expression may depend on. Each includes the one before.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Sight {
    /// Sizes and scalars, so that it can be asserted.
    Call,
    /// Loop indices and agreed data, so that it can steer a barrier.
    AllRanks,
    /// `rank`, and a rank's own data.
    OneRank,
}

const COMPARISONS: [Operator; 6] = [
    Operator::Less,
    Operator::AtMost,
    Operator::Equal,
    Operator::Unequal,
    Operator::AtLeast,
    Operator::Greater,
];

impl Generator {
    pub fn condition(&mut self, sight: Sight) -> Expr {
        let first = self.comparison(sight);
        match self.random.u8(..10) {
            0 => first.with(Operator::And, self.comparison(sight)),
            1 | 2 => first.with(Operator::Or, self.comparison(sight)),
            _ => first,
        }
    }

    fn comparison(&mut self, sight: Sight) -> Expr {
        let operator = self.pick(&COMPARISONS);
        let special = match self.random.u8(..12) {
            0..3 => self.input(&[Name::P, Name::Q]),
            3..6 if sight >= Sight::AllRanks => {
                self.input(&[Name::Agreed]).map(|data| data.with(operator, self.random.i64(0..3)))
            }
            6..10 if sight == Sight::OneRank => self
                .input(&[Name::Own])
                .map(|data| data.with(Operator::Greater, self.random.i64(0..2))),
            _ => None,
        };
        if let Some(condition) = special {
            return if self.chance(30) { negated(&condition) } else { condition };
        }
        let (left, right) = (self.number(sight), self.number(sight));
        match self.random.u8(..8) {
            0 | 1 => {
                let divisor = self.pick(&[2.into(), 2.into(), 3.into(), WORLD]);
                let operator = self.pick(&[Operator::Equal, Operator::Unequal]);
                (left % divisor).with(operator, self.random.i64(0..2))
            }
            2..5 if left != right => left.with(operator, right),
            _ if left == RANK => left.with(operator, self.pick(&[0.into(), 1.into(), WORLD - 1])),
            5 => left.with(operator, WORLD),
            _ => left.with(operator, self.random.i64(1..4)),
        }
    }

    fn number(&mut self, sight: Sight) -> Expr {
        let number = match self.random.u8(..10) {
            0..2 if sight == Sight::OneRank => Some(RANK),
            2..4 if sight >= Sight::AllRanks => {
                self.random.choice(&self.indices).map(|&index| index.into())
            }
            9 => None,
            _ => self.input(&[Name::A, Name::B, Name::M]),
        };
        number.unwrap_or(N)
    }

    /// Something to add to an index.
    pub fn shift(&mut self) -> Expr {
        let shift = match self.random.u8(..10) {
            0..4 => self.scalar(),
            4 => Some(self.pick(&[N - 1, N - 2, N / 2, RANK])),
            5 => self.input(&[Name::Agreed, Name::Own]).map(|data| data % 2),
            _ => None,
        };
        shift.unwrap_or_else(|| self.pick(&[1, 1, -1, 2, -2, 3]).into())
    }
}

/// The opposite, spelt differently where it can be.
pub fn negated(condition: &Expr) -> Expr {
    let Expr::Binary(operator, sides) = condition else {
        return match condition {
            Expr::Not(inner) => (**inner).clone(),
            _ => Expr::Not(Box::new(condition.clone())),
        };
    };
    let opposite = match operator {
        Operator::And => return negated(&sides.0).with(Operator::Or, negated(&sides.1)),
        Operator::Less => Operator::AtLeast,
        Operator::AtMost => Operator::Greater,
        Operator::Equal => Operator::Unequal,
        Operator::Unequal => Operator::Equal,
        Operator::AtLeast => Operator::Less,
        Operator::Greater => Operator::AtMost,
        _ => return Expr::Not(Box::new(condition.clone())),
    };
    Expr::Binary(opposite, sides.clone())
}

/// A condition that also holds in some cases in which `condition` does not.
pub fn nearly(condition: &Expr) -> Expr {
    let Expr::Binary(operator, sides) = condition else {
        return condition.clone().with(Operator::Or, N.equals(3));
    };
    let (left, right) = (**sides).clone();
    match operator {
        Operator::And => left,
        Operator::Or => left.with(Operator::Or, nearly(&right)),
        Operator::Less | Operator::Equal => left.with(Operator::AtMost, right),
        Operator::Greater | Operator::Unequal => left.with(Operator::AtLeast, right),
        Operator::AtMost => left.with(*operator, right + 1),
        _ => left.with(*operator, right - 1),
    }
}
