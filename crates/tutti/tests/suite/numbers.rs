//! Test data, and its arithmetic. None of this is shared with the compiler or its interpreter.

use std::collections::BTreeMap;
use std::path::Path;

use half::{bf16, f16};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

/// Each dtype's name, its name in safetensors, and its width.
const DTYPES: [(&str, Dtype, usize); 13] = [
    ("bf16", Dtype::BF16, 2),
    ("f16", Dtype::F16, 2),
    ("f32", Dtype::F32, 4),
    ("f64", Dtype::F64, 8),
    ("f8e4m3", Dtype::F8_E4M3, 1),
    ("f8e5m2", Dtype::F8_E5M2, 1),
    ("i8", Dtype::I8, 1),
    ("u8", Dtype::U8, 1),
    ("i32", Dtype::I32, 4),
    ("u32", Dtype::U32, 4),
    ("i64", Dtype::I64, 8),
    ("u64", Dtype::U64, 8),
    ("bool", Dtype::BOOL, 1),
];

/// The bits of each element of [`Tensor::poison`].
pub const UNWRITTEN: u64 = 0xa5a5_a5a5_a5a5_a5a5;

fn about(dtype: &str) -> (&'static str, Dtype, usize) {
    *DTYPES.iter().find(|(name, ..)| *name == dtype).unwrap()
}

pub fn is_float(dtype: &str) -> bool {
    dtype.contains('f')
}

pub fn value(dtype: &str, bits: u64) -> f64 {
    match dtype {
        "bf16" => bf16::from_bits(bits as u16).into(),
        "f16" => f16::from_bits(bits as u16).into(),
        "f32" => f32::from_bits(bits as u32).into(),
        "f64" => f64::from_bits(bits),
        "f8e5m2" => value("f16", bits << 8),
        "f8e4m3" if bits & 0x7f == 0x7f => f64::NAN,
        // Its fields, moved into an f16, give a value 2^8 too small.
        "f8e4m3" => value("f16", (bits & 0x80) << 8 | (bits & 0x7f) << 7) * 256.0,
        "i8" => (bits as i8).into(),
        "i32" => (bits as i32).into(),
        "i64" => bits as i64 as f64,
        _ => bits as f64,
    }
}

/// The bits of `number`, which for a narrow float must be exact in `f32`.
pub fn bits(dtype: &str, number: f64) -> u64 {
    match dtype {
        "bf16" => bf16::from_f32(number as f32).to_bits().into(),
        "f16" => f16::from_f32(number as f32).to_bits().into(),
        "f32" => (number as f32).to_bits().into(),
        "f64" => number.to_bits(),
        "f8e4m3" | "f8e5m2" if number.is_nan() => 0x7f,
        "f8e4m3" | "f8e5m2" => {
            let distance = |&code: &u64| {
                ((value(dtype, code) - number.abs().min(1e6)).abs().to_bits(), code % 2)
            };
            let nearest = (0..0x80)
                .filter(|&code| value(dtype, code).is_finite())
                .min_by_key(distance)
                .unwrap();
            nearest | u64::from(number.is_sign_negative()) << 7
        }
        _ => number as i128 as u64,
    }
}

/// Every rank's copy of a tensor.
#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    pub dtype: &'static str,
    pub shape: Vec<usize>,
    pub ranks: Vec<Vec<u8>>,
}

impl Tensor {
    /// `element` gives the bits at a rank and a row-major index.
    pub fn new(
        dtype: &str,
        world: u32,
        shape: &[usize],
        mut element: impl FnMut(usize, usize) -> u64,
    ) -> Self {
        let ((dtype, _, width), count) = (about(dtype), shape.iter().product());
        let mut ranks = vec![Vec::with_capacity(count * width); world as usize];
        for (rank, bytes) in ranks.iter_mut().enumerate() {
            (0..count).for_each(|index| {
                bytes.extend_from_slice(&element(rank, index).to_le_bytes()[..width])
            });
        }
        Self { dtype, shape: shape.to_vec(), ranks }
    }

    /// Floats of mixed size, whose sums depend on their order, or integers over their whole range.
    pub fn random(dtype: &str, world: u32, shape: &[usize], seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let draw = |_, _| match dtype {
            "bool" => random.u64(..2),
            "f8e4m3" | "f8e5m2" => random.u64(..0x48) | random.u64(..2) << 7,
            _ if is_float(dtype) => {
                bits(dtype, f64::from((random.f32() - 0.5) * (1 << random.u32(..6)) as f32))
            }
            _ => random.u64(..),
        };
        Self::new(dtype, world, shape, draw)
    }

