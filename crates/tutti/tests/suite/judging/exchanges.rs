//! The part that moves data along a route: senders fill a buffer, and receivers empty it.

use super::conditions::Sight;
use super::frames::Frame;
use super::generator::Generator;
use super::routes::Route;
use super::tree::{Expr, Index, Memory, Name, Place, RANK, Statement, WORLD, assign, walk, when};

struct Exchange {
    route: Route,
    frame: Frame,
    memory: Memory,
    /// Whether the buffer is the receiver's. If not, it is the sender's.
    pushes: bool,
    /// Whether it synchronises by signals. If not, by barriers.
    signals: bool,
    /// The half of a double buffer.
    half: Option<Expr>,
}

impl Generator {
    pub fn exchange(&mut self) -> Vec<Statement> {
        let mut exchange = Exchange {
            route: self.route(),
            frame: self.frame(),
            memory: self.pick(&[Memory::Symm, Memory::Scratch, Memory::Scratch]),
            pushes: self.chance(55),
            signals: self.chance(55),
            half: None,
        };
        if exchange.signals && self.slips() {
            // Shards differ in length, so some ranks have iterations that others lack.
            exchange.frame = exchange.frame.sharded(RANK);
            self.exposed.push(exchange.memory);
            let (fill, empty) = self.transfers(&exchange, false);
            return exchange.frame.around([fill, exchange.route.handshake(), empty].concat());
        }
        if self.chance(35) {
            self.exposed.push(exchange.memory);
            return self.in_two_loops(&exchange);
        }
        let frame = exchange.frame.clone();
        frame.around(self.within(&frame.names(), |this| this.in_one_loop(exchange)))
    }

    fn in_two_loops(&mut self, exchange: &Exchange) -> Vec<Statement> {
        let Exchange { route, frame, .. } = exchange;
        let (fill, empty) = self.transfers(exchange, true);
        if !self.slips() {
            return [frame.around(fill), self.order(exchange, route), frame.around(empty)].concat();
        }
        // Synchronisation in the wrong scope.
        let (filling, between, emptying) = match self.random.u8(..4) {
            0 => (route.signals(), route.waits(), vec![]),
            1 => (vec![], route.signals(), route.waits()),
            2 => (route.signals(), vec![], route.waits()),
            _ => (vec![Statement::Barrier], vec![], vec![]),
        };
        let mut other = frame.clone();
        if let Some(axes) = other.loops.first_mut()
            && self.chance(50)
        {
            axes[0].block = Some(2);
        }
        [frame.around([fill, filling].concat()), between, other.around([emptying, empty].concat())]
            .concat()
    }

    /// The body of the loop.
    fn in_one_loop(&mut self, mut exchange: Exchange) -> Vec<Statement> {
        let (route, back) = (exchange.route.clone(), exchange.route.reversed());
        let mut body = vec![];
        // An iteration may see to the edges of the call itself, with the one peer that it touches.
        let is_closed = self.chance(25);
        if is_closed {
            body = self.order(&exchange, &back);
        } else {
            self.exposed.push(exchange.memory);
        }
        if self.chance(25) {
            let rounds = self.rounds();
            let turn = self.within(&[Name::Turn], |this| {
                let is_double = this.chance(40);
                exchange.half = is_double.then(|| Expr::from(Name::Turn) % 2);
                let once = this.once(&exchange);
                // With a double buffer, the next turn's barrier frees this turn's half.
                let is_free = is_double && (!exchange.signals || this.slips());
                [once, if is_free { vec![] } else { this.order(&exchange, &back) }].concat()
            });
            body.push(Statement::Range(Name::Turn, rounds, turn));
        } else if exchange.signals && ((route.is_acyclic && self.chance(60)) || self.slips()) {
            let (fill, empty) = self.transfers(&exchange, false);
            let waits = self.always(route.waits(), Sight::OneRank);
            body.extend([waits, empty, fill, route.signals()].concat());
        } else {
            body.extend(self.once(&exchange));
        }
        if is_closed && !exchange.pushes {
            body.extend(self.order(&exchange, &back));
        }
        if self.chance(15) {
            let sight = if self.slips() { Sight::OneRank } else { Sight::AllRanks };
            if sight == Sight::AllRanks || !needs_all_ranks(&body) {
                body = vec![when(self.condition(sight), body)];
            }
        }
        body
    }

