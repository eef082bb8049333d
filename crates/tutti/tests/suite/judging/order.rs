//! Plays one call's events, and finds two accesses that nothing orders.
//!
//! Each rank goes through its events in turn, as a grid of one block would: no grid deadlocks sooner. But
//! that order counts for nothing. An access comes after another only if the other is in its *past*,
//! a set that grows by program order within an iteration, and by synchronisation.

use super::judge::{Flaw, FlawKind, Reading};
use super::sets::{Set, Sets};
use super::tree::{Memory, tensors_in};
use super::unroll::{Channel, Event, Iteration, Trace, Variant};

/// How an access stands to the edges of its call. Both are masks of ranks.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Edges {
    /// Those that have surely started the call.
    pub after_start: u32,
    /// Those that cannot have ended it yet.
    pub before_end: u32,
}

/// The sets hold the numbers of accesses, and after those one number for each rank's start.
#[derive(Clone, Copy)]
struct Rank {
    next_event: usize,
    /// The past of code outside tile loops, with which each iteration starts.
    past: Set,
    /// The past of the rank's end, so far.
    finished: Set,
    /// Its accesses, and those of them outside tile loops.
    own: Set,
    untiled: Set,
    /// The iteration that it is in, and its past.
    iteration: Option<(Iteration, Set)>,
}

/// What a block keeps from one loop to the next, in a grid with a block for each tile.
#[derive(Clone, Copy)]
struct Block {
    /// Its past at its last signal, wait or barrier.
    past: Set,
    finished: Set,
}

struct Message {
    channel: Channel,
    from: usize,
    to: usize,
    scope: Option<Iteration>,
    past: Set,
}

/// Who has touched an address.
#[derive(Clone, Copy)]
struct History {
    reads: Set,
    writes: Set,
    is_written: bool,
}

pub struct Player<'a> {
    variant: &'a Variant<'a>,
    reading: Reading,
    /// For each tile loop, whether it names a tensor that code outside tile loops names too.
    follows_untiled: Vec<bool>,
    sets: Sets,
    ranks: Vec<Rank>,
    /// By tile, and then by rank.
    blocks: Vec<Block>,
    /// Sent and not yet received, oldest first.
    messages: Vec<Message>,
    histories: Vec<Option<History>>,
    /// The first read of scratch that no write had reached. It may yet turn out to be a race.
    unwritten: Option<usize>,
    /// For each access of the last call that had no flaw.
    pub edges: Vec<Edges>,
}

impl<'a> Player<'a> {
    pub fn new(variant: &'a Variant<'a>, reading: Reading) -> Self {
        let named = tensors_in(&variant.kernel.body);
        let is_shared = |&(tensor, _): &(usize, bool)| {
            variant.kernel.tensors[tensor].memory != Memory::In && named.contains(&(tensor, false))
        };
        let follows_untiled = (variant.loops.iter())
            .map(|(tiles, _)| tensors_in(std::slice::from_ref(tiles)).iter().any(is_shared))
            .collect();
        Self {
            variant,
            reading,
            follows_untiled,
            sets: Sets::default(),
            ranks: vec![],
            blocks: vec![],
            messages: vec![],
            histories: vec![],
            unwritten: None,
            edges: vec![],
        }
    }

    pub fn play(&mut self, trace: &Trace) -> Result<(), Flaw> {
        self.start(trace.accesses.len());
        let mut has_moved = true;
        while std::mem::take(&mut has_moved) {
            for (rank, events) in trace.events.iter().enumerate() {
                while let Some(&event) = events.get(self.ranks[rank].next_event)
                    && self.advance(trace, rank, event)?
                {
                    self.ranks[rank].next_event += 1;
                    has_moved = true;
                }
            }
        }
        self.end(trace)
    }

    fn start(&mut self, accesses: usize) {
        self.sets.reset(accesses + self.variant.world);
        self.ranks.clear();
        self.blocks.clear();
        self.messages.clear();
        self.histories.clear();
        self.edges.clear();
        self.edges.resize(accesses, Edges::default());
        self.unwritten = None;
        for rank in 0..self.variant.world {
            let [past, finished, own, untiled] = [(); 4].map(|()| self.sets.empty());
            self.sets.insert(past, accesses + rank);
            self.ranks.push(Rank { next_event: 0, past, finished, own, untiled, iteration: None });
        }
    }

    /// Whether the event could happen.
    fn advance(&mut self, trace: &Trace, rank: usize, event: Event) -> Result<bool, Flaw> {
        let state = self.ranks[rank];
        match event {
            Event::Enter(iteration) => self.enter(rank, iteration),
            Event::Leave => {
                let (iteration, past) = self.ranks[rank].iteration.take().unwrap();
                self.sets.extend(state.finished, past);
                if let Some(block) = self.block(rank, iteration) {
                    self.sets.extend(block.finished, past);
                }
            }
            Event::Access(number) => self.access(trace, number)?,
            Event::Send(channel, to) => {
                let past = match channel {
                    Channel::Collective => self.sets.empty(),
                    _ => {
                        let past = self.synchronise(rank, None);
                        self.sets.copy(past)
                    }
                };
                let scope = self.scope(rank);
                self.messages.push(Message { channel, from: rank, to, scope, past });
            }
            Event::Receive(channel, from) => {
                let scope = self.scope(rank);
                let Some(position) = self.messages.iter().position(|sent| {
                    sent.to == rank
                        && sent.from == from
                        && sent.channel == channel
                        && sent.scope == scope
                }) else {
                    return Ok(false);
                };
                let message = self.messages.remove(position);
                if channel != Channel::Collective {
                    self.synchronise(rank, Some(message.past));
                }
            }
        }
        Ok(true)
    }