    /// Every byte set, so that an element that was never written shows.
    pub fn poison(dtype: &str, world: u32, shape: &[usize]) -> Self {
        Self::new(dtype, world, shape, |_, _| UNWRITTEN)
    }

    pub fn world(&self) -> u32 {
        self.ranks.len() as u32
    }

    pub fn width(&self) -> usize {
        about(self.dtype).2
    }

    pub fn bits(&self, rank: usize, index: usize) -> u64 {
        let width = self.ranks[rank].len() / self.shape.iter().product::<usize>();
        self.ranks[rank][index * width..][..width]
            .iter()
            .rev()
            .fold(0, |bits, &byte| bits << 8 | u64::from(byte))
    }

    pub fn value(&self, rank: usize, index: usize) -> f64 {
        value(self.dtype, self.bits(rank, index))
    }

    /// Each rank's, decoded once for a reference that uses them many times.
    pub fn values(&self) -> Vec<Vec<f64>> {
        let count = self.shape.iter().product();
        (0..self.ranks.len())
            .map(|rank| (0..count).map(|at| self.value(rank, at)).collect())
            .collect()
    }

    /// On every rank, the sum over the ranks: in their order, in `f32` for floats, and rounded once.
    pub fn summed(&self) -> Tensor {
        let ranks = || 0..self.ranks.len();
        let total = |_, index| match self.dtype {
            "f64" => {
                ranks().map(|rank| self.value(rank, index)).reduce(|a, b| a + b).unwrap().to_bits()
            }
            dtype if is_float(dtype) => bits(
                dtype,
                ranks()
                    .map(|rank| self.value(rank, index) as f32)
                    .reduce(|a, b| a + b)
                    .unwrap()
                    .into(),
            ),
            _ => ranks().map(|rank| self.bits(rank, index)).fold(0, u64::wrapping_add),
        };
        let one = Tensor::new(self.dtype, 1, &self.shape, total);
        Tensor { ranks: vec![one.ranks[0].clone(); self.ranks.len()], ..one }
    }

    /// Asserts that every element has the bits of `expected`'s, or else is `close` to it in value.
    pub fn assert_like(&self, expected: &Tensor, case: &str, close: impl Fn(f64, f64) -> bool) {
        assert_eq!(
            (self.dtype, &self.shape, self.world()),
            (expected.dtype, &expected.shape, expected.world()),
            "{case}"
        );
        for rank in (0..self.ranks.len()).filter(|&rank| self.ranks[rank] != expected.ranks[rank]) {
            for index in 0..self.shape.iter().product() {
                let [(found_bits, found), (wanted_bits, wanted)] = [self, expected]
                    .map(|tensor| (tensor.bits(rank, index), tensor.value(rank, index)));
                assert!(
                    found_bits == wanted_bits || close(found, wanted),
                    "{case}: element {index} on rank {rank} is {found:?} ({found_bits:#x}), not {wanted:?} ({wanted_bits:#x})"
                );
            }
        }
    }

    pub fn assert_equals(&self, expected: &Tensor, case: &str) {
        self.assert_like(expected, case, |_, _| false);
    }
}

pub fn save(path: &Path, tensors: &[(&str, &Tensor)]) {
    let joined: Vec<Vec<u8>> = tensors.iter().map(|(_, tensor)| tensor.ranks.concat()).collect();
    let views = tensors.iter().zip(&joined).map(|((name, tensor), bytes)| {
        (
            name,
            TensorView::new(
                about(tensor.dtype).1,
                [&[tensor.ranks.len()], &tensor.shape[..]].concat(),
                bytes,
            )
            .unwrap(),
        )
    });
    std::fs::write(
        path,
        safetensors::serialize(views.map(|(name, view)| (*name, view)), None).unwrap(),
    )
    .unwrap();
}

pub fn open(path: &Path) -> BTreeMap<String, Tensor> {
    let bytes = std::fs::read(path).unwrap();
    let tensor = |view: TensorView| {
        let (world, dtype) = (
            view.shape()[0],
            DTYPES.iter().find(|(_, stored, _)| *stored == view.dtype()).unwrap().0,
        );
        let part = view.data().len() / world;
        Tensor {
            dtype,
            shape: view.shape()[1..].to_vec(),
            ranks: (0..world).map(|rank| view.data()[rank * part..][..part].to_vec()).collect(),
        }
    };
    SafeTensors::deserialize(&bytes)
        .unwrap()
        .tensors()
        .into_iter()
        .map(|(name, view)| (name, tensor(view)))
        .collect()
}
