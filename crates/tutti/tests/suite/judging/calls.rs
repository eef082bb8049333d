//! Goes through all calls of a kernel: every combination of its sizes, scalars and data.
//!
//! An input gets a value only when a call first looks at it, so calls that differ in inputs which
//! they never look at are tried once.

use std::fmt::{self, Display, Formatter};
use std::ops::RangeInclusive;

use super::tree::Name;

/// What is tried.
pub struct Ranges {
    pub worlds: &'static [usize],
    /// Each is a list of tile sizes, which a kernel's tuned axes take in turn.
    pub tilings: &'static [&'static [i64]],
    pub sizes: RangeInclusive<i64>,
    pub scalars: RangeInclusive<i64>,
    pub agreed_data: RangeInclusive<i64>,
    /// For each rank separately.
    pub own_data: RangeInclusive<i64>,
}

impl Ranges {
    /// Enough for the generator's constants.
    pub const USUAL: Ranges = Ranges {
        worlds: &[2, 3],
        tilings: &[&[1], &[2, 3, 4], &[4, 2, 3]],
        sizes: 0..=8,
        scalars: -3..=9,
        agreed_data: -1..=3,
        own_data: 0..=2,
    };

    /// For testing that claim.
    pub const WIDE: Ranges = Ranges {
        tilings: &[&[1], &[2, 3, 4], &[4, 2, 3], &[3, 1], &[5, 16]],
        sizes: 0..=11,
        scalars: -7..=13,
        agreed_data: -2..=5,
        own_data: 0..=3,
        ..Ranges::USUAL
    };

    fn of(&self, name: Name) -> RangeInclusive<i64> {
        match name {
            Name::N | Name::M => self.sizes.clone(),
            Name::A | Name::B => self.scalars.clone(),
            Name::P | Name::Q => 0..=1,
            Name::Agreed => self.agreed_data.clone(),
            Name::Own => self.own_data.clone(),
            _ => panic!("`{name}` is used outside its loop"),
        }
    }
}

#[derive(Clone)]
struct Choice {
    name: Name,
    /// For a rank's own data.
    rank: Option<usize>,
    value: i64,
}

/// The inputs that have been looked at, in that order.
#[derive(Clone, Default)]
pub struct Call(Vec<Choice>);

impl Call {
    pub fn value(&mut self, ranges: &Ranges, name: Name, rank: usize) -> i64 {
        let rank = (name == Name::Own).then_some(rank);
        for choice in &self.0 {
            if choice.name == name && choice.rank == rank {
                return choice.value;
            }
        }
        let value = *ranges.of(name).start();
        self.0.push(Choice { name, rank, value });
        value
    }

    /// Moves on to the next call, if there is one.
    pub fn advance(&mut self, ranges: &Ranges) -> bool {
        while let Some(last) = self.0.pop() {
            if last.value < *ranges.of(last.name).end() {
                self.0.push(Choice { value: last.value + 1, ..last });
                return true;
            }
        }
        false
    }
}

impl Display for Call {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let text = |Choice { name, rank, value }: &Choice| match rank {
            Some(rank) => format!("{name}={value} on rank {rank}"),
            None => format!("{name}={value}"),
        };
        write!(f, "({})", self.0.iter().map(text).collect::<Vec<_>>().join(", "))
    }
}
