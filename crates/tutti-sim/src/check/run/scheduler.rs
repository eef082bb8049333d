//! Runs the actors in turn. Each is a future, which is pending while it waits for another.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::{Future, poll_fn};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};

use tutti_ir::Location;

use super::actor::Action;
use crate::check::report::{Finding, Flaw};

/// Why a run ends early.
pub enum Stop {
    /// With the actions that the finding names.
    Flaw(Box<Finding>, Vec<Action>),
    /// The budget ran out in the kernel that starts here.
    TooLong(Location),
    /// A call fails an assertion, and so is not one that the kernel is for.
    Refused,
}

pub type Task<'a> = Pin<Box<dyn Future<Output = Result<(), Stop>> + 'a>>;

#[derive(Default)]
pub struct Scheduler {
    /// For each actor that waits for a rank: its wait, and that rank.
    blocked: RefCell<BTreeMap<usize, (Action, usize)>>,
    progressed: Cell<bool>,
}

impl Scheduler {
    /// Runs `tasks` until all have ended, or none can go on.
    pub fn run(&self, tasks: Vec<Task>) -> Result<(), Stop> {
        let mut all = pin!(together(tasks));
        loop {
            match all.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(outcome) => return outcome,
                Poll::Pending if self.progressed.take() => {}
                Poll::Pending => return Err(self.deadlock()),
            }
        }
    }

    /// Notes a change that may end another actor's wait.
    pub fn notify(&self) {
        self.progressed.set(true);
    }

    /// Waits until `ready` gives something. A deadlock is blamed on the waits that are for a `peer`.
    pub async fn until<T>(
        &self,
        wait: Action,
        peer: Option<usize>,
        mut ready: impl FnMut() -> Option<T>,
    ) -> T {
        let poll = |_: &mut Context| {
            let blocked = &mut *self.blocked.borrow_mut();
            let Some(value) = ready() else {
                blocked.extend(peer.map(|peer| (wait.stamp.actor, (wait, peer))));
                return Poll::Pending;
            };
            blocked.remove(&wait.stamp.actor);
            self.notify();
            Poll::Ready(value)
        };
        poll_fn(poll).await
    }

    fn deadlock(&self) -> Stop {
        let mut blocked: Vec<(Action, usize)> = self.blocked.borrow().values().copied().collect();
        blocked.dedup_by_key(|(wait, _)| wait.rank);
        let waits: Vec<Action> = blocked.iter().map(|&(wait, _)| wait).collect();
        let describe = |&(wait, peer): &(Action, usize)| {
            let has_ended = waits.iter().all(|wait| wait.rank != peer);
            let ended = if has_ended { ", which has ended" } else { "" };
            format!("{} waits for rank {peer}{ended}", wait.who())
        };
        let lines: Vec<String> = blocked.iter().map(describe).collect();
        let message = format!("no rank can go on: {}", lines.join("; "));
        let mut sites: Vec<_> = waits.iter().map(|wait| wait.location).zip(lines).collect();
        sites.dedup_by_key(|(location, _)| *location);
        let help = "each `wait(a)` on rank b needs a `signal(b)` that rank a can reach first, in the same tile";
        Stop::Flaw(Finding::new(Flaw::Deadlock, message, sites, help), waits)
    }
}

/// Runs `tasks` in turn until all have ended.
pub async fn together(mut tasks: Vec<Task<'_>>) -> Result<(), Stop> {
    let poll = |context: &mut Context| {
        for mut task in std::mem::take(&mut tasks) {
            if task.as_mut().poll(context)?.is_pending() {
                tasks.push(task);
            }
        }
        if tasks.is_empty() { Poll::Ready(Ok(())) } else { Poll::Pending }
    };
    poll_fn(poll).await
}
