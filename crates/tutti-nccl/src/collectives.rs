//! The collectives, each as a call of a library kernel or else of the real library.

use std::ffi::c_int;

use tutti_abi::DType;

use crate::groups::{launch, member};
use crate::launches::Launch;
use crate::log::log;
use crate::ranks::Call;
use crate::real::forward;
use crate::registry::find;
use crate::status::{Outcome, argument, usage};

/// In the order of `ncclDataType_t`.
const DTYPES: [DType; 12] = {
    use DType::*;
    [I8, U8, I32, U32, I64, U64, F16, F32, F64, BF16, F8E4M3, F8E5M2]
};
/// In the order of `ncclRedOp_t`. Those that a caller has made come after.
const OPS: [&str; 5] = ["sum", "prod", "max", "min", "avg"];

/// The kernel of `kernels/averages.tutti` that stands for a library kernel's average of signed integers.
fn toward_zero(kernel: &str) -> &'static str {
    match kernel {
        "all_reduce" => "all_reduce_average",
        "reduce_scatter" => "reduce_scatter_average",
        _ => "reduce_average",
    }
}

#[derive(Clone, Copy)]
struct Request {
    kernel: &'static str,
    send: u64,
    receive: u64,
    count: usize,
    dtype: c_int,
    /// `None` for a move.
    op: Option<c_int>,
    root: Option<c_int>,
    stream: usize,
}

impl Request {
    /// The call on rank `rank` of `world`, and the bytes of its larger tensor. `None` if Tutti has no such kernel.
    fn call(self, rank: u32, world: u32) -> Outcome<Option<(Call, u64)>> {
        let Self { mut kernel, mut send, mut receive, .. } = self;
        let (Some(&dtype), Some(op)) =
            (DTYPES.get(self.dtype as usize), OPS.get(self.op.unwrap_or(0) as usize))
        else {
            return Ok(None);
        };
        let root = self.root.unwrap_or(0);
        if root as u32 >= world {
            return Err(argument(format!("the root is {root}, but there are {world} ranks")));
        }
        // Away from the root one buffer is not used, and may be anything.
        match kernel {
            "broadcast" if root as u32 != rank => send = receive,
            "reduce" if root as u32 != rank => receive = send,
            _ => {}
        }
        let part =
            (self.count as u64).checked_mul(dtype.bytes().into()).filter(|&bytes| bytes < 1 << 48);
        let part =
            part.ok_or_else(|| argument(format!("a count of {} is too large", self.count)))?;
        let (whole, own) = (part * u64::from(world), part * u64::from(rank));
        let (sent, received, in_place) = match kernel {
            "all_gather" => (part, whole, send == receive.wrapping_add(own)),
            "reduce_scatter" => (whole, part, receive == send.wrapping_add(own)),
            "all_to_all" => (whole, whole, send == receive),
            _ => (part, part, send == receive),
        };
        if !in_place
            && send.max(receive) < send.saturating_add(sent).min(receive.saturating_add(received))
        {
            return Err(argument("`sendbuff` and `recvbuff` overlap, and not as in place"));
        }
        // On one rank every collective is a copy.
        if world == 1 {
            kernel = "all_gather";
        }
        let (key, length) = match self.op.filter(|_| world > 1) {
            Some(_) if *op == "avg" && matches!(dtype, DType::I8 | DType::I32 | DType::I64) => {
                ((toward_zero(kernel), dtype, OPS[0]), self.count as u64)
            }
            Some(_) => ((kernel, dtype, *op), self.count as u64),
            None => ((kernel, DType::U8, OPS[0]), part),
        };
        Ok(Some((
            Call { key, length, root, addresses: [send, receive], stream: self.stream },
            sent.max(received),
        )))
    }

    /// All that decides who serves it is the same on every rank.
    fn serve(self, handle: usize, theirs: impl FnOnce() -> Outcome + Send + 'static) -> c_int {
        member(|| {
            let Some(comm) = find(handle)? else { return theirs() };
            let (service, place) = (comm.usable()?, comm.place);
            if service.side.is_none() {
                return theirs();
            }
            match self.call(place.rank, place.world)? {
                Some((_, 0)) => Ok(()),
                Some((call, bytes)) if bytes <= service.threshold || service.alone.is_some() => {
                    // SAFETY: NCCL asks the same of buffers and streams. In place, a thread stores
                    // only elements that it has itself loaded.
                    launch(unsafe { Launch::new(comm, call) }, theirs)
                }
                _ => match &service.alone {
                    Some(alone) => Err(usage(format!(
                        "dtype {} or operator {} needs the real NCCL, and {alone}",
                        self.dtype,
                        self.op.unwrap_or(0)
                    ))),
                    None => {
                        log!(
                            "rank {} leaves {} of {} elements to the real NCCL",
                            place.rank,
                            self.kernel,
                            self.count
                        );
                        theirs()
                    }
                },
            }
        })
    }
}

macro_rules! collectives {
    ($($name:ident: $kernel:literal $(, op: $op:ident)? $(, root: $root:ident)?;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(send: u64, receive: u64, count: usize, dtype: c_int, $($op: c_int,)? $($root: c_int,)? comm: usize, stream: usize) -> c_int {
            let (op, root) = (None$(.or(Some($op)))?, None$(.or(Some($root)))?);
            Request { kernel: $kernel, send, receive, count, dtype, op, root, stream }.serve(comm, move || {
                // SAFETY: the arguments are passed on as they came, and the handle is the real library's.
                unsafe { forward!($name(send, receive, count, dtype, $($op,)? $($root,)? comm, stream)) }
            })
        }
    )*};
}

collectives! {
    ncclAllReduce: "all_reduce", op: op;
    ncclReduceScatter: "reduce_scatter", op: op;
    ncclReduce: "reduce", op: op, root: root;
    ncclBroadcast: "broadcast", root: root;
    ncclAllGather: "all_gather";
    ncclAlltoAll: "all_to_all";
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ncclBcast(
    buffer: u64,
    count: usize,
    dtype: c_int,
    root: c_int,
    comm: usize,
    stream: usize,
) -> c_int {
    // SAFETY: the arguments are the caller's.
    unsafe { ncclBroadcast(buffer, buffer, count, dtype, root, comm, stream) }
}
