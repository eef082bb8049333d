//! How elements get from one layout to another without passing through memory.

use strum::{Display, EnumString};

use super::dim::{Digit, Dim, Unit};
use super::shape::Layout;

/// The ways to convert a layout short of shared memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Via {
    /// Each thread already holds what it needs, and renames or selects its registers.
    Registers,
    /// Each warp already holds what it needs.
    Shuffles,
}

/// A field of a register's or a thread's number, by its stride.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    Register(u32),
    Thread(u32),
}

/// One digit of an element's index, and where it stands before and after.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Move {
    pub from: Field,
    /// `None` if it is zero for every element that is no padding.
    pub to: Option<Field>,
    pub radix: u32,
}

/// A thread finds the source of each of its registers by putting every `to` field into its `from`
/// field. The source thread's other bits are its own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Conversion {
    pub moves: Vec<Move>,
}

impl Conversion {
    /// Between two layouts of the same elements in row-major order, if their digits can be cut alike.
    pub fn between(from: &Layout, to: &Layout) -> Option<Conversion> {
        let (from, to) = match from.reshaped(&to.lengths()) {
            Some(from) => (from, to.clone()),
            None => (from.clone(), to.reshaped(&from.lengths())?),
        };
        let (mut moves, mut strides) = (vec![], [1, 1]);
        for (from, to) in from.dims.iter().zip(&to.dims).rev() {
            pair_up(fields(from, &mut strides[0])?, fields(to, &mut strides[1])?, &mut moves)?;
        }
        Some(Conversion { moves })
    }

    /// The bits in which a source thread's number may differ from that of the thread it serves.
    pub fn crossed_bits(&self) -> u32 {
        let bits = |moved: &Move| match moved.from {
            Field::Thread(stride) if moved.to != Some(moved.from) => (moved.radix - 1) * stride,
            Field::Thread(_) | Field::Register(_) => 0,
        };
        self.moves.iter().fold(0, |crossed, moved| crossed | bits(moved))
    }

    /// The least that it takes on a target with warps of this size.
    pub fn via(&self, warp: u32) -> Option<Via> {
        match self.crossed_bits() {
            0 => Some(Via::Registers),
            bits => (bits < warp).then_some(Via::Shuffles),
        }
    }

    /// Among how many source registers a thread selects, by its own number, for each of its results.
    pub fn candidates(&self) -> u32 {
        let selects = |moved: &&Move| {
            matches!((moved.from, moved.to), (Field::Register(_), Some(Field::Thread(_))))
        };
        self.moves.iter().filter(selects).map(|moved| moved.radix).product()
    }
}

/// The digits of `dim`, most significant first. `stride` is that of its lowest register digit.
fn fields(dim: &Dim, stride: &mut u32) -> Option<Vec<(Field, u32)>> {
    let field = |&Digit { unit, radix }: &Digit| match unit {
        Unit::Thread(own) => Some((Field::Thread(own), radix)),
        Unit::Vector | Unit::Register => {
            Some((Field::Register(std::mem::replace(stride, *stride * radix)), radix))
        }
        Unit::Offset(_) => None,
    };
    let mut fields: Vec<(Field, u32)> = vec![];
    for (field, radix) in dim.digits().iter().map(field).collect::<Option<Vec<_>>>()? {
        match (fields.last_mut(), field) {
            (Some((Field::Register(_), lower)), Field::Register(_)) => *lower *= radix,
            _ => fields.push((field, radix)),
        }
    }
    fields.reverse();
    Some(fields)
}

/// Cuts the digits of one dimension so that both sides have the same radices.
fn pair_up(
    mut from: Vec<(Field, u32)>,
    mut to: Vec<(Field, u32)>,
    moves: &mut Vec<Move>,
) -> Option<()> {
    while let Some(&(source, radix)) = from.last() {
        let Some(&(target, other)) = to.last() else {
            moves.push(Move { from: source, to: None, radix });
            from.pop();
            continue;
        };
        // Where both are highest digits, the rest of the longer one counts only padding.
        let highest = from.len() == 1 && to.len() == 1;
        let common = match (source, target) {
            (Field::Thread(_), Field::Register(_)) if highest => radix,
            (Field::Register(_), Field::Thread(_)) if highest => other,
            _ => radix.min(other),
        };
        moves.push(Move { from: source, to: Some(target), radix: common });
        for side in [&mut from, &mut to] {
            cut(side, common)?;
        }
    }
    Some(())
}

/// Takes the lowest `radix` values off the last of `fields`.
fn cut(fields: &mut Vec<(Field, u32)>, radix: u32) -> Option<()> {
    let (field, own) = fields.pop()?;
    let rest = match field {
        Field::Register(stride) => {
            (own.is_multiple_of(radix) || fields.is_empty()).then_some(Field::Register(stride * radix))
        }
        Field::Thread(stride) => own.is_multiple_of(radix).then_some(Field::Thread(stride * radix)),
    }?;
    fields.extend((own > radix).then_some((rest, own.div_ceil(radix))));
    Some(())
}
