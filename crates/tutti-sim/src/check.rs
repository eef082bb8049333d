//! Finds races and deadlocks, by a happens-before analysis of the sync IR.
//!
//! Every block of every rank runs back-to-back calls on addresses alone, with vector clocks. Signals
//! are counted for each sender, so where control does not depend on data, one run without a race
//! stands for every schedule of those calls. `docs/checker.md` says what that does and does not cover.

mod accesses;
mod block;
mod clocks;
mod footprint;
mod history;
mod mail;
mod needed;
mod report;
mod run;
mod scenarios;
mod steps;

use std::collections::BTreeSet;

pub use report::{Event, Finding, Flaw, Undecided};
use tutti_abi::{Signature, Size};
use tutti_ir::{TensorId, Verified};

use self::block::MAX_OPERATIONS;

/// One compiled form of a kernel.
pub struct Variant {
    /// Sync IR.
    pub kernel: Verified,
    /// What bounds a launch's grid, if anything does.
    pub tiles: Option<Vec<Size>>,
}

/// What a check went through without finding a flaw.
#[derive(Debug, Default)]
pub struct Coverage {
    pub calls: usize,
    pub undecided: BTreeSet<Undecided>,
    /// The timeline of the last calls, if that was asked for.
    pub timeline: Vec<Event>,
}

#[derive(Clone, Copy, Default)]
pub struct Options {
    /// An `In` and an `Out` that are passed the same memory.
    pub in_place: Option<(TensorId, TensorId)>,
    /// Whether to keep a timeline.
    pub traced: bool,
}

/// Checks calls that go through `variants` in turn. `signature` gives the scalars' defaults. The
/// smallest shapes come first, so a finding has the smallest that shows it.
pub fn check(
    signature: &Signature,
    variants: &[&Variant],
    options: Options,
) -> Result<Coverage, Box<Finding>> {
    let (mut coverage, mut too_long) = (Coverage::default(), false);
    for calls in scenarios::all(signature, variants) {
        // What makes one sequence too long most likely does so to the rest, which get a short try.
        let mut operations = if too_long { MAX_OPERATIONS / 32 * 31 } else { 0 };
        let (undecided, timeline) =
            run::run(signature, variants, &calls, options, &mut operations)?;
        too_long |= operations > MAX_OPERATIONS;
        coverage.calls += calls.len();
        coverage.undecided.extend(undecided);
        coverage.timeline = timeline;
    }
    Ok(coverage)
}
