//! Reductions within a tile: over a thread's registers, then by shuffles, then through shared memory.

use tutti_abi::DType;
use tutti_ir::thread::{Effect, Memory, Pure, Reg, Ty};
use tutti_ir::{Binary, Compare, Op, OpKind};

use super::movement::ROUND_BYTES;
use super::{Emitter, Tile};
use crate::layout::{Dim, Layout};

/// `layout` with length 1 in `dimension`.
fn collapsed(layout: &Layout, dimension: usize) -> Layout {
    let mut layout = layout.clone();
    layout.dims[dimension] = Dim::UNIT;
    layout
}

impl Emitter<'_> {
    pub fn reduce(&mut self, op: &Op, binary: Binary, dimension: usize) -> Vec<Reg> {
        let (ty, layout) = (self.kernel.ty(op.operands[0]), self.layouts.of(op.operands[0]));
        let (dim, current) = (layout.dims[dimension], self.current(ty.shape[dimension]));
        let identity = self.constant(Ty::of(ty.dtype), binary.identity(ty.dtype));
        let mut partial = self.along(op, dimension, binary, ty.dtype, |emitter, slot, reg| {
            if emitter.known(current.is_whole) == Some(1) && !dim.is_padded(slot) {
                return reg;
            }
            let position = emitter.position(dim, slot);
            let exists = emitter.is(position, Compare::Lt, current.length);
            emitter.select(exists, reg, identity)
        });
        // A loop that only accumulates the result combines its threads once, at its end.
        if !self.deferred.contains(&op.results[0]) {
            partial.regs = self.across_threads(binary, ty.dtype, &partial.regs, dim);
        }
        self.relayout(partial, self.layouts.of(op.results[0]))
    }

    /// The dimension over which the threads' parts of `reduction` can be combined after its loop,
    /// if they reach the variables of `carried` without moving.
    pub fn deferrable(&self, reduction: &Op, carried: &Layout) -> Option<Dim> {
        let OpKind::Reduce(_, dimension) = reduction.kind else { return None };
        let layout = self.layouts.of(reduction.operands[0]);
        let kept = collapsed(layout, dimension as usize);
        (kept.is_like(carried) && kept.is_like(self.layouts.of(reduction.results[0])))
            .then_some(layout.dims[dimension as usize])
    }

    pub fn pick(&mut self, op: &Op, dimension: usize) -> Vec<Reg> {
        let (ty, dim) =
            (Ty::of(self.dtype(op.results[0])), self.layouts.of(op.operands[0]).dims[dimension]);
        let (bits, index) = (Ty::int(ty.bits()), self.scalar(op.operands[1]));
        if dimension == 0 && dim.lanes == 1 && self.known(index).is_none() {
            return self.pick_row(op, index);
        }
        let (zero, inside) =
            (self.constant(bits, 0), self.test(index, Compare::Lt, dim.length.into()));
        let index = self.resize(index, Ty::I32);
        let mut picked = self.along(op, dimension, Binary::Or, DType::U64, |emitter, slot, reg| {
            let position = emitter.position(dim, slot);
            let (here, value) =
                (emitter.is(position, Compare::Eq, index), emitter.bitcast(reg, bits));
            let here = emitter.and(here, inside);
            emitter.select(here, value, zero)
        });
        picked.regs = self
            .across_threads(Binary::Or, DType::U64, &picked.regs, dim)
            .into_iter()
            .map(|reg| self.bitcast(reg, ty))
            .collect();
        self.relayout(picked, self.layouts.of(op.results[0]))
    }

    /// Picks among rows that each thread holds all of, a word and not an element at a time.
    fn pick_row(&mut self, op: &Op, index: Reg) -> Vec<Reg> {
        let (dtype, layout) = (self.dtype(op.results[0]), self.layouts.of(op.operands[0]));
        let (regs, kept) = (self.operand(op.operands[0], layout), collapsed(layout, 0));
        let count = kept.elements() as usize;
        let mut picked = vec![self.i32(0); (count * dtype.bytes() as usize).div_ceil(4)];
        for (slot, row) in (0..layout.dims[0].length).zip(regs.chunks(count)) {
            let (here, words) = (self.test(index, Compare::Eq, slot.into()), self.pack(row, dtype));
            picked = self.choose(here, &words, &picked);
        }
        let regs = self.unpack(&picked, dtype, count);
        self.relayout(Tile { layout: kept, regs }, self.layouts.of(op.results[0]))
    }

    /// Combines, in order, what `term` makes of each slot that this thread holds along `dimension`.
    fn along(
        &mut self,
        op: &Op,
        dimension: usize,
        binary: Binary,
        dtype: DType,
        term: impl Fn(&mut Self, u32, Reg) -> Reg,
    ) -> Tile {
        let layout = self.layouts.of(op.operands[0]);
        let (regs, kept) = (self.operand(op.operands[0], layout), collapsed(layout, dimension));
        let line = |register| {
            let (mut slots, mut total) = (kept.slots(register), None);
            for slot in 0..layout.dims[dimension].held() {
                slots[dimension] = slot;
                let term = term(self, slot, regs[layout.register(&slots)]);
                total = Some(total.map_or(term, |total| self.binary(binary, dtype, total, term)));
            }
            total
        };
        Tile { regs: (0..kept.elements() as usize).filter_map(line).collect(), layout: kept }
    }

    /// Combines the threads along `dim`. Each of them ends with the same bits.
    pub fn across_threads(
        &mut self,
        binary: Binary,
        dtype: DType,
        regs: &[Reg],
        dim: Dim,
    ) -> Vec<Reg> {
        let (in_wave, mut regs) = (dim.bits() & (self.target.warp - 1), regs.to_vec());
        for bit in (0..32).map(|shift| 1 << shift).filter(|bit| in_wave & bit != 0) {
            for reg in &mut regs {
                let other = self.shuffle(*reg, bit);
                *reg = self.binary(binary, dtype, *reg, other);
            }
        }
        let waves = dim.bits() & !in_wave;
        if waves == 0 {
            return regs;
        }
        let (ty, threads, thread) = (self.ty(regs[0]), self.layouts.threads, self.thread());
        let stored = if ty == Ty::I1 { Ty::I8 } else { ty };
        // Threads that differ only in the shuffled bits hold the same, so those bits are squeezed out.
        let below = in_wave.wrapping_sub(1) & !in_wave;
        let (low, high) = (
            self.with(Pure::And, thread, below.into()),
            self.with(Pure::And, thread, (!(below | in_wave)).into()),
        );
        let high = self.with(
            Pure::Shr(tutti_ir::thread::Sign::Unsigned),
            high,
            in_wave.count_ones().into(),
        );
        let (place, bytes, waves) =
            (self.or(low, high), stored.bits() / 8, waves >> in_wave.count_ones());
        let line = self.with(Pure::And, place, (!waves).into());
        let [place, line] = [place, line].map(|index| self.with(Pure::Mul, index, bytes.into()));
        let (row_bytes, writes) =
            ((threads >> in_wave.count_ones()) * bytes, self.is_first_copy(in_wave));
        for regs in regs.chunks_mut((ROUND_BYTES / row_bytes) as usize) {
            self.shared_bytes = self.shared_bytes.max(regs.len() as u32 * row_bytes);
            self.effect(Effect::BlockBarrier, &[]);
            self.when(writes, |emitter| {
                for (row, &reg) in (0..).zip(regs.iter()) {
                    let value = emitter.resize(reg, stored);
                    emitter.store(Memory::Shared, place, row * row_bytes, value);
                }
            });
            self.effect(Effect::BlockBarrier, &[]);
            for (row, reg) in (0..).zip(regs) {
                let load = |wave: u32| {
                    self.load(Memory::Shared, line, row * row_bytes + wave * bytes, stored)
                };
                let parts: Vec<Reg> =
                    (0..=waves).step_by(1 << waves.trailing_zeros()).map(load).collect();
                let total = parts[1..]
                    .iter()
                    .fold(parts[0], |total, &part| self.binary(binary, dtype, total, part));
                *reg = self.resize(total, ty);
            }
        }
        regs
    }

    fn shuffle(&mut self, reg: Reg, bits: u32) -> Reg {
        let ty = self.ty(reg);
        let integer = self.bitcast(reg, Ty::int(ty.bits()));
        let half = |index: u32| {
            let word = self.cut(integer, 32 * index, Ty::I32);
            self.observe(Effect::Shuffle(bits), &[word], &[Ty::I32])[0]
        };
        let halves: Vec<Reg> = (0..ty.bits().div_ceil(32)).map(half).collect();
        let integer = self.concatenate(&halves, Ty::int(ty.bits()));
        self.bitcast(integer, ty)
    }
}
