//! Calls: their arguments, helpers, and methods.

use std::collections::VecDeque;

use tutti_abi::DType;
use tutti_ir::{Binary, Extent, OpKind, Type, Value};
use tutti_syntax::ast::{Argument, Expr, ExprKind, Function, Name};
use tutti_syntax::{Kind, Span};

use crate::builder::{Front, Outcome, Scope, Stop};
use crate::value::{Loss, Val};

/// The evaluated arguments of one call, which the callee takes in order.
pub struct Arguments<'a> {
    callee: String,
    positional: VecDeque<Val<'a>>,
    keywords: Vec<(&'a Name, Val<'a>)>,
    taken: Vec<&'a str>,
}

impl<'a> Arguments<'a> {
    pub fn keyword(&mut self, name: &'a str) -> Option<Val<'a>> {
        self.taken.push(name);
        let index = self.keywords.iter().position(|(keyword, _)| keyword.text == name)?;
        Some(self.keywords.remove(index).1)
    }

    /// The next parameter, given by position or by name.
    pub fn optional(&mut self, name: &'a str) -> Option<Val<'a>> {
        let positional = self.positional.pop_front().inspect(|_| self.taken.push(name));
        positional.or_else(|| self.keyword(name))
    }

    /// All the remaining positional arguments.
    pub fn rest(&mut self) -> Vec<Val<'a>> {
        self.positional.drain(..).collect()
    }

    /// As [`Arguments::rest`], but one tuple stands for its items.
    pub fn spread(&mut self) -> Vec<Val<'a>> {
        match self.rest().as_slice() {
            [Val::Tuple(items)] => items.clone(),
            items => items.to_vec(),
        }
    }
}

