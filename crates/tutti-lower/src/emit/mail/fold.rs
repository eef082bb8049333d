//! Putting the ranks' mail in rank order, and folding it.

use tutti_abi::DType;
use tutti_ir::thread::{Reg, Ty};
use tutti_ir::{Binary, Compare, ReduceOp};

use crate::emit::Emitter;

impl Emitter<'_> {
    /// Every rank's words, from this one's and the others'.
    pub(super) fn in_rank_order(&mut self, own: &[Reg], others: &[Vec<Reg>]) -> Vec<Vec<Reg>> {
        let rank = self.own_rank();
        let of = |position: usize| {
            let (below, above) = (
                self.test(rank, Compare::Gt, position as u64),
                self.test(rank, Compare::Lt, position as u64),
            );
            let words =
                others.get(position).map_or(own.to_vec(), |other| self.choose(below, other, own));
            position
                .checked_sub(1)
                .map_or(words.clone(), |earlier| self.choose(above, &others[earlier], &words))
        };
        (0..=others.len()).map(of).collect()
    }

    pub(super) fn fold_ranks(
        &mut self,
        fold: ReduceOp,
        dtype: DType,
        ranks: &[Vec<Reg>],
    ) -> Vec<Reg> {
        let wide = dtype.computed();
        let op = match (fold, dtype) {
            (ReduceOp::Sum | ReduceOp::Max, DType::Bool) => Binary::Or,
            (_, DType::Bool) => Binary::And,
            (ReduceOp::Sum | ReduceOp::Avg, _) => Binary::Add,
            (ReduceOp::Prod, _) => Binary::Mul,
            (ReduceOp::Max, _) => Binary::Max,
            (ReduceOp::Min, _) => Binary::Min,
        };
        let mut totals = self.convert(&ranks[0], dtype, wide);
        for rank in &ranks[1..] {
            totals = self
                .convert(rank, dtype, wide)
                .into_iter()
                .zip(totals)
                .map(|(term, total)| self.binary(op, wide, total, term))
                .collect();
        }
        let world = self.i32(self.kernel.world);
        let world = self.convert(&[world], DType::U32, wide)[0];
        for total in &mut totals {
            if fold == ReduceOp::Avg {
                *total = self.binary(
                    if wide.is_float() { Binary::Div } else { Binary::FloorDiv },
                    wide,
                    *total,
                    world,
                );
            }
            // One NaN for all, so that ranks and protocols agree to the bit. Narrowing does the same.
            if wide == dtype && dtype.is_float() {
                let (is_nan, nan) = (
                    self.is(*total, Compare::Ne, *total),
                    self.constant(Ty::of(dtype), dtype.wrap(-1) >> 1),
                );
                *total = self.select(is_nan, nan, *total);
            }
        }
        self.convert(&totals, wide, dtype)
    }
}
