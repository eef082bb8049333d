//! Places a barrier wherever one thread may touch what another has touched since they last met.
//!
//! The walk over branches and loops is the same for every kind of memory. [`Rules`] says the rest.

use std::collections::{BTreeMap, HashSet};

use tutti_ir::{Dialect, Op, OpKind, Region, Scope, Value};

/// Following a loop exactly takes two passes over its body, so that is done for only this many levels
/// from the innermost. Those further out assume that an iteration may leave any of its accesses.
const EXACT_LEVELS: u32 = 4;

pub struct Access<Place, Owners> {
    pub place: Place,
    pub stores: bool,
    /// Who touches which element, or `None` if any thread may. Accesses with equal owners need no barrier.
    pub owners: Option<Owners>,
}

pub trait Rules<K: Dialect> {
    type Place: Copy + Ord;
    type Owners: Clone + PartialEq;

    /// That of the barriers to place.
    const SCOPE: Scope;

    /// Those of `op` itself, or if it is opaque of all that it holds.
    fn accesses(&self, op: &Op<K>) -> Vec<Access<Self::Place, Self::Owners>>;

    fn may_overlap(&self, earlier: Self::Place, later: Self::Place) -> bool;

    /// Whether no barrier is to be placed within `op`.
    fn is_opaque(&self, _op: &Op<K>) -> bool {
        false
    }

    /// Whether `owners` means the same in each iteration of the loop `op`, which defines `inner`.
    fn lasts(&self, _owners: &Self::Owners, _op: &Op<K>, _inner: &HashSet<Value>) -> bool {
        true
    }
}

/// The owners of the loads, and of the stores, of each place since the threads last met.
type Pending<K, R> = BTreeMap<(<R as Rules<K>>::Place, bool), Option<<R as Rules<K>>::Owners>>;

pub fn place_barriers<K: Dialect, R: Rules<K>>(region: &mut Region<K>, rules: &R) {
    walk(region, rules, &mut Pending::<K, R>::new());
}

fn walk<K: Dialect, R: Rules<K>>(region: &mut Region<K>, rules: &R, pending: &mut Pending<K, R>) {
    for mut op in std::mem::take(&mut region.ops) {
        let accesses = rules.accesses(&op);
        let conflicts = |later: &Access<R::Place, R::Owners>| {
            pending.iter().any(|(&(place, stores), owners)| {
                let ordered = owners.is_some() && *owners == later.owners;
                (stores || later.stores) && !ordered && rules.may_overlap(place, later.place)
            })
        };
        if accesses.iter().any(conflicts) {
            let barrier = OpKind::LocalBarrier(R::SCOPE).into();
            region.ops.push(Op::new(barrier, vec![], vec![], op.location));
            pending.clear();
        }
        merge(pending, accesses.into_iter().map(entry));
        // All blocks meet at the grid's flags. A block's threads meet only where the IR says so.
        let grid_meets = R::SCOPE == Scope::Grid && op.scope() == Some(Scope::Grid);
        if grid_meets || op.is(&OpKind::LocalBarrier(R::SCOPE)) {
            pending.clear();
        } else if op.is_loop() && !rules.is_opaque(&op) {
            walk_loop(&mut op, rules, pending);
        } else if let [then, otherwise] = &mut op.regions[..] {
            let mut other = pending.clone();
            walk(then, rules, pending);
            walk(otherwise, rules, &mut other);
            merge(pending, other);
        }
        region.ops.push(op);
    }
}

/// Walks the body a second time, with what the previous iteration left.
fn walk_loop<K: Dialect, R: Rules<K>>(op: &mut Op<K>, rules: &R, pending: &mut Pending<K, R>) {
    let (mut left, is_exact) = (pending.clone(), levels(op) <= EXACT_LEVELS);
    if is_exact {
        walk(&mut op.regions[0], rules, &mut left);
    } else {
        collect(op, rules, &mut left);
    }
    let inner: HashSet<Value> = op
        .walk()
        .flat_map(|op| op.regions.iter().flat_map(|region| &region.params).chain(&op.results))
        .copied()
        .collect();
    for owners in left.values_mut() {
        owners.take_if(|owners| !rules.lasts(owners, op, &inner));
    }
    let before = pending.clone();
    merge(pending, left);
    if !is_exact || *pending != before {
        walk(&mut op.regions[0], rules, &mut pending.clone());
    }
}

/// Adds the accesses of `op`, and of all that it holds.
fn collect<K: Dialect, R: Rules<K>>(op: &Op<K>, rules: &R, pending: &mut Pending<K, R>) {
    merge(pending, rules.accesses(op).into_iter().map(entry));
    if !rules.is_opaque(op) {
        let inner = op.regions.iter().flat_map(|region| &region.ops);
        inner.for_each(|inner| collect(inner, rules, pending));
    }
}

fn entry<P, O>(Access { place, stores, owners }: Access<P, O>) -> ((P, bool), Option<O>) {
    ((place, stores), owners)
}

/// No later access has the owners of two that differ.
fn merge<Key: Ord, O: Clone + PartialEq>(
    pending: &mut BTreeMap<Key, Option<O>>,
    more: impl IntoIterator<Item = (Key, Option<O>)>,
) {
    for (key, owners) in more {
        let known = pending.entry(key).or_insert_with(|| owners.clone());
        if *known != owners {
            *known = None;
        }
    }
}

/// How many loops lie within each other in `op`, at most.
fn levels<K: Dialect>(op: &Op<K>) -> u32 {
    let inner = op.regions.iter().flat_map(|region| &region.ops).map(levels).max();
    inner.unwrap_or(0) + u32::from(op.is_loop())
}
