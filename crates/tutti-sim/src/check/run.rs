//! One sequence of calls on all ranks: their callers, their launches, and the state that they share.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::future::{Future, poll_fn};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use rustc_hash::{FxHashMap, FxHashSet};
use tutti_abi::{Access, ScalarRole, Signature};
use tutti_ir::{Location, OpKind, TensorId};

use super::Options;
use super::accesses::Unwritten;
use super::block::Block;
use super::clocks::{Clock, Order};
use super::footprint::Footprint;
use super::history::{Doer, History, Past, Touch};
use super::mail::ExchangeBuffers;
use super::report::{Doubts, Event, Finding, Flaw};
use super::scenarios::Call;
use super::slice::Slice;
use super::steps::Channels;

/// Why a run ends early.
pub enum Stop {
    Flaw(Box<Finding>),
    TooLong,
    /// A call fails an assertion, and so is not one that the kernel is for.
    Refused,
}

pub type Task<'a> = Pin<Box<dyn Future<Output = Result<(), Stop>> + 'a>>;

/// One rank's copy of a tensor. Scratch belongs to a variant.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Copy {
    pub variant: Option<usize>,
    pub tensor: TensorId,
    pub rank: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Whole,
    /// Of a parallel loop with many tiles, only the first run, but at their true size.
    FirstTiles,
    /// Accesses are left out, to see only how far control gets.
    Control,
}

/// What is being checked.
pub struct Subject<'a> {
    pub signature: &'a Signature,
    /// One for each variant.
    pub slices: Vec<Slice>,
    pub options: Options<'a>,
}

/// What does not change during a run.
pub struct Setting<'a> {
    pub subject: &'a Subject<'a>,
    pub calls: &'a [Call],
    /// The ranks that are followed.
    pub world: usize,
    /// Each rank has this many actors: its blocks, and last its caller.
    pub stride: usize,
    /// The most operations.
    pub limit: u64,
    pub mode: Mode,
    pub state: RefCell<State>,
}

#[derive(Default)]
pub struct State {
    pub histories: FxHashMap<Copy, History>,
    pub channels: Channels,
    pub mailboxes: ExchangeBuffers,
    /// Each waiting block, and the rank that it waits for.
    pub blocked: BTreeMap<usize, (Doer, usize)>,
    pub moved: bool,
    pub operations: u64,
    /// Whether some loop has had longer tiles than its variant gives it.
    pub stretched: bool,
    pub unwritten: Vec<Unwritten>,
    /// Each branch's or loop's regions that have run.
    pub reached: FxHashSet<(Location, usize)>,
    pub undecided: Doubts,
    pub timeline: Vec<Event>,
    pub finding: Option<Box<Finding>>,
}

impl State {
    /// `finding`, with the events of `doers` marked.
    pub fn blame(&mut self, finding: Box<Finding>, doers: &[Doer]) -> Stop {
        doers.iter().for_each(|doer| {
            self.timeline.get_mut(doer.event).into_iter().for_each(|event| event.failing = true)
        });
        Stop::Flaw(finding)
    }
}

