//! Kernels: a signature, the tables that operations index, and a body.

use std::collections::{BTreeSet, HashSet};

use cranelift_entity::{EntityRef, PrimaryMap, SecondaryMap};
use tutti_abi::{Signature, Tensor};

use crate::entities::{AxisId, TensorId, Value};
use crate::kind::{Class, Dialect, OpKind};
use crate::op::{Op, Region};
use crate::types::{Axis, Extent, Type};

#[derive(Clone, Debug, PartialEq)]
pub struct Kernel<K = OpKind> {
    pub name: String,
    pub world: u32,
    /// The parameters, followed by the scratch tensors.
    pub signature: Signature,
    /// The axes of tensors whose length is declared as `world`, and not merely equal to it.
    pub over_ranks: BTreeSet<(TensorId, usize)>,
    pub axes: PrimaryMap<AxisId, Axis>,
    pub types: PrimaryMap<Value, Type>,
    pub body: Region<K>,
}

impl<K> Default for Kernel<K> {
    fn default() -> Self {
        let (name, world, signature, over_ranks, axes, types, body) = Default::default();
        Self { name, world, signature, over_ranks, axes, types, body }
    }
}

impl<K: Dialect> Kernel<K> {
    /// The same kernel with another body, which may be of another level.
    pub fn with_body<L>(self, body: Region<L>) -> Kernel<L> {
        let Self { name, world, signature, over_ranks, axes, types, body: _ } = self;
        Kernel { name, world, signature, over_ranks, axes, types, body }
    }

    pub fn ty(&self, value: Value) -> &Type {
        &self.types[value]
    }

    pub fn new_value(&mut self, ty: Type) -> Value {
        self.types.push(ty)
    }

    pub fn tensor(&self, id: TensorId) -> &Tensor {
        &self.signature.tensors[id.index()]
    }

    /// The type of the tile that a load or a store moves.
    pub fn moved_type(&self, op: &Op<K>) -> &Type {
        self.ty(op.moved())
    }

    /// The operation that defines each value. Parameters of regions have none.
    pub fn definitions(&self) -> SecondaryMap<Value, Option<&Op<K>>> {
        let mut definitions = SecondaryMap::with_capacity(self.types.len());
        for op in self.body.walk() {
            op.results.iter().for_each(|&result| definitions[result] = Some(op));
        }
        definitions
    }

    /// The length of a whole tile along `extent`. An axis with no size yet counts as 1.
    pub fn length(&self, extent: Extent) -> u32 {
        match extent {
            Extent::Tile(axis) => self.axes[axis].size.unwrap_or(1),
            Extent::Fixed(length) => length,
        }
    }

    /// The length of each dimension of `value`, when its tile is whole.
    pub fn lengths(&self, value: Value) -> Vec<u32> {
        self.ty(value).shape.iter().map(|&extent| self.length(extent)).collect()
    }

    /// Every value that the body defines.
    pub fn values(&self) -> impl Iterator<Item = Value> {
        self.body
            .walk()
            .flat_map(|op| op.regions.iter().flat_map(|region| &region.params).chain(&op.results))
            .copied()
    }

    /// Whether a tile loop has a signal, a wait or a barrier. Those of the source pair up the tiles of different loops by their numbers.
    pub fn has_flags_in_loops(&self) -> bool {
        let loops = self.body.walk().filter(|op| !op.kind.axes().is_empty());
        loops.flat_map(Op::walk).any(|op| op.class() == Class::Flag)
    }

    /// Drops operations whose results nothing needs.
    pub fn remove_unused(&mut self) {
        self.body.remove_unused(&mut HashSet::new());
    }
}
