//! What blocks synchronise through: the flags between ranks, and the barrier of one launch's grid.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use super::actor::Action;
use super::clocks::{Clock, Published};
use super::scheduler::Stop;
use crate::check::report::{Finding, Flaw};

/// The flag through which one rank signals another. Barriers have flags of their own.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Link {
    /// `None` for the grid's own.
    pub block: Option<usize>,
    pub is_signal: bool,
    pub from: usize,
    pub to: usize,
}

/// What ends a wait.
pub enum Arrival {
    Signal(Action, Rc<Published>),
    /// The flag's signals cannot be paired up with its waits.
    Undecided,
}

#[derive(Default)]
struct Queue {
    /// The signals that no wait has consumed.
    signals: VecDeque<(Action, Rc<Published>)>,
    /// Whether an undecided signal or wait has come after those.
    is_undecided: bool,
}

#[derive(Default)]
pub struct Flags(BTreeMap<Link, Queue>);

impl Flags {
    pub fn signal(&mut self, link: Link, signal: Action, clocks: &Rc<Published>) {
        let queue = self.0.entry(link).or_default();
        queue.signals.extend((!queue.is_undecided).then(|| (signal, clocks.clone())));
    }

    /// Consumes the next signal, if there is one.
    pub fn consume(&mut self, link: Link) -> Option<Arrival> {
        let queue = self.0.get_mut(&link)?;
        let next =
            queue.signals.pop_front().map(|(signal, clocks)| Arrival::Signal(signal, clocks));
        next.or(queue.is_undecided.then_some(Arrival::Undecided))
    }

    /// Notes a signal, or a wait, that may or may not happen.
    pub fn doubt(&mut self, link: Link, is_wait: bool) {
        let queue = self.0.entry(link).or_default();
        if is_wait {
            queue.signals.clear();
        }
        queue.is_undecided = true;
    }

    /// Fails if a signal is left over.
    pub fn ensure_consumed(&self) -> Result<(), Stop> {
        let left =
            self.0.iter().find_map(|(link, queue)| Some((queue.signals.front()?.0, link.to)));
        left.map_or(Ok(()), |(signal, to)| Err(Stop::Flaw(unmatched(signal, to), vec![signal])))
    }
}

pub fn unmatched(signal: Action, to: usize) -> Box<Finding> {
    let message =
        format!("{} signals rank {to}, and no wait of that call consumes the signal", signal.who());
    let help = "it would end a wait of the next call too soon: give each `signal` one `wait`, in the same tile";
    let sites = vec![(signal.location, "this signal is left over".into())];
    Finding::new(Flaw::Unmatched, message, sites, help)
}

/// The barrier of one launch's blocks.
#[derive(Default)]
pub struct GridBarrier {
    blocks: usize,
    arrived: usize,
    /// All that comes before those arrivals.
    gathered: Option<Clock>,
    /// How often it has opened, and the clock with which it last did.
    phase: u32,
    outcome: Clock,
}

impl GridBarrier {
    pub fn new(blocks: usize) -> Self {
        Self { blocks, ..Self::default() }
    }

    /// Gives the phase to wait out. The last block gets none: its `clock` then follows all the
    /// arrivals, and it must [open](Self::open) the barrier.
    pub fn arrive(&mut self, clock: &mut Clock) -> Option<u32> {
        let gathered = self.gathered.get_or_insert_with(|| clock.clone());
        gathered.join_all(clock);
        self.arrived += 1;
        if self.arrived < self.blocks {
            return Some(self.phase);
        }
        clock.join_all(gathered);
        None
    }

    pub fn open(&mut self, clock: &Clock) {
        *self = Self { phase: self.phase + 1, outcome: clock.clone(), ..Self::new(self.blocks) };
    }

    /// The clock with which `phase` has ended, if it has.
    pub fn outcome(&self, phase: u32) -> Option<&Clock> {
        (self.phase > phase).then_some(&self.outcome)
    }
}
