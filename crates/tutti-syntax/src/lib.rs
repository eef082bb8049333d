//! The lexer, the parser and the diagnostics of the Tutti language. Nothing here knows types.
//!
//! Any text parses: the result is a tree, with error nodes where needed, plus diagnostics.

pub mod ast;
mod diagnostic;
mod lexer;
mod parser;
mod source;

pub use diagnostic::{Diagnostic, Kind, MAX_DIAGNOSTICS, closest};
pub use parser::parse;
pub use source::{Source, Span};
