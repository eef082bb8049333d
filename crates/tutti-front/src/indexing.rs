//! Subscripts: loads and stores of tensors, and parts of tiles.

use std::collections::BTreeMap;

use tutti_abi::DType;
use tutti_ir::{Binary, Extent, Index, OpKind, Place, TensorId, Type, Value};
use tutti_syntax::ast::{Expr, ExprKind};
use tutti_syntax::{Kind, Span};

use crate::builder::{Front, Outcome};
use crate::promotion::common_shape;
use crate::value::Val;

/// The longest dimension that a tile can have.
pub const MAX_EXTENT: i128 = tutti_ir::MAX_LENGTH as i128;

/// The part of a tensor that a subscript names.
#[derive(Clone)]
pub struct Element {
    place: Place,
    /// The peer, if any, and then the indices.
    operands: Vec<Value>,
    ty: Type,
}

/// One item of a tensor's subscript.
enum Item {
    NewAxis,
    Scalar(Value),
    Run(Extent, Value),
    Gather(Value),
}

/// The position of `extent` in `shape`, which gains it unless it is a tile axis that it has.
fn position(shape: &mut Vec<Extent>, extent: Extent) -> usize {
    let shared =
        shape.iter().position(|&other| other == extent && matches!(extent, Extent::Tile(_)));
    shared.unwrap_or_else(|| {
        shape.push(extent);
        shape.len() - 1
    })
}

