//! Branches and loops. Their conditions are scalars, so all threads of a block go the same way.

use tutti_ir::thread::{Pure, Reg, Sign, Ty, Var};
use tutti_ir::{Accumulator, AxisId, Binary, Compare, EntityRef, Extent, Op, Region, Value};

use super::{Current, Emitter};
use crate::LowerError;
use crate::layout::Dim;

/// One axis of a tile loop. Tiles start at `origin` and every `size` after, cut to `begin..end`.
struct Span {
    begin: Reg,
    end: Reg,
    origin: Reg,
    size: u64,
}

/// A tile loop's counter goes from `first` by `stride` while it is below `end`. With one axis it is
/// a tile's start, and with several a tile's number.
pub struct Walk {
    spans: Vec<Span>,
    first: Reg,
    stride: Reg,
    end: Reg,
    runs: Reg,
}

/// A carried value whose threads' parts, along `dim`, are combined after the loop.
struct Deferred {
    position: usize,
    binary: Binary,
    dim: Dim,
    initial: Vec<Reg>,
}

impl<'a> Emitter<'a> {
    fn variables_for(&mut self, values: &[Value]) -> Vec<Vec<Var>> {
        let of = |&value: &Value| {
            (0..self.layouts.of(value).elements())
                .map(|_| self.declare(Ty::of(self.dtype(value))))
                .collect()
        };
        values.iter().map(of).collect()
    }

    /// Sets the variables of `results` to `values`.
    fn hand_on(&mut self, values: &[Value], results: &[Value], vars: &[Vec<Var>]) {
        for ((&value, &result), vars) in values.iter().zip(results).zip(vars) {
            let regs = self.operand(value, self.layouts.of(result));
            self.set_all(vars, &regs);
        }
    }

    /// Defines `values` from the variables of `results`.
    fn take_over(&mut self, values: &[Value], results: &[Value], vars: &[Vec<Var>]) {
        for ((&value, &result), vars) in values.iter().zip(results).zip(vars) {
            let regs = self.get_all(vars);
            self.tiles[value.index()] =
                super::Tile { layout: self.layouts.of(result).clone(), regs };
        }
    }

    pub fn branch_op(&mut self, op: &'a Op) -> Result<(), LowerError> {
        let (vars, mut outcome) = (self.variables_for(&op.results), Ok(()));
        self.either(self.scalar(op.operands[0]), |emitter, then| {
            let region = &op.regions[usize::from(!then)];
            if outcome.is_ok() {
                outcome = emitter
                    .sequence(&region.ops)
                    .map(|()| emitter.hand_on(&region.yields, &op.results, &vars));
            }
        });
        outcome.map(|()| self.take_over(&op.results, &op.results, &vars))
    }

    /// A loop that runs if `runs`. Each iteration starts with `begin`, which defines the indices,
    /// and returns whether another follows.
    fn carrying_loop(
        &mut self,
        op: &'a Op,
        runs: Reg,
        begin: impl FnOnce(&mut Self, &Region) -> Reg,
    ) -> Result<(), LowerError> {
        let ((bounds, indices), body) = (op.loop_header(), &op.regions[0]);
        let (vars, mut outcome) = (self.variables_for(&op.results), Ok(()));
        self.hand_on(&op.operands[bounds..], &op.results, &vars);
        let deferred = self.defer_reductions(op, &vars);
        self.when(runs, |emitter| {
            emitter.repeat(|emitter| {
                let again = begin(emitter, body);
                emitter.take_over(&body.params[indices..], &op.results, &vars);
                outcome = emitter
                    .sequence(&body.ops)
                    .map(|()| emitter.hand_on(&body.yields, &op.results, &vars));
                again
            });
        });
        for Deferred { position, binary, dim, initial } in deferred {
            let (dtype, parts) = (self.dtype(op.results[position]), self.get_all(&vars[position]));
            let totals = self.across_threads(binary, dtype, &parts, dim);
            let results: Vec<Reg> = initial
                .into_iter()
                .zip(totals)
                .map(|(initial, total)| self.binary(binary, dtype, initial, total))
                .collect();
            self.set_all(&vars[position], &results);
        }
        outcome.map(|()| self.take_over(&op.results, &op.results, &vars))
    }

    /// Lets each thread accumulate on its own, from nothing, wherever the loop only adds up reductions.
    fn defer_reductions(&mut self, op: &Op, vars: &[Vec<Var>]) -> Vec<Deferred> {
        let mut deferred = vec![];
        for Accumulator { position, op: binary, term, reshaped, reduction } in op.accumulators() {
            let (dtype, layout) = (self.dtype(term), self.layouts.of(op.results[position]));
            let in_place = [term, op.regions[0].yields[position]]
                .iter()
                .all(|&value| self.layouts.of(value) == layout)
                && reshaped.iter().all(|&value| self.layouts.of(value).is_like(layout));
            if let Some((reduction, dim)) = reduction
                .filter(|_| in_place)
                .and_then(|reduction| Some((reduction, self.deferrable(reduction, layout)?)))
            {
                let (initial, identity) = (
                    self.get_all(&vars[position]),
                    self.constant(Ty::of(dtype), binary.identity(dtype)),
                );
                self.set_all(&vars[position], &vec![identity; initial.len()]);
                self.deferred.insert(reduction.results[0]);
                deferred.push(Deferred { position, binary, dim, initial });
            }
        }
        deferred
    }

