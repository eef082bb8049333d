//! `tutti_kernel`

use std::ffi::{CStr, OsStr, c_char, c_void};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;

use tutti_abi::{Number, Signature};
use tutti_bundle::{Bundle, Settings};
use tutti_runtime::{Pointer, Stream};

use crate::group::{Group, Part, deliver};
use crate::status::{Failure, Status, given, invalid, items, report, text};

pub struct Kernel(Part<tutti_runtime::Kernel>);

/// In place of a cudaStream_t or a hipStream_t: the rank's own. The CPU has no other.
pub const TUTTI_OWN_STREAM: *mut c_void = -1isize as *mut c_void;

fn parse(settings: &str) -> Result<Settings, Failure> {
    let pair = |item: &str| {
        let (name, value) = item
            .split_once('=')
            .ok_or_else(|| invalid(format!("the setting `{item}` is not NAME=VALUE")))?;
        Ok((name.into(), value.into()))
    };
    settings.split([',', ' ']).filter(|item| !item.is_empty()).map(pair).collect()
}

/// The program of the bundle in `directory` that is for this group's device and world. If there
/// are several, `settings` picks one, as in "T=bf16,H=4096"; otherwise it may be null.
#[unsafe(no_mangle)]
unsafe extern "C" fn tutti_kernel_load(
    group: Option<&mut Group>,
    directory: *const c_char,
    settings: *const c_char,
    kernel: Option<&mut MaybeUninit<Option<Box<Kernel>>>>,
) -> Status {
    deliver(kernel, "kernel", || {
        // SAFETY: the header asks for strings.
        let (directory, settings) =
            unsafe { (text(directory, "directory")?, text(settings, "settings").unwrap_or(c"")) };
        let (group, settings) = (given(group, "group")?, parse(&settings.to_string_lossy())?);
        let refused = |reason: String| Failure(Status::TuttiBundle, reason);
        let bundle = Bundle::read(OsStr::from_bytes(directory.to_bytes()).as_ref())
            .map_err(|error| refused(error.to_string()))?;
        let ranks = group.lock();
        let own = ranks
            .load(bundle.select(ranks.targets(), ranks.world(), &settings).map_err(refused)?)?;
        ranks.reserve(&own)?;
        Ok(Kernel(Part { own, group: group.clone() }))
    })
}

#[unsafe(no_mangle)]
extern "C" fn tutti_kernel_destroy(kernel: Option<Box<Kernel>>) {
    drop(kernel);
}

#[repr(C)]
#[expect(clippy::enum_variant_names, reason = "C has one scope for all enumerators")]
pub enum NumberKind {
    TuttiInteger = 0,
    TuttiUnsigned = 1,
    TuttiReal = 2,
}

#[repr(C)]
pub union ScalarValue {
    integer: i64,
    natural: u64,
    real: f64,
}

/// A dimension or a scalar parameter, as in {"N", TUTTI_INTEGER, {4096}}.
#[repr(C)]
pub struct Scalar {
    name: *const c_char,
    // C may have left any integer here.
    kind: MaybeUninit<NumberKind>,
    value: ScalarValue,
}

#[repr(C)]
pub struct Tensor {
    /// Device memory.
    address: *mut c_void,
    /// In elements, one for each axis; null if dense.
    strides: *const u64,
}

impl Scalar {
    fn kind(&self) -> u32 {
        // SAFETY: only C makes a scalar, and there the kind is an initialised integer.
        unsafe { self.kind.as_ptr().cast::<u32>().read() }
    }

    fn number(&self) -> Option<Number> {
        // SAFETY: all members fill the union, and take any bits.
        let numbers = unsafe {
            [
                (NumberKind::TuttiInteger, Number::Int(self.value.integer.into())),
                (NumberKind::TuttiUnsigned, Number::Int(self.value.natural.into())),
                (NumberKind::TuttiReal, Number::Float(self.value.real)),
            ]
        };
        numbers
            .into_iter()
            .find_map(|(kind, number)| (kind as u32 == self.kind()).then_some(number))
    }

    /// # Safety
    /// The name is null or a string.
    unsafe fn check(&self, signature: &Signature) -> Result<(), Failure> {
        // SAFETY: the caller vouches for it.
        let name = unsafe { text(self.name, "a scalar's name") }?;
        if !signature.scalars.iter().any(|scalar| scalar.name.as_bytes() == name.to_bytes()) {
            return Err(invalid(format!("the kernel has no scalar or dimension {name:?}")));
        }
        self.number()
            .map(drop)
            .ok_or_else(|| invalid(format!("{name:?} has the unknown kind {}", self.kind())))
    }
}

/// Queues one rank's part of a call, with the variant that the bundle has for its size. Make one
/// call's launches on all of this process's ranks before anything else. Scalars with defaults may
/// be left out, and tensors come in the kernel's order.
///
/// On a GPU it allocates nothing and can be captured in a graph, once a kernel with `symm` tensors
/// has met its largest call. A stream that is not the previous call's is made to wait for that
/// one, which must still exist.
#[unsafe(no_mangle)]
unsafe extern "C" fn tutti_launch(
    kernel: Option<&mut Kernel>,
    rank: u32,
    scalars: *const Scalar,
    scalar_count: usize,
    tensors: *const Tensor,
    tensor_count: usize,
    stream: *mut c_void,
) -> Status {
    // SAFETY: the header asks for arrays of these lengths, with strings as names and a stride for
    // each axis, and for all that `launch_rank` does. The names are checked before they are read.
    report(|| unsafe {
        let Part { own, group } = &given(kernel, "kernel")?.0;
        let (scalars, tensors) =
            (items(scalars, scalar_count, "scalars")?, items(tensors, tensor_count, "tensors")?);
        let signature = &own.program().signature;
        if tensors.len() != signature.tensors.len() {
            return Err(invalid(format!(
                "the kernel takes {} tensors, not {tensor_count}",
                signature.tensors.len()
            )));
        }
        scalars.iter().try_for_each(|scalar| scalar.check(signature))?;
        let value = |name: &str| {
            scalars
                .iter()
                .find(|scalar| CStr::from_ptr(scalar.name).to_bytes() == name.as_bytes())?
                .number()
        };
        let pointers = tensors.iter().zip(&signature.tensors).map(
            |(&Tensor { address, strides }, declared)| Pointer {
                address: address as u64,
                strides: (!strides.is_null())
                    .then(|| std::slice::from_raw_parts(strides, declared.shape.len())),
                peers: None,
            },
        );
        let stream =
            if stream == TUTTI_OWN_STREAM { Stream::Own } else { Stream::Foreign(stream as usize) };
        Ok(group.lock().launch_rank(
            own,
            rank,
            signature.scalars.iter().map(|scalar| value(&scalar.name)),
            pointers,
            stream,
        )?)
    })
}