    fn enter(&mut self, rank: usize, iteration: Iteration) {
        let state = self.ranks[rank];
        let is_generous = self.reading == Reading::Generous;
        if is_generous && iteration.tile == 0 && self.follows_untiled[iteration.of_loop] {
            self.sets.extend(state.past, state.finished);
        }
        let past = self.sets.copy(state.past);
        if let Some(block) = self.block(rank, iteration) {
            self.sets.extend(past, block.past);
        }
        self.ranks[rank].iteration = Some((iteration, past));
    }

    /// Only the generous reading knows of blocks.
    fn block(&mut self, rank: usize, iteration: Iteration) -> Option<Block> {
        if self.reading == Reading::Strict {
            return None;
        }
        let position = iteration.tile * self.variant.world + rank;
        while self.blocks.len() <= position {
            self.blocks.push(Block { past: self.sets.empty(), finished: self.sets.empty() });
        }
        Some(self.blocks[position])
    }

    /// Sends and receives pair up only if their scopes are equal.
    fn scope(&self, rank: usize) -> Option<Iteration> {
        let (iteration, _) = self.ranks[rank].iteration?;
        Some(match self.reading {
            Reading::Strict => iteration,
            Reading::Generous => Iteration { of_loop: 0, ..iteration },
        })
    }

    /// Goes through a signal, wait or barrier that brings `news`, and returns the rank's past at it.
    fn synchronise(&mut self, rank: usize, news: Option<Set>) -> Set {
        let state = self.ranks[rank];
        let past = state.iteration.map_or(state.past, |(_, past)| past);
        if let Some(news) = news {
            self.sets.extend(past, news);
        }
        match state.iteration {
            None => self.sets.extend(past, state.finished),
            Some((iteration, _)) => {
                if let Some(block) = self.block(rank, iteration) {
                    self.sets.extend(past, block.finished);
                    self.sets.extend(block.past, past);
                }
            }
        }
        past
    }

    fn access(&mut self, trace: &Trace, number: usize) -> Result<(), Flaw> {
        let access = &trace.accesses[number];
        let state = self.ranks[access.rank];
        // An access outside tile loops is in program order with each other access of its rank. That
        // holds pair by pair, so it adds to no past: it does not order the loops around it.
        let (past, in_program_order) = match state.iteration {
            Some((_, past)) => (past, state.untiled),
            None => (state.past, state.own),
        };
        if state.iteration.is_some() {
            self.sets.insert(past, number);
        } else {
            self.sets.insert(state.untiled, number);
            self.sets.insert(state.finished, number);
            if self.reading == Reading::Generous {
                self.sets.extend(past, state.finished);
            }
        }
        self.sets.insert(state.own, number);
        for rank in 0..self.variant.world {
            let has_started = self.sets.contains(past, trace.accesses.len() + rank);
            self.edges[number].after_start |= u32::from(has_started) << rank;
        }

        let is_scratch = self.variant.kernel.tensors[access.place.tensor].memory == Memory::Scratch;
        for &address in &trace.addresses[access.elements.clone()] {
            if self.histories.len() <= address {
                self.histories.resize(address + 1, None);
            }
            let sets = &mut self.sets;
            let history = self.histories[address].get_or_insert_with(|| History {
                reads: sets.empty(),
                writes: sets.empty(),
                is_written: false,
            });
            let unordered = |earlier| sets.first_outside(earlier, [past, in_program_order]);
            let rival = match unordered(history.writes) {
                None if access.writes => unordered(history.reads),
                rival => rival,
            };
            if let Some(rival) = rival {
                let (rival, owner) = (&trace.accesses[rival], access.owner);
                let witness = format!("{rival} and {access}, in the memory of rank {owner}");
                return Err(Flaw::new(FlawKind::Race, witness));
            }
            sets.insert(if access.writes { history.writes } else { history.reads }, number);
            history.is_written |= access.writes;
            if is_scratch && !history.is_written {
                self.unwritten.get_or_insert(number);
            }
        }
        Ok(())
    }

    fn end(&mut self, trace: &Trace) -> Result<(), Flaw> {
        for (rank, events) in trace.events.iter().enumerate() {
            if let Some(Event::Receive(channel, from)) = events.get(self.ranks[rank].next_event) {
                let witness =
                    format!("rank {rank} waits for ever for a {channel:?} of rank {from}");
                return Err(Flaw::new(FlawKind::Deadlock, witness));
            }
        }
        if let Some(Message { from, to, .. }) = self.messages.first() {
            let witness = format!("no wait consumes a signal from rank {from} to rank {to}");
            return Err(Flaw::new(FlawKind::Signal, witness));
        }
        if let Some(number) = self.unwritten {
            return Err(Flaw::new(FlawKind::Unwritten, trace.accesses[number].to_string()));
        }
        for (rank, state) in self.ranks.iter().enumerate() {
            self.sets.extend(state.finished, state.past);
            for (number, edges) in self.edges.iter_mut().enumerate() {
                edges.before_end |= u32::from(self.sets.contains(state.finished, number)) << rank;
            }
        }
        Ok(())
    }
}
