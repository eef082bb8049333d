//! The messages between ranks. Each rank is a future, which is pending while it waits for another.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::future::{Future, poll_fn};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use tutti_ir::{Location, Scope};

use crate::error::SimError;
use crate::tile::Tile;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Barrier,
    Signal,
    Collective,
}

/// The messages of one kind and scope, from one rank to another.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Link {
    pub kind: Kind,
    pub scope: Scope,
    pub from: usize,
    pub to: usize,
}

/// Where it was sent, and the tiles that it carries.
type Message = (Location, Rc<[Tile]>);

#[derive(Default)]
pub struct Network {
    /// For each link, the messages that have not been received.
    pending: RefCell<BTreeMap<Link, VecDeque<Message>>>,
    /// What each blocked rank waits for, and where.
    blocked: RefCell<BTreeMap<usize, (usize, Location)>>,
    moved: Cell<bool>,
}

pub type Task<'a> = Pin<Box<dyn Future<Output = Result<(), SimError>> + 'a>>;

impl Network {
    pub fn send(&self, link: Link, location: Location, tiles: Rc<[Tile]>) {
        self.pending.borrow_mut().entry(link).or_default().push_back((location, tiles));
        self.moved.set(true);
    }

    pub async fn receive(&self, link: Link, location: Location) -> Rc<[Tile]> {
        let poll = |_: &mut Context| match self
            .pending
            .borrow_mut()
            .get_mut(&link)
            .and_then(VecDeque::pop_front)
        {
            Some((_, tiles)) => {
                self.blocked.borrow_mut().remove(&link.to);
                Poll::Ready(tiles)
            }
            _ => {
                self.blocked.borrow_mut().insert(link.to, (link.from, location));
                Poll::Pending
            }
        };
        poll_fn(poll).await
    }

    /// Runs the ranks in turn until all have ended, or none can go on.
    pub fn run(&self, mut tasks: Vec<Task>) -> Result<(), SimError> {
        let mut context = Context::from_waker(Waker::noop());
        while !tasks.is_empty() {
            let mut waiting = vec![];
            for mut task in tasks {
                if task.as_mut().poll(&mut context)?.is_pending() {
                    waiting.push(task);
                }
            }
            if let (false, Some((&rank, &(peer, location)))) =
                (self.moved.take(), self.blocked.borrow().first_key_value())
            {
                return Err(SimError::Deadlock { rank, peer, location });
            }
            tasks = waiting;
        }
        match self
            .pending
            .borrow()
            .iter()
            .find_map(|(link, messages)| Some((link, messages.back()?)))
        {
            Some((link, &(location, _))) => {
                Err(SimError::Unmatched { rank: link.from, peer: link.to, location })
            }
            None => Ok(()),
        }
    }
}
