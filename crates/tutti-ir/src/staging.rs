//! Products whose factors producer warps copy into a ring of stages in shared memory, while the others multiply.
//!
//! A factor lies there as TMA leaves it under the swizzle of 128 bytes. The dimension along which memory is dense
//! is cut into *slabs* of 128 bytes, and each slab has one *line* for each position of the other dimensions.

use cranelift_entity::EntitySet;
use tutti_abi::asynchronous::{LINE_BYTES, WARPGROUP};
use tutti_abi::{Access, DType};

use crate::entities::Value;
use crate::kernel::Kernel;
use crate::kind::{Dialect, Index, OpKind, Place};
use crate::layout::{Digit, Dim, Layout, Swizzle, Unit};
use crate::matrix::{Fragments, Rows, is_fp8};
use crate::op::Op;
use crate::target::{Feed, Target, VECTOR_BYTES};

/// The threads that may multiply. One warpgroup more copies.
pub const CONSUMERS: [u32; 2] = [WARPGROUP, 2 * WARPGROUP];
/// The rows of one `wgmma`.
pub const WGMMA_ROWS: u32 = 64;
/// The accumulators of one on fp8, which a thread has beside its totals.
pub const MOST_PARTIAL: usize = 64;
/// The most columns of one, and the longest side of a box that TMA copies.
const LONGEST: u32 = 256;
/// The swizzle repeats after eight lines.
pub const PATTERN_BYTES: u32 = 8 * LINE_BYTES;

/// One factor in a stage.
#[derive(Clone, Copy, Debug)]
pub struct Factor {
    pub dtype: DType,
    pub shape: Rows,
    pub depth: u32,
    /// Whether memory is dense along its rows, and not along its depth.
    pub is_transposed: bool,
    /// The rows that instructions read, padding included.
    pub room: u32,
    /// Its first byte within the stage.
    pub offset: u32,
}

impl Factor {
    /// The elements of a line.
    pub fn width(&self) -> u32 {
        LINE_BYTES / self.dtype.bytes()
    }

    /// The slabs and the lines of so many `rows`.
    fn cut(&self, rows: u32) -> [u32; 2] {
        let [along, across] =
            if self.is_transposed { [rows, self.depth] } else { [self.depth, rows] };
        [along.div_ceil(self.width()), across]
    }

    /// The slabs and the lines that are copied.
    pub fn copied(&self) -> [u32; 2] {
        self.cut(self.shape.count())
    }

    pub fn copied_bytes(&self) -> u32 {
        self.copied().iter().product::<u32>() * LINE_BYTES
    }

    pub fn slab_bytes(&self) -> u32 {
        self.cut(self.room)[1] * LINE_BYTES
    }

    fn bytes(&self) -> u32 {
        self.cut(self.room)[0] * self.slab_bytes()
    }

    pub fn layout(&self) -> Layout {
        let ([slabs, lines], width, rows) = (self.cut(self.room), self.width(), self.shape.count());
        let field = |stride, radix| Digit::new(Unit::Offset(stride), radix);
        let (along, across) =
            (vec![field(1, width), field(width * lines, slabs)], vec![field(width, lines)]);
        let [row_digits, depth_digits] =
            if self.is_transposed { [along, across] } else { [across, along] };
        let mut dims = vec![Dim::new(rows, row_digits), Dim::new(self.depth, depth_digits)];
        if let Some(batch) = self.shape.batch {
            let pitch = self.shape.pitch();
            dims.splice(
                ..1,
                [
                    Dim::new(batch, [field(width * pitch, batch)]),
                    Dim::new(self.shape.each, [field(width, pitch)]),
                ],
            );
        }
        Layout {
            dims,
            swizzle: Some(Swizzle { radix: 8, from: width, to: VECTOR_BYTES / self.dtype.bytes() }),
        }
    }
}

/// How a product goes through a stage.
pub struct Staging {
    pub factors: [Factor; 2],
    /// How the product's rows and columns are shared out.
    pub sides: [Dim; 2],
    /// The side that is the rows of `wgmma`. Where a product has few rows, its columns are.
    pub long_side: usize,
}

