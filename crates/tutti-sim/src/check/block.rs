//! One block of one launch. It computes only what addresses and control need; data is unknown.

use std::future::poll_fn;
use std::ops::Range;
use std::task::Poll;

use tutti_ir::{EntityRef, Op, OpKind, Region, Value};

use super::clocks::Clock;
use super::history::{Doer, Iteration, Meetings};
use super::report::{Cause, Finding, Flaw};
use super::run::{Setting, State, Stop, Task};
use super::slice::Slice;
use crate::frame::Frame;
use crate::tile::Tile;

/// The most operations of one sequence of calls.
pub const MAX_OPERATIONS: u64 = 4_000_000;
pub const LANES_AN_OPERATION: usize = 8;

pub struct Block<'a> {
    pub setting: &'a Setting<'a>,
    pub slice: &'a Slice,
    pub frame: Frame<'a>,
    pub number: usize,
    pub call: usize,
    pub clock: Clock,
    /// The clock at the grid's last step, or else at the launch.
    pub grid_clock: Clock,
    /// The clock at the block's last release.
    pub released: Clock,
    /// The clock at each thread's last fence, and what the next will acquire from mail.
    pub mail_released: Clock,
    pub mail_seen: Clock,
    /// The counters that this launch has advanced.
    pub stepped: Vec<u32>,
    pub meetings: Meetings,
    pub iteration: Option<Iteration>,
    /// How many parallel loops have begun.
    pub loops: u32,
    /// Why the block may not get here, if it may not.
    pub uncertain: Option<Cause>,
    /// Whether it is also among steps with other ranks, which are then not followed.
    pub unchecked: bool,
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
        let slice = &setting.subject.slices[own.variant];
        Self {
            setting,
            slice,
            frame: Frame::new(&slice.kernel, rank, &own.scalars),
            number,
            call,
            clock,
            grid_clock: launch.clone(),
            released: Clock::default(),
            mail_released: launch.clone(),
            mail_seen: launch.clone(),
            stepped: vec![],
            meetings: Meetings::default(),
            iteration: None,
            loops: 0,
            uncertain: None,
            unchecked: false,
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

    /// Makes those of `values` that are needed unknown.
    pub fn forget(&mut self, values: &[Value]) -> Result<(), Stop> {
        for &value in values.iter().filter(|&&value| self.slice.needs(value)) {
            let shape = self.frame.shape(value);
            let bits = vec![0; self.spend_on_lanes(&shape)?];
            self.frame.values[value.index()] = Tile { shape, bits, slack: vec![] }.unknown();
        }
        Ok(())
    }

    pub fn region<'s>(&'s mut self, region: &'s Region) -> Task<'s> {
        Box::pin(async move {
            self.spend(1 + region.ops.len() as u64)?;
            for op in &region.ops {
                match &op.kind {
                    OpKind::If => self.branch(op).await?,
                    OpKind::For | OpKind::Tiles(_) => self.run_loop(op).await?,
                    OpKind::Load(_) | OpKind::Store(_) => self.access(op)?,
                    OpKind::CheckRank => _ = self.peers(op, op.operands[0])?,
                    OpKind::Assert(_) => {
                        let condition = self.frame.get(op.operands[0]);
                        if condition.is_exact()
                            && condition.bits[0] == 0
                            && self.uncertain.is_none()
                        {
                            return Err(Stop::Refused);
                        }
                    }
                    OpKind::Barrier(_)
                    | OpKind::Signal(_)
                    | OpKind::Wait(_)
                    | OpKind::LocalBarrier(_) => self.step(op).await?,
                    OpKind::Epoch(_)
                    | OpKind::Send(_)
                    | OpKind::Receive(..)
                    | OpKind::ReduceShard(..)
                        if self.unchecked =>
                    {
                        self.forget(&op.results)?
                    }
                    OpKind::Epoch(counter) => self.count(op, *counter),
                    OpKind::Send(mail) => self.send(op, *mail)?,
                    OpKind::Receive(mail, _) => self.take(op, *mail).await?,
                    OpKind::ReduceShard(mail, _) => {
                        self.take(op, *mail).await?;
                        self.send(op, mail.reduced_shards())?;
                    }
                    OpKind::Blocks => {
                        self.frame.set_all(&op.results, [Tile::scalar(self.blocks() as u64)])
                    }
                    // The block stands for one of its waves, and blocks differ in which.
                    OpKind::Owner => self.frame.set_all(
                        &op.results,
                        [Tile::scalar((self.number % self.setting.world) as u64)],
                    ),
                    _ if self.slice.is_data(op.results[0]) => self.forget(&op.results)?,
                    _ => {
                        if !self.frame.kernel.ty(op.results[0]).is_scalar() {
                            self.spend_on_lanes(&self.frame.shape(op.results[0]))?;
                        }
                        self.frame.values[op.results[0].index()] = self.frame.compute(op);
                    }
                }
            }
            Ok(())
        })
    }

    /// Counts work on a tile before it is done, and gives the number of its lanes.
    pub fn spend_on_lanes(&self, shape: &[usize]) -> Result<usize, Stop> {
        let lanes = shape.iter().fold(1, |lanes: usize, &length| lanes.saturating_mul(length));
        self.spend((lanes / LANES_AN_OPERATION) as u64).map(|()| lanes)
    }

    pub fn spend(&self, operations: u64) -> Result<(), Stop> {
        let state = &mut *self.setting.state.borrow_mut();
        state.operations += operations.min(MAX_OPERATIONS);
        if state.operations <= self.setting.limit {
            return Ok(());
        }
        state.undecided.add(
            self.slice.start(),
            format!("some calls take over {MAX_OPERATIONS} operations, and were not followed to their end"),
            "if such calls never happen, rule them out with `assert`",
        );
        Err(Stop::TooLong)
    }

    /// The ranks that `value` may name: one, unless that is undecided.
    pub fn peers(&mut self, op: &Op, value: Value) -> Result<Range<usize>, Stop> {
        let (world, tile) = (self.setting.world, self.frame.get(value));
        let (exact, peer) = (tile.is_exact(), tile.bits[0] as i64);
        if exact && (0..world as i64).contains(&peer) {
            return Ok(peer as usize..peer as usize + 1);
        }
        let help = "wrap with `% world`, or guard it with an `if`";
        if let Some(cause) = self.uncertain.or((!exact).then_some(Cause::Data)) {
            if op.kind == OpKind::CheckRank {
                let reason = format!("whether this rank exists {}", cause.predicate());
                self.setting.state.borrow_mut().undecided.add(op.location, reason, help);
            }
            return Ok(0..if exact { 0 } else { world });
        }
        let doer = self.event(op, || format!("name rank {peer}"));
        let message = format!(
            "{} names rank {peer}, which does not exist in a world of {world}",
            doer.name()
        );
        let finding =
            Finding::new(Flaw::Rank, message, vec![(op.location, "named here".into())], help);
        Err(self.setting.state.borrow_mut().blame(finding, &[doer]))
    }
}
