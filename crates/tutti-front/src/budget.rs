//! What one kernel may cost the front end. Passing a limit ends its evaluation.

use std::cell::Cell;

use tutti_syntax::Kind;

use crate::diagnostics::{Diagnostics, Outcome, Stop};

/// Expressions and statements that one kernel may evaluate, with loops unrolled and helpers inlined.
const MAX_EVALUATIONS: u32 = 400_000;
/// One evaluation can be long, so its [work](Budget::spend) is counted too.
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

/// Even a lookup spends from it, so it is shared, and changes behind `&self`.
pub struct Budget<'a> {
    diagnostics: &'a Diagnostics,
    evaluations: Cell<u32>,
    work: Cell<usize>,
    depth: Cell<u32>,
    exhausted: Cell<bool>,
}

impl<'a> Budget<'a> {
    pub fn new(diagnostics: &'a Diagnostics) -> Self {
        let (evaluations, work, depth, exhausted) = Default::default();
        Self { diagnostics, evaluations, work, depth, exhausted }
    }

    pub fn exhausted(&self) -> bool {
        self.exhausted.get()
    }

    fn give_up<T>(&self, message: String, help: &str) -> Outcome<T> {
        if !self.exhausted.replace(true) {
            // Reported here, since a trial drops the error that ends it.
            self.diagnostics.report(self.diagnostics.error(Kind::Limit, message, help));
        }
        Err(Stop::REPORTED)
    }

    /// Counts work for the next evaluation to judge. Copying one value is one unit.
    pub fn spend(&self, work: usize) {
        self.work.update(|total| total + work);
    }

    /// Counts one more evaluation, in a function that has `names` and a kernel that has `values`.
    pub fn allow_evaluation(&self, names: usize, values: usize) -> Outcome<()> {
        if self.exhausted() {
            return Err(Stop::REPORTED);
        }
        self.evaluations.update(|count| count + 1);
        let stay_a_loop = "give a long loop a run-time bound, so that it stays a loop";
        if names > MAX_NAMES {
            let message = format!("this function has over {MAX_NAMES} names");
            self.give_up(message, "move a part of it to a helper")
        } else if self.evaluations.get() > MAX_EVALUATIONS || values > MAX_VALUES {
            let message = format!(
                "the kernel unrolls to over {MAX_VALUES} operations or {MAX_EVALUATIONS} expressions"
            );
            self.give_up(message, stay_a_loop)
        } else if self.work.get() > MAX_WORK {
            let message = format!("unrolling the kernel goes through over {MAX_WORK} values");
            self.give_up(message, &format!("keep tuples short, and {stay_a_loop}"))
        } else {
            Ok(())
        }
    }

    /// Runs `inner` one level deeper.
    pub fn nested<T>(&self, inner: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
        let depth = self.depth.get();
        if depth == MAX_DEPTH {
            return self.give_up(
                format!("branches, loops and helpers nest more than {MAX_DEPTH} deep here"),
                "helpers are inlined, so recursion must end by a compile-time condition",
            );
        }
        self.depth.set(depth + 1);
        let outcome = inner();
        self.depth.set(depth);
        outcome
    }

    pub fn allow_axes(&self, count: usize) -> Outcome<()> {
        if count <= MAX_AXES {
            return Ok(());
        }
        self.give_up(
            format!("this has {count} axes, over the limit of {MAX_AXES}"),
            "merge neighbouring axes",
        )
    }

    pub fn allow_tensors(&self, count: usize) -> Outcome<()> {
        if count <= MAX_TENSORS {
            return Ok(());
        }
        self.give_up(
            format!("the kernel has over {MAX_TENSORS} tensors"),
            "make those of one shape the rows of one tensor",
        )
    }
}
