//! Showing compilers' warnings, each once however many worlds and variants have it.

use std::collections::HashSet;

use tutti_syntax::{Diagnostic, Kind, Span};

use super::output::note;
use crate::Compiler;

#[derive(Default)]
pub struct Warnings(HashSet<(Span, Kind, String)>);

impl Warnings {
    /// Those of `compiler` that have not been given before.
    pub fn fresh(&mut self, compiler: &Compiler) -> Vec<Diagnostic> {
        let mut all = compiler.builder().warnings();
        all.retain(|warning| self.0.insert((warning.span, warning.kind, warning.message.clone())));
        all
    }

    pub fn show(&mut self, compiler: &Compiler) {
        let source = &compiler.builder().instance.source;
        self.fresh(compiler)
            .iter()
            .for_each(|warning| note(warning.render_as_warning(source) + "\n"));
    }

    pub fn has_undecided(&self) -> bool {
        self.0.iter().any(|(_, kind, _)| *kind == Kind::Undecided)
    }
}
