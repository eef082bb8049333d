//! `for` loops: unrolled, counted at run time, or over tiles.

use tutti_abi::DType;
use tutti_ir::{Axis, AxisId, Dialect, EntityRef, Extent, OpKind, Region, Type, Value};
use tutti_syntax::ast::{Argument, Expr, ExprKind, Stmt};
use tutti_syntax::{Kind, Span};

use crate::builder::{Draft, Front, Outcome};
use crate::builtins::Builtin;
use crate::control::Carrier;
use crate::known::MAX_EXTENT;
use crate::statements::{Flow, assigned_names, bound_names, may_return};
use crate::value::{Loss, Val};

/// A loop with more known iterations stays a loop, unless its body needs them as constants.
pub const UNROLLED: usize = 64;
/// The most iterations that are ever unrolled.
pub const MAX_UNROLLED: usize = 4096;

/// A loop that runs at run time.
pub struct Header {
    kind: OpKind,
    bounds: Vec<Value>,
    span: Span,
}

impl<'a> Front<'a> {
    /// The items of `val`, if they are known and no more than `limit`.
    pub fn known_items(&self, val: &Val<'a>, limit: usize) -> Option<Vec<Val<'a>>> {
        match val {
            Val::Tuple(items) => Some(items.clone()),
            Val::Range(range) if let [Val::Int(start), Val::Int(end), Val::Int(step)] = **range => {
                let values = std::iter::successors(Some(start), |value| value.checked_add(step));
                let items: Vec<Val> = values
                    .take_while(|&value| if step > 0 { value < end } else { value > end })
                    .take(limit + 1)
                    .map(Val::Int)
                    .collect();
                self.spend(items.len());
                (items.len() <= limit).then_some(items)
            }
            _ => None,
        }
    }

    pub fn for_loop(
        &mut self,
        statement: &'a Stmt,
        target: &'a Expr,
        iterable: &'a Expr,
        body: &'a [Stmt],
    ) -> Outcome<Flow<'a>> {
        if let ExprKind::Call { callee, arguments } = &iterable.kind
            && let ExprKind::Name(name) = &callee.kind
            && self.find(name) == Some(Val::Builtin(Builtin::Tile))
        {
            let header = self.tile_header(statement.span, target, iterable.span, arguments)?;
            return self.rolled(statement, &header, target, body);
        }
        let val = self.expr(iterable)?;
        if self.known_items(&val, UNROLLED).is_none() {
            let mark = self.mark();
            let outcome = self
                .range_header(&val, statement.span)
                .and_then(|header| self.rolled(statement, &header, target, body));
            if (outcome.is_ok() && !self.failed_since(&mark))
                || self.known_items(&val, MAX_UNROLLED).is_none()
            {
                return outcome;
            }
            self.go_back(&mark);
        }
        for item in self.known_items(&val, MAX_UNROLLED).unwrap_or_default() {
            self.assign(target, item)?;
            if let Some(returned) = self.block(body.iter().collect(), false) {
                return Ok(Some(returned));
            }
        }
        Ok(None)
    }

    pub fn range_header(&mut self, val: &Val<'a>, span: Span) -> Outcome<Header> {
        let Val::Range(range) = val else {
            return Err(self.expected(
                "something to loop over",
                val,
                "loop over `tile(...)`, `range(...)` or a tuple",
            ));
        };
        let bounds = range
            .iter()
            .map(|bound| self.index_scalar(bound, "a loop bound"))
            .collect::<Outcome<_>>()?;
        Ok(Header { kind: OpKind::For, bounds, span })
    }

    fn tile_header(
        &mut self,
        span: Span,
        target: &'a Expr,
        call: Span,
        arguments: &'a [Argument],
    ) -> Outcome<Header> {
        let mut arguments = self.arguments(call, "tile", arguments)?;
        let (block, ranges) = (arguments.keyword("block"), arguments.rest());
        self.no_more(arguments)?;
        let sizes = match block {
            None | Some(Val::None) => vec![Val::None; ranges.len()],
            Some(Val::Tuple(sizes)) => sizes,
            Some(size) => vec![size; ranges.len()],
        };
        if ranges.is_empty() || sizes.len() != ranges.len() {
            let message =
                "`tile` takes one range for each axis, and as many block sizes or one for all";
            return Err(self.error(
                Kind::Type,
                message,
                "write `tile(N)`, `tile(M, N)` or `tile(M, N, block=(1, None))`",
            ));
        }
        self.allow_axes(ranges.len())?;
        let mut names = vec![];
        bound_names(target, &mut names);
        let (mut axes, mut bounds) = (vec![], vec![]);
        for (index, (range, size)) in ranges.iter().zip(&sizes).enumerate() {
            let [begin, length] = if let Val::Shard(parts) = range {
                (**parts).clone()
            } else {
                [Val::Int(0), range.clone()]
            };
            bounds.extend([
                self.index_scalar(&begin, "the start of a range")?,
                self.index_scalar(&length, "the range of `tile`")?,
            ]);
            let size = (*size != Val::None)
                .then(|| self.constant_integer(size, "a block size"))
                .transpose()?;
            if let Some(size) = size.filter(|size| !(1..=MAX_EXTENT).contains(size)) {
                return Err(self.error(
                    Kind::Value,
                    format!("a block size cannot be {size}"),
                    format!("use 1 to {MAX_EXTENT}, or leave it to the tuner"),
                ));
            }
            axes.push(AxisId::new(self.kernel.axes.len()));
            self.kernel
                .axes
                .push(Axis { size: size.map(|size| size as u32), pinned: size.is_some() });
            self.axis_names.push(names.get(index).copied().unwrap_or("tile").into());
        }
        Ok(Header { kind: OpKind::Tiles(axes), bounds, span })
    }

