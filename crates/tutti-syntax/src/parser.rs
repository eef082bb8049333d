//! Tokens to a tree. A statement that does not parse is reported and skipped, and parsing goes on.

mod cursor;
mod expressions;
mod statements;
#[cfg(test)]
mod tests;

use self::cursor::Parser;
use crate::ast::Module;
use crate::diagnostic::Diagnostic;
use crate::source::Source;

/// Parses a whole file.
pub fn parse(source: &Source) -> (Module, Vec<Diagnostic>) {
    let mut parser = Parser::new(source.text());
    (parser.module(), parser.into_diagnostics())
}
