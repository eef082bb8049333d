//! The parts that a kernel is made of. [Exchanges](super::exchanges) have their own file.

use super::conditions::{Sight, nearly};
use super::frames::{Frame, column};
use super::generator::Generator;
use super::routes::Route;
use super::tree::{
    Assignment, Axis, Collective, Expr, Index, Memory, N, Name, Operator, PEER, Place, RANK,
    Statement, WORLD, assign, when,
};

const WRITABLE: [Memory; 4] = [Memory::InOut, Memory::InOut, Memory::Out, Memory::Symm];

impl Generator {
    pub fn part(&mut self) -> Vec<Statement> {
        match self.random.u8(..100) {
            0..10 => self.move_in_place(),
            10..14 => self.move_between_rows(),
            14..21 => self.two_passes(),
            21..25 => self.total(),
            25..30 => self.rotation(),
            30..34 => self.halo(),
            34..41 => self.shards(),
            41..47 => self.medley(),
            47..52 => self.idle_synchronisation(),
            _ => self.exchange(),
        }
    }

    /// A collective on tensors of its own, in whatever loops are open.
    pub fn collective(&mut self) -> Vec<Statement> {
        let index = |name| match self.indices.contains(&name) {
            true => Index::At(name.into()),
            false => Index::At(0.into()),
        };
        let indices = [index(Name::Row), index(Name::Column)];
        let result = self.new_tensor(Memory::Out, &[N, N]);
        let kinds = [Collective::AllReduce, Collective::AllGather, Collective::Broadcast];
        vec![Statement::Assign(Assignment {
            from: vec![Place::new(self.tensor(&[Memory::In], &[N]), [indices[1].clone()])],
            to: Place::new(result, indices),
            collective: Some(self.pick(&kinds)),
            meanwhile: vec![],
        })]
    }

    /// Makes `condition` hold for `body`, by a branch or by an assertion.
    fn provided(&mut self, condition: Expr, body: Vec<Statement>) -> Vec<Statement> {
        let condition = if self.slips() { nearly(&condition) } else { condition };
        if self.chance(50) {
            return vec![when(condition, body)];
        }
        self.assertions.push(Statement::Assert(condition));
        body
    }

    /// Copies a range of a tensor to another, which must not overlap it unless one tile holds all.
    fn move_in_place(&mut self) -> Vec<Statement> {
        let (tensor, size) = (self.tensor(&WRITABLE, &[N]), self.random.i64(1..4));
        let length = self.scalar().unwrap_or(N / 2);
        let (axis, mut distance, condition) = match self.random.u8(..6) {
            0 => (self.axis(size + 1), Expr::Int(size + 1), None),
            1 => (self.axis(length.clone()), length, None),
            2 => {
                let block = if self.slips() { size } else { size + 1 };
                (Axis { block: Some(block), ..self.axis(size + 1) }, self.shift(), None)
            }
            3 => (self.axis(N - size), N - size, None),
            _ => {
                let distance = self.scalar().filter(|distance| *distance != length);
                let distance = distance.unwrap_or(size.into());
                let fits = length.clone().with(Operator::AtMost, distance.clone());
                (self.axis(length), distance, Some(fits))
            }
        };
        if self.slips() {
            distance = if self.chance(60) { distance - 1 } else { self.shift() };
        }
        let mut places = [0.into(), distance].map(|shift| Place::new(tensor, [column(shift)]));
        self.random.shuffle(&mut places);
        let [to, from] = places;
        let body = Frame::along(axis).around(vec![assign(to, [from])]);
        match condition {
            Some(condition) => self.provided(condition, body),
            None => body,
        }
    }

    /// Copies one row to another with a shift, which is safe if they differ.
    fn move_between_rows(&mut self) -> Vec<Statement> {
        let tensor = self.tensor(&WRITABLE, &[3.into(), N]);
        let from = self.input(&[Name::A]).unwrap_or(N % 3);
        let to = self.input(&[Name::B]).unwrap_or(1.into());
        let row = |row: &Expr, shift| Place::new(tensor, [Index::At(row.clone()), column(shift)]);
        let copy = assign(row(&to, 0.into()), [row(&from, self.shift())]);
        let body = Frame::along(self.axis(N)).around(vec![copy]);
        self.provided(from.with(Operator::Unequal, to), body)
    }

