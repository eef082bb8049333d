//! Deciding alike on every rank who serves a new communicator.

use std::ffi::c_int;
use std::sync::Mutex;

use sha2::{Digest, Sha256};
use tutti_runtime::{Group, Options, UniqueId};

use crate::communicator::{Communicator, enrol};
use crate::ranks::Ranks;
use crate::real::{self, forward};
use crate::settings;
use crate::status::{Failure, IN_PROGRESS, Outcome, SUCCESS, USAGE, log, say, usage};

/// `ncclUniqueId`
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Id([u8; 128]);

/// How an id starts that the real library has not made.
const MARK: &[u8] = b"Tutti alone";

pub fn derive(parts: &[&[u8]]) -> UniqueId {
    UniqueId(Sha256::digest(parts.concat()).into())
}

pub fn new_id() -> Outcome<Id> {
    let mut id = Id([0; 128]);
    if real::library().is_some() {
        // SAFETY: it writes one id.
        unsafe { forward!(ncclGetUniqueId(&raw mut id)) }?;
    } else {
        id.0[..MARK.len() + 32].copy_from_slice(&[MARK, &UniqueId::random()?.0].concat());
    }
    Ok(id)
}

/// Waits for a real communicator that does not block.
pub fn finish(handle: usize, mut outcome: Outcome) -> Outcome {
    while matches!(outcome, Err(Failure(IN_PROGRESS, _))) {
        let mut code = SUCCESS;
        std::thread::sleep(std::time::Duration::from_millis(1));
        // SAFETY: the handle is the real library's, and it writes one number.
        unsafe { forward!(ncclCommGetAsyncError(handle, &raw mut code)) }?;
        outcome = if code == SUCCESS { Ok(()) } else { Err(Failure(code, String::new())) };
    }
    outcome
}

#[derive(Clone, Copy)]
pub struct Place {
    pub ordinal: u32,
    pub rank: u32,
    pub world: u32,
}

/// Whether the ranks of a real communicator are on one node, which they ask each other through it.
fn share_a_node(handle: usize, own: &mut Group, Place { rank, world, .. }: Place) -> Outcome<bool> {
    let (node, mut all) = (derive(&[settings::node().as_bytes()]).0, vec![0; 32 * world as usize]);
    let (buffer, offset) = (own.allocate_local(all.len() as u64, 0)?, 32 * u64::from(rank));
    own.write(&buffer, 0, offset, &node)?;
    let (start, stream) = (buffer.address(0).unwrap_or(0), own.stream(0)?);
    // SAFETY: it gathers 32 bytes from each rank, in place. The read below follows on the same stream.
    finish(handle, unsafe {
        forward!(ncclAllGather(start + offset, start, 32usize, 0 as c_int, handle, stream))
    })?;
    own.read(&buffer, 0, 0, &mut all)?;
    Ok(all.chunks(32).all(|theirs| theirs == node))
}

/// Adds Tutti's side where it can be had, and gives the handle. `real` is the real library's handle, or why there is none.
pub fn attach(
    id: Option<UniqueId>,
    place @ Place { ordinal, rank, world }: Place,
    real: Result<usize, String>,
) -> Outcome<usize> {
    let threshold = settings::threshold()?;
    let terms = if real.is_ok() {
        format!("with the real NCCL above {threshold} bytes")
    } else {
        "alone".into()
    };
    let ranks = match id.map(|id| Ranks::join(&id, ordinal, rank, world, &terms)).transpose() {
        Err(Failure(_, reason)) if real.is_ok() => {
            say(format_args!("warning: rank {} leaves all to the real NCCL: {reason}", place.rank));
            None
        }
        ranks => ranks?,
    };
    let abort = ranks.as_ref().map(|ranks| ranks.group.aborter()).transpose()?;
    let communicator = Communicator {
        rank,
        world,
        ordinal,
        ranks: ranks.map(Mutex::new),
        abort,
        alone: real.clone().err(),
        threshold,
    };
    Ok(enrol(communicator, real.ok()))
}

/// `theirs` makes the real communicator.
pub fn start(id: Id, place: Place, theirs: impl FnOnce(*mut usize) -> Outcome) -> Outcome<usize> {
    let own_id = Some(derive(&[&id.0]));
    if id.0.starts_with(MARK) {
        return attach(own_id, place, Err("the rank that made the id has none".into()));
    }
    if real::library().is_none() {
        return Err(usage(
            "the id is the real NCCL's, which this rank lacks; set TUTTI_NCCL_REAL alike on all ranks",
        ));
    }
    // This also makes the GPU current on this thread.
    let mut own = Group::join(
        settings::device()?,
        place.ordinal,
        &UniqueId::random()?,
        0,
        1,
        Options::default(),
    )?;
    let mut handle = 0;
    let outcome = theirs(&raw mut handle);
    match finish(handle, outcome) {
        // It answers so on every rank when some share a GPU.
        Err(Failure(USAGE, _)) => attach(
            own_id,
            place,
            Err("that has refused these ranks, as it does when they share a GPU".into()),
        ),
        Err(failure) => Err(failure),
        Ok(()) if share_a_node(handle, &mut own, place)? => attach(own_id, place, Ok(handle)),
        Ok(()) => {
            log!(
                "rank {} leaves all to the real NCCL, since the ranks are on several nodes",
                place.rank
            );
            attach(None, place, Ok(handle))
        }
    }
}
