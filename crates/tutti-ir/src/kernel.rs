//! Kernels, their values and the types of those.

use std::collections::HashSet;

use tutti_abi::{Access, DType, Signature, Tensor};

use crate::Op;

macro_rules! entity {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub struct $name(pub u32);

        impl $name {
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }
    };
}
pub(crate) use entity;

entity!(
    /// A scalar or a tile, defined once.
    Value
);
entity!(
    /// One axis of one tile loop.
    AxisId
);
entity!(
    /// A tensor of the signature.
    TensorId
);

/// A position in the source, counted from 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Location {
    pub line: u32,
    pub column: u32,
}

/// The length of one dimension of a tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Extent {
    /// That of the axis's current tile. Lanes past it are masked.
    Tile(AxisId),
    Fixed(u32),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Type {
    pub dtype: DType,
    /// Empty for a scalar.
    pub shape: Vec<Extent>,
}

impl Type {
    pub fn scalar(dtype: DType) -> Self {
        Self { dtype, shape: vec![] }
    }

    pub fn is_scalar(&self) -> bool {
        self.shape.is_empty()
    }

    pub fn with(&self, dtype: DType) -> Self {
        Self { dtype, shape: self.shape.clone() }
    }

    /// The shape with neighbouring fixed dimensions merged and those of length 1 dropped.
    /// A reshape keeps it.
    pub fn segments(&self) -> Vec<Extent> {
        let mut segments = vec![];
        for &extent in self.shape.iter().filter(|&&extent| extent != Extent::Fixed(1)) {
            match (segments.last_mut(), extent) {
                (Some(Extent::Fixed(merged)), Extent::Fixed(length)) => {
                    *merged = merged.saturating_mul(length)
                }
                _ => segments.push(extent),
            }
        }
        segments
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Axis {
    /// The length of a whole tile. In tile IR only pinned axes have one.
    pub size: Option<u32>,
    /// Whether the source gave the size, so that tiles must start at its multiples.
    pub pinned: bool,
}

/// Operations that run in order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Region {
    pub params: Vec<Value>,
    pub ops: Vec<Op>,
    pub yields: Vec<Value>,
}

impl Region {
    /// Every operation in the region or nested in it, each before those it holds.
    pub fn walk(&self) -> impl Iterator<Item = &Op> {
        let mut pending: Vec<&Op> = self.ops.iter().rev().collect();
        std::iter::from_fn(move || {
            let op = pending.pop()?;
            pending.extend(op.regions.iter().rev().flat_map(|region| region.ops.iter().rev()));
            Some(op)
        })
    }

    /// Calls `visit` on every region nested in this one, innermost first, and then on this one.
    pub fn for_each_region(&mut self, visit: &mut impl FnMut(&mut Region)) {
        for region in self.ops.iter_mut().flat_map(|op| &mut op.regions) {
            region.for_each_region(visit);
        }
        visit(self);
    }

    fn remove_unused(&mut self, used: &mut HashSet<Value>) {
        used.extend(&self.yields);
        for mut op in std::mem::take(&mut self.ops).into_iter().rev() {
            if op.has_effect() || op.results.iter().any(|result| used.contains(result)) {
                op.regions.iter_mut().for_each(|region| region.remove_unused(used));
                used.extend(&op.operands);
                self.ops.push(op);
            }
        }
        self.ops.reverse();
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Kernel {
    pub name: String,
    pub world: u32,
    /// The parameters, followed by the scratch tensors.
    pub signature: Signature,
    pub axes: Vec<Axis>,
    /// The type of each value.
    pub types: Vec<Type>,
    pub body: Region,
}

impl Kernel {
    pub fn ty(&self, value: Value) -> &Type {
        &self.types[value.index()]
    }

    pub fn new_value(&mut self, ty: Type) -> Value {
        self.types.push(ty);
        Value(self.types.len() as u32 - 1)
    }

    pub fn tensor(&self, id: TensorId) -> &Tensor {
        &self.signature.tensors[id.index()]
    }

    /// The signature as a caller sees it: with the assertions, and without the scratch tensors.
    pub fn parameters(&self) -> Signature {
        let tensors =
            self.signature.tensors.iter().filter(|tensor| tensor.access != Access::Scratch);
        Signature {
            scalars: self.signature.scalars.clone(),
            tensors: tensors.cloned().collect(),
            assertions: self.assertions(),
        }
    }

    /// The type of the tile that a load or a store moves.
    pub fn moved_type(&self, op: &Op) -> &Type {
        self.ty(op.moved())
    }

    /// The operation that defines each value. Parameters of regions have none.
    pub fn definitions(&self) -> Vec<Option<&Op>> {
        let mut definitions = vec![None; self.types.len()];
        for op in self.body.walk() {
            op.results.iter().for_each(|result| definitions[result.index()] = Some(op));
        }
        definitions
    }

    /// The length of a whole tile along `extent`. An axis with no size yet counts as 1.
    pub fn length(&self, extent: Extent) -> u32 {
        match extent {
            Extent::Tile(axis) => self.axes[axis.index()].size.unwrap_or(1),
            Extent::Fixed(length) => length,
        }
    }

    /// Whether `extent` may run over the ranks. Each thread holds all of such a dimension.
    pub fn is_rank_axis(&self, extent: Extent) -> bool {
        extent == Extent::Fixed(self.world)
    }

    /// The elements of a whole tile that threads can share out: all but those along rank axes.
    pub fn spread(&self, shape: &[Extent]) -> u64 {
        let shared = shape.iter().filter(|&&extent| !self.is_rank_axis(extent));
        shared.fold(1, |product, &extent| product.saturating_mul(self.length(extent).into()))
    }

    /// How many of `shape`'s dimensions threads can share out.
    pub fn long_axes(&self, shape: &[Extent]) -> usize {
        shape
            .iter()
            .filter(|&&extent| extent != Extent::Fixed(1) && !self.is_rank_axis(extent))
            .count()
    }

    /// How many of `shape`'s dimensions have a length that the tuner picks.
    pub fn tuned_axes(&self, shape: &[Extent]) -> usize {
        shape
            .iter()
            .filter(
                |extent| matches!(extent, Extent::Tile(axis) if !self.axes[axis.index()].pinned),
            )
            .count()
    }

    /// For each axis, whether memory is dense along it in one of the accesses over it that have most dimensions.
    pub fn dense_axes(&self) -> Vec<bool> {
        let mut largest = vec![(0, false); self.axes.len()];
        for op in self.body.walk().filter(|op| op.place().is_some()) {
            let shape = &self.moved_type(op).shape;
            for (dimension, extent) in shape.iter().enumerate() {
                if let Extent::Tile(axis) = extent {
                    let own = (self.long_axes(shape), op.dense_dimension() == Some(dimension));
                    largest[axis.index()] = largest[axis.index()].max(own);
                }
            }
        }
        largest.into_iter().map(|(_, dense)| dense).collect()
    }

    /// Every value that the body defines.
    pub fn values(&self) -> impl Iterator<Item = Value> {
        self.body
            .walk()
            .flat_map(|op| op.regions.iter().flat_map(|region| &region.params).chain(&op.results))
            .copied()
    }

    /// Drops operations whose results nothing needs.
    pub fn remove_unused(&mut self) {
        self.body.remove_unused(&mut HashSet::new());
    }
}
