//! What one kernel may cost the front end. Passing a limit ends its evaluation.

use std::cell::Cell;

use tutti_syntax::Kind;

use crate::builder::{Front, Outcome, Scope, Stop};
use crate::value::Val;

/// Expressions that one kernel may evaluate, with loops unrolled and helpers inlined.
const MAX_STEPS: u32 = 400_000;
/// One step can be long, so its [work](Front::spend) is counted too.
const MAX_WORK: usize = 8_000_000;
const MAX_VALUES: usize = 50_000;
/// In one function. Each branch and loop copies them.
const MAX_NAMES: usize = 2048;
/// How deep branches, loops, generators and helpers may nest, all counted together.
const MAX_DEPTH: u32 = 64;
/// Of a tile or a tensor.
const MAX_AXES: usize = 16;
/// Parameters and scratch together.
const MAX_TENSORS: usize = 128;

#[derive(Default)]
pub struct Spent {
    steps: u32,
    work: Cell<usize>,
    depth: u32,
    exhausted: bool,
}

impl<'a> Front<'a> {
    pub fn exhausted(&self) -> bool {
        self.spent.exhausted
    }

    fn give_up<T>(&mut self, message: String, help: &str) -> Outcome<T> {
        if !std::mem::replace(&mut self.spent.exhausted, true) {
            // Reported here, since a trial drops the error that ends it.
            self.report(self.error(Kind::Limit, message, help));
        }
        Err(Stop(None))
    }

    /// Counts work for the next step to judge. Copying one value is one unit.
    pub fn spend(&self, work: usize) {
        self.spent.work.update(|total| total + work);
    }

    pub fn copy_scope(&self) -> Scope<'a> {
        self.spend(self.scope.values().map(Val::weight).sum());
        self.scope.clone()
    }

    /// Counts one step of evaluation against the limits.
    pub fn step(&mut self) -> Outcome<()> {
        if self.exhausted() {
            return Err(Stop(None));
        }
        self.spent.steps += 1;
        let stay_a_loop = "give a long loop a run-time bound, so that it stays a loop";
        if self.scope.len() > MAX_NAMES {
            let message = format!("this function has over {MAX_NAMES} names");
            self.give_up(message, "move a part of it to a helper")
        } else if self.spent.steps > MAX_STEPS || self.kernel.types.len() > MAX_VALUES {
            let message = format!(
                "the kernel unrolls to over {MAX_VALUES} operations or {MAX_STEPS} expressions"
            );
            self.give_up(message, stay_a_loop)
        } else if self.spent.work.get() > MAX_WORK {
            let message = format!("unrolling the kernel goes through over {MAX_WORK} values");
            self.give_up(message, &format!("keep tuples short, and {stay_a_loop}"))
        } else {
            Ok(())
        }
    }

    /// Runs `inner` one level deeper.
    pub fn nested<T>(&mut self, inner: impl FnOnce(&mut Self) -> Outcome<T>) -> Outcome<T> {
        if self.spent.depth == MAX_DEPTH {
            let message =
                format!("branches, loops and helpers nest more than {MAX_DEPTH} deep here");
            return self.give_up(
                message,
                "helpers are inlined, so recursion must end by a compile-time condition",
            );
        }
        self.spent.depth += 1;
        let outcome = inner(self);
        self.spent.depth -= 1;
        outcome
    }

    pub fn allow_axes(&mut self, count: usize) -> Outcome<()> {
        if count <= MAX_AXES {
            return Ok(());
        }
        self.give_up(
            format!("this has {count} axes, over the limit of {MAX_AXES}"),
            "merge neighbouring axes",
        )
    }

    pub fn allow_another_tensor(&mut self) -> Outcome<()> {
        if self.kernel.signature.tensors.len() < MAX_TENSORS {
            return Ok(());
        }
        self.give_up(
            format!("the kernel has over {MAX_TENSORS} tensors"),
            "make those of one shape the rows of one tensor",
        )
    }
}