impl<'a> Front<'a> {
    pub fn subscript(&mut self, span: Span, base: &Val<'a>, items: &'a [Expr]) -> Outcome<Val<'a>> {
        match (base, items) {
            (Val::Tensor(..), _) => {
                self.element(span, base, items).map(|element| self.load(element))
            }
            (Val::Tuple(values), [item]) => {
                let val = self.expr(item)?;
                let index = self.constant_integer(&val, "an index")?;
                let value =
                    usize::try_from(if index < 0 { index + values.len() as i128 } else { index })
                        .ok()
                        .and_then(|index| values.get(index));
                value.cloned().ok_or_else(|| {
                    self.error(
                        Kind::Value,
                        format!("a tuple of {} has no item {index}", values.len()),
                        "items count from 0",
                    )
                })
            }
            (Val::Tile(_) | Val::Run { .. }, _) => self.tile_subscript(span, base, items),
            _ => {
                Err(self.expected("a tensor, a tile or a tuple", base, "only those can be indexed"))
            }
        }
    }

    fn tile_subscript(
        &mut self,
        span: Span,
        base: &Val<'a>,
        items: &'a [Expr],
    ) -> Outcome<Val<'a>> {
        let mut value = self.typed(base)?;
        let whole = self.ty(value).shape;
        let (mut rest, mut shape) = (whole.iter().enumerate(), vec![]);
        for item in items {
            self.span = item.span;
            if item.kind == ExprKind::None {
                shape.push(Extent::Fixed(1));
                continue;
            }
            let Some((dimension, &extent)) = rest.next() else {
                let message =
                    format!("too many indices for a tile of shape {}", self.show_shape(&whole));
                return Err(self.error(
                    Kind::Shape,
                    message,
                    "write `:` for each axis, and `None` for each new one",
                ));
            };
            match (&item.kind, extent) {
                (ExprKind::Slice(None, None), _) => shape.push(extent),
                (ExprKind::Slice(..), _) | (_, Extent::Tile(_)) => {
                    let message =
                        "a tile takes `:`, `None`, or one position on an axis of known length";
                    return Err(self.error(
                        Kind::Unsupported,
                        message,
                        "index the tensor instead, or reshape the tile and pick a part",
                    ));
                }
                (_, Extent::Fixed(length)) => value = self.pick(value, dimension, length, item)?,
            }
        }
        self.span = span;
        shape.extend(rest.map(|(_, extent)| extent));
        Ok(Val::Tile(self.reshape(value, &shape)))
    }

    fn pick(
        &mut self,
        value: Value,
        dimension: usize,
        length: u32,
        item: &'a Expr,
    ) -> Outcome<Value> {
        let val = self.expr(item)?;
        let index = self.index_scalar(&val, "a position in a tile")?;
        if let Some(known) = self
            .known_integer(index)
            .filter(|known| !(0..length.into()).contains(known) && !self.is_conditional())
        {
            return Err(self.error(
                Kind::Shape,
                format!("an axis of length {length} has no position {known}"),
                "positions count from 0, and do not wrap",
            ));
        }
        let mut ty = self.ty(value);
        ty.shape[dimension] = Extent::Fixed(1);
        Ok(self.pure(OpKind::Pick(dimension as u32), &[value, index], ty))
    }

    pub fn element(&mut self, span: Span, base: &Val<'a>, exprs: &'a [Expr]) -> Outcome<Element> {
        let &Val::Tensor(tensor, peer) = base else {
            return Err(self.expected(
                "a tensor to store to",
                base,
                "tiles cannot be changed: make a new one with `where`",
            ));
        };
        // `x[()]` names the one element of a tensor with no axes.
        let exprs =
            if let [Expr { kind: ExprKind::Tuple(inner), .. }] = exprs { inner } else { exprs };
        self.span = span;
        self.check_index_count(
            tensor,
            exprs.iter().filter(|expr| expr.kind != ExprKind::None).count(),
        )?;
        let (mut items, mut axis) = (vec![], 0);
        for expr in exprs {
            items.push(self.item(tensor, axis, expr)?);
            axis += usize::from(expr.kind != ExprKind::None);
        }
        self.span = span;
        let (shape, positions) = self.result_shape(&items);
        self.allow_axes(shape.len())?;
        let mut element = Element {
            place: Place { tensor, remote: peer.is_some(), indices: vec![] },
            operands: peer.into_iter().collect(),
            ty: Type { dtype: self.kernel.tensor(tensor).dtype, shape },
        };
        for (item, positions) in items.iter().zip(positions) {
            let (index, operand) = match *item {
                Item::NewAxis => continue,
                Item::Scalar(value) => (Index::Scalar, value),
                Item::Run(_, begin) => (Index::Run(positions[0] as u32), begin),
                Item::Gather(value) => {
                    (Index::Gather, self.align(value, &positions, &element.ty.shape)?)
                }
            };
            element.place.indices.push(index);
            element.operands.push(operand);
        }
        Ok(element)
    }

    fn check_index_count(&self, tensor: TensorId, given: usize) -> Outcome<()> {
        let (name, declared) = (self.tensor_name(tensor), self.kernel.tensor(tensor));
        let axes = declared.shape.len();
        if given == axes {
            return Ok(());
        }
        let shape = self.kernel.signature.show_shape(declared);
        let message = format!(
            "`{name}` has shape {shape}, but is given {given} {}",
            if given == 1 { "index" } else { "indices" }
        );
        let example = if axes == 0 { "()".into() } else { format!("t{}", ", :".repeat(axes - 1)) };
        Err(self.error(
            Kind::Shape,
            message,
            format!("give one index for each axis, as in `{name}[{example}]`"),
        ))
    }

    fn item(&mut self, tensor: TensorId, axis: usize, expr: &'a Expr) -> Outcome<Item> {
        let val = match &expr.kind {
            ExprKind::None => return Ok(Item::NewAxis),
            ExprKind::Slice(start, end) => {
                let start = start.as_ref().map_or(Ok(Val::Int(0)), |start| self.expr(start))?;
                let whole = self.kernel.tensor(tensor).shape[axis].clone().into();
                let end = end.as_ref().map_or(Ok(whole), |end| self.expr(end))?;
                self.span = expr.span;
                return self.slice(&start, &end);
            }
            _ => self.expr(expr)?,
        };
        match (&val, self.class(&val).map(|class| class.ty)) {
            (&Val::Run { axis, begin }, _) => Ok(Item::Run(Extent::Tile(axis), begin)),
            (_, Ok(ty)) if ty.dtype.is_integer() => {
                let value = self.materialise(&val, DType::I64)?;
                Ok(if ty.is_scalar() { Item::Scalar(value) } else { Item::Gather(value) })
            }
            (Val::Shard(_), _) => Err(self.expected(
                "an index",
                &val,
                "loop over it, as in `for t in tile(shard(N))`",
            )),
            _ => Err(self.expected(
                "an index",
                &val,
                "index with a tile loop's variable, a slice or integers; to mask, use `where`",
            )),
        }
    }

    fn slice(&mut self, start: &Val<'a>, end: &Val<'a>) -> Outcome<Item> {
        let bounds = [
            self.index_scalar(start, "a slice's start")?,
            self.index_scalar(end, "a slice's end")?,
        ];
        let mut terms = BTreeMap::new();
        self.add_terms(bounds[0], -1, &mut terms, 0);
        self.add_terms(bounds[1], 1, &mut terms, 0);
        let mut length = terms.remove(&None).unwrap_or(0);
        for (value, factor) in terms.into_iter().filter(|(_, factor)| *factor != 0) {
            let size = value.and_then(|value| self.size(&Val::Number(value))).ok_or_else(|| {
                let help = "write it as `start:start + 64`, or loop over the range with `tile`";
                self.error(
                    Kind::Shape,
                    "the length of this slice is not known at compile time",
                    help,
                )
            })?;
            length = length.wrapping_add(
                factor.wrapping_mul(self.constant_integer(&size.into(), "a slice's length")?),
            );
        }
        Ok(Item::Run(self.fixed_extent(length)?, bounds[0]))
    }

    /// Adds `factor * value` to a sum of multiples of values, in which `None` stands for 1.
    fn add_terms(
        &self,
        value: Value,
        factor: i128,
        terms: &mut BTreeMap<Option<Value>, i128>,
        depth: u32,
    ) {
        self.spend(2);
        let mut add = |value, factor| self.add_terms(value, factor, terms, depth + 1);
        match self
            .origins
            .get(&value)
            .filter(|_| depth < 12)
            .map(|(kind, operands)| (kind, &operands[..]))
        {
            Some((OpKind::Binary(op @ (Binary::Add | Binary::Sub)), &[a, b])) => {
                add(a, factor);
                add(b, if *op == Binary::Add { factor } else { factor.wrapping_neg() });
            }
            Some((OpKind::Binary(Binary::Mul), &[a, b])) if let Some(b) = self.known_integer(b) => {
                add(a, factor.wrapping_mul(b))
            }
            Some((OpKind::Binary(Binary::Mul), &[a, b])) if let Some(a) = self.known_integer(a) => {
                add(b, factor.wrapping_mul(a))
            }
            // Offsets computed in a narrower integer type are taken not to wrap.
            Some((OpKind::Convert, &[a])) if self.kernel.ty(a).dtype.is_integer() => add(a, factor),
            _ => {
                let (key, amount) = self
                    .known_integer(value)
                    .map_or((Some(value), factor), |known| (None, factor.wrapping_mul(known)));
                let term = terms.entry(key).or_default();
                *term = term.wrapping_add(amount);
            }
        }
    }

    pub fn fixed_extent(&self, length: i128) -> Outcome<Extent> {
        match length {
            1..=MAX_EXTENT => Ok(Extent::Fixed(length as u32)),
            ..=0 => Err(self.error(
                Kind::Shape,
                format!("a tile's axis cannot have length {length}"),
                "loop with `tile` over an axis that may be empty",
            )),
            _ => Err(self.error(
                Kind::Limit,
                format!("an axis of length {length} is too long for one tile"),
                "loop over it with `tile`",
            )),
        }
    }

    /// The shape that `items` select, and where in it each item's dimensions lie.
    fn result_shape(&self, items: &[Item]) -> (Vec<Extent>, Vec<Vec<usize>>) {
        let gathered = |item: &Item| {
            if let Item::Gather(value) = item { Some(&self.kernel.ty(*value).shape) } else { None }
        };
        // Index tiles that broadcast together pair up, as in PyTorch. Others each add their own axes.
        let paired = items
            .iter()
            .filter_map(gathered)
            .try_fold(vec![], |common, shape| common_shape(&common, shape));
        let (mut shape, mut paired_positions) = (vec![], None);
        let mut place = |extents: &[Extent]| {
            extents.iter().map(|&extent| position(&mut shape, extent)).collect::<Vec<_>>()
        };
        let positions = items.iter().map(|item| match (item, gathered(item), &paired) {
            (Item::NewAxis, ..) => place(&[Extent::Fixed(1)]),
            (Item::Run(extent, _), ..) => place(&[*extent]),
            (_, Some(own), Some(paired)) => paired_positions.get_or_insert_with(|| place(paired))
                [paired.len() - own.len()..]
                .to_vec(),
            (_, own, _) => place(own.map_or(&[], |own| own)),
        });
        let positions = positions.collect();
        (shape, positions)
    }

    /// `value`, with its dimensions at `positions` among dimensions of length 1.
    fn align(&mut self, value: Value, positions: &[usize], shape: &[Extent]) -> Outcome<Value> {
        let own = self.ty(value).shape;
        let placed: Vec<(usize, Extent)> = positions
            .iter()
            .copied()
            .zip(own.iter().copied())
            .filter(|(_, extent)| *extent != Extent::Fixed(1))
            .collect();
        if !placed.is_sorted_by(|a, b| a.0 < b.0) {
            let message = format!(
                "an index of shape {} does not follow the order of {}",
                self.show_shape(&own),
                self.show_shape(shape)
            );
            return Err(self.error(
                Kind::Shape,
                message,
                "give every index the same axes, as in `x[n.index[None, :], ids]`",
            ));
        }
        let mut aligned = vec![Extent::Fixed(1); shape.len()];
        placed.into_iter().for_each(|(position, extent)| aligned[position] = extent);
        Ok(self.reshape(value, &aligned))
    }

    pub fn load(&mut self, Element { place, operands, ty }: Element) -> Val<'a> {
        Val::Tile(self.emit(OpKind::Load(place), operands, vec![ty], vec![])[0])
    }

    pub fn store(
        &mut self,
        Element { place, operands, ty }: Element,
        val: &Val<'a>,
    ) -> Outcome<()> {
        let name = self.tensor_name(place.tensor);
        if !self.kernel.tensor(place.tensor).access.is_writable() {
            return Err(self.error(
                Kind::Type,
                format!("`{name}` is `In`, and cannot be stored to"),
                "declare it `InOut`",
            ));
        }
        let given = self.class(val)?.ty.shape;
        let extra = given
            .iter()
            .take(given.len().saturating_sub(ty.shape.len()))
            .take_while(|&&extent| extent == Extent::Fixed(1))
            .count();
        if common_shape(&given[extra..], &ty.shape).as_ref() != Some(&ty.shape) {
            let (given, wanted) = (self.show_shape(&given), self.show_shape(&ty.shape));
            let message = format!(
                "a tile of shape {given} cannot be stored to a part of `{name}` with shape {wanted}"
            );
            return Err(self.error(
                Kind::Shape,
                message,
                "index both sides by the same axes, or reduce the tile first",
            ));
        }
        let value = self.materialise(val, ty.dtype)?;
        let value = self.reshape(value, &given[extra..]);
        let value = self.broadcast(value, &ty.shape);
        self.effect(OpKind::Store(place), [vec![value], operands].concat());
        Ok(())
    }
}
