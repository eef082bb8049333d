//! Operations, and the regions that they stand in and hold.

use std::collections::HashSet;

use crate::entities::Value;
use crate::exchange::{Counter, Message, Route};
use crate::kind::{Class, Dialect, Index, OpKind, Place, Scope, Sync};
use crate::types::Location;

#[derive(Clone, Debug, PartialEq)]
pub struct Op<K = OpKind> {
    pub kind: K,
    pub operands: Vec<Value>,
    pub results: Vec<Value>,
    pub regions: Vec<Region<K>>,
    pub location: Location,
}

/// Operations that run in order.
#[derive(Clone, Debug, PartialEq)]
pub struct Region<K = OpKind> {
    pub params: Vec<Value>,
    pub ops: Vec<Op<K>>,
    pub yields: Vec<Value>,
}

impl<K> Default for Region<K> {
    fn default() -> Self {
        Self { params: vec![], ops: vec![], yields: vec![] }
    }
}

impl<K: Dialect> Region<K> {
    /// Every operation in the region or nested in it, each before those it holds.
    pub fn walk(&self) -> impl Iterator<Item = &Op<K>> {
        self.walk_into(|_| true)
    }

    /// The same without what tile loops hold. The tile loops that it gives are the parallel ones.
    pub fn outside_tile_loops(&self) -> impl Iterator<Item = &Op<K>> {
        self.walk_into(|op| op.kind.axes().is_empty())
    }

    fn walk_into(&self, enters: impl Fn(&Op<K>) -> bool) -> impl Iterator<Item = &Op<K>> {
        let mut pending: Vec<&Op<K>> = self.ops.iter().rev().collect();
        std::iter::from_fn(move || {
            let op = pending.pop()?;
            if enters(op) {
                pending.extend(op.regions.iter().rev().flat_map(|region| region.ops.iter().rev()));
            }
            Some(op)
        })
    }

    /// Calls `visit` on every region nested in this one, innermost first, and then on this one.
    pub fn for_each_region(&mut self, visit: &mut impl FnMut(&mut Self)) {
        for region in self.ops.iter_mut().flat_map(|op| &mut op.regions) {
            region.for_each_region(visit);
        }
        visit(self);
    }

    pub(crate) fn remove_unused(&mut self, used: &mut HashSet<Value>) {
        used.extend(&self.yields);
        for mut op in std::mem::take(&mut self.ops).into_iter().rev() {
            if op.has_effect() || op.results.iter().any(|result| used.contains(result)) {
                op.regions.iter_mut().for_each(|region| region.remove_unused(used));
                if op.class() == Class::Atomic {
                    op.results.retain(|result| used.contains(result));
                }
                used.extend(&op.operands);
                self.ops.push(op);
            }
        }
        self.ops.reverse();
    }
}

impl<K: Dialect> Op<K> {
    pub fn new(kind: K, operands: Vec<Value>, results: Vec<Value>, location: Location) -> Self {
        Self { kind, operands, results, regions: vec![], location }
    }

    pub fn class(&self) -> Class {
        self.kind.class()
    }

    /// Whether it is of this kind of tile IR.
    pub fn is(&self, kind: &OpKind) -> bool {
        self.kind.as_tile() == Some(kind)
    }

    pub fn place(&self) -> Option<&Place> {
        let (OpKind::Load(place) | OpKind::Store(place) | OpKind::Atomic(place, _)) =
            self.kind.as_tile()?
        else {
            return None;
        };
        Some(place)
    }

    /// Whether it is a store or an atomic.
    pub fn is_store(&self) -> bool {
        matches!(self.class(), Class::Store | Class::Atomic)
    }

    /// The tile that a load or a store moves.
    pub fn moved(&self) -> Value {
        if self.is_store() { self.operands[0] } else { self.results[0] }
    }

    /// The rank whose memory a remote load or store touches, or a tile of ranks.
    pub fn peer(&self) -> Option<Value> {
        self.place()?.peer.map(|_| self.operands[usize::from(self.is_store())])
    }

    /// Whether it is a load or a store with a tile of ranks.
    pub fn gathers_peers(&self) -> bool {
        self.place().is_some_and(|place| place.peer == Some(Index::Gather))
    }

    /// The peer of a load or a store, if it has one, and then its [indices](Self::indices).
    pub fn coordinates(&self) -> impl Iterator<Item = (Index, Value)> {
        self.place().and_then(|place| place.peer).zip(self.peer()).into_iter().chain(self.indices())
    }

    /// Those of its [coordinates](Self::coordinates) that are tiles.
    pub fn gathered(&self) -> impl Iterator<Item = Value> {
        self.coordinates().filter(|(index, _)| *index == Index::Gather).map(|(_, operand)| operand)
    }

