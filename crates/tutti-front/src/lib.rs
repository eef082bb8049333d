//! Names, types and shapes: syntax to tile IR. Nothing here knows a target.
//!
//! The front end runs a kernel as Python would, on compile-time values where it has them, and
//! records an operation wherever a value is known only at run time. So one source gives one
//! [`Kernel`](tutti_ir::Kernel) for each world size and each set of [`Bindings`].

mod arguments;
mod arithmetic;
mod assertions;
mod builder;
mod builtins;
mod calls;
mod collectives;
mod comparisons;
mod constants;
mod control;
mod describe;
mod expressions;
mod generators;
mod habits;
mod indexing;
mod known;
mod limits;
mod lints;
mod loops;
mod methods;
mod parameters;
mod parts;
mod promotion;
mod reductions;
mod slices;
mod statements;
mod tunables;
mod uniformity;
mod value;

use std::collections::{BTreeMap, BTreeSet};

use tutti_abi::Signature;
use tutti_ir::Verified;
use tutti_syntax::ast::{Function, Module};
use tutti_syntax::{Diagnostic, Source};

use crate::builder::Front;
pub use crate::parameters::Names;

/// Values by name, as text: generic dtypes, `Const` parameters, tunables and dimensions.
/// A dimension's value is used only if the kernel must be specialised on it.
pub type Bindings = BTreeMap<String, String>;

/// One kernel of a parsed file.
#[derive(Clone, Copy)]
pub struct Definition<'a> {
    pub source: &'a Source,
    pub module: &'a Module,
    pub function: &'a Function,
}

/// A `tunable(...)` of the source.
#[derive(Clone, Debug, PartialEq)]
pub struct Tunable {
    pub name: String,
    /// The first is the default.
    pub options: Vec<String>,
}

pub struct Built {
    pub kernel: Verified,
    /// The tunables that were met under these bindings.
    pub tunables: Vec<Tunable>,
    /// What is valid, and most likely not what was meant.
    pub warnings: Vec<Diagnostic>,
}

impl Definition<'_> {
    /// The parameters alone, with no dimension specialised.
    pub fn signature(self, world: u32, bindings: &Bindings) -> Result<Signature, Vec<Diagnostic>> {
        let mut front = Front::new(self, world, bindings, BTreeSet::new());
        front.parameters();
        if front.diagnostics.is_empty() {
            Ok(front.kernel.signature)
        } else {
            Err(front.diagnostics)
        }
    }

    pub fn build(self, world: u32, bindings: &Bindings) -> Result<Built, Vec<Diagnostic>> {
        let mut specialised = BTreeSet::new();
        loop {
            let mut front = Front::new(self, world, bindings, specialised.clone());
            front.parameters();
            front.body();
            // A dimension that turns out to be specialised is a constant from the first line on.
            if front.specialised == specialised {
                return front.finish();
            }
            specialised = front.specialised;
        }
    }
}