    fn once(&mut self, exchange: &Exchange) -> Vec<Statement> {
        let (fill, empty) = self.transfers(exchange, false);
        let mut phases = [fill, self.order(exchange, &exchange.route), empty];
        if self.slips() {
            phases.swap(1, self.pick(&[0, 2]));
        }
        phases.concat()
    }

    /// Puts what the senders of `route` have done before what its receivers go on to do.
    fn order(&mut self, exchange: &Exchange, route: &Route) -> Vec<Statement> {
        if !exchange.signals {
            return self.barrier();
        }
        let signals = self.always(route.signals(), Sight::OneRank);
        let waits = self.always(route.waits(), Sight::OneRank);
        let between = match self.random.u8(..20) {
            0 => self.collective(),
            1 => vec![Statement::Barrier],
            _ => vec![],
        };
        if !self.slips() {
            return [signals, between, waits].concat();
        }
        match self.random.u8(..5) {
            0 => [waits, signals].concat(),
            1 => [signals.clone(), signals, waits].concat(),
            2 => [waits, self.collective(), signals].concat(),
            3 => route.reversed().handshake(),
            _ => vec![when(self.condition(Sight::AllRanks), [signals, waits].concat())],
        }
    }

    /// The statements that fill the buffer, and those that empty it. If `is_filled_whole`, all
    /// iterations of the first precede the second.
    fn transfers(
        &mut self,
        exchange: &Exchange,
        is_filled_whole: bool,
    ) -> (Vec<Statement>, Vec<Statement>) {
        let Exchange { route: Route { receivers, senders, .. }, frame, .. } = exchange;
        let has_slots = exchange.pushes && senders.are_many() && !self.slips();
        let shape: Vec<Expr> = (exchange.half.as_ref().map(|_| 2.into()).into_iter())
            .chain(has_slots.then_some(WORLD))
            .chain(frame.shape.clone())
            .collect();
        let buffer = self.tensor(&[exchange.memory], &shape);
        let slot = |sender: &Expr| {
            let leading = exchange.half.iter().chain(has_slots.then_some(sender));
            let indices = leading.cloned().map(Index::At).chain(frame.indices.clone());
            Place::new(buffer, indices.collect::<Vec<_>>())
        };
        let (written, mut read) = (slot(&RANK), slot(&senders.rank));
        if (is_filled_whole && self.chance(40)) || self.slips() {
            read = self.shifted(read);
        }
        let source = frame.place(self.tensor(&[Memory::In], &frame.shape));
        let result = frame.place(self.tensor(&[Memory::Out, Memory::InOut], &frame.shape));
        let (mut fill, empty) = if exchange.pushes {
            (receivers.each(assign(written.on(receivers.rank.clone()), [source])), read)
        } else {
            (vec![assign(written, [source])], read.on(senders.rank.clone()))
        };
        if exchange.memory == Memory::Scratch {
            fill = self.always(fill, Sight::OneRank);
        }
        let mut empty = senders.each(assign(result, [empty]));
        if self.chance(15) {
            empty = vec![when(self.condition(Sight::OneRank), empty)];
        }
        (fill, empty)
    }
}

/// Whether `body` has a barrier or a collective, which the compiler allows only where all ranks come alike.
fn needs_all_ranks(body: &[Statement]) -> bool {
    let mut found = false;
    walk(body, true, &mut |statement, _| {
        found |= match statement {
            Statement::Assign(assignment) => assignment.collective.is_some(),
            statement => matches!(statement, Statement::Barrier),
        }
    });
    found
}
