//! What a `for` runs over: items known at compile time, a count, or tiles.

use tutti_ir::{Dialect, OpKind, Value};
use tutti_syntax::ast::Expr;
use tutti_syntax::{Kind, Span};

use crate::budget::Budget;
use crate::calculator::Calculator;
use crate::diagnostics::Outcome;
use crate::library::arguments::Arguments;
use crate::sizes::{MAX_EXTENT, Sizes};
use crate::value::Val;

/// A loop with more known iterations stays a loop, unless its body needs them as constants.
pub const UNROLLED: usize = 64;
/// The most iterations that are ever unrolled.
pub const MAX_UNROLLED: usize = 4096;

/// The items of `val`, if they are known and no more than `limit`.
pub fn known_items<'a>(budget: &Budget, val: &Val<'a>, limit: usize) -> Option<Vec<Val<'a>>> {
    match val {
        Val::Tuple(items) => Some(items.clone()),
        Val::Range(range)
            if let [Val::Int(start, _), Val::Int(end, _), Val::Int(step, _)] = **range =>
        {
            let values = std::iter::successors(Some(start), |value| value.checked_add(step));
            let items: Vec<Val> = values
                .take_while(|&value| if step > 0 { value < end } else { value > end })
                .take(limit + 1)
                .map(Val::int)
                .collect();
            budget.spend(items.len());
            (items.len() <= limit).then_some(items)
        }
        _ => None,
    }
}

/// A loop that runs at run time.
pub struct Header {
    pub(super) kind: OpKind,
    pub(super) bounds: Vec<Value>,
    pub(super) span: Span,
}

impl Header {
    pub fn of_range(calc: &mut Calculator, val: &Val, span: Span) -> Outcome<Header> {
        let Val::Range(range) = val else {
            return Err(calc.expected(
                "something to loop over",
                val,
                "loop over `tile(...)`, `range(...)` or a tuple",
            ));
        };
        let bounds = range
            .iter()
            .map(|bound| calc.index_scalar(bound, "a loop bound"))
            .collect::<Outcome<_>>()?;
        Ok(Header { kind: OpKind::For, bounds, span })
    }

    pub fn of_tiles<'a>(
        calc: &mut Calculator<'a>,
        sizes: &mut Sizes,
        budget: &Budget,
        span: Span,
        target: &'a Expr,
        mut arguments: Arguments<'a>,
    ) -> Outcome<Header> {
        let (given, ranges) = (arguments.renamed_keyword("tile_size", "block")?, arguments.rest());
        arguments.finish()?;
        let tile_sizes = match given {
            None | Some(Val::None) => vec![Val::None; ranges.len()],
            Some(Val::Tuple(sizes)) => sizes,
            Some(size) => vec![size; ranges.len()],
        };
        if ranges.is_empty() || tile_sizes.len() != ranges.len() {
            let message =
                "`tile` takes one range for each axis, and as many tile sizes or one for all";
            return Err(calc.error(
                Kind::Type,
                message,
                "write `tile(N)`, `tile(M, N)` or `tile(M, N, tile_size=(1, None))`",
            ));
        }
        budget.allow_axes(ranges.len())?;
        let names = target.bound_names();
        let (mut axes, mut bounds) = (vec![], vec![]);
        for (index, (range, size)) in ranges.iter().zip(&tile_sizes).enumerate() {
            let [begin, length] = if let Val::Shard(parts) = range {
                (**parts).clone()
            } else {
                [Val::int(0), range.clone()]
            };
            bounds.extend([
                calc.index_scalar(&begin, "the start of a range")?,
                calc.index_scalar(&length, "the range of `tile`")?,
            ]);
            let size = (*size != Val::None)
                .then(|| sizes.constant(calc, size, "a tile size"))
                .transpose()?;
            if let Some(size) = size.filter(|size| !(1..=MAX_EXTENT).contains(size)) {
                return Err(calc.error(
                    Kind::Value,
                    format!("a tile size cannot be {size}"),
                    format!("use 1 to {MAX_EXTENT}, or leave it to the tuner"),
                ));
            }
            let name = names.get(index).copied().unwrap_or("tile");
            axes.push(calc.ir.new_axis(name, size.map(|size| size as u32)));
        }
        Ok(Header { kind: OpKind::Tiles(axes), bounds, span })
    }

    pub fn is_over_tiles(&self) -> bool {
        !self.kind.axes().is_empty()
    }

    /// The loop's variable, from the indices that its region takes.
    pub(super) fn variable<'a>(&self, indices: &[Value]) -> Val<'a> {
        let mut tiles: Vec<Val> = self
            .kind
            .axes()
            .iter()
            .zip(indices)
            .map(|(&axis, &begin)| Val::Indices { axis, begin })
            .collect();
        match tiles.len() {
            0 => Val::Number(indices[0]),
            1 => tiles.remove(0),
            _ => Val::Tuple(tiles),
        }
    }
}
