//! Unrolls one call into the events of each rank. No event's result steers a later one, since
//! the call includes its data.

use std::fmt::{self, Display, Formatter};
use std::ops::Range;

use super::calls::{Call, Ranges};
use super::judge::{Flaw, FlawKind};
use super::tree::{
    Assignment, Axis, Expr, Index, Kernel, Memory, Name, Operator, Place, Statement, walk,
};

/// One iteration of an outermost tile loop.
#[derive(Clone, Copy, PartialEq)]
pub struct Iteration {
    /// The loop's position among the kernel's tile loops.
    pub of_loop: usize,
    pub tile: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Channel {
    Signal,
    Barrier,
    Collective,
}

/// At a barrier or a collective, a rank sends to every other and then receives from every other.
#[derive(Clone, Copy)]
pub enum Event {
    Enter(Iteration),
    Leave,
    /// A position in [`Trace::accesses`].
    Access(usize),
    Send(Channel, usize),
    Receive(Channel, usize),
}

#[derive(Clone)]
pub struct Access<'a> {
    pub place: &'a Place,
    pub writes: bool,
    pub rank: usize,
    pub iteration: Option<Iteration>,
    /// Whose memory.
    pub owner: usize,
    /// Positions in [`Trace::addresses`].
    pub elements: Range<usize>,
}

impl Display for Access<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let tile = self.iteration.map(|iteration| format!(" (tile {})", iteration.tile));
        let verb = if self.writes { "writes" } else { "reads" };
        write!(f, "rank {}{} {verb} `{}`", self.rank, tile.unwrap_or_default(), self.place)
    }
}

#[derive(Default)]
pub struct Trace<'a> {
    /// For each rank.
    pub events: Vec<Vec<Event>>,
    /// Those that touch something which can be written.
    pub accesses: Vec<Access<'a>>,
    /// A number for each tensor, owner and row-major offset, which is the same in every call.
    pub addresses: Vec<usize>,
}

/// The call fails an assertion, or passes a scalar as a rank that does not exist. That is the
/// caller's fault, and the caller hears of it.
pub struct Refused;

/// A kernel as it is compiled: for one world, with one size for each tile.
pub struct Variant<'a> {
    pub kernel: &'a Kernel,
    pub world: usize,
    /// Each tile loop, with its tile sizes.
    pub loops: Vec<(&'a Statement, Vec<i64>)>,
}

impl<'a> Variant<'a> {
    pub fn new(kernel: &'a Kernel, world: usize, tiling: &[i64]) -> Self {
        let (mut loops, mut tuned) = (vec![], tiling.iter().copied().cycle());
        walk(&kernel.body, false, &mut |statement, _| {
            if let Statement::Tiles(axes, _) = statement {
                let sizes = axes.iter().filter_map(|axis| axis.block.or_else(|| tuned.next()));
                loops.push((statement, sizes.collect()));
            }
        });
        Self { kernel, world, loops }
    }

    /// Fills `trace`, and returns the first flaw that shows in one rank's events alone.
    pub fn unroll(
        &self,
        ranges: &Ranges,
        call: &mut Call,
        trace: &mut Trace<'a>,
    ) -> Result<Option<Flaw>, Refused> {
        trace.events.resize(self.world, vec![]);
        trace.events.iter_mut().for_each(Vec::clear);
        trace.accesses.clear();
        trace.addresses.clear();
        let mut unroller = Unroller {
            variant: self,
            ranges,
            call,
            trace,
            rank: 0,
            indices: [const { None }; Name::COUNT],
            iteration: None,
            flaw: None,
        };
        for rank in 0..self.world {
            unroller.rank = rank;
            unroller.block(&self.kernel.body)?;
        }
        Ok(unroller.flaw)
    }
}

struct Unroller<'a, 'b> {
    variant: &'b Variant<'a>,
    ranges: &'b Ranges,
    call: &'b mut Call,
    trace: &'b mut Trace<'a>,
    rank: usize,
    /// What each open loop is at.
    indices: [Option<Range<i64>>; Name::COUNT],
    iteration: Option<Iteration>,
    /// Unrolling goes on after it, since a later assertion may still refuse the call.
    flaw: Option<Flaw>,
}

