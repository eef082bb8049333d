//! Finds the values that a tile loop only accumulates, and which may therefore be reassociated.

use std::collections::HashMap;

use crate::{Binary, Op, OpKind, Value};

/// A carried value that each iteration combines with one term, and that nothing else in the loop reads.
pub struct Accumulator<'a> {
    /// Its position among the loop's results.
    pub position: usize,
    pub op: Binary,
    pub term: Value,
    /// The values that reshapes make on the way from the reduction to the term.
    pub reshaped: Vec<Value>,
    /// The reduction by the same operation that gives the term, if nothing else reads that.
    pub reduction: Option<&'a Op>,
}

impl Op {
    pub fn accumulators(&self) -> Vec<Accumulator<'_>> {
        if !matches!(self.kind, OpKind::Tiles(_)) || self.results.is_empty() {
            return vec![];
        }
        let (body, mut uses) = (&self.regions[0], HashMap::<Value, u32>::new());
        let read = |op: &'_ Op| {
            op.regions
                .iter()
                .flat_map(|region| region.yields.clone())
                .chain(op.operands.clone())
                .collect::<Vec<_>>()
        };
        self.walk().flat_map(read).for_each(|value| *uses.entry(value).or_default() += 1);
        let single = body.ops.iter().filter(|op| op.results.len() == 1);
        let sources: HashMap<Value, &Op> = single.map(|op| (op.results[0], op)).collect();
        let sole_source = |value: Value| sources.get(&value).copied().filter(|_| uses[&value] == 1);
        let accumulator = |(position, (&carried, &next)): (usize, (&Value, &Value))| {
            let update = sole_source(next).filter(|_| uses.get(&carried) == Some(&1))?;
            let OpKind::Binary(op @ (Binary::Add | Binary::Max | Binary::Min)) = update.kind else {
                return None;
            };
            let term = update.operands
                [1 - update.operands.iter().position(|&operand| operand == carried)?];
            let mut sources =
                std::iter::successors(sole_source(term), |op| sole_source(*op.operands.first()?))
                    .peekable();
            let reshapes = std::iter::from_fn(|| sources.next_if(|op| op.kind == OpKind::Reshape));
            let reshaped = reshapes.map(|op| op.results[0]).collect();
            let reduction = sources
                .next()
                .filter(|source| matches!(source.kind, OpKind::Reduce(own, _) if own == op));
            Some(Accumulator { position, op, term, reshaped, reduction })
        };
        body.params[self.loop_header().1..]
            .iter()
            .zip(&body.yields)
            .enumerate()
            .filter_map(accumulator)
            .collect()
    }
}
