//! NCCL's functions that make ids, and communicators with new ranks.

use std::ffi::c_int;

use crate::communicator::Place;
use crate::config::Config;
use crate::groups::{grouped, meet, member};
use crate::real::forward;
use crate::registry::find;
use crate::settings;
use crate::start::{Id, Slot, new_id, start};
use crate::status::{Outcome, argument, given, report, usage};

#[unsafe(no_mangle)]
extern "C" fn ncclGetUniqueId(id: Option<&mut Id>) -> c_int {
    report(|| new_id().and_then(|new| given(id, "uniqueId").map(|id| *id = new)))
}

pub fn check_rank(world: c_int, rank: c_int) -> Outcome {
    match (0..world).contains(&rank) {
        true => Ok(()),
        false => Err(argument(format!("a communicator of {world} has no rank {rank}"))),
    }
}

fn place(world: c_int, rank: c_int) -> Outcome<Place> {
    check_rank(world, rank)?;
    Ok(Place { ordinal: settings::device()?.current()?, rank: rank as u32, world: world as u32 })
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
    member(|| unsafe {
        let (place, config, slot) =
            (place(world, rank)?, Config::keep(config), Slot::new(comm, "comm")?);
        meet(None, move || {
            start(Some(id), place, config.blocking(true), slot, |handle| {
                forward!(ncclCommInitRankConfig(handle, world, id, rank, config.pointer()))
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
    member(|| unsafe {
        let first = *given(ids.as_ref().filter(|_| count > 0), "commIds")?;
        let ids = std::slice::from_raw_parts(ids, count as usize).to_vec();
        let (place, config, slot) =
            (place(world, rank)?, Config::keep(config), Slot::new(comm, "comm")?);
        meet(None, move || {
            start(Some(first), place, config.blocking(true), slot, |handle| {
                let (ids, config) = (ids.as_ptr(), config.pointer());
                forward!(ncclCommInitRankScalable(handle, world, rank, count, ids, config))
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
    member(|| unsafe {
        let (id, _, _) = (new_id()?, place(world, 0)?, given(comms.as_ref(), "comm")?);
        let one = |rank: c_int| {
            let ordinal =
                if ordinals.is_null() { rank } else { ordinals.add(rank as usize).read() };
            let place = Place { ordinal: ordinal as u32, rank: rank as u32, world: world as u32 };
            let slot = Slot::new(comms.add(rank as usize), "comm")?;
            meet(None, move || {
                start(Some(id), place, settings::blocking().unwrap_or(true), slot, |handle| {
                    forward!(ncclCommInitRank(handle, world, id, rank))
                })
            })
        };
        grouped(|| (0..world).try_for_each(one))
    })
}

/// A new rank has no `comm`, and an old one keeps its rank.
#[unsafe(no_mangle)]
unsafe extern "C" fn ncclCommGrow(
    comm: usize,
    world: c_int,
    id: Option<&Id>,
    rank: c_int,
    grown: *mut usize,
    config: *const usize,
) -> c_int {
    // SAFETY: as above.
    member(|| unsafe {
        let (place, inherited) = match (comm != 0).then(|| find(comm)).transpose()? {
            None => (place(world, rank)?, true),
            Some(None) => return forward!(ncclCommGrow(comm, world, id, rank, grown, config)),
            Some(Some(parent)) => match &parent.managed()?.alone {
                Some(alone) => {
                    return Err(usage(format!("ncclCommGrow needs the real NCCL, and {alone}")));
                }
                None => (Place { world: world as u32, ..parent.place }, parent.blocking),
            },
        };
        let (id, config, slot) = (id.copied(), Config::keep(config), Slot::new(grown, "newcomm")?);
        meet(None, move || {
            start(None, place, config.blocking(inherited), slot, |handle| {
                forward!(ncclCommGrow(comm, world, id.as_ref(), rank, handle, config.pointer()))
            })
        })
    })
}
