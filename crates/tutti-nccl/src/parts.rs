//! NCCL's functions that make a communicator from some of another's ranks.

use std::ffi::c_int;

use tutti_runtime::UniqueId;

use crate::communicator::{Place, Side, Stop};
use crate::config::Config;
use crate::groups::{meet, member};
use crate::init::check_rank;
use crate::lock::lock;
use crate::real::forward;
use crate::registry::find;
use crate::start::{Part, Slot, derive};
use crate::status::{Outcome, argument, given, usage};

const NO_COLOUR: c_int = -1;
const SHRINK_ABORT: c_int = 1;

/// The id, the rank and the world of this rank's part, which the ranks work out among themselves.
fn divide(parent: &Side, colour: c_int, key: c_int) -> Outcome<(UniqueId, u32, u32)> {
    let own = [&colour.to_le_bytes()[..], &key.to_le_bytes(), &UniqueId::random()?.0].concat();
    let mut members = lock(&parent.ranks).group.agree("split the communicator", &own)?;
    members.retain(|theirs| theirs[..4] == own[..4]);
    // The sort keeps the order of the ranks among equal keys.
    members
        .sort_by_key(|theirs| c_int::from_le_bytes([theirs[4], theirs[5], theirs[6], theirs[7]]));
    let rank = members.iter().take_while(|theirs| **theirs != own).count();
    Ok((derive(&[&members[0]]), rank as u32, members.len() as u32))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ncclCommSplit(
    comm: usize,
    colour: c_int,
    key: c_int,
    made: *mut usize,
    config: *const usize,
) -> c_int {
    // SAFETY: the arguments are as NCCL's header asks, and are passed on as they came.
    member(|| unsafe {
        let Some(parent) = find(comm)? else {
            return forward!(ncclCommSplit(comm, colour, key, made, config));
        };
        if let (Some(alone), Some(stop)) = (&parent.managed()?.alone, parent.stopped()) {
            let reason = stop.reason();
            return Err(usage(format!(
                "{reason}, so splitting it needs the real NCCL, and {alone}"
            )));
        }
        let (config, slot) = (Config::keep(config), Slot::new(made, "newcomm")?);
        let part =
            Part { blocking: config.blocking(parent.blocking), parent: parent.clone(), slot };
        meet(Some(parent.clone()), move || match parent.side().filter(|_| !parent.has_real()) {
            Some(side) => match divide(side, colour, key)? {
                _ if colour == NO_COLOUR => Ok(()),
                (id, rank, world) => part.alone(id, rank, world),
            },
            None => part.beside(colour != NO_COLOUR, |handle| {
                forward!(ncclCommSplit(comm, colour, key, handle, config.pointer()))
            }),
        })
    })
}

/// The ranks that are left out take no part, and may be dead.
#[unsafe(no_mangle)]
unsafe extern "C" fn ncclCommShrink(
    comm: usize,
    excluded: *const c_int,
    count: c_int,
    made: *mut usize,
    config: *const usize,
    flags: c_int,
) -> c_int {
    // SAFETY: as above.
    member(|| unsafe {
        let Some(parent) = find(comm)? else {
            return forward!(ncclCommShrink(comm, excluded, count, made, config, flags));
        };
        let Place { rank, world, .. } = parent.managed().map(|_| parent.place)?;
        if count <= 0 {
            return Err(argument(format!("`excludeRanksCount` is {count}")));
        }
        given(excluded.as_ref(), "excludeRanksList")?;
        let mut excluded = std::slice::from_raw_parts(excluded, count as usize).to_vec();
        excluded.iter().try_for_each(|&other| check_rank(world as c_int, other))?;
        let left: Vec<u32> =
            (0..world).filter(|&other| !excluded.contains(&(other as c_int))).collect();
        let position = left.iter().position(|&other| other == rank);
        let position = position
            .ok_or_else(|| argument(format!("rank {rank} is among those that it leaves out")))?;
        let (config, slot) = (Config::keep(config), Slot::new(made, "newcomm")?);
        if flags & SHRINK_ABORT != 0 {
            parent.stop(Stop::Shrunk)?;
        }
        let part =
            Part { blocking: config.blocking(parent.blocking), parent: parent.clone(), slot };
        meet(Some(parent.clone()), move || match parent.side().filter(|_| !parent.has_real()) {
            Some(side) => {
                let id = derive(&[&side.id.0, format!("shrunk to {left:?}").as_bytes()]);
                part.alone(id, position as u32, left.len() as u32)
            }
            None => part.beside(true, |handle| {
                let (excluded, config) = (excluded.as_mut_ptr(), config.pointer());
                forward!(ncclCommShrink(comm, excluded, count, handle, config, flags))
            }),
        })
    })
}
