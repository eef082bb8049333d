//! Chooses layouts. Dimensions that meet in an operation form a class, and share one [`Dim`].

use std::cmp::Reverse;
use std::collections::HashSet;

use tutti_ir::{EntityRef, Extent, Index, Kernel, Op, OpKind, VECTOR_BYTES, Value};

use super::{Dim, Layout, Layouts};
use crate::LowerError;

/// The most elements of one tile that a thread may hold.
const MAX_HELD: u32 = 1024;

impl Layouts {
    pub fn assign(kernel: &Kernel, threads: u32) -> Result<Layouts, LowerError> {
        let mut classes = Classes::new(kernel);
        kernel.body.walk().for_each(|op| classes.connect(op));
        let (runs, shapes) = (classes.runs(), tutti_ir::Shapes::of(kernel));
        let mut dims: Vec<Option<Dim>> = vec![None; classes.parents.len()];
        let mut values: Vec<Value> = kernel.values().collect();
        values.sort_by_key(|&value| Reverse(shapes.spread(kernel, value)));
        let mut layouts = Layouts { threads, values: vec![Layout::default(); kernel.types.len()] };
        for value in values {
            let (shape, own) = (&kernel.ty(value).shape, classes.of(value));
            // The dense dimension takes the lowest bits, so that a wave's accesses coalesce.
            let mut order: Vec<usize> = (0..own.len()).rev().collect();
            order.sort_by_key(|&dimension| runs[own[dimension]].is_none());
            for dimension in order {
                let class = own[dimension];
                if dims[class].is_none() {
                    let neighbours =
                        classes.members[class].iter().flat_map(|&member| classes.of(member));
                    let free = neighbours
                        .filter_map(|other| dims[other])
                        .fold(threads - 1, |free, dim| free & !dim.bits());
                    let free = if shapes.is_rank_axis((value, dimension)) { 0 } else { free };
                    dims[class] = Some(share_out(
                        kernel.length(shape[dimension]),
                        runs[class].unwrap_or(1),
                        free,
                    ));
                }
            }
            let layout = Layout { dims: own.iter().filter_map(|&class| dims[class]).collect() };
            if layout.elements() > MAX_HELD {
                let lengths: Vec<u32> = layout.dims.iter().map(|dim| dim.length).collect();
                let remedy =
                    "use more threads or a smaller block, or loop over a long axis with `tile`";
                return Err(LowerError::Limit(format!(
                    "a tile of {lengths:?} is over {MAX_HELD} elements for each of {threads} threads: {remedy}"
                )));
            }
            layouts.values[value.index()] = layout;
        }
        Ok(layouts)
    }
}

/// A dimension in runs of at most `run`, over as many of the lowest `free` bits as it can fill.
fn share_out(length: u32, run: u32, free: u32) -> Dim {
    let run = run.min(1 << length.trailing_zeros());
    let shift = if free == 0 { 0 } else { free.trailing_zeros() };
    match (length / run).next_power_of_two().min(1 << (free >> shift).trailing_ones()) {
        1 => Dim { length, run, lanes: 1, shift: 0 },
        lanes => Dim { length, run, lanes, shift },
    }
}

/// A union-find over the dimensions of all values.
struct Classes<'a> {
    kernel: &'a Kernel,
    /// The node of each value's first dimension.
    firsts: Vec<usize>,
    parents: Vec<usize>,
    /// For each root, the values with a dimension in its class.
    members: Vec<HashSet<Value>>,
}

impl<'a> Classes<'a> {
    fn new(kernel: &'a Kernel) -> Self {
        let (mut firsts, mut members) = (vec![], vec![]);
        for (index, ty) in kernel.types.values().enumerate() {
            firsts.push(members.len());
            members.extend(ty.shape.iter().map(|_| HashSet::from([Value::new(index)])));
        }
        Self { kernel, firsts, parents: (0..members.len()).collect(), members }
    }

    fn class(&self, value: Value, dimension: usize) -> usize {
        let mut node = self.firsts[value.index()] + dimension;
        while self.parents[node] != node {
            node = self.parents[node];
        }
        node
    }

    fn of(&self, value: Value) -> Vec<usize> {
        (0..self.kernel.ty(value).shape.len())
            .map(|dimension| self.class(value, dimension))
            .collect()
    }

    /// Joins two classes, unless some tile has both: its dimensions need different threads.
    fn join(&mut self, a: usize, b: usize) {
        let (small, large) =
            if self.members[a].len() < self.members[b].len() { (a, b) } else { (b, a) };
        if self.members[small].is_disjoint(&self.members[large]) {
            let moved = std::mem::take(&mut self.members[small]);
            self.members[large].extend(moved);
            self.parents[small] = large;
        }
    }

