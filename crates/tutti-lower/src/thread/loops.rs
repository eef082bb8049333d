//! How a loop counts. Its bounds are scalars, so all threads of a block go the same way.

use tutti_abi::Share;
use tutti_ir::block::{BlockKernel, BlockOp, BlockOpKind};
use tutti_ir::thread::{Pure, Reg, Sign, Ty, Var};
use tutti_ir::{AxisId, Blocks, Compare, Dialect, Extent, OpKind, Value};

use super::frame::{Current, Frame};
use crate::builder::Builder;

pub trait Counter {
    /// Whether there is a first iteration.
    fn runs(&self) -> Reg;

    /// Begins an iteration of `op`: defines its indices, and returns whether another follows.
    fn begin(&self, code: &mut Builder, frame: &mut Frame, op: &BlockOp) -> Reg;
}

/// That of a `for` over a range.
pub struct Steps {
    counter: Var,
    end: Reg,
    step: Reg,
    up: Reg,
    runs: Reg,
}

impl Steps {
    pub fn new(code: &mut Builder, frame: &Frame, op: &BlockOp) -> Self {
        let [start, end, step] = [0, 1, 2].map(|index| frame.scalar(op.operands[index]));
        let zero = code.i64(0);
        let (up, down) = (code.is(step, Compare::Gt, zero), code.is(step, Compare::Lt, zero));
        let (below, above) = (code.is(start, Compare::Lt, end), code.is(start, Compare::Gt, end));
        let (rises, falls) = (code.and(up, below), code.and(down, above));
        Self { runs: code.or(rises, falls), counter: code.variable(start), end, step, up }
    }
}

impl Counter for Steps {
    fn runs(&self) -> Reg {
        self.runs
    }

    fn begin(&self, code: &mut Builder, frame: &mut Frame, op: &BlockOp) -> Reg {
        let (index, zero) = (code.get(self.counter), code.i64(0));
        frame.define(op.regions[0].params[0], vec![index]);
        let next = code.add(index, self.step);
        code.set(self.counter, next);
        // Distances are unsigned, so a last step that wraps still ends the loop.
        let [left, stride] = [(self.end, index), (self.step, zero)].map(|(to, from)| {
            let (forward, backward) = (code.sub(to, from), code.sub(from, to));
            code.select(self.up, forward, backward)
        });
        code.compare(Compare::Gt, Sign::Unsigned, left, stride)
    }
}

/// If the parallel loop `op` has a staged product, its tiles go down so many rows of tiles before they go across. It has
/// `rows` of them, and so many `blocks` have a tile.
///
/// The tiles at work at one time then form about a square, and so read the fewest rows of the two factors.
fn group_of_rows(
    code: &mut Builder,
    kernel: &BlockKernel,
    op: &BlockOp,
    [rows, blocks]: [Reg; 2],
) -> Option<Reg> {
    let product = op.walk().find(|op| op.kind == BlockOpKind::StagedDot)?;
    (!kernel.tiles.axes[op.kind.axes()[0]].row_major).then_some(())?;
    let [height, width] = kernel.staging(product)?.factors.map(|own| own.shape.count());
    let mut group = code.i64(1);
    for least in [4, 16, 64] {
        let side = (2 * least * width / height).isqrt().next_power_of_two();
        let (are_enough, side) =
            (code.test(blocks, Compare::Ge, least.into()), code.i64(side.into()));
        group = code.select(are_enough, side, group);
    }
    if kernel.tiles.body.walk().any(|op| op.is(&OpKind::Post)) {
        let most = code.with(Pure::Div(Sign::Unsigned), rows, Share::LEAST_GROUPS);
        let most = code.with(Pure::Max(Sign::Unsigned), most, 1);
        group = code.op2(Pure::Min(Sign::Unsigned), group, most);
    }
    Some(group)
}

/// Makes `number` its quotient, and gives the remainder.
fn divide(code: &mut Builder, number: &mut Reg, by: Reg) -> Reg {
    let whole = std::mem::replace(number, code.op2(Pure::Div(Sign::Unsigned), *number, by));
    let below = code.mul(*number, by);
    code.sub(whole, below)
}

