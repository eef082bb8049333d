//! Running statements. One that fails is reported, and the next still runs.

use std::collections::HashSet;

use tutti_syntax::Kind;
use tutti_syntax::ast::{BinaryOp, Expr, ExprKind, Stmt, StmtKind};

use crate::builder::{Front, Outcome};
use crate::value::{Loss, Val};

/// What a list of statements returned, if it did.
pub type Flow<'a> = Option<Val<'a>>;

/// The names that `target` binds.
pub fn bound_names<'a>(target: &'a Expr, names: &mut Vec<&'a str>) {
    match &target.kind {
        ExprKind::Name(name) => names.push(name),
        ExprKind::Tuple(items) => items.iter().for_each(|item| bound_names(item, names)),
        _ => {}
    }
}

/// The names that `statement` assigns at any depth, each once.
pub fn assigned_names(statement: &Stmt) -> Vec<&str> {
    let (mut names, mut seen) = (vec![], HashSet::new());
    for statement in statement.walk() {
        match &statement.kind {
            StmtKind::Assign { targets, .. } => {
                targets.iter().for_each(|target| bound_names(target, &mut names))
            }
            StmtKind::Update { target, .. } | StmtKind::For { target, .. } => {
                bound_names(target, &mut names)
            }
            _ => {}
        }
    }
    names.retain(|name| seen.insert(*name));
    names
}

pub fn may_return(statement: &Stmt) -> bool {
    statement.walk().any(|statement| matches!(statement.kind, StmtKind::Return(_)))
}

impl<'a> Front<'a> {
    pub fn body(&mut self) {
        let function = self.definition.function;
        let returned = self.block(function.body.iter().collect(), true);
        if !matches!(returned, None | Some(Val::None | Val::Lost(_))) {
            self.span = function.name.span;
            self.report(self.error(
                Kind::Type,
                "a kernel cannot return a value",
                "store it in an `Out` tensor",
            ));
        }
    }

    /// Runs `statements`. With `last`, nothing of the function comes after them.
    pub fn block(&mut self, statements: Vec<&'a Stmt>, last: bool) -> Flow<'a> {
        self.spend(statements.iter().flat_map(|statement| statement.walk()).count());
        for (index, &statement) in statements.iter().enumerate() {
            self.span = statement.span;
            let outcome = self.step().and_then(|()| match &statement.kind {
                StmtKind::If { condition, then, otherwise } => {
                    let rest = (last && may_return(statement)).then(|| &statements[index + 1..]);
                    self.branch(statement, condition, [then, otherwise], rest)
                }
                _ => self.statement(statement),
            });
            match outcome {
                Ok(None) => {}
                Ok(flow) => return flow,
                Err(stop) => {
                    self.report(stop);
                    if may_return(statement) || self.exhausted() {
                        return Some(Val::Lost(Loss::Reported));
                    }
                    let names = assigned_names(statement);
                    self.spend(statement.span.end - statement.span.start);
                    self.scope
                        .extend(names.into_iter().map(|name| (name, Val::Lost(Loss::Reported))));
                }
            }
        }
        None
    }

    fn statement(&mut self, statement: &'a Stmt) -> Outcome<Flow<'a>> {
        match &statement.kind {
            // A docstring is no value, and can have any length.
            StmtKind::Expr(Expr { kind: ExprKind::Str(_), .. }) => {}
            StmtKind::Expr(expr) => {
                if let Val::Builtin(_) | Val::Function(_) = self.expr(expr)? {
                    return Err(self.error(
                        Kind::Type,
                        "this names a function without calling it",
                        "add `()`",
                    ));
                }
            }
            StmtKind::Assign { targets, value } => {
                let val = match targets.first().map(|target| &target.kind) {
                    Some(ExprKind::Name(name)) => self.named_value(name, value)?,
                    _ => self.expr(value)?,
                };
                for target in targets {
                    self.step()?;
                    self.assign(target, val.clone())?;
                }
            }
            StmtKind::Update { target, op, value } => self.update(statement, target, *op, value)?,
            StmtKind::For { target, iterable, body } => {
                return self.for_loop(statement, target, iterable, body);
            }
            StmtKind::Assert { condition, message } => self.assert(condition, message.as_ref())?,
            StmtKind::Return(value) => {
                return value.as_ref().map_or(Ok(Val::None), |value| self.expr(value)).map(Some);
            }
            StmtKind::If { .. } | StmtKind::Pass | StmtKind::Error => {}
        }
        Ok(None)
    }

    pub fn assign(&mut self, target: &'a Expr, val: Val<'a>) -> Outcome<()> {
        self.span = target.span;
        self.spend(val.weight());
        match (&target.kind, val) {
            (ExprKind::Name(name), val) => drop(self.scope.insert(name, val)),
            (ExprKind::Tuple(targets), Val::Tuple(items)) if targets.len() == items.len() => {
                targets
                    .iter()
                    .zip(items)
                    .try_for_each(|(target, item)| self.assign(target, item))?;
            }
            (ExprKind::Tuple(targets), val) => {
                return Err(self.expected(
                    &format!("a tuple of {}", targets.len()),
                    &val,
                    "give one name for each value",
                ));
            }
            (ExprKind::Subscript(base, items), val) => {
                let base = self.expr(base)?;
                let element = self.element(target.span, &base, items)?;
                self.store(element, &val)?;
            }
            _ => {
                return Err(self.error(
                    Kind::Syntax,
                    "this cannot be assigned to",
                    "assign to a name or to `tensor[...]`",
                ));
            }
        }
        Ok(())
    }

    fn update(
        &mut self,
        statement: &Stmt,
        target: &'a Expr,
        op: BinaryOp,
        value: &'a Expr,
    ) -> Outcome<()> {
        let (old, element) = match &target.kind {
            ExprKind::Subscript(base, items) => {
                let base = self.expr(base)?;
                let element = self.element(target.span, &base, items)?;
                (self.load(element.clone()), Some(element))
            }
            _ => (self.expr(target)?, None),
        };
        let operand = self.expr(value)?;
        self.span = statement.span;
        let new = self.binary(op, &old, &operand)?;
        self.span = target.span;
        match element {
            Some(element) => self.store(element, &new),
            None => self.assign(target, new),
        }
    }
}
