//! The front end's state: the kernel so far, the names in scope, and the errors found.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use tutti_abi::DType;
use tutti_ir::{Kernel, Location, Op, OpKind, Region, Type, Value, Verified};
use tutti_syntax::{Diagnostic, Kind, MAX_DIAGNOSTICS, Span};

use crate::limits::Spent;
use crate::value::Val;
use crate::{Bindings, Built, Definition, Tunable};

/// What looking for an operation is worth in [work](Front::spend).
const LOOKUP_WORK: usize = 24;

/// Ends the current statement. It is empty if the cause has been reported before.
pub struct Stop(pub Option<Box<Diagnostic>>);

pub type Outcome<T> = Result<T, Stop>;
pub type Scope<'a> = BTreeMap<&'a str, Val<'a>>;

impl From<Diagnostic> for Stop {
    fn from(diagnostic: Diagnostic) -> Self {
        Self(Some(Box::new(diagnostic)))
    }
}

/// A region being filled.
#[derive(Default)]
pub struct Draft {
    pub ops: Vec<Op>,
    /// The pure operations in it, so that equal expressions are one value.
    known: HashMap<(OpKind, Vec<Value>, Type), Value>,
}

/// A point to go back to after a trial.
pub struct Mark<'a> {
    scope: Scope<'a>,
    axis_names: usize,
    tensors: usize,
    diagnostics: usize,
    warnings: usize,
    ops: usize,
}

pub struct Front<'a> {
    pub definition: Definition<'a>,
    pub bindings: &'a Bindings,
    pub specialised: BTreeSet<String>,
    pub kernel: Kernel,
    pub tunables: Vec<(Span, Tunable)>,
    pub diagnostics: Vec<Diagnostic>,
    pub warnings: Vec<Diagnostic>,
    /// The indices that have been on their axes, each with the outermost call that led to it.
    pub sound_indices: HashSet<(Span, Option<Span>)>,
    pub globals: Scope<'a>,
    pub scope: Scope<'a>,
    /// The source being evaluated.
    pub span: Span,
    /// The loop variable of each axis.
    pub axis_names: Vec<String>,
    /// How many tile loops enclose the current statement.
    pub tile_depth: u32,
    /// The calls of the helpers being inlined, outermost first.
    pub calls: Vec<Span>,
    pub spans: HashMap<Location, Span>,
    /// The kind and the operands of each pure operation's result.
    pub origins: HashMap<Value, (OpKind, Vec<Value>)>,
    drafts: Vec<Draft>,
    pub spent: Spent,
}

impl<'a> Front<'a> {
    pub fn new(
        definition: Definition<'a>,
        world: u32,
        bindings: &'a Bindings,
        specialised: BTreeSet<String>,
    ) -> Self {
        Self {
            definition,
            bindings,
            specialised,
            kernel: Kernel {
                name: definition.function.name.text.clone(),
                world,
                ..Kernel::default()
            },
            tunables: vec![],
            diagnostics: vec![],
            warnings: vec![],
            sound_indices: HashSet::new(),
            globals: Scope::new(),
            scope: Scope::new(),
            span: definition.function.name.span,
            axis_names: vec![],
            tile_depth: 0,
            calls: vec![],
            spans: HashMap::new(),
            origins: HashMap::new(),
            drafts: vec![Draft::default()],
            spent: Spent::default(),
        }
    }

    pub fn finish(mut self) -> Result<Built, Vec<Diagnostic>> {
        self.kernel.body.ops = std::mem::take(&mut self.drafts[0].ops);
        self.kernel.remove_unused();

        self.check_uniformity();
        if !self.diagnostics.is_empty() {
            self.diagnostics.sort_by_key(|diagnostic| diagnostic.span);
            return Err(self.diagnostics);
        }
        let tunables = self.tunables.into_iter().map(|(_, tunable)| tunable).collect();
        let warnings = self.warnings;
        Verified::new(self.kernel).map(|kernel| Built { kernel, tunables, warnings }).map_err(
            |error| {
                let span = self.spans.get(&error.location).copied().unwrap_or_default();
                vec![Diagnostic::new(
                    Kind::Unsupported,
                    span,
                    error.to_string(),
                    "this is a fault in Tutti; please report it",
                )]
            },
        )
    }

    /// An error at the source being evaluated.
    pub fn error(&self, kind: Kind, message: impl Into<String>, help: impl Into<String>) -> Stop {
        let diagnostic = Diagnostic::new(kind, self.span, message, help);
        match self.calls.first() {
            Some(&call) => diagnostic.with_label(call, "in this call").into(),
            None => diagnostic.into(),
        }
    }

