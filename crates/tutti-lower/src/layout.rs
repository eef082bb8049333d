//! Which thread holds which element of a tile.

mod assign;

use tutti_ir::{EntityRef, Value};

/// How one dimension is shared out. Position `(repeat * lanes + lane) * run + step` is held by
/// each thread whose number has `lane` in the bits from `shift` up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Dim {
    /// The length of a whole tile. Positions from here on are padding.
    pub length: u32,
    /// A power of two that divides the length.
    pub run: u32,
    /// A power of two.
    pub lanes: u32,
    pub shift: u32,
}

impl Dim {
    pub const UNIT: Dim = Dim::in_registers(1);

    pub const fn in_registers(length: u32) -> Dim {
        Dim { length, run: 1, lanes: 1, shift: 0 }
    }

    /// How many positions each thread holds.
    pub fn held(self) -> u32 {
        self.length.div_ceil(self.run * self.lanes) * self.run
    }

    /// The bits of a thread's number that give its lane.
    pub fn bits(self) -> u32 {
        (self.lanes - 1) << self.shift
    }

    /// The `slot`th position of lane 0. Other lanes add `lane * run`.
    pub fn offset(self, slot: u32) -> u32 {
        slot / self.run * self.run * self.lanes + slot % self.run
    }

    pub fn position(self, thread: u32, slot: u32) -> u32 {
        self.offset(slot) + ((thread & self.bits()) >> self.shift) * self.run
    }

    /// Whether `slot` is padding in some lane.
    pub fn is_padded(self, slot: u32) -> bool {
        self.offset(slot) + (self.lanes - 1) * self.run >= self.length
    }
}

/// A thread's registers hold its slots in row-major order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Layout {
    pub dims: Vec<Dim>,
}

impl Layout {
    /// How many elements each thread holds.
    pub fn elements(&self) -> u32 {
        self.dims.iter().fold(1, |product, dim| product.saturating_mul(dim.held()))
    }

    /// Whether the layouts differ only by dimensions of length 1.
    pub fn is_like(&self, other: &Layout) -> bool {
        let long = |dim: &&Dim| dim.length > 1;
        self.dims.iter().filter(long).eq(other.dims.iter().filter(long))
    }

    /// The slot of `register` in each dimension.
    pub fn slots(&self, mut register: usize) -> Vec<u32> {
        let mut slots = vec![0; self.dims.len()];
        for (slot, dim) in slots.iter_mut().zip(&self.dims).rev() {
            *slot = register as u32 % dim.held();
            register /= dim.held() as usize;
        }
        slots
    }

    /// The register with these slots. Dimensions of length 1 ignore theirs, and so broadcast.
    pub fn register(&self, slots: &[u32]) -> usize {
        self.dims
            .iter()
            .zip(slots)
            .fold(0, |register, (dim, slot)| register * dim.held() + slot % dim.held())
            as usize
    }

    /// The bits of a thread's number that no dimension uses. Threads that differ only in those hold
    /// the same elements.
    pub fn spare_bits(&self, threads: u32) -> u32 {
        self.dims.iter().fold(threads - 1, |spare, dim| spare & !dim.bits())
    }

    /// The layout from which a tile shaped like `narrow` broadcasts to this one within each thread.
    pub fn narrowed(&self, narrow: &Layout) -> Layout {
        Layout {
            dims: narrow
                .dims
                .iter()
                .zip(&self.dims)
                .map(|(own, &dim)| if own.length == 1 { Dim::UNIT } else { dim })
                .collect(),
        }
    }
}

/// The layout of every value of a kernel. Where an operation needs another, the emitter moves the
/// elements, so these decide speed and never results.
pub struct Layouts {
    pub threads: u32,
    values: Vec<Layout>,
}

impl Layouts {
    pub fn of(&self, value: Value) -> &Layout {
        &self.values[value.index()]
    }
}
