//! The walk over the syntax tree. It decides what is evaluated and in which order, and leaves what
//! that means to the parts that it holds.

use tutti_syntax::Source;

use crate::budget::Budget;
use crate::calculator::Calculator;
use crate::diagnostics::Diagnostics;
use crate::indexing::lint::IndexLint;
use crate::scopes::Scopes;
use crate::sizes::Sizes;
use crate::tunables::Tunables;

mod calls;
mod expressions;
mod statements;

/// Expressions, calls and statements contain one another, so one type walks all three.
pub struct Evaluator<'a> {
    pub source: &'a Source,
    pub diagnostics: &'a Diagnostics,
    pub budget: &'a Budget<'a>,
    pub calc: Calculator<'a>,
    pub scopes: Scopes<'a>,
    pub sizes: Sizes<'a>,
    pub tunables: Tunables<'a>,
    pub index_lint: IndexLint,
}
