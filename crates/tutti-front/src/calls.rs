//! Calls, and the inlining of helpers.

use tutti_syntax::Span;
use tutti_syntax::ast::{Argument, Expr, ExprKind, Function};

use crate::arguments::Arguments;
use crate::builder::{Front, Outcome, Scope, Stop};
use crate::value::{Loss, Val};

impl<'a> Front<'a> {
    /// A call. `named` is the name that its result is about to get, if any.
    pub fn call(
        &mut self,
        span: Span,
        callee: &'a Expr,
        given: &'a [Argument],
        named: Option<&str>,
    ) -> Outcome<Val<'a>> {
        if let ExprKind::Attribute(base, name) = &callee.kind {
            self.refuse_habit(base, name)?;
            let base = self.expr(base)?;
            let mut arguments = self.arguments(span, &name.text, given)?;
            let val = self.method(&base, name, &mut arguments)?;
            return self.no_more(arguments).map(|()| val);
        }
        match self.expr(callee)? {
            Val::Function(function) => {
                let arguments = self.arguments(span, &function.name.text, given)?;
                self.inline(function, arguments)
            }
            Val::Builtin(builtin) => {
                if let (Some(op), [Argument { keyword: None, value }]) = (builtin.fold(), given)
                    && let ExprKind::Generator(element, clauses) = &value.kind
                {
                    self.span = span;
                    return self.fold_generator(op, element, clauses);
                }
                let mut arguments = self.arguments(span, &builtin.to_string(), given)?;
                let val = self.builtin(builtin, &mut arguments, named)?;
                self.no_more(arguments).map(|()| val)
            }
            val @ Val::DType(dtype) => {
                Err(self.expected("a function", &val, format!("convert with `.to({dtype})`")))
            }
            val => Err(self.expected(
                "a function",
                &val,
                "index with `[...]`, or rename the variable that hides the function",
            )),
        }
    }

    fn inline(&mut self, function: &'a Function, mut arguments: Arguments<'a>) -> Outcome<Val<'a>> {
        let call = self.span;
        let caller = std::mem::take(&mut self.scope);
        let outcome = self.helper_scope(function, &mut arguments).and_then(|scope| {
            self.no_more(arguments)?;
            self.scope = scope;
            self.nested(|front| {
                front.calls.push(call);
                let returned = front.block(function.body.iter().collect(), true);
                front.calls.pop();
                Ok(returned.unwrap_or(Val::None))
            })
        });
        (self.scope, self.span) = (caller, call);
        if let Ok(Val::Lost(Loss::Reported)) = outcome { Err(Stop(None)) } else { outcome }
    }

    fn helper_scope(
        &mut self,
        function: &'a Function,
        arguments: &mut Arguments<'a>,
    ) -> Outcome<Scope<'a>> {
        let (call, mut scope) = (self.span, Scope::new());
        for parameter in &function.parameters {
            let name = parameter.name.text.as_str();
            let val = match &parameter.default {
                Some(default) => arguments
                    .optional(name)
                    .map_or_else(|| self.nested(|front| front.expr(default)), Ok)?,
                None => self.required(arguments, name)?,
            };
            self.span = call;
            scope.insert(name, val);
        }
        Ok(scope)
    }
}