    fn rolled(
        &mut self,
        statement: &'a Stmt,
        header: &Header,
        target: &'a Expr,
        body: &'a [Stmt],
    ) -> Outcome<Flow<'a>> {
        self.span = statement.span;
        if may_return(statement) {
            return Err(self.return_in_loop());
        }
        let names = assigned_names(statement);
        self.run_time_loop(header, &names, &mut |front, index| {
            front.assign(target, index)?;
            front.block(body.iter().collect(), false);
            Ok(())
        })?;
        Ok(None)
    }

    /// Emits a loop around `body`, which takes the loop's variable and assigns only `names`.
    /// The body runs again until the types of the carried names settle.
    pub fn run_time_loop(
        &mut self,
        header: &Header,
        names: &[&'a str],
        body: &mut dyn FnMut(&mut Self, Val<'a>) -> Outcome<()>,
    ) -> Outcome<()> {
        let parallel = !header.kind.axes().is_empty() && self.tile_depth == 0;
        let lost = Val::Lost(if parallel {
            Loss::Parallel(header.span)
        } else {
            Loss::Paths(header.span)
        });
        let initial: Vec<Val> = names
            .iter()
            .map(|name| self.scope.get(name).filter(|_| !parallel).unwrap_or(&lost).clone())
            .collect();
        let mut carriers: Vec<Carrier> = initial.iter().map(|val| self.varying(val)).collect();
        let mark = self.mark();
        let (mut draft, params, finals) = loop {
            let indices: Vec<Value> = (0..header.kind.axes().len().max(1))
                .map(|_| self.kernel.new_value(Type::scalar(DType::I64)))
                .collect();
            let carried: Vec<Value> = carriers
                .iter()
                .flat_map(Carrier::classes)
                .map(|class| self.kernel.new_value(class.ty.clone()))
                .collect();
            self.bind(names, &carriers, &carried);
            let mut draft = Draft::default();
            let tiled = u32::from(!header.kind.axes().is_empty());
            self.tile_depth += tiled;
            let outcome = self.nested(|front| {
                front.within(&mut draft, |front| body(front, loop_variable(header, &indices)))
            });
            self.tile_depth -= tiled;
            outcome?;
            let finals: Vec<Val> =
                names.iter().map(|name| self.scope.get(name).unwrap_or(&lost).clone()).collect();
            let escapes = |class: &&crate::promotion::Class| {
                header.kind.axes().iter().any(|&axis| class.ty.shape.contains(&Extent::Tile(axis)))
            };
            let widen = |(carrier, val): (&Carrier<'a>, &Val<'a>)| match carrier {
                Carrier::Same(Val::Lost(_)) => carrier.clone(),
                _ => self
                    .widen(carrier, val)
                    .filter(|wider| !wider.classes().iter().any(escapes))
                    .unwrap_or(Carrier::Same(lost.clone())),
            };
            let wider: Vec<Carrier> = carriers.iter().zip(&finals).map(widen).collect();
            if self.failed_since(&mark) || self.exhausted() {
                // What the body did is still checked for deadlocks; what it computed is lost.
                carriers.fill(Carrier::Same(Val::Lost(Loss::Reported)));
                break (draft, indices, finals);
            } else if wider == carriers {
                break (draft, [indices, carried].concat(), finals);
            }
            carriers = wider;
            self.go_back(&mark);
        };
        self.span = header.span;
        let (mut operands, mut yields) = (header.bounds.clone(), vec![]);
        for ((carrier, initial), last) in carriers.iter().zip(&initial).zip(&finals) {
            self.hand_on(carrier, initial, &mut operands)?;
            self.within(&mut draft, |front| front.hand_on(carrier, last, &mut yields))?;
        }
        let types = yields.iter().map(|&value| self.ty(value)).collect();
        let results = self.emit(
            header.kind.clone(),
            operands,
            types,
            vec![Region { params, ops: draft.ops, yields }],
        );
        self.bind(names, &carriers, &results);
        Ok(())
    }

    /// A carrier for `val` that lets its numbers change.
    fn varying(&self, val: &Val<'a>) -> Carrier<'a> {
        match val {
            Val::Tuple(items) => {
                Carrier::Tuple(items.iter().map(|item| self.varying(item)).collect())
            }
            _ => self.class(val).map_or_else(|_| Carrier::Same(val.clone()), Carrier::Numeric),
        }
    }

    fn bind(&mut self, names: &[&'a str], carriers: &[Carrier<'a>], values: &[Value]) {
        let mut values = values.iter().copied();
        self.scope.extend(
            names.iter().zip(carriers).map(|(&name, carrier)| (name, carrier.rebuild(&mut values))),
        );
    }
}

fn loop_variable<'a>(header: &Header, indices: &[Value]) -> Val<'a> {
    let mut runs: Vec<Val> = header
        .kind
        .axes()
        .iter()
        .zip(indices)
        .map(|(&axis, &begin)| Val::Run { axis, begin })
        .collect();
    match runs.len() {
        0 => Val::Number(indices[0]),
        1 => runs.remove(0),
        _ => Val::Tuple(runs),
    }
}