impl<'a> Front<'a> {
    pub fn arguments(
        &mut self,
        call: Span,
        callee: &str,
        given: &'a [Argument],
    ) -> Outcome<Arguments<'a>> {
        let mut arguments = Arguments {
            callee: callee.into(),
            positional: VecDeque::new(),
            keywords: vec![],
            taken: vec![],
        };
        for argument in given {
            let val = self.expr(&argument.value)?;
            match &argument.keyword {
                Some(keyword) => arguments.keywords.push((keyword, val)),
                None => arguments.positional.push_back(val),
            }
        }
        self.span = call;
        Ok(arguments)
    }

    pub fn required(&self, arguments: &mut Arguments<'a>, name: &'a str) -> Outcome<Val<'a>> {
        arguments.optional(name).ok_or_else(|| {
            self.error(
                Kind::Type,
                format!("`{}` is missing its argument `{name}`", arguments.callee),
                "add it to the call",
            )
        })
    }

    /// Refuses the arguments that the callee has not taken.
    pub fn no_more(
        &self,
        Arguments { callee, positional, keywords, taken }: Arguments<'a>,
    ) -> Outcome<()> {
        let message = match keywords.first() {
            Some((keyword, _)) if taken.contains(&keyword.text.as_str()) => {
                format!("`{callee}` is given `{}` twice", keyword.text)
            }
            Some((keyword, _)) => format!("`{callee}` has no parameter `{}`", keyword.text),
            None if positional.is_empty() => return Ok(()),
            None => format!("`{callee}` is given {} more than it takes", positional.len()),
        };
        Err(self.error(Kind::Type, message, format!("write `{callee}({})`", taken.join(", "))))
    }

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

    fn method(
        &mut self,
        base: &Val<'a>,
        name: &Name,
        arguments: &mut Arguments<'a>,
    ) -> Outcome<Val<'a>> {
        match (base, name.text.as_str()) {
            (&Val::Tensor(tensor, _), "on") => {
                if !self.kernel.tensor(tensor).access.is_symmetric() {
                    let (name, access) =
                        (self.tensor_name(tensor), self.kernel.tensor(tensor).access);
                    let message = format!("`{name}` is `{access}`, so other ranks cannot reach it");
                    return Err(self.error(
                        Kind::Type,
                        message,
                        "declare it `Symm`, or copy it to `symm(...)` scratch",
                    ));
                }
                let rank = self.required(arguments, "rank")?;
                Ok(Val::Tensor(tensor, Some(self.peer(&rank)?)))
            }
            (_, "to") => {
                let dtype = self.dtype(&self.required(arguments, "dtype")?)?;
                self.materialise(base, dtype).map(Val::Tile)
            }
            (_, "bitcast") => {
                let dtype = self.dtype(&self.required(arguments, "dtype")?)?;
                let value = self.typed(base)?;
                let ty = self.ty(value);
                if ty.dtype.bytes() != dtype.bytes() || [ty.dtype, dtype].contains(&DType::Bool) {
                    let message = format!("{} cannot be reinterpreted as {dtype}", ty.dtype);
                    return Err(self.error(
                        Kind::Type,
                        message,
                        "`bitcast` needs numbers of one width; `.to` converts",
                    ));
                }
                Ok(Val::Tile(self.pure(OpKind::Bitcast, &[value], ty.with(dtype))))
            }
            (_, "reshape") => {
                let value = self.typed(base)?;
                self.reshape_to(value, arguments.spread()).map(Val::Tile)
            }
            _ => {
                self.span = name.span;
                Err(self.no_attribute(base, name))
            }
        }
    }

    fn reshape_to(&mut self, value: Value, mut lengths: Vec<Val<'a>>) -> Outcome<Value> {
        let fixed = |shape: &[Extent]| {
            shape.iter().fold(1u64, |product, extent| {
                if let Extent::Fixed(length) = extent {
                    product.saturating_mul((*length).into())
                } else {
                    product
                }
            })
        };
        let ty = self.ty(value);
        let inferred = lengths
            .iter()
            .position(|length| *length == Val::Int(-1))
            .inspect(|&index| lengths[index] = Val::Int(1));
        let mut shape = self.shape(&lengths)?;
        if let Some(index) = inferred {
            shape[index] = self.fixed_extent((fixed(&ty.shape) / fixed(&shape)).max(1).into())?;
        }
        if ty.segments() != (Type { dtype: ty.dtype, shape: shape.clone() }).segments() {
            let message = format!(
                "a tile of shape {} cannot become {}",
                self.show_shape(&ty.shape),
                self.show_shape(&shape)
            );
            return Err(self.error(
                Kind::Shape,
                message,
                "keep each tile axis, and split or merge only neighbouring axes of known length",
            ));
        }
        Ok(self.reshape(value, &shape))
    }

    /// A tile's shape, from tile loop variables and lengths.
    pub fn shape(&mut self, lengths: &[Val<'a>]) -> Outcome<Vec<Extent>> {
        let extent = |length: &Val<'a>| match length {
            Val::Run { axis, .. } => Ok(Extent::Tile(*axis)),
            _ => self
                .constant_integer(length, "a length")
                .and_then(|length| self.fixed_extent(length)),
        };
        let shape: Vec<Extent> = lengths.iter().map(extent).collect::<Outcome<_>>()?;
        self.allow_axes(shape.len()).map(|()| shape)
    }

    /// `val` as the number of a rank, checked at run time unless it is sure to exist.
    pub fn peer(&mut self, val: &Val<'a>) -> Outcome<Value> {
        let peer = self.index_scalar(val, "a rank")?;
        let world = i128::from(self.kernel.world);
        let within = |value, least, greatest| {
            self.known_integer(value).is_some_and(|known| (least..=greatest).contains(&known))
        };
        let exists = match self.origins.get(&peer).map(|(kind, operands)| (kind, &operands[..])) {
            Some((OpKind::Rank, _)) => true,
            Some((OpKind::Binary(Binary::Mod), &[_, divisor])) => within(divisor, 1, world),
            Some((OpKind::Binary(Binary::And), &[_, mask])) => within(mask, 0, world - 1),
            _ => within(peer, 0, world - 1),
        };
        match self.known_integer(peer) {
            _ if exists => {}
            Some(known) if !self.is_conditional() => {
                return Err(self.error(
                    Kind::Value,
                    format!("there is no rank {known} in a world of {world}"),
                    "ranks count from 0; wrap with `% world`",
                ));
            }
            _ => self.effect(OpKind::CheckRank, vec![peer]),
        }
        Ok(peer)
    }
}
