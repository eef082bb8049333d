//! One block of one launch. It computes only what addresses and control need; data is unknown.

use std::future::poll_fn;
use std::task::Poll;

use tutti_ir::{Op, OpKind, Region, Value};

use super::clocks::Clock;
use super::history::Doer;
use super::report::{Finding, Flaw};
use super::run::{Setting, State, Stop, Task};
use crate::frame::Frame;
use crate::tile::Tile;

/// The most operations of one sequence of calls.
pub const MAX_OPERATIONS: u64 = 4_000_000;
pub const LANES_AN_OPERATION: usize = 8;

pub struct Block<'a> {
    pub setting: &'a Setting<'a>,
    pub frame: Frame<'a>,
    pub number: usize,
    pub call: usize,
    pub clock: Clock,
    /// The clock at the block's last release.
    pub released: Clock,
    /// The clock at each thread's last fence, and what the next will acquire from mail.
    pub mail_released: Clock,
    pub mail_seen: Clock,
    /// The counters that this launch has advanced.
    pub stepped: Vec<u32>,
    pub meetings: u32,
    /// The current iteration of a parallel loop, or zero, and how many there have been.
    pub iteration: u32,
    iterations: u32,
    /// Whether getting here depends on data.
    pub uncertain: bool,
}

impl<'a> Block<'a> {
    pub fn new(
        setting: &'a Setting<'a>,
        rank: usize,
        number: usize,
        call: usize,
        launch: &Clock,
    ) -> Self {
        let (own, mut clock) = (&setting.calls[call], launch.clone());
        clock.tick(setting.actor(rank, Some(number)));
        let frame = Frame::new(&setting.variants[own.variant].kernel, rank, &own.scalars);
        let (released, mail_seen) = (Clock::default(), launch.clone());
        Self {
            setting,
            frame,
            number,
            call,
            clock,
            released,
            mail_released: launch.clone(),
            mail_seen,
            stepped: vec![],
            meetings: 0,
            iteration: 0,
            iterations: 0,
            uncertain: false,
        }
    }

