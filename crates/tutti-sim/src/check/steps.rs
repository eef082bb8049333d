//! Barriers, signals and waits.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use tutti_ir::{Op, OpKind, Scope};

use super::block::Block;
use super::clocks::{Clock, News, Order};
use super::history::Doer;
use super::report::{Cause, Finding, Flaw};
use super::run::{State, Stop};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Link {
    /// `None` for the grid's own channel.
    block: Option<usize>,
    is_signal: bool,
    from: usize,
    to: usize,
}

#[derive(Default)]
struct Queue {
    /// The steps that have not been waited for.
    steps: VecDeque<(Doer, Rc<News>)>,
    /// Whether an undecided step has come after those, so that later ones cannot be paired up.
    undecided: bool,
}

/// One rank's blocks as they meet.
#[derive(Default)]
struct Meeting {
    arrived: usize,
    gathered: Option<Clock>,
    /// How many meetings have ended, and the clock of the last.
    ended: u32,
    outcome: Clock,
}

#[derive(Default)]
pub struct Channels {
    links: BTreeMap<Link, Queue>,
    meetings: BTreeMap<usize, Meeting>,
}

fn unmatched(signal: Doer, to: usize) -> Box<Finding> {
    let message =
        format!("{} signals rank {to}, and no wait of that call takes the signal", signal.name());
    let help = "it would end a wait of the next call too soon: give each `signal` one `wait`, in the same tile";
    Finding::new(
        Flaw::Unmatched,
        message,
        vec![(signal.location, "this signal is left over".into())],
        help,
    )
}

impl Channels {
    pub fn unmatched(&self) -> Option<(Box<Finding>, Doer)> {
        self.links.iter().find_map(|(link, queue)| {
            queue.steps.front().map(|&(doer, _)| (unmatched(doer, link.to), doer))
        })
    }
}