    pub fn counted_loop(&mut self, op: &'a Op) -> Result<(), LowerError> {
        let [start, end, step] = [0, 1, 2].map(|index| self.scalar(op.operands[index]));
        let zero = self.i64(0);
        let (up, down) = (self.is(step, Compare::Gt, zero), self.is(step, Compare::Lt, zero));
        let (below, above) = (self.is(start, Compare::Lt, end), self.is(start, Compare::Gt, end));
        let (rises, falls) = (self.and(up, below), self.and(down, above));
        let (runs, counter) = (self.or(rises, falls), self.variable(start));
        self.carrying_loop(op, runs, |emitter, body| {
            let index = emitter.get(counter);
            emitter.define(body.params[0], vec![index]);
            let next = emitter.add(index, step);
            emitter.set(counter, next);
            // Distances are unsigned, so a last step that wraps still ends the loop.
            let [left, stride] = [(end, index), (step, zero)].map(|(to, from)| {
                let (forward, backward) = (emitter.sub(to, from), emitter.sub(from, to));
                emitter.select(up, forward, backward)
            });
            emitter.compare(Compare::Gt, Sign::Unsigned, left, stride)
        })
    }

    /// How this block goes through the tiles of a loop.
    pub(super) fn walk(&mut self, op: &Op, axes: &[AxisId], parallel: bool) -> Walk {
        let spans: Vec<Span> = axes
            .iter()
            .zip(op.operands.chunks(2))
            .map(|(&axis, range)| self.span(op, axis, range))
            .collect();
        let (first, stride) =
            if parallel { (self.block(), self.blocks()) } else { (self.i32(0), self.i32(1)) };
        let (mut first, mut stride) = (self.resize(first, Ty::I64), self.resize(stride, Ty::I64));
        let end = match &spans[..] {
            [span] => {
                (first, stride) =
                    (self.start_of(span, first), self.with(Pure::Mul, stride, span.size));
                span.end
            }
            _ => {
                let one = self.i64(1);
                spans.iter().fold(one, |total, span| {
                    let count = self.count(span);
                    self.mul(total, count)
                })
            }
        };
        Walk { runs: self.is(first, Compare::Lt, end), spans, first, stride, end }
    }

    pub fn tile_loop(&mut self, op: &'a Op, axes: &[AxisId]) -> Result<(), LowerError> {
        let parallel = !self.in_parallel_loop;
        let Walk { spans, first, stride, end, runs } = self.walk(op, axes, parallel);
        let counter = self.variable(first);
        self.in_parallel_loop = true;
        let outcome = self.carrying_loop(op, runs, |emitter, body| {
            let mut rest = emitter.get(counter);
            let next = emitter.add(rest, stride);
            for (position, span) in spans.iter().enumerate().rev() {
                let mut index = rest;
                if position > 0 {
                    let count = emitter.count(span);
                    rest = emitter.op2(Pure::Div(Sign::Unsigned), index, count);
                    let below = emitter.mul(rest, count);
                    index = emitter.sub(index, below);
                }
                let start = if spans.len() == 1 { index } else { emitter.start_of(span, index) };
                let (begin, current) = emitter.tile_at(span, start);
                emitter.define(body.params[position], vec![begin]);
                emitter.current[axes[position].index()] = Some(current);
            }
            emitter.set(counter, next);
            emitter.is(next, Compare::Lt, end)
        });
        self.in_parallel_loop = !parallel;
        outcome
    }

    fn span(&mut self, op: &Op, axis: AxisId, range: &[Value]) -> Span {
        let (begin, length, zero) = (self.scalar(range[0]), self.scalar(range[1]), self.i64(0));
        let size = u64::from(self.kernel.length(Extent::Tile(axis)));
        let (end, vector) = (self.add(begin, length), u64::from(self.vector));
        let mut origin = begin;
        // A range that begins within a vector gets a short first tile, which aligns all the others.
        // Ranks that step together keep their tiles in step instead.
        if !self.kernel.axes[axis].pinned
            && !op.communicates()
            && self.dense_axes[axis]
            && size % vector == 0
        {
            let into = self.with(Pure::And, begin, vector - 1);
            let aligned = self.sub(begin, into);
            let early = self.with(Pure::Sub, aligned, size - vector);
            let (within, any) =
                (self.test(into, Compare::Ne, 0), self.is(length, Compare::Gt, zero));
            let cut = self.and(within, any);
            origin = self.select(cut, early, begin);
        }
        Span { begin, end, origin, size }
    }

    fn count(&mut self, span: &Span) -> Reg {
        let covered = self.sub(span.end, span.origin);
        let covered = self.with(Pure::Max(Sign::Signed), covered, 0);
        let padded = self.with(Pure::Add, covered, span.size - 1);
        self.with(Pure::Div(Sign::Unsigned), padded, span.size)
    }

    fn start_of(&mut self, span: &Span, index: Reg) -> Reg {
        let skipped = self.with(Pure::Mul, index, span.size);
        self.add(span.origin, skipped)
    }

    /// The first index of the tile that would begin at `start` if it were not cut, and its length.
    fn tile_at(&mut self, span: &Span, start: Reg) -> (Reg, Current) {
        if span.size == 1 {
            return (start, Current { length: self.i32(1), is_whole: self.bool(true) });
        }
        let early = if span.origin == span.begin {
            self.bool(false)
        } else {
            self.is(start, Compare::Lt, span.begin)
        };
        let (begin, left) = (self.select(early, span.begin, start), self.sub(span.end, start));
        let (reaches, on_time) = (self.test(left, Compare::Ge, span.size), self.not(early));
        let (left, size) = (self.resize(left, Ty::I32), self.i32(span.size as u32));
        let cut = if begin == start { self.i64(0) } else { self.sub(begin, start) };
        let (length, cut) = (self.select(reaches, size, left), self.resize(cut, Ty::I32));
        (begin, Current { length: self.sub(length, cut), is_whole: self.and(reaches, on_time) })
    }
}