    pub fn run(&mut self) -> Task<'_> {
        self.region(&self.frame.kernel.body)
    }

    pub fn variant(&self) -> usize {
        self.setting.calls[self.call].variant
    }

    pub fn blocks(&self) -> usize {
        self.setting.calls[self.call].blocks
    }

    pub fn event(&mut self, op: &Op, what: impl FnOnce() -> String) -> Doer {
        self.setting.event(
            (self.frame.rank, Some(self.number)),
            self.call,
            op.location,
            &mut self.clock,
            what,
        )
    }

    /// Starts a new moment, after the clock has been published.
    pub fn tick(&mut self) {
        self.clock.tick(self.setting.actor(self.frame.rank, Some(self.number)));
    }

    /// Waits until `ready` gives something. Meanwhile `doer` counts as waiting for `peer`.
    pub async fn until<T>(
        &self,
        doer: Doer,
        peer: usize,
        mut ready: impl FnMut(&mut State) -> Option<T>,
    ) -> T {
        let poll = |_: &mut std::task::Context| {
            let state = &mut *self.setting.state.borrow_mut();
            let Some(value) = ready(state) else {
                // A block that waits for its own rank says nothing about the cause.
                state
                    .blocked
                    .extend((peer != usize::MAX).then_some((doer.stamp.actor, (doer, peer))));
                return Poll::Pending;
            };
            state.blocked.remove(&doer.stamp.actor);
            state.moved = true;
            Poll::Ready(value)
        };
        poll_fn(poll).await
    }

    fn is_needed(&self, value: &Value) -> bool {
        self.setting.needed[self.variant()][value.index()]
    }

    /// Makes those of `values` that are needed unknown.
    pub fn forget(&mut self, values: &[Value]) {
        for &value in values {
            if self.is_needed(&value) {
                let tile = Tile::scalar(0).broadcast(&self.frame.shape(value)).unknown();
                self.count_lanes(tile.bits.len());
                self.frame.values[value.index()] = tile;
            }
        }
    }

    fn region<'s>(&'s mut self, region: &'s Region) -> Task<'s> {
        Box::pin(async move {
            self.spend(region)?;
            for op in &region.ops {
                let needed = op.results.iter().any(|result| self.is_needed(result));
                match &op.kind {
                    OpKind::If | OpKind::For | OpKind::Tiles(_)
                        if !needed && op.is_quiet() && !op.has_effect() => {}
                    OpKind::If => self.branch(op).await?,
                    OpKind::For | OpKind::Tiles(_) => self.run_loop(op).await?,
                    OpKind::Load(_) | OpKind::Store(_) => self.access(op)?,
                    OpKind::CheckRank
                        if self.frame.get(op.operands[0]).is_exact() && !self.uncertain =>
                    {
                        self.peer(op, op.operands[0])?;
                    }
                    OpKind::CheckRank => self
                        .setting
                        .state
                        .borrow_mut()
                        .doubt(op.location, "whether this rank exists depends on data".into()),
                    OpKind::Barrier(_)
                    | OpKind::Signal(_)
                    | OpKind::Wait(_)
                    | OpKind::Converge(_) => self.step(op).await?,
                    OpKind::Step(counter) => self.count(op, *counter),
                    OpKind::Send(mail) => self.send(op, *mail)?,
                    OpKind::Take(mail, _) => self.take(op, *mail).await?,
                    OpKind::Relay(mail, _) => {
                        self.take(op, *mail).await?;
                        self.send(op, mail.relayed())?;
                    }
                    OpKind::Collective(..) => self.forget(&op.results),
                    OpKind::Blocks => {
                        self.frame.set_all(&op.results, [Tile::scalar(self.blocks() as u64)])
                    }
                    // The block stands for one of its waves, and blocks differ in which.
                    OpKind::Owner => self.frame.set_all(
                        &op.results,
                        [Tile::scalar((self.number % self.setting.world) as u64)],
                    ),
                    _ if needed => {
                        let read = op
                            .operands
                            .iter()
                            .map(|&operand| self.frame.get(operand).bits.len())
                            .sum();
                        let tile = self.frame.compute(op);
                        self.count_lanes(tile.bits.len().max(read));
                        self.frame.values[op.results[0].index()] = tile;
                    }
                    _ => {}
                }
            }
            Ok(())
        })
    }

    /// Counts work on this many lanes, or runs of elements, for the next region to judge.
    pub fn count_lanes(&self, lanes: usize) {
        self.setting.state.borrow_mut().operations += (lanes / LANES_AN_OPERATION) as u64;
    }

    fn spend(&self, region: &Region) -> Result<(), Stop> {
        let state = &mut *self.setting.state.borrow_mut();
        state.operations += 1 + region.ops.len() as u64;
        if state.operations > MAX_OPERATIONS {
            let first =
                self.frame.kernel.body.ops.first().map(|op| op.location).unwrap_or_default();
            state.doubt(first, format!("some calls take over {MAX_OPERATIONS} operations, and were not followed to their end"));
            return Err(None);
        }
        Ok(())
    }

    /// Notes that data steers `op`, and returns whether getting here depended on data before.
    fn guess(&mut self, op: &Op) -> bool {
        if op.communicates() {
            let state = &mut *self.setting.state.borrow_mut();
            state.guessed = true;
            state.doubt(
                op.location,
                "data decides which steps the ranks take here, so nothing from here on is checked"
                    .into(),
            );
        }
        std::mem::replace(&mut self.uncertain, true)
    }

    async fn branch(&mut self, op: &Op) -> Result<(), Stop> {
        let condition = self.frame.get(op.operands[0]);
        let side = &op.regions[usize::from(condition.bits[0] == 0)];
        if condition.is_exact() {
            self.region(side).await?;
            self.frame.set_all(&op.results, self.frame.get_all(&side.yields));
            return Ok(());
        }
        let outer = self.guess(op);
        for region in
            op.regions.iter().filter(|region| !op.communicates() || std::ptr::eq(*region, side))
        {
            self.region(region).await?;
        }
        self.uncertain = outer;
        self.forget(&op.results);
        Ok(())
    }

    async fn run_loop(&mut self, op: &Op) -> Result<(), Stop> {
        let ((bounds, indices), body, outer) = (op.loop_header(), &op.regions[0], self.uncertain);
        let given = self.frame.get_all(&op.operands[..bounds]);
        let known = given.iter().all(Tile::is_exact);
        let mut header: Vec<i128> =
            given.iter().map(|bound| (bound.bits[0] as i64).into()).collect();
        if !known {
            // Two iterations, at indices that may be any.
            self.guess(op);
            let two_tiles = |axis: &tutti_ir::AxisId| {
                [0, 2 * i128::from(self.frame.kernel.length(tutti_ir::Extent::Tile(*axis)))]
            };
            header = if let OpKind::Tiles(axes) = &op.kind {
                axes.iter().flat_map(two_tiles).collect()
            } else {
                vec![0, 2, 1]
            };
        }
        let (ranges, mut carried) =
            (self.frame.ranges(op, &header), self.frame.get_all(&op.operands[bounds..]));
        let parallel = op.kind != OpKind::For && self.iteration == 0;
        let (first, stride) = if parallel { (self.number, self.blocks()) } else { (0, 1) };
        for iteration in (first as i128..ranges.iterations()).step_by(stride) {
            self.frame.enter(op, &ranges, iteration);
            self.frame.set_all(&body.params[indices..], carried);
            if !known {
                self.forget(&body.params);
            }
            if parallel {
                self.iterations += 1;
                self.iteration = self.iterations;
            }
            self.region(body).await?;
            carried = self.frame.get_all(&body.yields);
        }
        self.frame.set_all(&op.results, carried);
        if !known {
            self.forget(&op.results);
        }
        (self.iteration, self.uncertain) = (if parallel { 0 } else { self.iteration }, outer);
        Ok(())
    }

    pub fn peer(&mut self, op: &Op, value: Value) -> Result<usize, Stop> {
        let (exact, peer) =
            (self.frame.get(value).is_exact(), self.frame.get(value).bits[0] as i64);
        if !exact {
            self.guess(op);
            return Err(None);
        }
        if (0..self.setting.world as i64).contains(&peer) {
            return Ok(peer as usize);
        }
        let doer = self.event(op, || format!("name rank {peer}"));
        let message = format!(
            "{} names rank {peer}, which does not exist in a world of {}",
            doer.name(),
            self.setting.world
        );
        let finding = Finding::new(
            Flaw::Rank,
            message,
            vec![(op.location, "named here".into())],
            "wrap with `% world`, or guard it with an `if`",
        );
        Err(self.setting.state.borrow_mut().blame(finding, &[doer]))
    }
}
