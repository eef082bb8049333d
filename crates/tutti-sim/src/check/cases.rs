//! Chooses sizes and scalars from a kernel's own conditions.
//!
//! A [sketch](sketch) of a call costs little whatever its size, and lists *features*: the branches
//! that it takes, how its comparisons come out, and how its accesses lie to each other. The
//! [search](search) looks for the smallest call with each feature, and those calls are the cases.

mod inputs;
mod overlaps;
mod search;
mod sketch;

use rustc_hash::FxHashSet;
use tutti_abi::{Access, Signature};
use tutti_ir::{Kernel, Location, Op, OpKind, Region};

use self::inputs::{Inputs, sources};
use super::report::Doubts;
use super::slice::Slice;

/// What is new in a call, from the most telling down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Worth {
    /// It takes a side of a branch, or enters a loop.
    Branch,
    /// Two accesses meet in some way, or a loop or a peer differs.
    Detail,
    /// It only leads the search on, and need not be checked.
    Lead,
    /// It has such a detail on another path through the kernel.
    Combination,
}

pub struct Case {
    /// The launch words.
    pub scalars: Vec<u64>,
    pub worth: Worth,
    /// Tells apart the calls that take different steps or branches.
    pub path: u64,
    /// What suggests that the kernel is not meant for this call, so that a flaw of it is only a warning.
    pub oddity: Option<String>,
}

/// The calls that tell a kernel's behaviours apart, the most telling first.
pub struct Cases {
    all: Vec<Case>,
    slice: Slice,
    /// With the defaults that a call can take in this world.
    pub(super) signature: Signature,
    /// Whether the search ran out of time before it had followed every lead.
    unfinished: bool,
}

impl Cases {
    /// `kernel` is tile IR with its tile sizes, and `signature` gives the scalars' defaults.
    pub fn new(signature: &Signature, kernel: &Kernel) -> Self {
        let slice = Slice::new(kernel, &[]);
        let inputs = Inputs::new(signature, &slice);
        let (all, unfinished) = search::run(&slice, &inputs);
        Self { all, signature: inputs.signature, slice, unfinished }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Case> {
        self.all.iter()
    }

    pub(super) fn use_scratch(&self) -> bool {
        self.slice.kernel.body.walk().any(|op| self.is_scratch(op))
    }

    fn is_scratch(&self, op: &Op) -> bool {
        op.place()
            .is_some_and(|place| self.slice.kernel.tensor(place.tensor).access == Access::Scratch)
    }

    fn start(&self) -> Location {
        let mut ops = self.slice.kernel.body.ops.iter();
        ops.find(|op| !op.is_pure()).map(|op| op.location).unwrap_or_default()
    }

    pub(super) fn doubt_the_rest(&self, doubts: &mut Doubts) {
        let reason = "sizes and scalars change this kernel in more ways than were tried";
        doubts.add(self.start(), reason.into(), "narrow them with `assert`, or make some `Const`");
    }

    /// Adds what the cases have left open, given the regions that they reached.
    pub(super) fn doubt_unreached(
        &self,
        reached: &FxHashSet<(Location, usize)>,
        doubts: &mut Doubts,
    ) {
        let kernel = &self.slice.kernel;
        let acts = |op: &Op| self.slice.watches(op) || op.communicates();
        if !kernel.body.ops.iter().flat_map(Op::walk).any(acts) {
            return;
        }
        if self.all.is_empty() && !self.unfinished {
            let reason = "no call was found that meets the assertions and has valid shapes, so nothing is checked";
            return doubts.add(
                self.start(),
                reason.into(),
                "see whether the assertions contradict each other",
            );
        }
        if self.unfinished {
            self.doubt_the_rest(doubts);
        }
        let sources = sources(kernel);
        // What no scalar steers, every call reaches alike.
        let mut pending: Vec<(&Region, bool)> = vec![(&kernel.body, false)];
        while let Some((region, outer)) = pending.pop() {
            for op in region.ops.iter().filter(|op| !op.regions.is_empty()) {
                let steered =
                    outer || op.operands.iter().any(|operand| !sources[operand.index()].is_empty());
                for (side, inner) in op.regions.iter().enumerate() {
                    // To miss the other side of a step, or of a store of scratch, is to miss its absence.
                    let leaves_out =
                        |op: &Op| op.sync().is_some() || (op.is_store() && self.is_scratch(op));
                    let reason = match () {
                        () if reached.contains(&(op.location, side)) => {
                            pending.push((inner, steered));
                            continue;
                        }
                        () if !steered
                            || !(inner.walk().any(acts) || op.walk().any(leaves_out)) =>
                        {
                            continue;
                        }
                        () if op.kind != OpKind::If => {
                            "no call that was tried enters this loop, so it is not checked"
                        }
                        () if side == 0 => {
                            "no call that was tried meets this condition, so that branch is not checked"
                        }
                        () => {
                            "every call that was tried meets this condition, so the other case is not checked"
                        }
                    };
                    let help = "remove what can never run; or else give scalars that reach it with `--set`";
                    doubts.add(op.location, reason.into(), help);
                }
            }
        }
    }
}