/// This block's number among `blocks`, how many they are, and whether it is one of them. See [`Blocks::of`].
fn place_among(code: &mut Builder, blocks: Blocks) -> (Reg, Reg, Reg) {
    let (block, grid) = (code.block(), code.blocks());
    let (Blocks::First(share) | Blocks::Others(share)) = blocks else {
        return (block, grid, code.bool(true));
    };
    let scaled = code.with(Pure::Mul, grid, share.0.into());
    let part = code.with(Pure::Div(Sign::Unsigned), scaled, Share::WHOLE.into());
    let first = code.with(Pure::Max(Sign::Unsigned), part, 1);
    if blocks == Blocks::First(share) {
        return (block, first, code.is(block, Compare::Lt, first));
    }
    let last = code.with(Pure::Sub, grid, 1);
    let skipped = code.op2(Pure::Min(Sign::Unsigned), first, last);
    (code.sub(block, skipped), code.sub(grid, skipped), code.is(block, Compare::Ge, skipped))
}

/// That of a tile loop. It goes by `stride` while it is below `end`. With one axis it is a tile's
/// start, and with several a tile's number.
pub struct Tiles {
    spans: Vec<Span>,
    counter: Var,
    stride: Reg,
    end: Reg,
    runs: Reg,
    /// See [`group_of_rows`].
    group: Option<Reg>,
}

impl Tiles {
    pub fn new(code: &mut Builder, frame: &Frame, op: &BlockOp) -> Self {
        let ranges = op.kind.axes().iter().zip(op.operands.chunks(2));
        let spans: Vec<Span> =
            ranges.map(|(&axis, range)| span(code, frame, axis, range)).collect();
        // The blocks take turns at the tiles of a parallel loop.
        let (first, stride, takes_part) = if frame.in_parallel_loop {
            (code.i32(0), code.i32(1), code.bool(true))
        } else {
            place_among(code, frame.kernel.tiles.axes[op.kind.axes()[0]].blocks)
        };
        let (mut first, mut stride) = (code.resize(first, Ty::I64), code.resize(stride, Ty::I64));
        let end = if let [span] = &spans[..] {
            (first, stride) =
                (start_of(code, span, first), code.with(Pure::Mul, stride, span.size));
            span.end
        } else {
            let one = code.i64(1);
            spans.iter().fold(one, |total, span| {
                let count = count(code, span);
                code.mul(total, count)
            })
        };
        let has_tile = code.is(first, Compare::Lt, end);
        let group = match spans[..] {
            [.., ref rows, _] if !frame.in_parallel_loop => {
                let counts = [count(code, rows), code.op2(Pure::Min(Sign::Unsigned), stride, end)];
                group_of_rows(code, frame.kernel, op, counts)
            }
            _ => None,
        };
        Self {
            spans,
            counter: code.variable(first),
            stride,
            end,
            runs: code.and(takes_part, has_tile),
            group,
        }
    }

    /// The position along each axis of the tile with this `number`.
    fn positions(&self, code: &mut Builder, mut number: Reg) -> Vec<Reg> {
        let mut positions = vec![];
        for span in self.spans[1..].iter().rev() {
            let count = count(code, span);
            positions.insert(0, divide(code, &mut number, count));
        }
        positions.insert(0, number);
        if let ([.., rows, columns], [.., row, column], Some(group)) =
            (&self.spans[..], &mut positions[..], self.group)
        {
            let (rows, columns) = (count(code, rows), count(code, columns));
            let below = code.op2(Pure::Rem(Sign::Unsigned), *row, group);
            let (top, earlier) = (code.sub(*row, below), code.mul(below, columns));
            let left = code.sub(rows, top);
            let height = code.op2(Pure::Min(Sign::Unsigned), left, group);
            *column = code.add(earlier, *column);
            let down = divide(code, column, height);
            *row = code.add(top, down);
        }
        positions
    }
}

impl Counter for Tiles {
    fn runs(&self) -> Reg {
        self.runs
    }

    fn begin(&self, code: &mut Builder, frame: &mut Frame, op: &BlockOp) -> Reg {
        let number = code.get(self.counter);
        let next = code.add(number, self.stride);
        for (position, (span, index)) in
            self.spans.iter().zip(self.positions(code, number)).enumerate().rev()
        {
            let start = if self.spans.len() == 1 { index } else { start_of(code, span, index) };
            let (begin, current) = tile_at(code, span, start);
            frame.define(op.regions[0].params[position], vec![begin]);
            frame.enter_tile(op.kind.axes()[position], current);
        }
        code.set(self.counter, next);
        code.is(next, Compare::Lt, self.end)
    }
}

