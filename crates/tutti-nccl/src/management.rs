//! NCCL's functions that ask about a communicator, and those that end it.

use std::ffi::c_int;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use crate::communicator::{Communicator, Stop};
use crate::groups::meet;
use crate::real::forward;
use crate::registry::{find, remove};
use crate::status::{Outcome, argument, given, report, worse};

macro_rules! properties {
    ($($name:ident: $field:ident),*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name(comm: usize, value: Option<&mut u32>) -> c_int {
            report(|| {
                let value = given(value, stringify!($field))?;
                match find(comm)? {
                    Some(comm) => *value = comm.place.$field,
                    // SAFETY: the handle is the real library's, and it writes one number.
                    None => unsafe { forward!($name(comm, &raw mut *value)) }?,
                }
                Ok(())
            })
        }
    )*};
}
properties!(ncclCommCount: world, ncclCommUserRank: rank, ncclCommCuDevice: ordinal);

#[unsafe(no_mangle)]
extern "C" fn ncclCommGetAsyncError(comm: usize, error: Option<&mut c_int>) -> c_int {
    report(|| {
        let (error, found) = (given(error, "asyncError")?, find(comm)?);
        *error = report(|| found.as_ref().map_or(Ok(()), |comm| comm.progress()));
        if *error == 0 && found.is_none_or(|comm| comm.has_real()) {
            // SAFETY: the handle is the real library's, and it writes one number.
            unsafe { forward!(ncclCommGetAsyncError(comm, &raw mut *error)) }
        } else {
            Ok(())
        }
    })
}

/// Gives a communicator of ours to `ours`, with what calls the real function. A null handle is no error.
fn either(
    handle: usize,
    theirs: impl Fn() -> Outcome,
    ours: impl FnOnce(Arc<Communicator>, &dyn Fn() -> Outcome) -> Outcome,
) -> c_int {
    report(|| match (handle != 0).then(|| find(handle)).transpose()? {
        None => Ok(()),
        Some(None) => theirs(),
        Some(Some(comm)) if comm.has_real() => ours(comm, &theirs),
        Some(Some(comm)) => ours(comm, &|| Ok(())),
    })
}

fn check_not_revoked(comm: &Communicator) -> Outcome {
    match comm.stopped() {
        Some(stop @ Stop::Revoked) => Err(argument(stop.reason())),
        _ => Ok(()),
    }
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommFinalize(handle: usize) -> c_int {
    // SAFETY: the handle is the real library's.
    let theirs = || unsafe { forward!(ncclCommFinalize(handle)) };
    either(handle, theirs, |comm, theirs| {
        comm.managed().and_then(|_| check_not_revoked(&comm))?;
        let flush = move |comm: &Arc<Communicator>| {
            comm.flush().and_then(|()| if comm.blocking { comm.progress() } else { Ok(()) })
        };
        worse(theirs(), meet(Some(comm.clone()), move || flush(&comm)))
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommRevoke(handle: usize, flags: c_int) -> c_int {
    // SAFETY: the handle is the real library's.
    let theirs = || unsafe { forward!(ncclCommRevoke(handle, flags)) };
    either(handle, theirs, |comm, theirs| {
        if flags != 0 {
            return Err(argument(format!("`revokeFlags` is {flags}, and not NCCL_REVOKE_DEFAULT")));
        }
        check_not_revoked(&comm)?;
        let stopped = worse(comm.stop(Stop::Revoked), comm.unless_ended(theirs));
        worse(stopped, meet(Some(comm.clone()), move || comm.flush()))
    })
}

/// Gives back what the real library still has of a communicator that it has refused.
fn release_refused(comm: &Communicator) {
    if comm.has_real_handle() && !comm.has_real() {
        // SAFETY: the handle is the real library's.
        drop(unsafe { forward!(ncclCommAbort(comm.handle)) });
    }
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommDestroy(handle: usize) -> c_int {
    // SAFETY: the handle is the real library's.
    let theirs = || unsafe { forward!(ncclCommDestroy(handle)) };
    either(handle, theirs, |comm, theirs| {
        comm.check_idle()?;
        remove(&comm);
        release_refused(&comm);
        // It is the last chance to hear of a failure.
        worse(meet(None, move || comm.flush().and_then(|()| comm.untold())), theirs())
    })
}

/// How long an abort waits for its kernels to be told, and then for them to end.
const PATIENCE: Duration = Duration::from_secs(1);

/// A kernel may be queued behind anything, so another thread waits for it and frees the memory.
#[unsafe(no_mangle)]
pub extern "C" fn ncclCommAbort(handle: usize) -> c_int {
    // SAFETY: the handle is the real library's.
    let theirs = || unsafe { forward!(ncclCommAbort(handle)) };
    either(handle, theirs, |comm, _| {
        remove(&comm);
        // The real library also keeps a communicator that it has refused, or is about to.
        let theirs = comm.has_real_handle().then_some(theirs);
        let (done, steps) = mpsc::channel();
        std::thread::spawn(move || {
            drop(done.send(comm.stop(Stop::Revoked)));
            drop(comm);
            drop(done);
        });
        // The real library frees memory, which waits for every kernel, so Tutti's are told first.
        let told = steps.recv_timeout(PATIENCE).unwrap_or(Ok(()));
        let outcome = worse(told, theirs.map_or(Ok(()), |theirs| theirs()));
        drop(steps.recv_timeout(PATIENCE));
        outcome
    })
}
