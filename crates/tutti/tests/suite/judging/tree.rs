//! The syntax tree of a generated kernel: only what decides which elements it touches, and when.

use std::ops;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Name {
    /// Sizes.
    N,
    M,
    /// Integer scalars.
    A,
    B,
    /// Bool scalars.
    P,
    Q,
    /// Data that is the same on all ranks.
    Agreed,
    /// A rank's own data.
    Own,
    /// Indices of `range` loops.
    Round,
    Turn,
    Peer,
    /// Indices of tile loops. In an expression they stand for the tile's first index.
    Row,
    Column,
}

impl Name {
    pub const COUNT: usize = Name::Column as usize + 1;

    pub fn is_data(self) -> bool {
        matches!(self, Name::Agreed | Name::Own)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Operator {
    Add,
    Subtract,
    Divide,
    Remainder,
    Less,
    AtMost,
    Equal,
    Unequal,
    AtLeast,
    Greater,
    And,
    Or,
}

#[derive(Clone, PartialEq)]
pub enum Expr {
    Int(i64),
    Rank,
    World,
    Name(Name),
    Not(Box<Expr>),
    Binary(Operator, Box<(Expr, Expr)>),
}

pub const RANK: Expr = Expr::Rank;
pub const WORLD: Expr = Expr::World;
pub const N: Expr = Expr::Name(Name::N);
pub const PEER: Expr = Expr::Name(Name::Peer);

impl Expr {
    pub fn with(self, operator: Operator, other: impl Into<Expr>) -> Expr {
        Expr::Binary(operator, Box::new((self, other.into())))
    }

    pub fn equals(self, other: impl Into<Expr>) -> Expr {
        self.with(Operator::Equal, other)
    }
}

impl From<i64> for Expr {
    fn from(value: i64) -> Self {
        Expr::Int(value)
    }
}

impl From<Name> for Expr {
    fn from(name: Name) -> Self {
        Expr::Name(name)
    }
}

macro_rules! arithmetic {
    ($($trait:ident $method:ident $operator:ident),*) => {$(
        impl<T: Into<Expr>> ops::$trait<T> for Expr {
            type Output = Expr;

            fn $method(self, other: T) -> Expr {
                self.with(Operator::$operator, other)
            }
        }
    )*};
}

arithmetic!(Add add Add, Sub sub Subtract, Div div Divide, Rem rem Remainder);

#[derive(Clone, Copy, PartialEq)]
pub enum Memory {
    In,
    Out,
    InOut,
    Symm,
    Scratch,
}

pub struct Tensor {
    pub memory: Memory,
    pub shape: Vec<Expr>,
}

#[derive(Clone)]
pub enum Index {
    At(Expr),
    /// A start and a length.
    Slice(Expr, i64),
    /// A loop's tile, and a shift.
    Tile(Name, Expr),
    /// Only for an axis of known length, so that no size is specialised.
    Whole,
}

#[derive(Clone)]
pub struct Place {
    pub tensor: usize,
    /// Whose copy, if `.on` is written.
    pub on: Option<Expr>,
    pub indices: Vec<Index>,
}

impl Place {
    pub fn new(tensor: usize, indices: impl Into<Vec<Index>>) -> Self {
        Self { tensor, on: None, indices: indices.into() }
    }

    pub fn on(self, rank: Expr) -> Self {
        Self { on: Some(rank), ..self }
    }
}

/// One range of a tile loop.
#[derive(Clone)]
pub struct Axis {
    pub name: Name,
    pub length: Expr,
    /// The rank whose shard of `length` this is.
    pub shard: Option<Expr>,
    /// The tile size, if it is pinned.
    pub block: Option<i64>,
}

impl Axis {
    pub fn new(name: Name, length: impl Into<Expr>) -> Self {
        Self { name, length: length.into(), shard: None, block: None }
    }
}

#[derive(Clone, Copy)]
pub enum Collective {
    AllReduce,
    AllGather,
    Broadcast,
}

/// Loads, and a store that uses them all, so that the compiler may drop none.
#[derive(Clone)]
pub struct Assignment {
    pub to: Place,
    pub from: Vec<Place>,
    /// What the loaded value goes through.
    pub collective: Option<Collective>,
    /// What runs between the loads and the store.
    pub meanwhile: Vec<Statement>,
}

#[derive(Clone)]
pub enum Statement {
    Assign(Assignment),
    Barrier,
    Signal(Expr),
    Wait(Expr),
    Assert(Expr),
    If(Expr, Vec<Statement>, Vec<Statement>),
    Range(Name, Expr, Vec<Statement>),
    Tiles(Vec<Axis>, Vec<Statement>),
}

pub fn assign(to: Place, from: impl Into<Vec<Place>>) -> Statement {
    Statement::Assign(Assignment { to, from: from.into(), collective: None, meanwhile: vec![] })
}

pub fn when(condition: Expr, body: Vec<Statement>) -> Statement {
    Statement::If(condition, body, vec![])
}

/// Calls `visit` with each statement, and with whether it is in a tile loop.
pub fn walk<'a>(body: &'a [Statement], tiled: bool, visit: &mut dyn FnMut(&'a Statement, bool)) {
    for statement in body {
        visit(statement, tiled);
        match statement {
            Statement::Assign(Assignment { meanwhile: body, .. })
            | Statement::Range(_, _, body) => walk(body, tiled, visit),
            Statement::Tiles(_, body) => walk(body, true, visit),
            Statement::If(_, then, otherwise) => {
                walk(then, tiled, visit);
                walk(otherwise, tiled, visit);
            }
            _ => {}
        }
    }
}

/// The tensors that `body` names, each with whether that is in a tile loop.
pub fn tensors_in(body: &[Statement]) -> Vec<(usize, bool)> {
    let mut tensors = vec![];
    walk(body, false, &mut |statement, tiled| {
        if let Statement::Assign(Assignment { to, from, .. }) = statement {
            tensors.extend(from.iter().chain([to]).map(|place| (place.tensor, tiled)));
        }
    });
    tensors
}

#[derive(Default)]
pub struct Kernel {
    pub tensors: Vec<Tensor>,
    /// The scalars and data that the body uses, and each scalar's default if it has one.
    pub inputs: Vec<(Name, Option<i64>)>,
    pub body: Vec<Statement>,
}

impl Kernel {
    pub fn depends_on_data(&self) -> bool {
        self.inputs.iter().any(|(name, _)| name.is_data())
    }
}
