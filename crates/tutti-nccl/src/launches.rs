//! Launching a group's calls in order from the caller's thread, whose streams they may be.

use std::collections::HashMap;
use std::sync::{Arc, MutexGuard};

use crate::communicator::{Communicator, Side};
use crate::lock::lock;
use crate::ranks::{Call, Ranks};
use crate::status::{Outcome, guarded, worse};

pub struct Launch {
    pub comm: Arc<Communicator>,
    call: Call,
}

impl Launch {
    /// # Safety
    /// As for [`Ranks::launch`], whenever it is launched.
    pub unsafe fn new(comm: Arc<Communicator>, call: Call) -> Self {
        Self { comm, call }
    }

    fn side(&self) -> &Side {
        self.comm.side().expect("only what Tutti serves is launched")
    }

    fn ranks(&self) -> MutexGuard<'_, Ranks> {
        lock(&self.side().ranks)
    }

    fn start(&self, ranks: &mut Ranks) -> Outcome {
        // SAFETY: whoever made it has vouched for it.
        unsafe { ranks.launch(self.call) }
    }
}

/// Gives each item to `work`, on a thread of its own if there are several.
pub fn side_by_side<T: Send>(items: Vec<T>, work: impl Fn(T) -> Outcome + Sync) -> Outcome {
    if items.len() < 2 {
        return items.into_iter().try_for_each(work);
    }
    std::thread::scope(|scope| {
        let work = &work;
        let threads: Vec<_> =
            items.into_iter().map(|item| scope.spawn(move || guarded(|| work(item)))).collect();
        threads.into_iter().flat_map(|thread| thread.join()).fold(Ok(()), worse)
    })
}

/// One call, on those of its ranks that this thread has. They get threads only to wait for each other.
pub fn together(ranks: &[Launch]) -> Outcome {
    if let [only] = ranks {
        let mut ranks = only.ranks();
        return only.start(&mut ranks).and_then(|()| ranks.settle());
    }
    let unloaded = ranks.iter().filter(|rank| !rank.ranks().has_loaded(rank.call.key)).collect();
    side_by_side(unloaded, |rank| rank.ranks().load(rank.call.key))?;
    let start = |rank: &Launch| rank.start(&mut rank.ranks());
    if ranks.iter().any(|rank| rank.ranks().meets_to_launch(rank.call.key)) {
        side_by_side(ranks.iter().collect(), start)?;
    } else {
        ranks.iter().try_for_each(start)?;
    }
    ranks.iter().try_for_each(|rank| rank.ranks().settle())
}

/// Each call takes the place of its first rank's. A rank that ran ahead would fill its queue, or load
/// a kernel, with no thread left for the ranks that it waits for.
pub fn in_order(launches: Vec<Launch>) -> Outcome {
    if launches.len() == 1 {
        return together(&launches);
    }
    let (mut counts, mut places, mut calls) = (HashMap::new(), HashMap::new(), vec![]);
    for launch in launches {
        let count = *counts.entry(launch.comm.handle).and_modify(|count| *count += 1).or_insert(0);
        let place = *places.entry((launch.side().id.0, count)).or_insert(calls.len());
        calls.resize_with(calls.len().max(place + 1), Vec::new);
        calls[place].push(launch);
    }
    calls.iter().try_for_each(|ranks| together(ranks))
}
