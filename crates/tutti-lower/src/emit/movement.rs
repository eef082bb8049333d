//! Changing a tile's layout: by renaming registers where that is enough, else through shared memory.

use std::collections::HashMap;

use tutti_ir::Compare;
use tutti_ir::thread::{Effect, Memory, Pure, Reg, Ty};

use super::{Emitter, Tile};
use crate::layout::Layout;

/// The most shared memory that a move uses. A larger tile goes in several rounds.
pub const ROUND_BYTES: u32 = 32 << 10;

/// The row-major index of the element in `slots` of `thread`, unless that is padding.
fn flat_index(layout: &Layout, thread: u32, slots: &[u32]) -> Option<u32> {
    layout.dims.iter().zip(slots).try_fold(0, |index, (dim, &slot)| {
        let position = dim.position(thread, slot);
        (position < dim.length).then_some(index * dim.length + position)
    })
}

/// For each register of `to`, the one of `from` that holds its element in every thread.
fn renaming(from: &Layout, to: &Layout, threads: u32) -> Option<Vec<usize>> {
    let registers = |layout: &Layout| 0..layout.elements() as usize;
    let of_first: HashMap<_, _> = registers(from)
        .map(|register| (flat_index(from, 0, &from.slots(register)), register))
        .collect();
    let source = |register| {
        let slots = to.slots(register);
        let source = *of_first.get(&flat_index(to, 0, &slots))?;
        let source_slots = from.slots(source);
        let agrees = |thread| {
            flat_index(to, thread, &slots)
                .is_none_or(|index| flat_index(from, thread, &source_slots) == Some(index))
        };
        (0..threads).all(agrees).then_some(source)
    };
    registers(to).map(source).collect()
}

impl Emitter<'_> {
    /// The same elements, in row-major order, under `to`.
    pub(super) fn relayout(&mut self, tile: Tile, to: &Layout) -> Vec<Reg> {
        if tile.layout.is_like(to) {
            return tile.regs;
        }
        let known = self.renamings.entry((tile.layout.clone(), to.clone()));
        match known.or_insert_with(|| renaming(&tile.layout, to, self.layouts.threads)) {
            Some(sources) => sources.iter().map(|&source| tile.regs[source]).collect(),
            None => self.through_shared(&tile, to),
        }
    }

    fn through_shared(&mut self, tile: &Tile, to: &Layout) -> Vec<Reg> {
        let ty = self.ty(tile.regs[0]);
        let stored = if ty == Ty::I1 { Ty::I8 } else { ty };
        let bytes = stored.bits() / 8;
        let total = to.dims.iter().map(|dim| dim.length).product::<u32>() * bytes;
        self.shared_bytes = self.shared_bytes.max(total.min(ROUND_BYTES));
        let zero = self.constant(stored, 0);
        let mut regs = vec![zero; to.elements() as usize];
        for start in (0..total).step_by(ROUND_BYTES as usize) {
            // Whether a register's element is in this round, and where.
            let place = |emitter: &mut Self, layout: &Layout, register| {
                let slots = layout.slots(register);
                let mut offset = emitter.i32(0);
                for (&dim, &slot) in layout.dims.iter().zip(&slots) {
                    let (above, position) = (
                        emitter.with(Pure::Mul, offset, dim.length.into()),
                        emitter.position(dim, slot),
                    );
                    offset = emitter.add(above, position);
                }
                let offset = emitter.with(Pure::Mul, offset, bytes.into());
                let offset = emitter.with(Pure::Sub, offset, start.into());
                let in_round = if total > ROUND_BYTES {
                    emitter.test(offset, Compare::Lt, ROUND_BYTES.into())
                } else {
                    emitter.bool(true)
                };
                let unpadded = emitter.unpadded(layout, &slots);
                (emitter.and(in_round, unpadded), offset)
            };
            self.effect(Effect::BlockBarrier, &[]);
            let first_copy = self.is_first_copy(tile.layout.spare_bits(self.layouts.threads));
            self.when(first_copy, |emitter| {
                for (register, &reg) in tile.regs.iter().enumerate() {
                    let ((here, offset), value) =
                        (place(emitter, &tile.layout, register), emitter.resize(reg, stored));
                    emitter.when(here, |emitter| emitter.store(Memory::Shared, offset, 0, value));
                }
            });
            self.effect(Effect::BlockBarrier, &[]);
            for (register, reg) in regs.iter_mut().enumerate() {
                let ((here, offset), origin) = (place(self, to, register), self.i32(0));
                let offset = self.select(here, offset, origin);
                let value = self.load(Memory::Shared, offset, 0, stored);
                *reg = self.select(here, value, *reg);
            }
        }
        regs.into_iter().map(|reg| self.resize(reg, ty)).collect()
    }

    /// Whether this thread is the first of those whose numbers differ only in `bits`.
    pub fn is_first_copy(&mut self, bits: u32) -> Reg {
        let thread = self.thread();
        let copy = self.with(Pure::And, thread, bits.into());
        self.test(copy, Compare::Eq, 0)
    }
}
