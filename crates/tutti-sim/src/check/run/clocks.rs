//! Vector clocks. An *actor* is a block of a rank, or a rank's caller.

/// The ways in which one event can come before another.
#[derive(Clone, Copy)]
pub enum Order {
    /// For all of a block's threads, by releases and acquires. Tensors need this.
    Data,
    /// For one thread and the same thread on each peer, which their own fences also give. Messages need this.
    Message,
    /// In time alone: the later one waited, fenced or not, for something sent after the earlier.
    Time,
}

/// A moment of one actor.
#[derive(Clone, Copy)]
pub struct Stamp {
    pub actor: usize,
    pub tick: u32,
}

/// Counts of the undecided barriers and waits that come before an event. Those that the ranks go
/// through together share a counter.
///
/// They give no order, since they may not happen. One can only have put an event before another if
/// it lies between them, so a race between two events with the same counts is certain.
#[derive(Clone, Default, PartialEq)]
pub struct Skipped(Vec<u32>);

impl Skipped {
    pub fn count(&mut self, counter: usize) {
        self.0.resize(self.0.len().max(counter + 1), 0);
        self.0[counter] += 1;
    }

    fn join(&mut self, other: &Skipped) {
        self.0.resize(self.0.len().max(other.0.len()), 0);
        self.0.iter_mut().zip(&other.0).for_each(|(own, other)| *own = *other.max(own));
    }
}

/// For each actor and each order, the latest tick that comes before.
#[derive(Clone, Default)]
pub struct Clock {
    ticks: Vec<[u32; 3]>,
    pub skipped: Skipped,
    /// The length of the longest chain of events before, for timelines.
    pub depth: u64,
}

impl Clock {
    pub fn new(actors: usize) -> Self {
        Self { ticks: vec![[0; 3]; actors], ..Self::default() }
    }

    pub fn stamp(&self, actor: usize) -> Stamp {
        Stamp { actor, tick: self.ticks[actor][0] }
    }

    /// Starts a new moment, which no clock published so far includes.
    pub fn tick(&mut self, actor: usize) {
        self.ticks[actor] = [self.ticks[actor].into_iter().max().unwrap_or(0) + 1; 3];
    }

    pub fn follows(&self, stamp: Stamp, order: Order) -> bool {
        self.ticks[stamp.actor][order as usize] >= stamp.tick
    }

    pub fn join(&mut self, other: &Clock, orders: &[Order]) {
        for (own, other) in self.ticks.iter_mut().zip(&other.ticks) {
            orders.iter().for_each(|&order| {
                own[order as usize] = own[order as usize].max(other[order as usize])
            });
        }
        self.skipped.join(&other.skipped);
        self.depth = self.depth.max(other.depth);
    }

    pub fn join_all(&mut self, other: &Clock) {
        self.join(other, &[Order::Data, Order::Message, Order::Time]);
    }
}

/// What an unfenced store tells whoever sees it.
#[derive(Clone, Default)]
pub struct Published {
    /// The sender's clock at its last release, which takes an acquire to learn.
    pub released: Clock,
    pub sent: Clock,
}
