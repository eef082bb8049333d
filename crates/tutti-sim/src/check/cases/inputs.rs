//! The sizes and scalars that a search varies, and the values that each can take.
//!
//! A *point* has one coordinate for each scalar of the signature: an integer's value, or a float's
//! place among all floats.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use tutti_abi::{DType, Number, Scalar, ScalarRole, Signature, Size, floats};
use tutti_ir::{Binary, Compare, Kernel, Op, OpKind, SecondaryMap, Value};

use crate::check::analysis::units;
use crate::check::slice::Slice;
use crate::operation::{Operation, Pure};

/// No size or scalar is tried beyond this, nor a tensor of more elements.
pub const GREATEST: i128 = 1 << 40;
/// How many of a kernel's constants suggest values.
const MAX_CONSTANTS: usize = 24;

pub type Point = Vec<i128>;

pub struct Input {
    /// Its index among the scalars.
    pub scalar: usize,
    /// The values that any caller may pass.
    pub usual: RangeInclusive<i128>,
    pub all: RangeInclusive<i128>,
    pub is_rank: bool,
    /// Whether the user has given its value.
    pub is_set: bool,
    /// Whether a condition wants it equal to something of other inputs, so that they must grow together.
    pub is_tied: bool,
    /// Whether a condition wants it below or above something of other inputs, so that it may not grow alone.
    pub is_bounded: bool,
    /// Values at which kernels tend to change.
    pub samples: Vec<i128>,
}

pub struct Inputs {
    /// Without those defaults of peers that are no ranks of this world.
    pub signature: Signature,
    pub varied: Vec<Input>,
    /// A call with a few tiles on every axis.
    pub start: Point,
    /// The kernel's whole-number constants, and those of them that it takes remainders by.
    constants: Vec<i128>,
    moduli: Vec<i128>,
}

/// For each value, the scalars that it depends on.
fn sources(kernel: &Kernel) -> SecondaryMap<Value, BTreeSet<usize>> {
    let mut sources = SecondaryMap::<_, BTreeSet<usize>>::with_capacity(kernel.types.len());
    for op in kernel.body.walk() {
        // What comes out of a branch or a loop may depend on anything that it reads.
        let mut own: BTreeSet<usize> = BTreeSet::new();
        for op in op.walk().take(if op.results.is_empty() { 1 } else { usize::MAX }) {
            let read =
                op.operands.iter().chain(op.regions.iter().flat_map(|region| &region.yields));
            own.extend(read.flat_map(|&operand| &sources[operand]));
            own.extend(if let OpKind::Scalar(index) = op.kind {
                Some(index as usize)
            } else {
                None
            });
        }
        let defined = op.regions.iter().flat_map(|region| &region.params).chain(&op.results);
        defined.for_each(|&value| sources[value].clone_from(&own));
    }
    sources
}

/// The operation that gives a value, before any conversion or broadcast.
fn origin<'a>(definitions: &SecondaryMap<Value, Option<&'a Op>>, value: Value) -> Option<&'a Op> {
    let passes_on = |op: &&Op| matches!(op.kind, OpKind::Convert | OpKind::Broadcast);
    std::iter::successors(definitions[value], |op| definitions[*op.operands.first()?])
        .find(|op| !passes_on(op))
}

/// Whether `value` is a scalar just as the caller passes it.
pub fn is_scalar(definitions: &SecondaryMap<Value, Option<&Op>>, value: Value) -> bool {
    origin(definitions, value).is_some_and(|op| matches!(op.kind, OpKind::Scalar(_)))
}

fn coordinate(dtype: DType, word: u64) -> i128 {
    let sign = 1 << (dtype.carried().bits() - 1);
    match dtype.is_float() {
        true if word & sign != 0 => -i128::from(word ^ sign),
        true => word.into(),
        false => dtype.integer(word),
    }
}

fn word(dtype: DType, coordinate: i128) -> u64 {
    match dtype.is_float() {
        true => {
            coordinate.unsigned_abs() as u64
                | u64::from(coordinate < 0) << (dtype.carried().bits() - 1)
        }
        false => dtype.wrap(coordinate),
    }
}

fn of_float(dtype: DType, value: f64) -> i128 {
    coordinate(dtype, floats::encode(dtype.carried(), value))
}

/// How a kernel uses its scalars.
#[derive(Default)]
struct Uses {
    read: BTreeSet<usize>,
    /// By a branch or a loop.
    steering: BTreeSet<usize>,
    /// To name a rank, and to be compared with `rank`.
    peers: BTreeSet<usize>,
    ranks: BTreeSet<usize>,
    /// In a test for equality with another.
    tied: BTreeSet<usize>,
    /// In any other comparison with another.
    bounded: BTreeSet<usize>,
    constants: BTreeSet<i128>,
    moduli: BTreeSet<i128>,
}