impl Staging {
    /// For the product `op` on so many `threads`, given which factors are `transposed` in memory.
    pub fn of<K: Dialect>(
        kernel: &Kernel<K>,
        op: &Op<K>,
        transposed: [bool; 2],
        target: &Target,
        threads: u32,
    ) -> Option<Self> {
        let feed = target.feed.filter(|_| CONSUMERS.contains(&threads))?;
        let mut factors = [0, 1].map(|which| {
            let (lengths, dtype) =
                (kernel.lengths(op.operands[which]), kernel.ty(op.operands[which]).dtype);
            Factor {
                dtype,
                shape: Rows::of(&lengths),
                depth: lengths[lengths.len() - 1],
                is_transposed: transposed[which],
                room: 0,
                offset: 0,
            }
        });
        let fits = |own: &Factor| {
            (2..=LONGEST).contains(&own.shape.count())
                && own.depth.is_multiple_of(own.width())
                && own.depth <= if own.is_transposed { LONGEST } else { 4 * LONGEST }
                && !(own.is_transposed && (own.dtype.bytes() == 1 || own.shape.batch.is_some()))
                && (feed == Feed::TensorMaps || !is_fp8(own.dtype))
        };
        factors.iter().all(fits).then_some(())?;
        let ([a, b], counts) = (factors, factors.map(|own| own.shape.count()));
        let long_side = usize::from(counts[0] < WGMMA_ROWS && counts[1] > counts[0]);
        let sides = match feed {
            Feed::TensorMaps => by_warpgroups(&factors, long_side, threads / WARPGROUP),
            Feed::Copies => {
                let own = Fragments::new(
                    a.shape,
                    [counts[1], b.depth],
                    a.dtype,
                    target,
                    [threads, target.matrix.columns_held()],
                );
                [own.rows, own.columns]
            }
        };
        factors.iter_mut().zip(&sides).for_each(|(factor, side)| factor.room = side.capacity());
        factors[1].offset = factors[0].bytes();
        Some(Self { factors, sides, long_side })
    }

    pub fn bytes(&self) -> u32 {
        self.factors[1].offset + self.factors[1].bytes()
    }

    /// The registers that an instruction on fp8 sums in, beside a thread's totals.
    pub fn partial(&self) -> u32 {
        if is_fp8(self.factors[0].dtype) {
            self.c().registers().min(MOST_PARTIAL) as u32
        } else {
            0
        }
    }

    /// Those and the totals.
    pub fn accumulators(&self) -> u32 {
        self.c().registers() as u32 + self.partial()
    }

    /// The layout of the product.
    pub fn c(&self) -> Layout {
        self.factors[0].shape.unflatten(self.sides.iter().cloned().collect())
    }
}

/// Warpgroups share out the long side if each gets all the rows of an instruction, and else the other.
fn by_warpgroups(factors: &[Factor; 2], long_side: usize, warpgroups: u32) -> [Dim; 2] {
    let (long, short) = (factors[long_side].shape.count(), &factors[1 - long_side]);
    let (threads, registers) = (
        |stride, radix| Digit::new(Unit::Thread(stride), radix),
        |radix| Digit::new(Unit::Register, radix),
    );
    let down = if long > WGMMA_ROWS { warpgroups } else { 1 };
    let rows = [
        threads(4, 8),
        registers(2),
        threads(32, 4 * down),
        registers(long.div_ceil(WGMMA_ROWS * down)),
    ];
    let (count, across) = (short.shape.count(), warpgroups / down);
    let unit = match short.dtype {
        _ if short.is_transposed => short.width(),
        DType::I8 => 16,
        _ => 8,
    };
    let each = if across > 1 { count.div_ceil(across).next_power_of_two() } else { count }
        .next_multiple_of(unit);
    let columns = [
        Digit::new(Unit::Vector, 2),
        threads(1, 4),
        registers(each / 8),
        threads(WARPGROUP, across),
    ];
    let mut sides = [Dim::new(long, rows), Dim::new(count, columns)];
    sides.swap(0, long_side);
    sides
}

/// The ring. Its mbarriers come first, and its stages start at the next whole pattern.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pipeline {
    pub stages: u32,
    pub stage_bytes: u32,
    /// In bytes, once shared memory is allocated.
    pub address: Option<u32>,
}

impl Pipeline {
    /// Each stage has an mbarrier that tells when it is full, and one that tells when it is empty.
    pub const BARRIER_BYTES: u32 = 16;
    /// The least and the most registers that a producer keeps. With the least, its copies without TMA may spill.
    const PRODUCER_REGISTERS: [u32; 2] = [56, 72];
    /// Those that a thread which multiplies is first given, beside its accumulators.
    const SPARE_REGISTERS: u32 = 80;
    /// What NVIDIA's driver keeps of a multiprocessor's shared memory for each block.
    const RESERVED_BYTES: u32 = 1 << 10;