    /// The indices of a load or a store, each with its operand.
    pub fn indices(&self) -> impl Iterator<Item = (Index, Value)> {
        let indices = self.place().map_or(&[][..], |place| &place.indices);
        indices
            .iter()
            .copied()
            .zip(self.operands[self.operands.len() - indices.len()..].iter().copied())
    }

    /// The dimension of the tile along which a load or a store touches consecutive elements.
    pub fn dense_dimension(&self) -> Option<usize> {
        match self.place()?.indices.split_last()? {
            (last @ Index::Range(dimension), others) if !others.contains(last) => {
                Some(*dimension as usize)
            }
            _ => None,
        }
    }

    /// How a barrier, a signal or a wait is scoped and fenced.
    pub fn sync(&self) -> Option<Sync> {
        let (OpKind::Barrier(sync) | OpKind::Signal(sync) | OpKind::Wait(sync)) =
            self.kind.as_tile()?
        else {
            return None;
        };
        Some(*sync)
    }

    /// Which of a rank's threads meet at a barrier of either kind, a signal, a wait or a reduction over the grid.
    pub fn scope(&self) -> Option<Scope> {
        match self.kind.as_tile()? {
            OpKind::LocalBarrier(scope) => Some(*scope),
            OpKind::GridReduce(_) => Some(Scope::Grid),
            _ => self.sync().map(|sync| sync.scope),
        }
    }

    /// The counter that an `epoch` advances.
    pub fn epoch_counter(&self) -> Option<Counter> {
        let OpKind::Epoch(counter) = self.kind.as_tile()? else { return None };
        Some(*counter)
    }

    /// What it sends, receives or reduces a shard of.
    pub fn message(&self) -> Option<Message> {
        let (OpKind::Send(message) | OpKind::Receive(message, _) | OpKind::ReduceShard(message, _)) =
            self.kind.as_tile()?
        else {
            return None;
        };
        Some(*message)
    }

    /// Its [message](Self::message), and the one in which it passes a shard on.
    pub fn messages(&self) -> impl Iterator<Item = Message> + use<K> {
        let passes_on = matches!(self.kind.as_tile(), Some(OpKind::ReduceShard(..)));
        let own = self.message();
        own.into_iter().chain(own.filter(|_| passes_on).map(Message::reduced_shards))
    }

    /// The tiles that make up one message. If each rank gets its own, those of the first.
    pub fn message_tiles(&self, world: u32) -> &[Value] {
        let tiles = self.message().map_or(&[][..], |message| &self.operands[message.header()..]);
        let to_each =
            matches!(self.kind.as_tile(), Some(OpKind::Send(sent)) if sent.route == Route::Each);
        &tiles[..tiles.len() / if to_each { world as usize } else { 1 }]
    }

    /// The root of a collective that has one.
    pub fn root(&self) -> Option<Value> {
        let has_root = matches!(self.kind.as_tile(), Some(OpKind::Collective(pattern, _)) if pattern.has_root());
        self.operands.last().copied().filter(|_| has_root)
    }

    /// Of a routed collective, a bit for each rank that needs this one's tiles, and one for each whose tiles this one needs. Zeros
    /// may stand in for any others, so the kernel must give the same results whether or not those travel.
    pub fn routing(&self) -> Option<[Value; 2]> {
        matches!(self.kind.as_tile(), Some(OpKind::Collective(..))).then_some(())?;
        self.operands[self.results.len()..].try_into().ok()
    }

    /// This operation, and then every one nested in it.
    pub fn walk(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(self.regions.iter().flat_map(Region::walk))
    }

    /// Whether the operation, or one nested in it, deals with other ranks' kernels.
    pub fn communicates(&self) -> bool {
        self.walk().any(|op| matches!(op.class(), Class::Flag | Class::Exchange))
    }

    /// Whether the operation matters even if its results are unused.
    pub fn has_effect(&self) -> bool {
        self.walk().any(|op| !matches!(op.class(), Class::Pure | Class::Control | Class::Load))
    }

    /// Whether neither the operation nor one nested in it touches global memory or synchronises.
    pub fn is_quiet(&self) -> bool {
        self.walk().all(|op| {
            matches!(op.class(), Class::Pure | Class::Control | Class::Check | Class::Private)
        })
    }

    /// Whether the result depends on the operands alone.
    pub fn is_pure(&self) -> bool {
        self.class() == Class::Pure
    }

    /// Whether it is a counted loop or a tile loop.
    pub fn is_loop(&self) -> bool {
        matches!(self.kind.as_tile(), Some(OpKind::For | OpKind::Tiles(_)))
    }

    /// How many of a loop's operands, and how many of its region's parameters, precede the carried values.
    pub fn loop_header(&self) -> (usize, usize) {
        match self.kind.as_tile() {
            Some(OpKind::Tiles(axes)) => (2 * axes.len(), axes.len()),
            _ => (3, 1),
        }
    }
}