impl Uses {
    fn of(slice: &Slice) -> Self {
        let (kernel, mut uses) = (&slice.kernel, Self::default());
        let (sources, definitions) = (sources(kernel), kernel.definitions());
        let origin = |value| origin(&definitions, value);
        let constant = |op: &Op| {
            let OpKind::Const(bits) = op.kind else { return None };
            let dtype = kernel.ty(op.results[0]).dtype;
            dtype.is_integer().then(|| dtype.integer(bits))
        };
        for op in kernel.body.walk() {
            let of = |values: &[Value]| -> Vec<usize> {
                values.iter().flat_map(|&value| &sources[value]).copied().collect()
            };
            let is_rank = |&value: &Value| origin(value).is_some_and(|op| op.kind == OpKind::Rank);
            match Operation::of(op) {
                Operation::Pure(Pure::Scalar(index)) => drop(uses.read.insert(index)),
                Operation::Pure(Pure::Const(_)) => uses.constants.extend(constant(op)),
                Operation::Pure(Pure::Compare(Compare::Eq | Compare::Ne)) => {
                    if op.operands.iter().any(is_rank) {
                        let given =
                            op.operands.iter().filter(|&&value| is_scalar(&definitions, value));
                        uses.ranks.extend(given.flat_map(|&value| of(&[value])))
                    } else if op.operands.iter().all(|&operand| !sources[operand].is_empty()) {
                        uses.tied.extend(of(&op.operands))
                    }
                }
                Operation::Pure(Pure::Compare(_))
                    if op.operands.iter().all(|&operand| !sources[operand].is_empty()) =>
                {
                    uses.bounded.extend(of(&op.operands))
                }
                Operation::Pure(Pure::Binary(binary @ (Binary::Mod | Binary::And))) => {
                    let modulus = origin(op.operands[1]).and_then(constant);
                    uses.moduli
                        .extend(modulus.map(|known| known + i128::from(binary == Binary::And)))
                }
                Operation::Branch => uses.steering.extend(of(&op.operands)),
                Operation::Loop => uses.steering.extend(of(&op.operands[..op.loop_header().0])),
                Operation::CheckRank => uses.peers.extend(of(&op.operands)),
                Operation::Access(place) if slice.watches(op) => {
                    let shape = &kernel.tensor(place.tensor).shape;
                    uses.read.extend(shape.iter().flat_map(Size::scalars))
                }
                // These suggest no values. What they pass on is in `sources`.
                Operation::Pure(_)
                | Operation::Blocks
                | Operation::Owner
                | Operation::Access(_)
                | Operation::Assert(_)
                | Operation::Print
                | Operation::Flag(..)
                | Operation::LocalBarrier(_)
                | Operation::Post
                | Operation::Await
                | Operation::GridReduce
                | Operation::Collective(..)
                | Operation::Epoch(_)
                | Operation::Send(_)
                | Operation::Receive(_)
                | Operation::ReduceShard(_) => {}
            }
        }
        uses
    }
}

impl Inputs {
    pub fn new(signature: &Signature, set: &[&str], slice: &Slice) -> Self {
        let (kernel, uses) = (&slice.kernel, Uses::of(slice));
        let (world, units) = (i128::from(kernel.world), units(kernel));
        let spread = |all: &BTreeSet<i128>| {
            let kept: Vec<i128> =
                all.iter().copied().filter(|value| (2..GREATEST).contains(&value.abs())).collect();
            kept.iter()
                .copied()
                .step_by(kept.len().div_ceil(MAX_CONSTANTS).max(1))
                .collect::<Vec<_>>()
        };
        let (constants, mut moduli) = (spread(&uses.constants), spread(&uses.moduli));
        moduli.retain(|&modulus| modulus > 0);
        // A dimension that shapes a tensor can make a call invalid, though nothing reads it.
        let shapes = kernel.signature.tensors.iter().flat_map(|tensor| &tensor.shape);
        let computed: BTreeSet<usize> = shapes
            .filter(|size| matches!(size, Size::Binary(..)))
            .flat_map(Size::scalars)
            .collect();
        let (mut signature, mut varied, mut start) = (signature.clone(), vec![], vec![]);
        for (index, scalar) in signature.scalars.iter_mut().enumerate() {
            let is_set = !scalar.is_dimension() && set.contains(&&*scalar.name);
            if let ScalarRole::Parameter(Some(Number::Int(default))) = scalar.role
                && uses.peers.contains(&index)
                && !is_set
                && !(0..world).contains(&default)
            {
                scalar.role = ScalarRole::Parameter(None);
            }
            let (dtype, unit) = (scalar.dtype, i128::from(units[index]));
            let default = scalar.bind(None).ok().map(|word| coordinate(dtype, word));
            let is_rank = (uses.peers.contains(&index) || uses.ranks.contains(&index))
                && !scalar.is_dimension()
                && !dtype.is_float();
            let all = range_of(scalar);
            start.push(default.unwrap_or(match scalar.role {
                ScalarRole::Dimension => 2 * unit + 1,
                _ if dtype.is_float() => of_float(dtype, 1.0),
                _ => (!is_rank || world > 1).into(),
            }));
            if scalar.specialised().is_some()
                || !(uses.read.contains(&index) || computed.contains(&index))
            {
                continue;
            }
            let usual = match default {
                Some(default) if is_set => default..=default,
                _ if is_rank => 0..=(world - 1).min(*all.end()),
                Some(default) if !uses.steering.contains(&index) => default..=default,
                _ if dtype.is_float() => all.clone(),
                _ => 0..=*all.end(),
            };
            let samples = if dtype.is_float() {
                let sizes = [0.0, 1e-6, 0.5, 1.0, 2.0, 1e3, 1e12];
                sizes
                    .into_iter()
                    .flat_map(|size| [size, -size])
                    .map(|value| of_float(dtype, value))
                    .collect()
            } else {
                let small = (-3..=9.max(if is_rank { world } else { 0 })).chain([
                    unit,
                    unit + 1,
                    2 * unit + 1,
                ]);
                let large = [4, 6, 8, 12, 16, 20, 28, 40].map(|bits| 1 << bits);
                let suggested =
                    constants.iter().copied().chain(large).flat_map(|value| [value, -value]);
                small.chain(suggested).collect()
            };
            let [is_tied, is_bounded] = [&uses.tied, &uses.bounded]
                .map(|compared| compared.contains(&index) && !is_rank && !dtype.is_float());
            varied.push(Input {
                scalar: index,
                usual,
                all,
                is_rank,
                is_set,
                is_tied,
                is_bounded,
                samples,
            });
        }
        Self { signature, varied, start, constants, moduli }
    }