impl<'a> Unroller<'a, '_> {
    fn value(&mut self, expr: &Expr) -> i64 {
        match expr {
            Expr::Int(value) => *value,
            Expr::Rank => self.rank as i64,
            Expr::World => self.variant.world as i64,
            Expr::Name(name) => match &self.indices[*name as usize] {
                Some(indices) => indices.start,
                None => self.call.value(self.ranges, *name, self.rank),
            },
            Expr::Not(inner) => i64::from(self.value(inner) == 0),
            Expr::Binary(operator, sides) => {
                let (left, right) = (self.value(&sides.0), self.value(&sides.1));
                match operator {
                    Operator::Add => left + right,
                    Operator::Subtract => left - right,
                    // These round down, as every divisor is positive.
                    Operator::Divide => left.div_euclid(right),
                    Operator::Remainder => left.rem_euclid(right),
                    Operator::Less => i64::from(left < right),
                    Operator::AtMost => i64::from(left <= right),
                    Operator::Equal => i64::from(left == right),
                    Operator::Unequal => i64::from(left != right),
                    Operator::AtLeast => i64::from(left >= right),
                    Operator::Greater => i64::from(left > right),
                    Operator::And => left & right,
                    Operator::Or => left | right,
                }
            }
        }
    }

    fn named_rank(&mut self, expr: &Expr) -> Result<usize, Refused> {
        let value = self.value(expr);
        if (0..self.variant.world as i64).contains(&value) {
            return Ok(value as usize);
        }
        if let Expr::Name(Name::A | Name::B) = expr {
            return Err(Refused);
        }
        let rank = self.rank;
        self.flaw.get_or_insert_with(|| {
            Flaw::new(FlawKind::Rank, format!("on rank {rank}, the rank `{expr}` is {value}"))
        });
        Ok(rank)
    }

    fn record(&mut self, event: Event) {
        self.trace.events[self.rank].push(event);
    }

    fn with_everyone(&mut self, channel: Channel) {
        for event in [Event::Send, Event::Receive] {
            for peer in 0..self.variant.world {
                if peer != self.rank {
                    self.record(event(channel, peer));
                }
            }
        }
    }

    fn block(&mut self, body: &'a [Statement]) -> Result<(), Refused> {
        for statement in body {
            match statement {
                Statement::Assign(Assignment { to, from, collective, meanwhile }) => {
                    for place in from {
                        self.access(place, false)?;
                    }
                    if collective.is_some() {
                        self.with_everyone(Channel::Collective);
                    }
                    self.block(meanwhile)?;
                    self.access(to, true)?;
                }
                Statement::Barrier => self.with_everyone(Channel::Barrier),
                Statement::Signal(rank) => {
                    let peer = self.named_rank(rank)?;
                    self.record(Event::Send(Channel::Signal, peer));
                }
                Statement::Wait(rank) => {
                    let peer = self.named_rank(rank)?;
                    self.record(Event::Receive(Channel::Signal, peer));
                }
                Statement::Assert(condition) => {
                    if self.value(condition) == 0 {
                        return Err(Refused);
                    }
                }
                Statement::If(condition, then, otherwise) => {
                    let taken = if self.value(condition) != 0 { then } else { otherwise };
                    self.block(taken)?;
                }
                Statement::Range(name, bound, body) => {
                    for index in 0..self.value(bound) {
                        self.indices[*name as usize] = Some(index..index + 1);
                        self.block(body)?;
                    }
                    self.indices[*name as usize] = None;
                }
                Statement::Tiles(axes, body) => {
                    let loops = &self.variant.loops;
                    let of_loop =
                        loops.iter().position(|(other, _)| std::ptr::eq(*other, statement));
                    let mut next = Iteration { of_loop: of_loop.unwrap(), tile: 0 };
                    self.tiles(axes, &loops[next.of_loop].1, body, &mut next)?;
                }
            }
        }
        Ok(())
    }

    /// Runs `body` for each tile of `axes`, in row-major order.
    fn tiles(
        &mut self,
        axes: &[Axis],
        sizes: &[i64],
        body: &'a [Statement],
        next: &mut Iteration,
    ) -> Result<(), Refused> {
        let Some(axis) = axes.first() else {
            if self.iteration.is_some() {
                return self.block(body);
            }
            self.iteration = Some(*next);
            self.record(Event::Enter(*next));
            self.block(body)?;
            self.record(Event::Leave);
            self.iteration = None;
            next.tile += 1;
            return Ok(());
        };
        let (mut begin, mut end) = (0, self.value(&axis.length));
        if let Some(rank) = &axis.shard {
            let world = self.variant.world as i64;
            let part = (end + world - 1) / world;
            begin = part * self.named_rank(rank)? as i64;
            end = end.min(begin + part);
        }
        while begin < end {
            self.indices[axis.name as usize] = Some(begin..end.min(begin + sizes[0]));
            self.tiles(&axes[1..], &sizes[1..], body, next)?;
            begin += sizes[0];
        }
        self.indices[axis.name as usize] = None;
        Ok(())
    }

    fn access(&mut self, place: &'a Place, writes: bool) -> Result<(), Refused> {
        if self.variant.kernel.tensors[place.tensor].memory == Memory::In {
            return Ok(());
        }
        let owner = self.named_rank(place.on.as_ref().unwrap_or(&Expr::Rank))?;
        let first = self.trace.addresses.len();
        self.elements(place, owner, 0, 0);
        let elements = first..self.trace.addresses.len();
        if !elements.is_empty() {
            self.record(Event::Access(self.trace.accesses.len()));
            let (rank, iteration) = (self.rank, self.iteration);
            self.trace.accesses.push(Access { place, writes, rank, iteration, owner, elements });
        }
        Ok(())
    }

    /// Adds the addresses of `place` from `axis` on, where the axes before it lead to `offset`.
    fn elements(&mut self, place: &Place, owner: usize, axis: usize, offset: i64) {
        let Variant { kernel, world, .. } = self.variant;
        let Some(index) = place.indices.get(axis) else {
            let element = offset as usize * kernel.tensors.len() + place.tensor;
            return self.trace.addresses.push(element * world + owner);
        };
        let length = self.value(&kernel.tensors[place.tensor].shape[axis]);
        let (start, count) = match index {
            Index::At(position) => (self.value(position), 1),
            Index::Slice(start, count) => (self.value(start), *count),
            Index::Tile(name, shift) => {
                let lanes = self.indices[*name as usize].clone().expect("an open loop");
                (lanes.start + self.value(shift), lanes.end - lanes.start)
            }
            Index::Whole => (0, length),
        };
        for position in start.max(0)..length.min(start + count) {
            self.elements(place, owner, axis + 1, offset * length + position);
        }
    }
}
