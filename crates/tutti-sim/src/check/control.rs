//! Branches and loops. What the checker cannot follow exactly it goes through in every way, as
//! something that may happen.

use tutti_ir::{Dialect, Extent, Op, OpKind};

use super::block::Block;
use super::history::Iteration;
use super::report::Cause;
use super::run::{Mode, Stop};
use crate::frame::Ranges;
use crate::tile::Tile;

/// An axis with more tiles gets longer ones if the tuner could choose those, so that it has few.
const MANY_TILES: i128 = 32;
const FEW_TILES: u32 = 8;
/// The iterations of a parallel loop, and of any other, beyond which the rest are not followed.
const MAX_ITERATIONS: [i128; 2] = [1 << 13, 1 << 10];

impl Block<'_> {
    fn reach(&self, op: &Op, region: usize) {
        self.setting.state.borrow_mut().reached.insert((op.location, region));
    }

    /// Notes that what `op` holds may or may not run, and returns what to restore afterwards.
    fn doubt(&mut self, op: &Op, cause: Cause) -> (Option<Cause>, bool) {
        let outer = (self.uncertain, self.unchecked);
        self.uncertain = self.uncertain.or(Some(cause));
        if !self.unchecked && op.communicates() {
            self.unchecked = true;
            self.doubt_steps(op, cause);
        }
        outer
    }

    pub fn doubt_steps(&self, op: &Op, cause: Cause) {
        let reason = match cause {
            Cause::Size => {
                "this loop is too long to follow, so its later steps and accesses are not checked"
            }
            _ => {
                "data decides which steps the ranks take here, so those and the accesses among them are not checked"
            }
        };
        let help =
            "make sure that the ranks' steps pair up, and order those accesses, whatever happens";
        self.setting.state.borrow_mut().undecided.add(op.location, reason.into(), help);
    }

    pub async fn branch(&mut self, op: &Op) -> Result<(), Stop> {
        let condition = self.frame.get(op.operands[0]);
        if condition.is_exact() {
            let side = usize::from(condition.bits[0] == 0);
            self.reach(op, side);
            self.region(&op.regions[side]).await?;
            self.frame.set_all(&op.results, self.frame.get_all(&op.regions[side].yields));
            return Ok(());
        }
        let outer = self.doubt(op, Cause::Data);
        for (side, region) in op.regions.iter().enumerate() {
            self.reach(op, side);
            self.region(region).await?;
        }
        (self.uncertain, self.unchecked) = outer;
        self.forget(&op.results)
    }

    pub async fn run_loop(&mut self, op: &Op) -> Result<(), Stop> {
        let (bounds, _) = op.loop_header();
        let parallel = op.kind != OpKind::For && self.iteration.is_none();
        let header: Vec<Option<i128>> = (op.operands[..bounds].iter())
            .map(|&bound| self.frame.get(bound))
            .map(|bound| bound.is_exact().then(|| (bound.bits[0] as i64).into()))
            .collect();
        self.frame.set_all(&op.results, self.frame.get_all(&op.operands[bounds..]));
        self.loops += u32::from(parallel);
        let cause = match header.iter().copied().collect::<Option<Vec<_>>>() {
            Some(header) => {
                let (ranges, most) =
                    (self.ranges(op, &header), MAX_ITERATIONS[usize::from(!parallel)]);
                self.iterate(op, &ranges, ranges.iterations().min(most), true).await?;
                if ranges.iterations() <= most {
                    return Ok(());
                }
                Cause::Size
            }
            None => Cause::Data,
        };
        let outer = self.doubt(op, cause);
        // Where data gives only the lengths, the tiles are known, and any of them may be reached.
        let placed =
            parallel && cause == Cause::Data && header.iter().step_by(2).all(Option::is_some);
        let ranges = self.ranges(op, &self.widest_header(op, &header, placed));
        let placed = placed && ranges.iterations() <= MAX_ITERATIONS[0];
        let most = if placed {
            MAX_ITERATIONS[0]
        } else {
            2 * if parallel { self.blocks() as i128 } else { 1 }
        };
        self.iterate(op, &ranges, ranges.iterations().min(most), placed).await?;
        (self.uncertain, self.unchecked) = outer;
        self.forget(&op.results)
    }

    /// Bounds under which every block has iterations. If they are `placed`, those also cover any tensor.
    fn widest_header(&self, op: &Op, header: &[Option<i128>], placed: bool) -> Vec<i128> {
        let OpKind::Tiles(axes) = &op.kind else { return vec![0, 2, 1] };
        let (kernel, scalars) = (self.frame.kernel, &self.setting.calls[self.call].scalars);
        let lengths = kernel
            .signature
            .tensors
            .iter()
            .flat_map(|tensor| kernel.signature.lengths(tensor, scalars));
        let longest = i128::from(lengths.flatten().max().filter(|_| placed).unwrap_or(0));
        let range = |(&axis, given): (_, &[Option<i128>])| {
            let tiles = 2 * self.blocks() as i128 * i128::from(kernel.length(Extent::Tile(axis)));
            [
                given[0].unwrap_or(0),
                given[1].filter(|&length| placed || length <= 0).unwrap_or(2 * longest + tiles),
            ]
        };
        axes.iter().zip(header.chunks(2)).flat_map(range).collect()
    }

    fn ranges(&self, op: &Op, header: &[i128]) -> Ranges {
        let mut ranges = self.frame.ranges(op, header);
        for (position, axis) in op.kind.axes().iter().enumerate() {
            if ranges.count(position) > MANY_TILES && !self.frame.kernel.axes[*axis].pinned {
                match self.setting.mode {
                    Mode::FirstTiles if self.iteration.is_none() => {
                        ranges.cut(position, FEW_TILES.into())
                    }
                    _ => ranges.stretch(position, FEW_TILES),
                }
                self.setting.state.borrow_mut().stretched = true;
            }
        }
        ranges
    }

    /// Runs this block's share of the first `count` iterations, with the carried values in the loop's results.
    /// Unless they are `placed`, their indices may be any.
    async fn iterate(
        &mut self,
        op: &Op,
        ranges: &Ranges,
        count: i128,
        placed: bool,
    ) -> Result<(), Stop> {
        let (body, outer) = (&op.regions[0], self.iteration);
        let parallel = op.kind != OpKind::For && outer.is_none();
        let (first, stride) = if parallel { (self.number, self.blocks()) } else { (0, 1) };
        for tile in (first as i128..count).step_by(stride) {
            self.reach(op, 0);
            self.frame.enter(op, ranges, tile);
            let carried: Vec<Tile> = self.frame.get_all(&op.results);
            self.frame.set_all(&body.params[op.loop_header().1..], carried);
            if !placed {
                self.forget(&body.params)?;
            }
            if parallel {
                self.iteration = Some(Iteration { loops: self.loops, tile });
            }
            self.region(body).await?;
            self.frame.set_all(&op.results, self.frame.get_all(&body.yields));
        }
        self.iteration = outer;
        Ok(())
    }
}