    /// The start, with every size that varies at 1.
    pub fn least(&self) -> Point {
        let is_size = |scalar: &Scalar| scalar.role == ScalarRole::Dimension;
        self.signature
            .scalars
            .iter()
            .zip(&self.start)
            .map(|(scalar, &at)| if is_size(scalar) { 1 } else { at })
            .collect()
    }

    pub fn words(&self, point: &Point) -> Vec<u64> {
        self.signature
            .scalars
            .iter()
            .zip(point)
            .map(|(scalar, &at)| word(scalar.dtype, at))
            .collect()
    }

    /// The sum of the whole numbers' magnitudes.
    pub fn size(&self, point: &Point) -> i128 {
        let whole = self.varied.iter().filter(|input| !self.is_float(input));
        whole.map(|input| point[input.scalar].abs()).sum()
    }

    pub fn is_float(&self, input: &Input) -> bool {
        self.signature.scalars[input.scalar].dtype.is_float()
    }

    /// Values just above `value`, with the remainders that the kernel may ask for.
    pub fn beyond(&self, value: i128) -> impl Iterator<Item = i128> {
        self.moduli.iter().flat_map(move |&modulus| {
            let multiple = (value.div_euclid(modulus) + 1) * modulus;
            let rests = [0, 1].into_iter().chain(self.constants.iter().copied());
            rests.filter(move |rest| (0..modulus).contains(rest)).map(move |rest| multiple + rest)
        })
    }

    /// Whether `input` has a default, and another value at `point`.
    pub fn is_overridden(&self, input: &Input, point: &Point) -> bool {
        let scalar = &self.signature.scalars[input.scalar];
        scalar.bind(None).is_ok_and(|default| default != word(scalar.dtype, point[input.scalar]))
    }

    /// The inputs that have neither a usual value nor their default.
    pub fn odd(&self, point: &Point) -> impl Iterator<Item = &Input> {
        self.varied.iter().filter(|input| {
            let is_default = self.signature.scalars[input.scalar].bind(None).is_ok()
                && !self.is_overridden(input, point);
            !input.usual.contains(&point[input.scalar]) && !is_default
        })
    }

    /// What is odd about the value of `input`.
    pub fn oddity(&self, input: &Input, point: &Point) -> String {
        let at = point[input.scalar];
        let what = match () {
            () if input.is_set => "does not have the value that it is set to",
            () if input.is_rank && !input.usual.contains(&at) => "is not a rank",
            () if at < 0 && input.usual.start() != input.usual.end() => "is negative",
            () => "does not have its default",
        };
        format!("`{}` {what}", self.signature.scalars[input.scalar].name)
    }
}

fn range_of(scalar: &Scalar) -> RangeInclusive<i128> {
    if scalar.dtype.is_float() {
        let infinity = of_float(scalar.dtype, f64::INFINITY);
        return -infinity..=infinity;
    }
    let (least, greatest) = scalar.dtype.integer_range();
    (if scalar.is_dimension() { 0 } else { least.max(-GREATEST) })..=greatest.min(GREATEST)
}
