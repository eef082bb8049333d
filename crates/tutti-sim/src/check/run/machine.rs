//! The parts that all actors of a run share.

use std::cell::RefCell;

use super::actor::Timeline;
use super::budget::Budget;
use super::exchange::ExchangeBuffers;
use super::flags::Flags;
use super::loops::Shortener;
use super::scheduler::Scheduler;
use super::tensors::Tensors;
use crate::check::calls::{Call, Subject};
use crate::check::report::{Doubts, Reached};

/// How much of the calls a run follows.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Whole,
    /// Of a parallel loop with many tiles, only the first few run, but at their true size.
    FirstTiles,
    /// Accesses are left out, to see only how far control gets.
    Control,
}

pub struct Machine<'a> {
    pub mode: Mode,
    pub scheduler: Scheduler,
    pub budget: Budget,
    pub shortener: Shortener,
    pub tensors: RefCell<Tensors<'a>>,
    pub flags: RefCell<Flags>,
    pub buffers: RefCell<ExchangeBuffers>,
    pub timeline: Timeline,
    pub reached: RefCell<Reached>,
    pub undecided: RefCell<Doubts>,
}

impl<'a> Machine<'a> {
    /// For at most `limit` operations.
    pub fn new(subject: &'a Subject<'a>, calls: &'a [Call], mode: Mode, limit: u64) -> Self {
        Self {
            mode,
            scheduler: Scheduler::default(),
            budget: Budget::new(limit),
            shortener: Shortener::new(mode == Mode::FirstTiles),
            tensors: RefCell::new(Tensors::new(subject, calls)),
            flags: RefCell::default(),
            buffers: RefCell::default(),
            timeline: subject.traced.then(RefCell::default),
            reached: RefCell::default(),
            undecided: RefCell::default(),
        }
    }
}