    /// One loop writes a tensor and another reads it, on each rank alone.
    fn two_passes(&mut self) -> Vec<Statement> {
        let frame = self.any_frame();
        let memories = [Memory::InOut, Memory::Out, Memory::Scratch];
        let middle = frame.place(self.tensor(&memories, &frame.shape));
        let result = frame.place(self.new_tensor(Memory::Out, &frame.shape));
        let read = if self.chance(40) { self.shifted(middle.clone()) } else { middle.clone() };
        let mut first = vec![assign(middle.clone(), [])];
        if self.chance(50)
            && let Some(own) = self.input(&[Name::Own])
        {
            first.push(Statement::Range(Name::Turn, own, vec![assign(middle.clone(), [middle])]));
        }
        let between = match self.chance(20) {
            true => {
                self.always(vec![Statement::Signal(RANK), Statement::Wait(RANK)], Sight::OneRank)
            }
            false => self.barrier(),
        };
        [frame.around(first), between, frame.around(vec![assign(result, [read])])].concat()
    }

    /// Iterations add to one element, which is safe if only one does or if each has its own.
    fn total(&mut self) -> Vec<Statement> {
        let (tensor, begin) = (self.tensor(&WRITABLE, &[N]), Expr::from(Name::Column));
        let source = Place::new(self.tensor(&[Memory::In], &[N]), [column(0)]);
        let add = |position: Expr| {
            let total = Place::new(tensor, [Index::At(position)]);
            assign(total.clone(), [total, source.clone()])
        };
        let body = if self.chance(50) {
            let first = begin.equals(self.scalar().unwrap_or(0.into()));
            when(if self.slips() { nearly(&first) } else { first }, vec![add(0.into())])
        } else if self.slips() {
            add(self.pick(&[begin.clone() / 2, begin % 3, 0.into()]))
        } else {
            add(begin)
        };
        let [before, after] = [(); 2].map(|()| match self.chance(30) {
            true => vec![assign(Place::new(tensor, [Index::At(0.into())]), [])],
            false => vec![],
        });
        [before, Frame::along(self.axis(N)).around(vec![body]), after].concat()
    }

    /// Each rank replaces its copy by a neighbour's, and holds the tile meanwhile.
    fn rotation(&mut self) -> Vec<Statement> {
        self.exposed.push(Memory::Symm);
        let (frame, ring) = (self.frame(), self.ring());
        let to = frame.place(self.tensor(&[Memory::Symm], &frame.shape));
        let from = if self.slips() { self.shifted(to.clone()) } else { to.clone() };
        let meanwhile = self.within(&frame.names(), |this| match this.random.u8(..2) {
            0 => this.barrier(),
            _ if this.slips() => ring.handshake(),
            _ => this.always(ring.reversed().handshake(), Sight::AllRanks),
        });
        let from = vec![from.on(ring.senders.rank)];
        frame.around(vec![Statement::Assign(Assignment { to, from, collective: None, meanwhile })])
    }

    /// Each rank writes the borders of its neighbours, which is safe if the tensor is long enough.
    fn halo(&mut self) -> Vec<Statement> {
        self.exposed.push(Memory::Symm);
        let (tensor, radius) = (self.tensor(&[Memory::Symm], &[N]), self.random.i64(1..3));
        let at = |shift: Expr| Place::new(tensor, [column(shift)]);
        let body = Frame::along(self.axis(radius)).around(vec![
            assign(at(0.into()).on((RANK + 1) % WORLD), [at(N - 2 * radius)]),
            assign(at(N - radius).on((RANK - 1) % WORLD), [at(radius.into())]),
        ]);
        let least = if self.slips() { 3 * radius - 1 } else { self.pick(&[3, 4]) * radius };
        self.provided(N.with(Operator::AtLeast, least), body)
    }