    /// Joins the dimensions of `a` and `b` that are paired by `pairs` and have one extent.
    fn join_pairs(&mut self, a: Value, b: Value, pairs: impl IntoIterator<Item = (usize, usize)>) {
        for (i, j) in pairs {
            let extent = self.kernel.ty(a).shape[i];
            if extent == self.kernel.ty(b).shape[j] && extent != Extent::Fixed(1) {
                self.join(self.class(a, i), self.class(b, j));
            }
        }
    }

    fn join_values(&mut self, a: Value, b: Value) {
        let rank = self.kernel.ty(a).shape.len().min(self.kernel.ty(b).shape.len());
        self.join_pairs(a, b, (0..rank).map(|dimension| (dimension, dimension)));
    }

    fn long_dimensions(&self, value: Value) -> Vec<usize> {
        let shape = &self.kernel.ty(value).shape;
        (0..shape.len()).filter(|&dimension| shape[dimension] != Extent::Fixed(1)).collect()
    }

    fn connect(&mut self, op: &Op) {
        match &op.kind {
            OpKind::Reshape => {
                // Dimensions before and after those that are split or merged stay as they are.
                let (a, b) = (op.operands[0], op.results[0]);
                let (from, to) = (self.long_dimensions(a), self.long_dimensions(b));
                let kernel = self.kernel;
                let kept =
                    |&(&i, &j): &(&usize, &usize)| kernel.ty(a).shape[i] == kernel.ty(b).shape[j];
                let ends = from
                    .iter()
                    .zip(&to)
                    .take_while(kept)
                    .chain(from.iter().rev().zip(to.iter().rev()).take_while(kept));
                self.join_pairs(a, b, ends.map(|(&i, &j)| (i, j)));
            }
            OpKind::Load(_) | OpKind::Store(_) => {
                op.indices()
                    .filter(|(index, _)| *index == Index::Gather)
                    .for_each(|(_, gathered)| self.join_values(gathered, op.moved()));
            }
            OpKind::Stack => {
                for &row in &op.operands {
                    self.join_pairs(
                        row,
                        op.results[0],
                        (0..self.kernel.ty(row).shape.len())
                            .map(|dimension| (dimension, dimension + 1)),
                    );
                }
            }
            OpKind::Receive(mail, _) => {
                op.operands[mail.header()..]
                    .iter()
                    .cycle()
                    .zip(&op.results)
                    .for_each(|(&own, &result)| self.join_values(own, result));
            }
            OpKind::If | OpKind::For | OpKind::Tiles(_) => {
                let lists = op
                    .regions
                    .iter()
                    .flat_map(|region| [&region.params, &region.yields])
                    .chain([&op.operands]);
                for list in lists {
                    list.iter()
                        .rev()
                        .zip(op.results.iter().rev())
                        .for_each(|(&value, &result)| self.join_values(value, result));
                }
            }
            _ => op.results.iter().for_each(|&result| {
                op.operands.iter().for_each(|&operand| self.join_values(operand, result))
            }),
        }
    }

    /// For each class along which its largest accesses are dense, the run that makes them widest.
    fn runs(&self) -> Vec<Option<u32>> {
        let kernel = self.kernel;
        let shapes = tutti_ir::Shapes::of(kernel);
        let size = |value: Value| shapes.spread(kernel, value);
        let accesses: Vec<&Op> = kernel.body.walk().filter(|op| op.place().is_some()).collect();
        let mut largest = vec![0; self.parents.len()];
        for op in &accesses {
            self.of(op.moved())
                .into_iter()
                .for_each(|class| largest[class] = largest[class].max(size(op.moved())));
        }
        let mut runs = vec![None; self.parents.len()];
        for op in &accesses {
            if let Some(class) =
                op.dense_dimension().map(|dimension| self.class(op.moved(), dimension))
                && size(op.moved()) == largest[class]
            {
                runs[class] =
                    runs[class].max(Some(VECTOR_BYTES / kernel.moved_type(op).dtype.bytes()));
            }
        }
        // A split or a merge moves no element between threads if both sides end in the same run.
        let last = |value| {
            self.long_dimensions(value).last().map(|&dimension| self.class(value, dimension))
        };
        let reshapes = kernel.body.walk().filter(|op| op.kind == OpKind::Reshape);
        let ends: Vec<(usize, usize)> =
            reshapes.filter_map(|op| last(op.operands[0]).zip(last(op.results[0]))).collect();
        for &(a, b) in ends.iter().chain(ends.iter().rev()) {
            let run = runs[a].max(runs[b]);
            (runs[a], runs[b]) = (run, run);
        }
        runs
    }
}
