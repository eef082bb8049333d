//! NCCL's functions that make ids and communicators.

use std::ffi::c_int;

use tutti_runtime::UniqueId;

use crate::communicator::{find, lock};
use crate::groups::{grouped, perform};
use crate::real::forward;
use crate::settings;
use crate::start::{Id, Place, attach, derive, finish, new_id, start};
use crate::status::{Outcome, argument, given, report};

const NO_COLOUR: c_int = -1;

#[unsafe(no_mangle)]
extern "C" fn ncclGetUniqueId(id: Option<&mut Id>) -> c_int {
    report(|| new_id().and_then(|new| given(id, "uniqueId").map(|id| *id = new)))
}

/// Leaves the handle that `make` gives at `comm`, now or at the end of the group.
///
/// # Safety
/// `comm` is null, or stays until then.
unsafe fn deliver(
    comm: *mut usize,
    make: impl FnOnce() -> Outcome<usize> + Send + 'static,
) -> Outcome {
    // SAFETY: the caller vouches for the pointer.
    *given(unsafe { comm.as_mut() }, "comm")? = 0;
    let address = comm as usize;
    // SAFETY: likewise.
    perform(address, move || make().map(|handle| unsafe { (address as *mut usize).write(handle) }))
}

fn place(world: c_int, rank: c_int) -> Outcome<Place> {
    if !(0..world).contains(&rank) {
        return Err(argument(format!("a communicator of {world} has no rank {rank}")));
    }
    Ok(Place { ordinal: settings::device()?.current()?, rank: rank as u32, world: world as u32 })
}

/// A copy of an `ncclConfig_t`, which starts with its size, for a call that may come later.
///
/// # Safety
/// `config` is null or such a structure.
unsafe fn keep(config: *const usize) -> Option<Vec<usize>> {
    // SAFETY: the caller vouches for it, and its size is whole words.
    unsafe {
        config.as_ref().map(|&bytes| {
            std::slice::from_raw_parts(config, bytes.min(4096) / size_of::<usize>()).to_vec()
        })
    }
}

fn pointer(config: &Option<Vec<usize>>) -> *const usize {
    config.as_ref().map_or(std::ptr::null(), |config| config.as_ptr())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ncclCommInitRank(
    comm: *mut usize,
    world: c_int,
    id: Id,
    rank: c_int,
) -> c_int {
    // SAFETY: the arguments are the caller's.
    unsafe { ncclCommInitRankConfig(comm, world, id, rank, std::ptr::null()) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ncclCommInitRankConfig(
    comm: *mut usize,
    world: c_int,
    id: Id,
    rank: c_int,
    config: *const usize,
) -> c_int {
    // SAFETY: the arguments are as NCCL's header asks, and are passed on as they came.
    report(|| unsafe {
        let (place, config) = (place(world, rank)?, keep(config));
        deliver(comm, move || {
            start(id, place, |handle| {
                forward!(ncclCommInitRankConfig(handle, world, id, rank, pointer(&config)))
            })
        })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ncclCommInitRankScalable(
    comm: *mut usize,
    world: c_int,
    rank: c_int,
    count: c_int,
    ids: *const Id,
    config: *const usize,
) -> c_int {
    // SAFETY: as above.
    report(|| unsafe {
        let first = *given(ids.as_ref().filter(|_| count > 0), "commIds")?;
        let (place, config, ids) = (
            place(world, rank)?,
            keep(config),
            std::slice::from_raw_parts(ids, count as usize).to_vec(),
        );
        deliver(comm, move || {
            start(first, place, |handle| {
                forward!(ncclCommInitRankScalable(
                    handle,
                    world,
                    rank,
                    count,
                    ids.as_ptr(),
                    pointer(&config)
                ))
            })
        })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ncclCommInitAll(
    comms: *mut usize,
    world: c_int,
    ordinals: *const c_int,
) -> c_int {
    // SAFETY: as above, with arrays of `world`.
    report(|| unsafe {
        let (id, _, _) = (new_id()?, place(world, 0)?, given(comms.as_ref(), "comm")?);
        let one = |rank: c_int| {
            let ordinal =
                if ordinals.is_null() { rank } else { ordinals.add(rank as usize).read() };
            let place = Place { ordinal: ordinal as u32, rank: rank as u32, world: world as u32 };
            deliver(comms.add(rank as usize), move || {
                start(id, place, |handle| forward!(ncclCommInitRank(handle, world, id, rank)))
            })
        };
        grouped(|| (0..world).try_for_each(one))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ncclCommSplit(
    comm: usize,
    colour: c_int,
    key: c_int,
    part: *mut usize,
    config: *const usize,
) -> c_int {
    // SAFETY: as above.
    report(|| unsafe {
        let Some(parent) = find(comm)?.filter(|parent| parent.ranks.is_some()) else {
            return forward!(ncclCommSplit(comm, colour, key, part, config));
        };
        let config = keep(config);
        deliver(part, move || {
            let own =
                [&colour.to_le_bytes()[..], &key.to_le_bytes(), &UniqueId::random()?.0].concat();
            let all = parent.ranks.as_ref().map_or(Ok(vec![]), |ranks| {
                lock(ranks).group.agree("split the communicator", &own)
            })?;
            let mut handle = 0;
            if parent.alone.is_none() {
                let outcome =
                    forward!(ncclCommSplit(comm, colour, key, &raw mut handle, pointer(&config)));
                finish(comm, outcome)?;
            }
            if colour == NO_COLOUR {
                return Ok(0);
            }
            // The sort keeps the order of the ranks among equal keys.
            let mut members: Vec<&Vec<u8>> =
                all.iter().filter(|theirs| theirs[..4] == own[..4]).collect();
            members.sort_by_key(|theirs| {
                c_int::from_le_bytes([theirs[4], theirs[5], theirs[6], theirs[7]])
            });
            let rank = members.iter().take_while(|theirs| ***theirs != own).count() as u32;
            let place = Place { ordinal: parent.ordinal, rank, world: members.len() as u32 };
            attach(Some(derive(&[members[0]])), place, parent.alone.clone().map_or(Ok(handle), Err))
        })
    })
}