impl Block<'_> {
    pub async fn step(&mut self, op: &Op) -> Result<(), Stop> {
        match op.kind {
            OpKind::LocalBarrier(Scope::Block) => self.meetings.incidental += 1,
            _ => self.meetings.asked_for += u32::from(self.uncertain.is_none()),
        }
        let is_grid = op.kind == OpKind::LocalBarrier(Scope::Grid)
            || op.sync().is_some_and(|sync| sync.scope == Scope::Grid);
        let block = (!is_grid).then_some(self.number);
        if self.uncertain.is_some() && op.sync().is_some() {
            return self.skip(op, block);
        }
        if !is_grid {
            return self.step_with_peers(op, block).await;
        }
        // The last block to arrive takes the step for all.
        let (rank, doer) = (self.frame.rank, self.event(op, || "meet the grid".into()));
        let (leads, ended) = self.arrive();
        self.tick();
        if leads {
            self.step_with_peers(op, None).await?;
            let state = &mut *self.setting.state.borrow_mut();
            state.channels.meetings.insert(
                rank,
                Meeting { ended: ended + 1, outcome: self.clock.clone(), ..Meeting::default() },
            );
        } else {
            let outcome = |state: &mut State| {
                state
                    .channels
                    .meetings
                    .get(&rank)
                    .filter(|meeting| meeting.ended > ended)
                    .map(|meeting| meeting.outcome.clone())
            };
            let outcome = self.until(doer, usize::MAX, outcome).await;
            self.clock.join_all(&outcome);
        }
        if self.uncertain.is_some() {
            self.pass(self.own_lane(None), None);
        } else {
            self.grid_clock = self.clock.clone();
        }
        self.tick();
        Ok(())
    }

    /// The lane of undecided steps that this block, or else its grid, takes without the other ranks.
    fn own_lane(&self, block: Option<usize>) -> usize {
        self.setting.stride + self.setting.actor(self.frame.rank, block)
    }

    /// Goes past an undecided step of this block, or else of its grid.
    fn pass(&mut self, lane: usize, block: Option<usize>) {
        self.clock.passed.count(lane);
        if block.is_none() {
            self.grid_clock.passed.count(lane);
        }
    }

    /// Goes past a step that may not be taken, or that may be with any peer.
    fn skip(&mut self, op: &Op, block: Option<usize>) -> Result<(), Stop> {
        let Some(&peer) = op.operands.first() else {
            self.pass(self.setting.actor(0, block), block);
            return Ok(());
        };
        let (rank, waits) = (self.frame.rank, matches!(op.kind, OpKind::Wait(_)));
        for peer in self.peers(op, peer)? {
            let (from, to) = if waits { (peer, rank) } else { (rank, peer) };
            let state = &mut *self.setting.state.borrow_mut();
            let queue =
                state.channels.links.entry(Link { block, is_signal: true, from, to }).or_default();
            if waits {
                queue.steps.clear();
            }
            (queue.undecided, state.moved) = (true, true);
        }
        // Even a signal makes the grid meet.
        if waits || block.is_none() {
            self.pass(self.own_lane(block), block);
        }
        Ok(())
    }

    /// Returns whether this block is the last, and how many meetings have ended before this one.
    fn arrive(&mut self) -> (bool, u32) {
        let state = &mut *self.setting.state.borrow_mut();
        let meeting = state.channels.meetings.entry(self.frame.rank).or_default();
        let gathered = meeting.gathered.get_or_insert_with(|| self.clock.clone());
        gathered.join_all(&self.clock);
        (meeting.arrived, state.moved) = (meeting.arrived + 1, true);
        let leads = meeting.arrived == self.blocks();
        if leads {
            self.clock.join_all(gathered);
        }
        (leads, meeting.ended)
    }

    async fn step_with_peers(&mut self, op: &Op, block: Option<usize>) -> Result<(), Stop> {
        let Some(sync) = op.sync() else { return Ok(()) };
        if op.operands.first().is_some_and(|&peer| !self.frame.get(peer).is_exact()) {
            self.doubt_steps(op, Cause::Data);
            return self.skip(op, block);
        }
        let named = op.operands.first().map(|&peer| self.peers(op, peer)).transpose()?;
        let named = named.map(|peers| peers.start);
        let (rank, peers, is_signal) = (
            self.frame.rank,
            named.map_or(0..self.setting.world, |peer| peer..peer + 1),
            named.is_some(),
        );
        let verb = if matches!(op.kind, OpKind::Wait(_)) { "wait for" } else { "signal" };
        let doer =
            self.event(op, || named.map_or("barrier".into(), |peer| format!("{verb} rank {peer}")));
        if !matches!(op.kind, OpKind::Wait(_)) {
            if sync.release {
                self.released = self.clock.clone();
            }
            // The grid's step may be led by a block other than the one that released before.
            let released = if sync.release || block.is_some() {
                self.released.clone()
            } else {
                Clock::default()
            };
            let (news, state) = (
                Rc::new(News { released, sent: self.clock.clone() }),
                &mut *self.setting.state.borrow_mut(),
            );
            for to in peers.clone() {
                let link = Link { block, is_signal, from: rank, to };
                let queue = state.channels.links.entry(link).or_default();
                queue.steps.extend((!queue.undecided).then(|| (doer, news.clone())));
            }
            state.moved = true;
        }
        self.tick();
        for from in peers.filter(|_| !matches!(op.kind, OpKind::Signal(_))) {
            let link = Link { block, is_signal, from, to: rank };
            let next = |state: &mut State| {
                let queue = state.channels.links.get_mut(&link)?;
                queue.steps.pop_front().map(Some).or(queue.undecided.then_some(None))
            };
            let Some((sender, news)) = self.until(doer, from, next).await else {
                self.pass(self.own_lane(block), block);
                continue;
            };
            if is_signal && sender.call < self.call {
                return Err(self
                    .setting
                    .state
                    .borrow_mut()
                    .blame(unmatched(sender, rank), &[sender, doer]));
            }
            self.clock.join(&news.sent, &[Order::Time]);
            if sync.acquire {
                self.clock.join(&news.released, &[Order::Data, Order::Message]);
            }
        }
        Ok(())
    }
}