    /// With as many of its stages as fit after `address`, unless those are fewer than two.
    pub fn placed(self, address: u32, target: &Target) -> Option<Self> {
        let fewer = |stages| Self { stages, address: Some(address), ..self };
        (2..=self.stages).rev().map(fewer).find(|own| own.end() <= target.shared_bytes)
    }

    /// The address of a word that is not zero once the other warps have failed.
    pub fn stop_flag(self) -> u32 {
        self.address.unwrap_or(0).saturating_add(self.stages.saturating_mul(Self::BARRIER_BYTES))
    }

    pub fn first_stage(self) -> u32 {
        (self.stop_flag() / PATTERN_BYTES + 1).saturating_mul(PATTERN_BYTES)
    }

    pub fn end(self) -> u32 {
        self.first_stage().saturating_add(self.stages.saturating_mul(self.stage_bytes))
    }

    /// The blocks that a multiprocessor is to hold, if each has so many threads that multiply.
    pub fn residents(self, target: &Target, consumers: u32) -> u32 {
        let fit =
            (target.shared_bytes + Self::RESERVED_BYTES) / (self.end() + Self::RESERVED_BYTES);
        if consumers == WARPGROUP && target.feed == Some(Feed::TensorMaps) {
            fit.clamp(1, 2)
        } else {
            1
        }
    }

    /// If each of so many `consumers` has at most so many `accumulators`.
    pub fn registers(self, target: &Target, consumers: u32, accumulators: u32) -> Registers {
        let (threads, most) = (consumers + WARPGROUP, target.thread_registers);
        let start = target.block_registers / self.residents(target, consumers) / threads / 8 * 8;
        if start >= most || target.feed == Some(Feed::Copies) {
            return Registers {
                start: start.min(most),
                producer: start.min(most),
                consumer: start.min(most),
            };
        }
        let (all, [least, most]) = (start * threads, Self::PRODUCER_REGISTERS);
        let left = all.saturating_sub((accumulators + Self::SPARE_REGISTERS) * consumers);
        let producer = (left / WARPGROUP / 8 * 8).clamp(least, most);
        Registers { start, producer, consumer: (all - producer * WARPGROUP) / consumers / 8 * 8 }
    }
}

/// Those with which every thread starts, and those that it has in each role after `setmaxnreg`.
#[derive(Clone, Copy)]
pub struct Registers {
    pub start: u32,
    pub producer: u32,
    pub consumer: u32,
}

/// Whether a load whose tile has so many `dimensions` can be a fetch, and if so whether that is transposed. The last
/// dimension is the depth.
pub fn is_transposed(place: &Place, dimensions: usize) -> Option<bool> {
    let range = |index: &Index| match *index {
        Index::Range(dimension) => Some(Some(dimension)),
        Index::Scalar => None,
        Index::Gather => Some(None),
    };
    let order: Vec<u32> = place.indices.iter().filter_map(range).collect::<Option<_>>()?;
    matches!(place.indices.last()?, Index::Range(_)).then_some(())?;
    match (&order[..], dimensions) {
        ([0, 1], 2) | ([0, 1, 2], 3) => Some(false),
        ([1, 0], 2) => Some(true),
        _ => None,
    }
}

/// The scalars that producer warps can compute: by pure operations, from loops' indices, and from inputs.
/// They must be able to follow every branch and loop around a fetch.
pub fn followed<K: Dialect>(kernel: &Kernel<K>) -> EntitySet<Value> {
    let mut known = EntitySet::new();
    for op in kernel.body.walk() {
        let is_input =
            op.place().is_some_and(|place| kernel.tensor(place.tensor).access == Access::In);
        if op.is_loop() {
            let (bounds, indices) = op.loop_header();
            let follows = op.operands[..bounds].iter().all(|&own| known.contains(own));
            known.extend(op.regions[0].params[..indices].iter().copied().filter(|_| follows));
        } else if (op.is_pure() || is_input)
            && !op.is(&OpKind::Owner)
            && op.operands.iter().all(|&own| known.contains(own))
        {
            known.extend(op.results.iter().copied().filter(|&own| kernel.ty(own).is_scalar()));
        }
    }
    known
}
