//! Who sends to whom.

use super::conditions::Sight;
use super::generator::Generator;
use super::tree::{Expr, Name, Operator, PEER, RANK, Statement, WORLD, when};

/// The ranks that a rank deals with.
#[derive(Clone)]
pub struct Peers {
    /// If this is the index `r`, it runs over the world.
    pub rank: Expr,
    pub condition: Option<Expr>,
}

impl Peers {
    fn new(rank: impl Into<Expr>, condition: Option<Expr>) -> Self {
        Self { rank: rank.into(), condition }
    }

    pub fn are_many(&self) -> bool {
        self.rank == PEER
    }

    /// Runs `statement` for each.
    pub fn each(&self, mut statement: Statement) -> Vec<Statement> {
        if let Some(condition) = &self.condition {
            statement = when(condition.clone(), vec![statement]);
        }
        if self.are_many() {
            statement = Statement::Range(Name::Peer, WORLD, vec![statement]);
        }
        vec![statement]
    }
}

#[derive(Clone)]
pub struct Route {
    pub receivers: Peers,
    pub senders: Peers,
    /// Whether ranks may all receive before they send.
    pub is_acyclic: bool,
}

impl Route {
    fn cyclic(receivers: Peers, senders: Peers) -> Self {
        Self { receivers, senders, is_acyclic: false }
    }

    pub fn everyone() -> Self {
        Self::cyclic(Peers::new(PEER, None), Peers::new(PEER, None))
    }

    pub fn reversed(&self) -> Self {
        Self { receivers: self.senders.clone(), senders: self.receivers.clone(), ..*self }
    }

    pub fn signals(&self) -> Vec<Statement> {
        self.receivers.each(Statement::Signal(self.receivers.rank.clone()))
    }

    pub fn waits(&self) -> Vec<Statement> {
        self.senders.each(Statement::Wait(self.senders.rank.clone()))
    }

    pub fn handshake(&self) -> Vec<Statement> {
        [self.signals(), self.waits()].concat()
    }
}

impl Generator {
    pub fn route(&mut self) -> Route {
        match self.random.u8(..12) {
            0 | 1 => self.chain(),
            2..5 => self.pair(),
            5 | 6 => self.star(),
            7 if self.chance(50) => Route::everyone(),
            7 => {
                let others = Peers::new(PEER, Some(PEER.with(Operator::Unequal, RANK)));
                Route::cyclic(others.clone(), others)
            }
            8 => {
                let mirror = Peers::new(WORLD - 1 - RANK, None);
                Route::cyclic(mirror.clone(), mirror)
            }
            _ => self.ring(),
        }
    }

    pub fn ring(&mut self) -> Route {
        let stride = match self.random.u8(..8) {
            0..3 => self.input(&[Name::A, Name::B, Name::Agreed]),
            3 => self.indices.contains(&Name::Round).then(|| Name::Round.into()),
            _ => None,
        };
        let stride = stride.unwrap_or_else(|| self.pick(&[1, 1, 2]).into());
        let mut next = (RANK + stride.clone()) % WORLD;
        let mut previous = (RANK - stride.clone()) % WORLD;
        if self.slips() {
            match self.random.u8(..4) {
                0 => next = RANK + stride,
                1 => previous = next.clone(),
                2 => next = (RANK + self.input(&[Name::Own]).unwrap_or(2.into())) % WORLD,
                _ => previous = (RANK - self.scalar().unwrap_or(1.into())) % WORLD,
            }
        }
        Route::cyclic(Peers::new(next, None), Peers::new(previous, None))
    }

    fn chain(&mut self) -> Route {
        let last = if self.slips() { self.pick(&[WORLD, 1.into()]) } else { WORLD - 1 };
        let route = Route {
            receivers: Peers::new(RANK + 1, Some(RANK.with(Operator::Less, last))),
            senders: Peers::new(RANK - 1, Some(RANK.with(Operator::Greater, 0))),
            is_acyclic: true,
        };
        if self.chance(30) { route.reversed() } else { route }
    }

    fn pair(&mut self) -> Route {
        let (from, to) = (self.some_rank(Name::A), self.some_rank(Name::B));
        let mut receives = RANK.equals(to.clone());
        if self.slips() {
            receives = receives.with(Operator::And, self.condition(Sight::OneRank));
        }
        Route::cyclic(
            Peers::new(to, Some(RANK.equals(from.clone()))),
            Peers::new(from, Some(receives)),
        )
    }

    /// From one rank to all, or the other way round.
    fn star(&mut self) -> Route {
        let name = self.pick(&[Name::A, Name::B]);
        let root = self.some_rank(name);
        let route = Route::cyclic(
            Peers::new(PEER, Some(RANK.equals(root.clone()))),
            Peers::new(root, None),
        );
        if self.chance(50) { route.reversed() } else { route }
    }

    fn some_rank(&mut self, scalar: Name) -> Expr {
        match self.input(&[scalar]) {
            Some(scalar) if self.slips() => scalar + 1,
            Some(scalar) if self.chance(35) => scalar % WORLD,
            Some(scalar) => {
                if self.chance(35) {
                    let exists = (scalar.clone() % WORLD).equals(scalar.clone());
                    let bounded = (scalar.clone().with(Operator::AtLeast, 0))
                        .with(Operator::And, scalar.clone().with(Operator::Less, WORLD));
                    let condition = if self.chance(20) { exists } else { bounded };
                    self.assertions.push(Statement::Assert(condition));
                }
                scalar
            }
            None => self.pick(&[0.into(), 1.into(), WORLD - 1]),
        }
    }
}