    /// Whether such a mistake would be reported. An unrolled loop meets one many times.
    pub fn is_news(&self, span: Span, kind: Kind) -> bool {
        self.diagnostics.len() < MAX_DIAGNOSTICS
            && !self.diagnostics.iter().any(|old| (old.span, old.kind) == (span, kind))
    }

    pub fn report(&mut self, Stop(diagnostic): Stop) {
        if let Some(new) = diagnostic
            && self.is_news(new.span, new.kind)
        {
            self.diagnostics.push(*new);
        }
    }

    pub fn mark(&self) -> Mark<'a> {
        Mark {
            scope: self.copy_scope(),
            axis_names: self.axis_names.len(),
            tensors: self.kernel.signature.tensors.len(),
            diagnostics: self.diagnostics.len(),
            warnings: self.warnings.len(),
            ops: self.drafts.last().map_or(0, |draft| draft.ops.len()),
        }
    }

    pub fn failed_since(&self, mark: &Mark) -> bool {
        self.diagnostics.len() > mark.diagnostics
    }

    pub fn go_back(&mut self, mark: &Mark<'a>) {
        self.scope = mark.scope.clone();
        self.axis_names.truncate(mark.axis_names);
        self.kernel.axes = self.kernel.axes.values().copied().take(mark.axis_names).collect();
        self.kernel.signature.tensors.truncate(mark.tensors);
        self.warnings.truncate(mark.warnings);
        if !self.exhausted() {
            self.diagnostics.truncate(mark.diagnostics);
        }
        let draft = self.draft();
        let dropped: BTreeSet<Value> =
            draft.ops.drain(mark.ops..).flat_map(|op| op.results).collect();
        if !dropped.is_empty() {
            draft.known.retain(|_, value| !dropped.contains(value));
            let kept = draft.known.len();
            self.spend(kept);
        }
    }

    fn draft(&mut self) -> &mut Draft {
        self.drafts.last_mut().expect("the body's draft stays until the end")
    }

    /// Whether the current statement is under a run-time branch or count.
    pub fn is_conditional(&self) -> bool {
        self.drafts.len() > 1 + self.tile_depth as usize
    }

    /// Runs `fill` with operations going to the end of `draft`.
    pub fn within<T>(&mut self, draft: &mut Draft, fill: impl FnOnce(&mut Self) -> T) -> T {
        self.drafts.push(std::mem::take(draft));
        let result = fill(self);
        *draft = self.drafts.pop().unwrap_or_default();
        result
    }

    /// Appends the operations of `draft` to the current region.
    pub fn splice(&mut self, draft: Draft) {
        self.draft().ops.extend(draft.ops);
    }

    pub fn emit(
        &mut self,
        kind: OpKind,
        operands: Vec<Value>,
        types: Vec<Type>,
        regions: Vec<Region>,
    ) -> Vec<Value> {
        let (line, column) = self.definition.source.position(self.span);
        let location = Location { line, column };
        self.spans.insert(location, self.span);
        let results: Vec<Value> = types.into_iter().map(|ty| self.kernel.new_value(ty)).collect();
        self.draft().ops.push(Op { kind, operands, results: results.clone(), regions, location });
        results
    }

    pub fn effect(&mut self, kind: OpKind, operands: Vec<Value>) {
        self.emit(kind, operands, vec![], vec![]);
    }

    pub fn pure(&mut self, kind: OpKind, operands: &[Value], ty: Type) -> Value {
        self.spend(LOOKUP_WORK + self.drafts.len());
        let key = (kind, operands.to_vec(), ty);
        if let Some(&value) = self.drafts.iter().find_map(|draft| draft.known.get(&key)) {
            return value;
        }
        let value = self.emit(key.0.clone(), key.1.clone(), vec![key.2.clone()], vec![])[0];
        self.origins.insert(value, (key.0.clone(), key.1.clone()));
        self.draft().known.insert(key, value);
        value
    }

    pub fn ty(&self, value: Value) -> Type {
        self.kernel.ty(value).clone()
    }

    pub fn index_constant(&mut self, value: i128) -> Value {
        self.pure(OpKind::Const(DType::I64.wrap(value)), &[], Type::scalar(DType::I64))
    }

    /// The integer that `value` always is, if it is a constant.
    pub fn known_integer(&self, value: Value) -> Option<i128> {
        match self.origins.get(&value)? {
            (OpKind::Const(bits), _) => Some(self.kernel.ty(value).dtype.integer(*bits)),
            _ => None,
        }
    }
}
