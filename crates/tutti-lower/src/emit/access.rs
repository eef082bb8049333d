//! Where each vector of a load or a store lies.

mod masks;

use tutti_abi::{DType, Size};
use tutti_ir::thread::{Memory, Pure, Reg, Sign, Ty};
use tutti_ir::{Compare, EntityRef, Extent, Index, Op, VECTOR_BYTES};

use super::{Current, Emitter};
use crate::layout::{Dim, Layout};

/// Elements of one thread that are consecutive in memory.
pub struct Vector {
    pub registers: Vec<usize>,
    /// The slots of its first element.
    slots: Vec<u32>,
    /// Its address is the sum of these. Vectors that share the first keep one register between them.
    base: Reg,
    offset: u64,
    /// Whether its gathered indices are within the tensor.
    gathered: Reg,
}

pub struct Access<'a> {
    layout: &'a Layout,
    pub dtype: DType,
    pub vectors: Vec<Vector>,
    /// The elements in each vector, and the dimension along which they lie if there are several.
    pub width: u32,
    dense: Option<usize>,
    extents: &'a [Extent],
    /// For each dimension, the `(start, length)` of each tensor axis that it may run out of.
    runs: Vec<Vec<(Reg, Reg)>>,
    /// Whether the scalar indices are within the tensor.
    fixed: Reg,
    /// Zero if every vector is aligned to its size.
    pub skew: Reg,
    /// For its vectors, when the tile is whole.
    pub memory: Memory,
}

impl Access<'_> {
    pub fn vector_bytes(&self) -> u32 {
        self.width * self.dtype.bytes()
    }
}

impl<'a> Emitter<'a> {
    /// This thread's first position along `dim`, as `I32`.
    fn first_position(&mut self, dim: Dim) -> Reg {
        let thread = self.thread();
        let all = dim.bits() == self.layouts.threads - 1;
        let bits = if all { thread } else { self.with(Pure::And, thread, dim.bits().into()) };
        let lane = self.with(Pure::Shr(Sign::Unsigned), bits, dim.shift.into());
        self.with(Pure::Mul, lane, dim.run.into())
    }

    pub fn position(&mut self, dim: Dim, slot: u32) -> Reg {
        let first = self.first_position(dim);
        self.with(Pure::Add, first, dim.offset(slot).into())
    }

    pub(super) fn current(&mut self, extent: Extent) -> Current {
        match extent {
            Extent::Tile(axis) => {
                self.current[axis.index()].expect("verified IR names an axis only in its loop")
            }
            Extent::Fixed(length) => {
                Current { length: self.i32(length), is_whole: self.bool(true) }
            }
        }
    }

    fn size(&mut self, size: &Size) -> Reg {
        match size {
            Size::Const(value) => self.i64(*value as u64),
            Size::Scalar(index) => {
                let dtype = self.kernel.signature.scalars[*index as usize].dtype;
                let value = self.scalar_argument(*index, dtype);
                self.pure(Pure::Cast(Sign::of(dtype)), &[value], Ty::I64)
            }
            Size::Binary(op, a, b) => {
                let (a, b) = (self.size(a), self.size(b));
                self.binary((*op).into(), DType::I64, a, b)
            }
        }
    }

