//! Finds the values that a tile loop only accumulates, and which may therefore be reassociated.

use std::collections::HashMap;

use crate::{Binary, Dialect, Op, OpKind, Value};

/// A carried value that each iteration combines with one term, and that nothing else in the loop reads.
pub struct Accumulator<'a, K = OpKind> {
    /// Its position among the loop's results.
    pub position: usize,
    pub op: Binary,
    pub term: Value,
    /// The values that reshapes make on the way from the reduction to the term.
    pub reshaped: Vec<Value>,
    /// The reduction by the same operation that gives the term, if nothing else reads that.
    pub reduction: Option<&'a Op<K>>,
}

impl<K: Dialect> Op<K> {
    pub fn accumulators(&self) -> Vec<Accumulator<'_, K>> {
        if self.kind.axes().is_empty() || self.results.is_empty() {
            return vec![];
        }
        let (body, mut uses) = (&self.regions[0], HashMap::<Value, u32>::new());
        let read = |op: &'_ Self| {
            op.regions
                .iter()
                .flat_map(|region| region.yields.clone())
                .chain(op.operands.clone())
                .collect::<Vec<_>>()
        };
        self.walk().flat_map(read).for_each(|value| *uses.entry(value).or_default() += 1);
        let single = body.ops.iter().filter(|op| op.results.len() == 1);
        let sources: HashMap<Value, &Self> = single.map(|op| (op.results[0], op)).collect();
        let sole_source = |value: Value| sources.get(&value).copied().filter(|_| uses[&value] == 1);
        let accumulator = |(position, (&carried, &next)): (usize, (&Value, &Value))| {
            let update = sole_source(next).filter(|_| uses.get(&carried) == Some(&1))?;
            let &OpKind::Binary(op @ (Binary::Add | Binary::Max | Binary::Min)) =
                update.kind.as_tile()?
            else {
                return None;
            };
            let term = update.operands
                [1 - update.operands.iter().position(|&operand| operand == carried)?];
            let mut sources =
                std::iter::successors(sole_source(term), |op| sole_source(*op.operands.first()?))
                    .peekable();
            let reshapes = std::iter::from_fn(|| sources.next_if(|op| op.kind.keeps_elements()));
            let reshaped = reshapes.map(|op| op.results[0]).collect();
            let reduction = sources
                .next()
                .filter(|source| matches!(source.kind.as_tile(), Some(&OpKind::Reduce(own, _)) if own == op));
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
