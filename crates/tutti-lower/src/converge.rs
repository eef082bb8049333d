//! Makes threads meet wherever one may touch an element that another has just touched.
//!
//! An iteration runs in program order, but its threads do not. Within a parallel loop the block
//! meets. Outside those, every block loads and the first one stores, so there the grid meets.

use std::collections::{BTreeMap, HashSet};

use tutti_ir::{
    Binary, Dialect, Extent, Index, Kernel, Op, OpKind, Region, Scope, TensorId, Value,
};

use crate::layout::{Dim, Layouts};

/// Following a loop exactly takes two passes over its body, so that is done for only this many levels
/// from the innermost. Those further out assume that an iteration may leave any of its accesses.
const EXACT_LEVELS: u32 = 4;

pub fn run(kernel: &mut Kernel, layouts: &Layouts, in_place: Vec<(TensorId, TensorId)>) {
    let mut body = kernel.body.clone();
    let pass = Pass {
        kernel,
        layouts,
        definitions: kernel.definitions(),
        in_place: in_place.into_iter().collect(),
    };
    pass.region(&mut body, Scope::Grid, &mut Touches::default());
    kernel.body = body;
}

struct Touch {
    tensor: TensorId,
    store: bool,
    owners: Owners,
}

/// The accesses since the threads last met: who has made the loads of each tensor, and who the stores.
#[derive(Clone, Default, PartialEq)]
struct Touches(BTreeMap<(TensorId, bool), Owners>);

impl Touches {
    /// No later access has the owners of two that differ, which is what [`Owners::Block`] says.
    fn extend(&mut self, touches: impl IntoIterator<Item = Touch>) {
        for Touch { tensor, store, owners } in touches {
            let known = self.0.entry((tensor, store)).or_insert_with(|| owners.clone());
            if *known != owners {
                *known = Owners::Block;
            }
        }
    }

    fn into_iter(self) -> impl Iterator<Item = Touch> {
        self.0.into_iter().map(|((tensor, store), owners)| Touch { tensor, store, owners })
    }
}

/// How many loops lie within each other in `op`, at most.
fn levels(op: &Op) -> u32 {
    let inner = op.regions.iter().flat_map(|region| &region.ops).map(levels).max();
    inner.unwrap_or(0) + u32::from(matches!(op.kind, OpKind::For | OpKind::Tiles(_)))
}

/// Which thread touches which element.
#[derive(Clone, PartialEq)]
enum Owners {
    /// One thread for each element, given by its distance from each run's start.
    Runs(Vec<Option<Run>>),
    /// Any thread of the block.
    Block,
    /// Any thread, in a parallel loop. The user orders those loops among themselves.
    Loop,
}

#[derive(Clone, Copy, PartialEq)]
struct Run {
    start: Value,
    extent: Extent,
    dim: Dim,
}

struct Pass<'a> {
    kernel: &'a Kernel,
    layouts: &'a Layouts,
    definitions: tutti_ir::SecondaryMap<tutti_ir::Value, Option<&'a Op>>,
    in_place: HashSet<(TensorId, TensorId)>,
}

