//! One sequence of calls on all ranks: their callers, their launches, and the state that they share.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::future::{Future, poll_fn};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use tutti_abi::{Access, ScalarRole, Signature};
use tutti_ir::{Location, TensorId};

use super::block::Block;
use super::clocks::{Clock, Order};
use super::footprint::Footprint;
use super::history::{Doer, History, Touch};
use super::mail::Mailboxes;
use super::needed::needed_values;
use super::report::{Event, Finding, Flaw, Undecided};
use super::scenarios::Call;
use super::steps::Channels;
use super::{Options, Variant};

/// Why a run ends early: a flaw, or else something that has been noted as undecided.
pub type Stop = Option<Box<Finding>>;
pub type Task<'a> = Pin<Box<dyn Future<Output = Result<(), Stop>> + 'a>>;

/// One rank's copy of a tensor. Scratch belongs to a variant.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Copy {
    pub variant: Option<usize>,
    pub tensor: TensorId,
    pub rank: usize,
}

/// What does not change during a run.
pub struct Setting<'a> {
    pub signature: &'a Signature,
    pub variants: &'a [&'a Variant],
    /// For each variant, which values bear on an address or on control.
    pub needed: Vec<Vec<bool>>,
    pub calls: &'a [Call],
    pub options: Options,
    pub world: usize,
    /// Each rank has this many actors: its blocks, and last its caller.
    pub stride: usize,
    pub state: RefCell<State>,
}

#[derive(Default)]
pub struct State {
    pub histories: HashMap<Copy, History>,
    pub channels: Channels,
    pub mailboxes: Mailboxes,
    /// Each waiting block, and the rank that it waits for.
    pub blocked: BTreeMap<usize, (Doer, usize)>,
    pub moved: bool,
    pub operations: u64,
    /// Whether steps have been taken on a guess about data, so that nothing after is certain.
    pub guessed: bool,
    pub undecided: BTreeSet<Undecided>,
    /// It counts only if no race explains it.
    pub unwritten: Option<(Box<Finding>, Doer)>,
    pub timeline: Vec<Event>,
}

impl State {
    /// `finding`, with the events of `doers` marked.
    pub fn blame(&mut self, finding: Box<Finding>, doers: &[Doer]) -> Stop {
        doers.iter().for_each(|doer| {
            self.timeline.get_mut(doer.event).into_iter().for_each(|event| event.failing = true)
        });
        Some(finding)
    }

    pub fn doubt(&mut self, location: Location, reason: String) {
        self.undecided.insert(Undecided { location, reason });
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
        timeline.extend(self.options.traced.then(|| Event {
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
                iteration: 0,
                meetings: 0,
                footprint: Footprint::everything(),
            };
            for (tensor, _) in (0..)
                .map(TensorId)
                .zip(&self.signature.tensors)
                .filter(|(_, tensor)| tensor.access != Access::Scratch)
            {
                self.touch(Copy { variant: None, tensor, rank }, write.clone(), &clock)?;
            }
            let count = self.calls.get(call).map_or(0, |call| call.blocks);
            let mut blocks: Vec<Block> =
                (0..count).map(|block| Block::new(self, rank, block, call, &clock)).collect();
            together(blocks.iter_mut().map(Block::run).collect()).await?;
            for block in &blocks {
                clock.join_all(&block.clock);
                // A kernel's end is a fence for each of its threads.
                clock.join(&block.mail_seen, &[Order::Mail]);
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

    fn circumstances(&self) -> String {
        let describe = |call: &Call| {
            let free = self.signature.scalars.iter().zip(&call.scalars).filter(|(scalar, _)| {
                !scalar.dtype.is_float() && !matches!(scalar.role, ScalarRole::Specialised(_))
            });
            let scalars: String = free
                .map(|(scalar, &word)| format!("{}={}, ", scalar.name, scalar.dtype.integer(word)))
                .collect();
            format!("({scalars}blocks={})", call.blocks)
        };
        format!(
            "world {}, calls {}",
            self.world,
            self.calls.iter().map(describe).collect::<Vec<_>>().join(", ")
        )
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

/// `operations` counts on toward the limit.
pub fn run(
    signature: &Signature,
    variants: &[&Variant],
    calls: &[Call],
    options: Options,
    operations: &mut u64,
) -> Result<(BTreeSet<Undecided>, Vec<Event>), Box<Finding>> {
    let (world, stride) = (
        variants[0].kernel.world as usize,
        calls.iter().map(|call| call.blocks).max().unwrap_or(0) + 1,
    );
    let needed = variants.iter().map(|variant| needed_values(&variant.kernel)).collect();
    let setting = Setting {
        signature,
        variants,
        needed,
        calls,
        options,
        world,
        stride,
        state: RefCell::new(State { operations: *operations, ..State::default() }),
    };
    let mut all =
        Box::pin(together((0..world).map(|rank| Box::pin(setting.caller(rank)) as Task).collect()));
    let outcome = loop {
        match all.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(outcome) => break outcome,
            Poll::Pending if std::mem::take(&mut setting.state.borrow_mut().moved) => {}
            Poll::Pending => break Err(setting.deadlock()),
        }
    };
    let mut state = setting.state.take();
    *operations = state.operations;
    let late = |state: &mut State| {
        state
            .channels
            .unmatched()
            .or(state.unwritten.take())
            .and_then(|(finding, doer)| state.blame(finding, &[doer]))
    };
    match outcome.map_or_else(|stop| stop, |()| late(&mut state)).filter(|_| !state.guessed) {
        Some(finding) => Err(Box::new(Finding {
            circumstances: setting.circumstances(),
            timeline: state.timeline,
            ..*finding
        })),
        None => Ok((state.undecided, state.timeline)),
    }
}
