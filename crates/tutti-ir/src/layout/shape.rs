//! The layout of a whole tile, in registers or in a shared buffer.

use super::dim::{Digit, Dim, Unit};

/// Spreads a shared buffer over the banks, by XORing one field of each offset into another.
/// All three numbers are powers of two, and the fields do not overlap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Swizzle {
    /// How many values each field takes.
    pub radix: u32,
    /// The stride of the field that is read.
    pub from: u32,
    /// The stride of the field that changes, which is the lower.
    pub to: u32,
}

impl Swizzle {
    /// It is its own inverse.
    pub fn apply(self, offset: u32) -> u32 {
        offset ^ (offset / self.from % self.radix * self.to)
    }

    /// Offsets stay within aligned groups of this many.
    pub fn period(self) -> u32 {
        self.radix.saturating_mul(self.to)
    }
}

/// A thread's registers hold its slots in row-major order. A scalar has no dimensions.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Layout {
    pub dims: Vec<Dim>,
    /// Only a shared buffer has one.
    pub swizzle: Option<Swizzle>,
}

impl FromIterator<Dim> for Layout {
    fn from_iter<I: IntoIterator<Item = Dim>>(dims: I) -> Layout {
        Layout { dims: dims.into_iter().collect(), swizzle: None }
    }
}

impl Layout {
    /// That of a shared buffer with so many elements in row-major order.
    pub fn flat(elements: u32, swizzle: Option<Swizzle>) -> Layout {
        Layout { dims: vec![Dim::new(elements, [Digit::new(Unit::Offset(1), elements)])], swizzle }
    }

    pub fn lengths(&self) -> Vec<u32> {
        self.dims.iter().map(|dim| dim.length).collect()
    }

    /// Those of a whole tile.
    pub fn elements(&self) -> u32 {
        self.dims.iter().fold(1, |product, dim| product.saturating_mul(dim.length))
    }

    /// How many elements each thread holds, padding included.
    pub fn registers(&self) -> usize {
        self.dims.iter().fold(1u32, |product, dim| product.saturating_mul(dim.held())) as usize
    }

    /// How many accesses it takes to move a thread's elements.
    pub fn vectors(&self) -> u32 {
        self.registers() as u32 / self.dims.iter().map(Dim::vector).product::<u32>()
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
        let next = |register, (dim, slot): (&Dim, &u32)| register * dim.held() + slot % dim.held();
        self.dims.iter().zip(slots).fold(0, next) as usize
    }

    /// The row-major index of the element in `register` of `thread`, unless that is padding.
    pub fn element(&self, thread: u32, register: usize) -> Option<u32> {
        self.dims.iter().zip(self.slots(register)).try_fold(0, |index, (dim, slot)| {
            let position = dim.position(thread, slot);
            (position < dim.length).then_some(index * dim.length + position)
        })
    }

    /// The bits of a thread's number that no dimension uses.
    pub fn spare_bits(&self, threads: u32) -> u32 {
        self.dims.iter().fold(threads - 1, |spare, dim| spare & !dim.thread_bits())
    }

    /// The digits of an element's row-major index, least significant first, each with its weight.
    /// They are digits of that index only if no dimension but the first is padded.
    pub fn index_digits(&self) -> Vec<(Digit, u32)> {
        let (mut digits, mut below) = (vec![], 1u32);
        for dim in self.dims.iter().rev() {
            digits.extend(
                dim.weighted().map(|(digit, weight)| (digit, weight.saturating_mul(below))),
            );
            below = below.saturating_mul(dim.length);
        }
        digits
    }

    /// Which elements go to the threads that have `bit`, if a digit names it. They are those whose
    /// row-major index gives an odd `index % period / width`, and the result is `(period, width)`.
    pub fn stripes(&self, bit: u32) -> Option<(u32, u32)> {
        let mut below = 1u32;
        for dim in self.dims.iter().rev() {
            let row = below.saturating_mul(dim.length);
            if let Some((digit, weight)) =
                dim.weighted().find(|(digit, _)| digit.thread_bits() & bit != 0)
            {
                let step = weight << (bit.ilog2() - digit.thread_bits().trailing_zeros());
                // The stripes start again with each row that does not end where a pair of them does.
                let restarts = !dim.length.is_multiple_of(2 * step);
                return Some((
                    if restarts { row } else { self.elements() },
                    step.saturating_mul(below),
                ));
            }
            below = row;
        }
        None
    }

    /// Where a shared buffer keeps the element with this row-major index.
    pub fn offset(&self, element: u32) -> u32 {
        let part = |(digit, weight): (Digit, u32)| match digit.unit {
            Unit::Offset(stride) => element / weight % digit.radix * stride,
            Unit::Vector | Unit::Register | Unit::Thread(_) => 0,
        };
        let offset = self.index_digits().into_iter().map(part).sum();
        self.swizzle.map_or(offset, |swizzle| swizzle.apply(offset))
    }

    /// The same with another `dimension`.
    pub fn with(&self, dimension: usize, dim: Dim) -> Layout {
        let mut layout = self.clone();
        layout.dims[dimension] = dim;
        layout
    }

    /// The layout from which a tile with these lengths broadcasts to this one within each thread.
    pub fn narrowed(&self, lengths: &[u32]) -> Layout {
        let dim = |(&length, dim): (&u32, &Dim)| if length == 1 { Dim::UNIT } else { dim.clone() };
        lengths.iter().zip(&self.dims).map(dim).collect()
    }
}
