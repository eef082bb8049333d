//! The ways in which a part goes through a tensor.

use super::generator::Generator;
use super::tree::{Axis, Expr, Index, N, Name, Place, RANK, Statement};

#[derive(Clone)]
pub struct Frame {
    pub shape: Vec<Expr>,
    /// The tile loops, outermost first. There may be none.
    pub loops: Vec<Vec<Axis>>,
    /// These keep the iterations apart.
    pub indices: Vec<Index>,
}

pub fn column(shift: impl Into<Expr>) -> Index {
    Index::Tile(Name::Column, shift.into())
}

impl Frame {
    /// One loop, over tensors of `N` elements.
    pub fn along(axis: Axis) -> Self {
        Self { shape: vec![N], loops: vec![vec![axis]], indices: vec![column(0)] }
    }

    pub fn names(&self) -> Vec<Name> {
        self.loops.iter().flatten().map(|axis| axis.name).collect()
    }

    pub fn around(&self, body: Vec<Statement>) -> Vec<Statement> {
        self.loops.iter().rfold(body, |body, axes| vec![Statement::Tiles(axes.clone(), body)])
    }

    pub fn place(&self, tensor: usize) -> Place {
        Place::new(tensor, self.indices.clone())
    }

    /// The same tensors, of which `rank`'s shard is gone through.
    pub fn sharded(&self, rank: Expr) -> Self {
        let mut frame = self.clone();
        if let Some(axis) = frame.loops.iter_mut().flatten().next() {
            *axis = Axis { length: self.shape[0].clone(), shard: Some(rank), ..axis.clone() };
        }
        frame
    }
}

impl Generator {
    /// A range for `t`, with a tile size that is sometimes pinned.
    pub fn axis(&mut self, length: impl Into<Expr>) -> Axis {
        let block = self.chance(15).then(|| self.random.i64(1..5));
        Axis { block, ..Axis::new(Name::Column, length) }
    }

    /// One whose loops are the same on all ranks.
    pub fn frame(&mut self) -> Frame {
        let (row, columns) = (Index::Tile(Name::Row, 0.into()), self.axis(N));
        if self.chance(60)
            && let Some(length) = self.input(&[Name::M])
        {
            let rows = Axis { name: Name::Row, ..self.axis(length.clone()) };
            let loops = match self.random.u8(..4) {
                0 => vec![vec![rows], vec![columns]],
                1 => vec![vec![columns], vec![rows]],
                _ => vec![vec![rows, columns]],
            };
            return Frame { shape: vec![length, N], loops, indices: vec![row, column(0)] };
        }
        let whole = Frame::along(columns);
        match self.random.u8(..20) {
            0 => {
                Frame { shape: vec![N, 2.into()], indices: vec![column(0), Index::Whole], ..whole }
            }
            1 => {
                Frame { shape: vec![2.into(), N], indices: vec![Index::Whole, column(0)], ..whole }
            }
            2 => Frame { indices: vec![column(self.scalar().unwrap_or(1.into()))], ..whole },
            3..6 => {
                let length = self.scalar().filter(|_| self.chance(60));
                let length = length.unwrap_or_else(|| self.pick(&[N - 1, N / 2, 3.into()]));
                Frame::along(self.axis(length))
            }
            6 | 7 => {
                let start = self.scalar().filter(|_| self.chance(50));
                let start = start.unwrap_or_else(|| self.pick(&[0.into(), 1.into(), N - 1]));
                let index = self.pick(&[Index::At(start.clone()), Index::Slice(start, 2)]);
                Frame { loops: vec![], indices: vec![index], ..whole }
            }
            _ => whole,
        }
    }

    /// One whose loops may differ between ranks.
    pub fn any_frame(&mut self) -> Frame {
        let frame = self.frame();
        if self.chance(15) { frame.sharded(RANK) } else { frame }
    }

    /// `place`, moved along one of its axes.
    pub fn shifted(&mut self, mut place: Place) -> Place {
        let (axis, shift) = (self.random.usize(..place.indices.len()), self.shift());
        match &mut place.indices[axis] {
            Index::Tile(_, start @ Expr::Int(0)) => *start = shift,
            Index::Tile(_, start) | Index::At(start) | Index::Slice(start, _) => {
                *start = start.clone() + shift
            }
            whole => *whole = Index::Slice(shift, 2),
        }
        place
    }
}