impl Setting<'_> {
    /// Notes an event of an actor, whose clock is `clock`.
    pub fn event(
        &self,
        (rank, block): (usize, Option<usize>),
        call: usize,
        location: Location,
        clock: &mut Clock,
        what: impl FnOnce() -> String,
    ) -> Doer {
        let timeline = &mut self.state.borrow_mut().timeline;
        let doer = Doer {
            rank,
            block,
            call,
            location,
            stamp: clock.stamp(self.actor(rank, block)),
            event: timeline.len(),
        };
        clock.depth += 1;
        timeline.extend(self.subject.options.traced.then(|| Event {
            rank,
            block,
            time: clock.depth,
            what: what(),
            location,
            call,
            failing: false,
        }));
        doer
    }

    pub fn actor(&self, rank: usize, block: Option<usize>) -> usize {
        rank * self.stride + block.unwrap_or(self.stride - 1)
    }

    async fn caller(&self, rank: usize) -> Result<(), Stop> {
        let mut clock = Clock::new(self.world * self.stride);
        for call in 0..=self.calls.len() {
            clock.tick(self.actor(rank, None));
            let doer = self.event((rank, None), call, Location::default(), &mut clock, || {
                "write the arguments".into()
            });
            let write = Touch {
                doer,
                store: true,
                scatter: false,
                iteration: None,
                meetings: Default::default(),
                footprint: Footprint::everything(),
                unchecked: false,
                passed: [clock.passed.clone(), clock.passed.clone()],
            };
            for (tensor, _) in (0..)
                .map(TensorId::from_u32)
                .zip(&self.subject.signature.tensors)
                .filter(|(_, tensor)| tensor.access != Access::Scratch)
            {
                self.touch(
                    Copy { variant: None, tensor, rank },
                    write.clone(),
                    Past { own: &clock, grid: &clock },
                )?;
            }
            let count = self.calls.get(call).map_or(0, |call| call.blocks);
            let mut blocks: Vec<Block> =
                (0..count).map(|block| Block::new(self, rank, block, call, &clock)).collect();
            together(blocks.iter_mut().map(Block::run).collect()).await?;
            for block in &blocks {
                clock.join_all(&block.clock);
                // A kernel's end is a fence for each of its threads.
                clock.join(&block.mail_seen, &[Order::Message]);
            }
            self.state.borrow_mut().moved = true;
        }
        Ok(())
    }

    fn deadlock(&self) -> Stop {
        let state = &mut *self.state.borrow_mut();
        let mut waits: Vec<(Doer, usize)> = state.blocked.values().copied().collect();
        waits.dedup_by_key(|(doer, _)| doer.rank);
        let ended = |rank: usize| {
            if waits.iter().any(|(doer, _)| doer.rank == rank) { "" } else { ", which has ended" }
        };
        let lines: Vec<String> = waits
            .iter()
            .map(|(doer, peer)| format!("{} waits for rank {peer}{}", doer.name(), ended(*peer)))
            .collect();
        let mut sites: Vec<(Location, String)> =
            waits.iter().map(|(doer, _)| doer.location).zip(lines.clone()).collect();
        sites.dedup_by_key(|(location, _)| *location);
        let help = "each `wait(a)` on rank b needs a `signal(b)` that rank a can reach first, in the same tile";
        let doers: Vec<Doer> = waits.iter().map(|(doer, _)| *doer).collect();
        state.blame(
            Finding::new(
                Flaw::Deadlock,
                format!("no rank can go on: {}", lines.join("; ")),
                sites,
                help,
            ),
            &doers,
        )
    }

    fn circumstances(&self, stretched: bool) -> String {
        let describe = |call: &Call| {
            let free = self.subject.signature.scalars.iter().zip(&call.scalars).filter(
                |(scalar, word)| {
                    let is_usual = scalar.dtype.is_float() && scalar.bind(None) == Ok(**word);
                    !is_usual && !matches!(scalar.role, ScalarRole::Specialised(_))
                },
            );
            let scalars: String = free.map(|(scalar, &word)| scalar.show(word) + ", ").collect();
            format!("({scalars}blocks={})", call.blocks)
        };
        let calls: Vec<String> = self.calls.iter().map(describe).collect();
        let tiles = if stretched { ", with longer tiles where there are many" } else { "" };
        format!("world {}, calls {}{tiles}", self.subject.slices[0].kernel.world, calls.join(", "))
    }

    fn run(&self) -> Result<(), Stop> {
        let callers = (0..self.world).map(|rank| Box::pin(self.caller(rank)) as Task);
        let mut all = Box::pin(together(callers.collect()));
        loop {
            match all.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(outcome) => break outcome?,
                Poll::Pending if std::mem::take(&mut self.state.borrow_mut().moved) => {}
                Poll::Pending => return Err(self.deadlock()),
            }
        }
        let state = &mut *self.state.borrow_mut();
        match state.channels.unmatched() {
            Some((finding, doer)) => Err(state.blame(finding, &[doer])),
            None => self.unwritten(state).map_or(Ok(()), Err),
        }
    }
}

/// Runs `tasks` in turn until all have ended.
async fn together(mut tasks: Vec<Task<'_>>) -> Result<(), Stop> {
    let poll = |context: &mut Context| {
        for mut task in std::mem::take(&mut tasks) {
            if task.as_mut().poll(context)?.is_pending() {
                tasks.push(task);
            }
        }
        if tasks.is_empty() { Poll::Ready(Ok(())) } else { Poll::Pending }
    };
    poll_fn(poll).await
}

/// Follows `calls` for at most `limit` operations.
pub fn run(subject: &Subject, calls: &[Call], limit: u64) -> State {
    let world = subject.slices.iter().map(Slice::distinct_ranks).max().unwrap_or(1) as usize;
    let stride = calls.iter().map(|call| call.blocks).max().unwrap_or(0) + 1;
    let follow = |mode| {
        let setting =
            Setting { subject, calls, world, stride, limit, mode, state: RefCell::default() };
        let (outcome, mut state) = (setting.run(), setting.state.take());
        let is_refused = matches!(outcome, Err(Stop::Refused));
        if let Err(Stop::Flaw(finding)) = outcome {
            let circumstances = setting.circumstances(state.stretched && mode == Mode::Whole);
            let timeline = std::mem::take(&mut state.timeline);
            state.finding = Some(Box::new(Finding { circumstances, timeline, ..*finding }));
        }
        (state, is_refused)
    };
    let (mut state, _) = follow(Mode::Whole);
    // A long tile can hide a race between the short ones that it stands for. Other flaws of a
    // part of a loop may be due to the part that is missing.
    if state.stretched {
        let (first, _) = follow(Mode::FirstTiles);
        state.operations += first.operations;
        state.reached.extend(first.reached);
        state.finding =
            first.finding.filter(|finding| finding.flaw == Flaw::Race).or(state.finding);
    }
    // What goes wrong in a call that fails an assertion later is no flaw of the kernel.
    let mut ops = subject.slices.iter().flat_map(|slice| slice.kernel.body.walk());
    state
        .finding
        .take_if(|_| ops.any(|op| matches!(op.kind, OpKind::Assert(_))) && follow(Mode::Control).1);
    state
}
