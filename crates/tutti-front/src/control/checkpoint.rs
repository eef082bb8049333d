//! A point to go back to after a trial.

use crate::budget::Budget;
use crate::builder::{Builder, Mark};
use crate::calculator::Calculator;
use crate::diagnostics::{Diagnostics, Tally};
use crate::scopes::{Scope, Scopes};

pub struct Checkpoint<'a> {
    diagnostics: &'a Diagnostics,
    budget: &'a Budget<'a>,
    locals: Scope<'a>,
    mark: Mark,
    tally: Tally,
}

impl<'a> Checkpoint<'a> {
    pub fn new(calc: &Calculator<'a>, scopes: &Scopes<'a>, budget: &'a Budget<'a>) -> Self {
        let diagnostics = calc.diagnostics;
        Self {
            diagnostics,
            budget,
            locals: scopes.copy_locals(),
            mark: calc.ir.mark(),
            tally: diagnostics.tally(),
        }
    }

    /// Whether an error has been reported since.
    pub fn has_failed(&self) -> bool {
        self.diagnostics.failed_since(self.tally)
    }

    pub fn restore(&self, ir: &mut Builder, scopes: &mut Scopes<'a>) {
        scopes.replace_locals(self.locals.clone());
        self.diagnostics.forget_warnings_since(self.tally);
        // A limit is reported only once, so its error must outlive the trial.
        if !self.budget.exhausted() {
            self.diagnostics.forget_errors_since(self.tally);
        }
        ir.go_back(&self.mark);
    }
}