    pub fn access(&mut self, op: &'a Op) -> Access<'a> {
        let (ty, layout) = (self.kernel.moved_type(op), self.layouts.of(op.moved()));
        let id = op.place().expect("a load or a store").tensor;
        let (tensor, words) = (self.kernel.tensor(id), self.arguments.tensors[id.index()]);
        let bytes = ty.dtype.bytes();
        let base = match op.peer() {
            Some(peer) => self.indexed_argument(words.peers, self.scalar(peer)),
            None => self.argument(words.address),
        };

        // In bytes: the offset of the tile's first element, and the step along each dimension.
        let zero = self.i64(0);
        let (mut origin, mut steps, mut runs) =
            (zero, vec![zero; ty.shape.len()], vec![vec![]; ty.shape.len()]);
        let (mut fixed, mut outer_strides, mut gathers) = (self.bool(true), zero, vec![]);
        for (axis, (index, operand)) in op.indices().enumerate() {
            let last = axis + 1 == tensor.shape.len();
            let stride =
                if last { self.i64(1) } else { self.argument(words.strides + axis as u32) };
            let (stride, length) =
                (self.with(Pure::Mul, stride, bytes.into()), self.size(&tensor.shape[axis]));
            if index == Index::Gather {
                let narrow = layout.narrowed(self.layouts.of(operand));
                gathers.push((self.operand(operand, &narrow), narrow, stride, length));
            } else {
                let start = self.scalar(operand);
                let skipped = self.mul(start, stride);
                origin = self.add(origin, skipped);
                if let Index::Range(dimension) = index {
                    steps[dimension as usize] = self.add(steps[dimension as usize], stride);
                    let enclosed = self.enclosing.get(&operand).is_some_and(|(own, size)| {
                        ty.shape[dimension as usize] == Extent::Tile(*own)
                            && *size == tensor.shape[axis]
                    });
                    runs[dimension as usize].extend((!enclosed).then_some((start, length)));
                } else {
                    let inside = self.compare(Compare::Lt, Sign::Unsigned, start, length);
                    fixed = self.and(fixed, inside);
                }
            }
            if !last && index != Index::Scalar {
                outer_strides = self.or(outer_strides, stride);
            }
        }

        let steady = |&dimension: &usize| {
            gathers.iter().all(|(_, narrow, ..)| narrow.dims[dimension].length == 1)
        };
        let dense =
            op.dense_dimension().filter(steady).filter(|&dimension| layout.dims[dimension].run > 1);
        let width =
            dense.map_or(1, |dimension| layout.dims[dimension].run.min(VECTOR_BYTES / bytes));
        let mut skew = self.i32(0);
        for part in [base, outer_strides, origin] {
            let part = self.resize(part, Ty::I32);
            let part =
                self.with(Pure::And, part, if width > 1 { (width * bytes - 1).into() } else { 0 });
            skew = self.or(skew, part);
        }

        let mut own = origin;
        for (&dim, &step) in layout.dims.iter().zip(&steps) {
            let first = self.first_position(dim);
            own = self.advance(own, first, step);
        }
        let own = self.add(base, own);
        let mut vectors = vec![];
        for mut slots in (0..layout.elements() as usize).map(|register| layout.slots(register)) {
            if dense.is_some_and(|dimension| slots[dimension] % width != 0) {
                continue;
            }
            let (mut address, mut gathered) = (own, self.bool(true));
            for (regs, narrow, stride, length) in &gathers {
                let index = regs[narrow.register(&slots)];
                let inside = self.compare(Compare::Lt, Sign::Unsigned, index, *length);
                (address, gathered) =
                    (self.advance(address, index, *stride), self.and(gathered, inside));
            }
            let mut offset = 0u64;
            for ((dim, &slot), &step) in layout.dims.iter().zip(&slots).zip(&steps) {
                if let Some(step) = self.known(step) {
                    offset = offset.wrapping_add(step.wrapping_mul(dim.offset(slot).into()));
                } else {
                    let steps = self.i32(dim.offset(slot));
                    address = self.advance(address, steps, step);
                }
            }
            let first = slots.clone();
            let register = |_| {
                let register = layout.register(&slots);
                dense.into_iter().for_each(|dimension| slots[dimension] += 1);
                register
            };
            vectors.push(Vector {
                registers: (0..width).map(register).collect(),
                slots: first,
                base: address,
                offset,
                gathered,
            });
        }
        // What has no tile's axis is the same in every iteration.
        let moves_on = ty.shape.iter().any(|extent| matches!(extent, Extent::Tile(_)));
        let streams = self.streaming && moves_on && width * bytes == VECTOR_BYTES;
        Access {
            memory: if streams { Memory::Streaming } else { Memory::Global },
            layout,
            dtype: ty.dtype,
            vectors,
            width,
            dense,
            extents: &ty.shape,
            runs,
            fixed,
            skew,
        }
    }

    /// The address that is `bytes` into `vector`.
    pub fn address(&mut self, vector: &Vector, bytes: Reg) -> Reg {
        let moved = self.add(vector.base, bytes);
        self.with(Pure::Add, moved, vector.offset)
    }

    /// `address + count * step`
    pub fn advance(&mut self, address: Reg, count: Reg, step: Reg) -> Reg {
        let count = self.resize(count, Ty::I64);
        let distance = self.mul(count, step);
        self.add(address, distance)
    }
}