impl Tiles {
    /// Defines the index of the iteration that would begin next, in a loop with one axis.
    pub fn look_ahead(&self, code: &mut Builder, frame: &mut Frame, op: &BlockOp) {
        let start = code.get(self.counter);
        let (begin, current) = tile_at(code, &self.spans[0], start);
        frame.define(op.regions[0].params[0], vec![begin]);
        frame.enter_tile(op.kind.axes()[0], current);
    }
}

/// The axis of the loop `op`, if it is an innermost one whose reductions would each mask many of a
/// thread's elements.
pub fn masked_axis(frame: &Frame, op: &BlockOp) -> Option<AxisId> {
    const MANY: u32 = 8;
    let (&[axis], body) = (op.kind.axes(), &op.regions[0]) else { return None };
    let masks_many = |op: &BlockOp| {
        let BlockOpKind::ReduceRegisters(_, dimension) = op.kind else { return false };
        let (tile, dimension) = (op.operands[0], dimension as usize);
        frame.kernel.tiles.ty(tile).shape[dimension] == Extent::Tile(axis)
            && frame.layout(tile).dims[dimension].held() >= MANY
    };
    let is_plain = !op.communicates() && !body.walk().any(BlockOp::is_loop);
    (is_plain && body.ops.iter().any(masks_many)).then_some(axis)
}

/// One axis of a tile loop. Tiles start at `origin` and every `size` after, cut to `begin..end`.
struct Span {
    begin: Reg,
    end: Reg,
    origin: Reg,
    size: u64,
}

fn span(code: &mut Builder, frame: &Frame, axis: AxisId, range: &[Value]) -> Span {
    let (begin, length, zero) = (frame.scalar(range[0]), frame.scalar(range[1]), code.i64(0));
    let size = u64::from(frame.kernel.tiles.length(Extent::Tile(axis)));
    let end = code.add(begin, length);
    let origin = frame.kernel.alignments[axis].map(u64::from).map_or(begin, |multiple| {
        let into = code.with(Pure::And, begin, multiple - 1);
        let aligned = code.sub(begin, into);
        let early = code.with(Pure::Sub, aligned, size - multiple);
        let (within, any) = (code.test(into, Compare::Ne, 0), code.is(length, Compare::Gt, zero));
        let cut = code.and(within, any);
        code.select(cut, early, begin)
    });
    Span { begin, end, origin, size }
}

fn count(code: &mut Builder, span: &Span) -> Reg {
    let covered = code.sub(span.end, span.origin);
    let covered = code.with(Pure::Max(Sign::Signed), covered, 0);
    let padded = code.with(Pure::Add, covered, span.size - 1);
    code.with(Pure::Div(Sign::Unsigned), padded, span.size)
}

fn start_of(code: &mut Builder, span: &Span, index: Reg) -> Reg {
    let skipped = code.with(Pure::Mul, index, span.size);
    code.add(span.origin, skipped)
}

/// The first index of the tile that would begin at `start` if it were not cut, and its length.
fn tile_at(code: &mut Builder, span: &Span, start: Reg) -> (Reg, Current) {
    if span.size == 1 {
        return (start, Current { length: code.i32(1), is_whole: code.bool(true) });
    }
    let early = if span.origin == span.begin {
        code.bool(false)
    } else {
        code.is(start, Compare::Lt, span.begin)
    };
    let (begin, left) = (code.select(early, span.begin, start), code.sub(span.end, start));
    let (reaches, on_time) = (code.test(left, Compare::Ge, span.size), code.not(early));
    let (left, size) = (code.resize(left, Ty::I32), code.i32(span.size as u32));
    let cut = if begin == start { code.i64(0) } else { code.sub(begin, start) };
    let (length, cut) = (code.select(reaches, size, left), code.resize(cut, Ty::I32));
    (begin, Current { length: code.sub(length, cut), is_whole: code.and(reaches, on_time) })
}