    /// Each rank fills its shard, and then all read the whole.
    fn shards(&mut self) -> Vec<Statement> {
        let (memory, whole) = (self.pick(&[Memory::Symm, Memory::Scratch]), self.axis(N));
        self.exposed.push(memory);
        let whole = Frame::along(whole);
        let buffer = whole.place(self.tensor(&[memory], &[N]));
        let result = whole.place(self.tensor(&[Memory::Out], &[N]));
        let owner = match self.slips() {
            true => self.pick(&[0.into(), RANK % 2, (RANK + 1) % WORLD]),
            false => RANK,
        };
        let written = if self.slips() { self.shifted(buffer.clone()) } else { buffer.clone() };
        let (fill, empty) = if self.chance(50) {
            let fill = Route::everyone().receivers.each(assign(written.on(PEER), []));
            (fill, whole.around(vec![assign(result, [buffer])]))
        } else {
            let gather = whole.sharded(PEER).around(vec![assign(result, [buffer.on(PEER)])]);
            (vec![assign(written, [])], vec![Statement::Range(Name::Peer, WORLD, gather)])
        };
        [whole.sharded(owner).around(fill), self.barrier(), empty].concat()
    }

    /// Synchronisation that guards nothing, but which may hide what comes before or after from a checker.
    fn idle_synchronisation(&mut self) -> Vec<Statement> {
        let body = match self.random.u8(..4) {
            0 => self.collective(),
            1 => self.route().handshake(),
            _ => vec![Statement::Barrier],
        };
        match self.chance(50) {
            true => vec![Statement::Range(Name::Turn, self.rounds(), body)],
            false => vec![when(self.condition(Sight::AllRanks), body)],
        }
    }

    /// Accesses and synchronisation with no plan, so that not all kernels follow a pattern.
    fn medley(&mut self) -> Vec<Statement> {
        self.exposed.push(Memory::Symm);
        let frame = self.frame();
        let tensors = [(); 2].map(|()| self.tensor(&[Memory::Symm], &frame.shape));
        let result = frame.place(self.tensor(&[Memory::InOut], &frame.shape));
        let statement = |this: &mut Self| {
            let place = frame.place(this.pick(&tensors));
            let place = this.anywhere(place);
            let access = match this.random.u8(..10) {
                0..2 => assign(place, [result.clone()]),
                2..6 => assign(result.clone(), [result.clone(), place]),
                6 | 7 => return this.barrier(),
                _ => return this.route().handshake(),
            };
            match this.chance(40) {
                true => vec![when(this.condition(Sight::OneRank), vec![access])],
                false => vec![access],
            }
        };
        frame.around(self.within(&frame.names(), |this| {
            (0..this.random.usize(2..6)).flat_map(|_| statement(this)).collect()
        }))
    }

    /// One more access to a tensor of some part, under a condition.
    pub fn stray(&mut self) -> Vec<Statement> {
        let tensor = self.random.usize(..self.tensors().len());
        let (memory, axes) = (self.tensors()[tensor].memory, self.tensors()[tensor].shape.len());
        let mut indices = vec![Index::At(self.random.i64(0..2).into()); axes - 1];
        indices.push(column(0));
        let mut place = Place::new(tensor, indices);
        if matches!(memory, Memory::Symm | Memory::Scratch) {
            place = self.anywhere(place);
        }
        let access = match memory == Memory::In || self.chance(50) {
            true => assign(Place::new(self.new_tensor(Memory::Out, &[N]), [column(0)]), [place]),
            false => assign(place, []),
        };
        let condition = self.within(&[Name::Column], |this| this.condition(Sight::OneRank));
        Frame::along(self.axis(N)).around(vec![when(condition, vec![access])])
    }

    /// A symmetric `place`, perhaps shifted, on any rank.
    fn anywhere(&mut self, place: Place) -> Place {
        let place = if self.chance(20) { self.shifted(place) } else { place };
        let rank = match self.random.u8(..8) {
            0 => self.scalar(),
            1 => self.input(&[Name::Own]).map(|data| data % WORLD),
            _ => None,
        };
        place.on(rank.unwrap_or_else(|| {
            self.pick(&[RANK, RANK, (RANK + 1) % WORLD, (RANK - 1) % WORLD, 0.into()])
        }))
    }
}
