//! Whether each part of a load or a store is both in its tile and in the tensor.

use tutti_ir::Compare;
use tutti_ir::thread::{Pure, Reg, Sign, Ty};

use super::{Access, Vector};
use crate::emit::Emitter;
use crate::layout::Layout;

/// The positions along one dimension that are both in the tile and in the tensor.
#[derive(Clone, Copy)]
struct Window {
    low: Reg,
    high: Reg,
}

impl Emitter<'_> {
    /// Whether the tile is whole and lies within the tensor, gathered indices apart.
    pub fn is_whole(&mut self, access: &Access) -> Reg {
        let mut whole = access.fixed;
        for ((&extent, dim), runs) in
            access.extents.iter().zip(&access.layout.dims).zip(&access.runs)
        {
            let full = self.current(extent).is_whole;
            whole = self.and(whole, full);
            for &(start, length) in runs {
                let (zero, last_start) =
                    (self.i64(0), self.with(Pure::Sub, length, dim.length.into()));
                let (above, below) =
                    (self.is(start, Compare::Ge, zero), self.is(start, Compare::Le, last_start));
                let inside = self.and(above, below);
                whole = self.and(whole, inside);
            }
        }
        whole
    }

    fn window(&mut self, access: &Access, dimension: usize) -> Window {
        let mut window =
            Window { low: self.i32(0), high: self.current(access.extents[dimension]).length };
        let whole = u64::from(access.layout.dims[dimension].length);
        for &(start, length) in &access.runs[dimension] {
            // Further below zero than this nothing is inside either, and the subtractions could wrap.
            let start = self.with(Pure::Max(Sign::Signed), start, whole.wrapping_neg());
            let zero = self.i64(0);
            let [low, high] = [zero, length].map(|edge| {
                let distance = self.sub(edge, start);
                let distance = self.op2(Pure::Max(Sign::Signed), distance, zero);
                let distance = self.with(Pure::Min(Sign::Signed), distance, whole);
                self.resize(distance, Ty::I32)
            });
            window = Window {
                low: self.op2(Pure::Max(Sign::Unsigned), window.low, low),
                high: self.op2(Pure::Min(Sign::Unsigned), window.high, high),
            };
        }
        window
    }

    /// Zero if every vector is aligned, and either all there or not there at all.
    pub fn raggedness(&mut self, access: &Access) -> Reg {
        let Some(dimension) = access.dense else { return access.skew };
        let Window { low, high } = self.window(access, dimension);
        let edges = self.or(low, high);
        let partial = self.with(Pure::And, edges, (access.width - 1).into());
        self.or(access.skew, partial)
    }

    /// Whether `vector` is there, given that the tile is whole.
    pub fn present_in_whole(&mut self, access: &Access, vector: &Vector) -> Reg {
        let unpadded = self.unpadded(access.layout, &vector.slots);
        self.and(vector.gathered, unpadded)
    }

    /// Whether these slots of this thread are an element, rather than padding.
    pub fn unpadded(&mut self, layout: &Layout, slots: &[u32]) -> Reg {
        let all = self.bool(true);
        layout.dims.iter().zip(slots).filter(|(dim, slot)| dim.is_padded(**slot)).fold(
            all,
            |all, (&dim, &slot)| {
                let position = self.position(dim, slot);
                let inside = self.test(position, Compare::Lt, dim.length.into());
                self.and(all, inside)
            },
        )
    }

    /// Whether the element that is `step` into `vector` is there.
    pub fn present(&mut self, access: &Access, vector: &Vector, step: Reg) -> Reg {
        let mut present = self.and(access.fixed, vector.gathered);
        for (dimension, (&dim, &slot)) in access.layout.dims.iter().zip(&vector.slots).enumerate() {
            let (Window { low, high }, first) =
                (self.window(access, dimension), self.position(dim, slot));
            let position =
                if access.dense == Some(dimension) { self.add(first, step) } else { first };
            let (above, below) =
                (self.is(position, Compare::Ge, low), self.is(position, Compare::Lt, high));
            let inside = self.and(above, below);
            present = self.and(present, inside);
        }
        present
    }
}
