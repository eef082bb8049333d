//! Finds the assertions that follow from a call's scalars alone, and so can be judged before it.

use std::collections::HashMap;

use cranelift_entity::SecondaryMap;
use tutti_abi::{Assertion, Binary, Compare, DType, Formula, Number, Signature, Term};

use crate::{Kernel, Op, OpKind, Region, Value};

/// A branch or a loop, and the number of one of its regions.
type Enclosure<'a> = (&'a Op, usize);

impl Kernel {
    /// The signature as a caller sees it: with the assertions, and without the scratch tensors.
    pub fn parameters(&self) -> Signature {
        let tensors = self.signature.tensors.iter().filter(|tensor| !tensor.access.is_scratch());
        Signature {
            cuts: vec![],
            wait_free: vec![],
            entry: Some(tutti_abi::entry_name(&self.name)),
            prints: self.prints(),
            scalars: self.signature.scalars.clone(),
            tensors: tensors.cloned().collect(),
            assertions: self.assertions(),
            peer_atomics: self
                .body
                .walk()
                .any(|op| op.class() == crate::Class::Atomic && op.peer().is_some()),
        }
    }

    /// One for each `assert`, in the order of [`Region::walk`].
    pub fn assertions(&self) -> Vec<Assertion> {
        let mut found = vec![];
        collect(&self.body, &self.definitions(), self, &mut vec![], &mut found);
        found
    }
}

fn collect<'a>(
    region: &'a Region,
    definitions: &SecondaryMap<Value, Option<&Op>>,
    kernel: &Kernel,
    around: &mut Vec<Enclosure<'a>>,
    found: &mut Vec<Assertion>,
) {
    for op in &region.ops {
        if let OpKind::Assert(message) = &op.kind {
            let (formula, known) = Default::default();
            let writer = Writer { kernel, definitions, formula, known };
            found.push(Assertion {
                line: op.location.line,
                message: message.clone(),
                precondition: writer.precondition(op.operands[0], around),
            });
        }
        for (number, inner) in op.regions.iter().enumerate() {
            around.push((op, number));
            collect(inner, definitions, kernel, around, found);
            around.pop();
        }
    }
}

/// Each method gives the position of a term, or `None` if the runtime cannot compute it.
struct Writer<'a> {
    kernel: &'a Kernel,
    definitions: &'a SecondaryMap<Value, Option<&'a Op>>,
    formula: Formula,
    known: HashMap<Value, u8>,
}

impl Writer<'_> {
    /// That `condition` holds, or else is never reached.
    fn precondition(mut self, condition: Value, around: &[Enclosure]) -> Option<Formula> {
        let mut holds = self.value(condition, 0)?;
        for &(op, region) in around.iter().rev() {
            let yes = self.formula.push(DType::Bool, Term::Bits(Number::Int(1)))?;
            let enters = self.enters(op)?;
            let [then, otherwise] = if region == 0 { [holds, yes] } else { [yes, holds] };
            holds = self.formula.push(DType::Bool, Term::Select(enters, then, otherwise))?;
        }
        Some(self.formula)
    }

    /// Whether the first region of a branch or a loop runs.
    fn enters(&mut self, op: &Op) -> Option<u8> {
        if op.kind == OpKind::If {
            return self.value(op.operands[0], 0);
        }
        let bounds = op.operands[..op.loop_header().0].iter().map(|&bound| self.value(bound, 0));
        let bounds = bounds.collect::<Option<Vec<u8>>>()?;
        let zero = self.formula.push(DType::I64, Term::Bits(Number::Int(0)))?;
        // A loop runs if, in one of these ways, each pair is in rising order.
        let ways = match bounds[..] {
            [start, end, step] => {
                vec![vec![[start, end], [zero, step]], vec![[end, start], [step, zero]]]
            }
            _ => vec![bounds.chunks(2).map(|range| [zero, range[1]]).collect()],
        };
        let mut any = None;
        for pairs in ways {
            let mut all = None;
            for [low, high] in pairs {
                let rises =
                    self.formula.push(DType::Bool, Term::Compare(Compare::Lt, low, high))?;
                all = Some(self.combine(Binary::And, all, rises)?);
            }
            any = Some(self.combine(Binary::Or, any, all?)?);
        }
        any
    }

    fn combine(&mut self, op: Binary, earlier: Option<u8>, next: u8) -> Option<u8> {
        earlier.map_or(Some(next), |earlier| {
            self.formula.push(DType::Bool, Term::Binary(op, earlier, next))
        })
    }

    fn value(&mut self, value: Value, depth: usize) -> Option<u8> {
        if let Some(&position) = self.known.get(&value) {
            return Some(position);
        }
        let ty = self.kernel.ty(value);
        let op =
            self.definitions[value].filter(|_| ty.is_scalar() && depth < Formula::MAX_TERMS)?;
        let mut term = |value: Value| self.value(value, depth + 1);
        let operands = &op.operands;
        let term = match op.kind {
            OpKind::Const(bits) => Term::Bits(Number::Int(bits.into())),
            OpKind::Rank => Term::Rank,
            OpKind::Scalar(index) => Term::Scalar(index),
            OpKind::Unary(unary) => Term::Unary(unary, term(operands[0])?),
            OpKind::Binary(binary) => Term::Binary(binary, term(operands[0])?, term(operands[1])?),
            OpKind::Compare(compare) => {
                Term::Compare(compare, term(operands[0])?, term(operands[1])?)
            }
            OpKind::Convert => Term::Convert(term(operands[0])?),
            OpKind::Bitcast => Term::Bitcast(term(operands[0])?),
            OpKind::Select => {
                Term::Select(term(operands[0])?, term(operands[1])?, term(operands[2])?)
            }
            OpKind::If => {
                let position = op.results.iter().position(|&result| result == value)?;
                let [then, otherwise] = [0, 1].map(|side| op.regions[side].yields[position]);
                Term::Select(term(operands[0])?, term(then)?, term(otherwise)?)
            }
            OpKind::Blocks
            | OpKind::Owner
            | OpKind::Length(_)
            | OpKind::Iota
            | OpKind::Broadcast
            | OpKind::Reshape
            | OpKind::Transpose(_)
            | OpKind::Dot
            | OpKind::Reduce(..)
            | OpKind::Pick(_)
            | OpKind::Stack
            | OpKind::Load(_)
            | OpKind::Store(_)
            | OpKind::Atomic(..)
            | OpKind::GridReduce(_)
            | OpKind::Start
            | OpKind::For
            | OpKind::Tiles(_)
            | OpKind::CheckRank
            | OpKind::Assert(_)
            | OpKind::Print(_)
            | OpKind::Barrier(_)
            | OpKind::Signal(_)
            | OpKind::Wait(_)
            | OpKind::LocalBarrier(_)
            | OpKind::Post
            | OpKind::Await
            | OpKind::Collective(..)
            | OpKind::Epoch(_)
            | OpKind::Send(_)
            | OpKind::Receive(..)
            | OpKind::ReduceShard(..) => return None,
        };
        let position = self.formula.push(ty.dtype, term)?;
        self.known.insert(value, position);
        Some(position)
    }
}