impl Pass<'_> {
    fn region(&self, region: &mut Region, scope: Scope, since: &mut Touches) {
        for mut op in std::mem::take(&mut region.ops) {
            let opens_loop = scope == Scope::Grid && matches!(op.kind, OpKind::Tiles(_));
            let mut touches = vec![];
            if opens_loop || op.regions.is_empty() {
                self.collect(&op, scope, &mut touches);
            }
            if touches.iter().any(|touch| self.conflicts(since, touch, scope)) {
                region.ops.push(Op::new(OpKind::LocalBarrier(scope), vec![], vec![], op.location));
                since.0.clear();
            }
            since.extend(touches);
            match op.kind {
                _ if opens_loop => {
                    self.region(&mut op.regions[0], Scope::Block, &mut Touches::default())
                }
                OpKind::For | OpKind::Tiles(_) => self.sequential_loop(&mut op, scope, since),
                OpKind::If => {
                    let mut otherwise = since.clone();
                    self.region(&mut op.regions[0], scope, since);
                    self.region(&mut op.regions[1], scope, &mut otherwise);
                    since.extend(otherwise.into_iter());
                }
                _ if op.kind == OpKind::LocalBarrier(scope)
                    || op.sync().is_some_and(|sync| sync.scope == scope) =>
                {
                    since.0.clear()
                }
                _ => {}
            }
            region.ops.push(op);
        }
    }

    /// Runs over the body a second time, with what the previous iteration left.
    fn sequential_loop(&self, op: &mut Op, scope: Scope, since: &mut Touches) {
        let (mut left, is_exact) = (since.clone(), levels(op) <= EXACT_LEVELS);
        if is_exact {
            self.region(&mut op.regions[0], scope, &mut left);
        } else {
            let mut all = vec![];
            self.collect(op, scope, &mut all);
            left.extend(all);
        }
        let inner: HashSet<Value> = op
            .walk()
            .flat_map(|op| op.regions.iter().flat_map(|region| &region.params).chain(&op.results))
            .copied()
            .collect();
        let age = |touch: Touch| match &touch.owners {
            Owners::Runs(runs)
                if !runs.iter().flatten().all(|run| self.keeps_owners(run, op, &inner)) =>
            {
                Touch { owners: Owners::Block, ..touch }
            }
            _ => touch,
        };
        let before = since.clone();
        since.extend(left.into_iter().map(age));
        if !is_exact || *since != before {
            self.region(&mut op.regions[0], scope, &mut since.clone());
        }
    }

    /// Whether `run` stays put from one iteration of `op` to the next, or moves by its own length.
    fn keeps_owners(&self, run: &Run, op: &Op, inner: &HashSet<Value>) -> bool {
        let position = op.kind.axes().iter().position(|&axis| run.extent == Extent::Tile(axis));
        let begin = position.map(|position| op.regions[0].params[position]);
        let shifted = |op: &Op| {
            matches!(op.kind, OpKind::Binary(Binary::Add | Binary::Sub))
                && begin == Some(op.operands[0])
                && !inner.contains(&op.operands[1])
        };
        !inner.contains(&run.start)
            || begin == Some(run.start)
            || self.definitions[run.start].is_some_and(shifted)
    }

    /// Adds the accesses of `op`, and of all that it holds.
    fn collect(&self, op: &Op, scope: Scope, touches: &mut Vec<Touch>) {
        if scope == Scope::Grid && matches!(op.kind, OpKind::Tiles(_)) {
            let inside = op.walk().filter_map(|op| self.touch(op, scope));
            return touches.extend(inside.map(|touch| Touch { owners: Owners::Loop, ..touch }));
        }
        touches.extend(self.touch(op, scope));
        for inner in op.regions.iter().flat_map(|region| &region.ops) {
            self.collect(inner, scope, touches);
        }
    }

    fn touch(&self, op: &Op, scope: Scope) -> Option<Touch> {
        let tensor = op.place()?.tensor;
        let (layout, shape) = (self.layouts.of(op.moved()), &self.kernel.moved_type(op).shape);
        let run = |(index, operand)| match index {
            Index::Scalar => Some(None),
            Index::Range(dimension) => Some(Some(Run {
                start: operand,
                extent: shape[dimension as usize],
                dim: layout.dims[dimension as usize],
            })),
            Index::Gather => None,
        };
        // Of the threads that hold one element, all load it and the first stores it.
        let single = op.is_store()
            || (scope == Scope::Block && layout.spare_bits(self.layouts.threads) == 0);
        let owners = op
            .indices()
            .map(run)
            .collect::<Option<_>>()
            .filter(|_| single)
            .map_or(Owners::Block, Owners::Runs);
        Some(Touch { tensor, store: op.is_store(), owners })
    }

    fn conflicts(&self, since: &Touches, later: &Touch, scope: Scope) -> bool {
        let conflict = |(&(tensor, store), owners): (&(TensorId, bool), &Owners)| {
            let coincide = scope == Scope::Block && self.in_place.contains(&(tensor, later.tensor));
            let ordered = *owners == later.owners && *owners != Owners::Block;
            (tensor == later.tensor || coincide) && (store || later.store) && !ordered
        };
        self.kernel.tensor(later.tensor).access.is_writable() && since.0.iter().any(conflict)
    }
}
