//! Subscripts, and the loads and stores that those of tensors are.

use tutti_abi::DType;
use tutti_ir::{Extent, Index, OpKind, Place, TensorId, Type, Value};
use tutti_syntax::ast::{Expr, ExprKind};
use tutti_syntax::{Kind, Span};

use crate::builder::{Front, Outcome, Stop};
use crate::promotion::common_shape;
use crate::value::Val;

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
    pub fn subscript(&mut self, span: Span, base: &'a Expr, items: &'a [Expr]) -> Outcome<Val<'a>> {
        // A table is not copied for the sake of one item.
        if let (Some(values), [item]) = (self.named_tuple(base), items) {
            let index = self.position_in_tuple(values.len(), item)?;
            return self.named_tuple(base).map(|values| values[index].clone()).ok_or(Stop(None));
        }
        let base = &self.expr(base)?;
        match (base, items) {
            (Val::Tensor(..), _) => {
                self.element(span, base, items).map(|element| self.load(element))
            }
            (Val::Tuple(values), [item]) => {
                self.position_in_tuple(values.len(), item).map(|index| values[index].clone())
            }
            (Val::Tile(_) | Val::Run { .. }, _) => self.tile_subscript(span, base, items),
            _ => {
                Err(self.expected("a tensor, a tile or a tuple", base, "only those can be indexed"))
            }
        }
    }

    fn named_tuple(&self, expr: &Expr) -> Option<&[Val<'a>]> {
        let ExprKind::Name(name) = &expr.kind else { return None };
        match self.scope.get(name.as_str()).or_else(|| self.globals.get(name.as_str()))? {
            Val::Tuple(values) => Some(values),
            _ => None,
        }
    }

    fn position_in_tuple(&mut self, length: usize, item: &'a Expr) -> Outcome<usize> {
        let val = self.expr(item)?;
        let index = self.constant_integer(&val, "an index")?;
        let position = usize::try_from(if index < 0 { index + length as i128 } else { index });
        position.ok().filter(|&position| position < length).ok_or_else(|| {
            self.error(
                Kind::Value,
                format!("a tuple of {length} has no item {index}"),
                "items count from 0",
            )
        })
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
                Item::Run(_, begin) => (Index::Range(positions[0] as u32), begin),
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

    /// Evaluates a position on an axis of `tensor`.
    fn index(&mut self, tensor: TensorId, axis: usize, expr: &'a Expr) -> Outcome<Val<'a>> {
        self.expr(expr).inspect(|val| self.lint_index(tensor, axis, expr, val))
    }

    fn item(&mut self, tensor: TensorId, axis: usize, expr: &'a Expr) -> Outcome<Item> {
        let val = match &expr.kind {
            ExprKind::None => return Ok(Item::NewAxis),
            ExprKind::Slice(start, end) => {
                let start = start
                    .as_ref()
                    .map_or(Ok(Val::Int(0)), |start| self.index(tensor, axis, start))?;
                let whole = self.kernel.tensor(tensor).shape[axis].clone().into();
                let end = end.as_ref().map_or(Ok(whole), |end| self.expr(end))?;
                self.span = expr.span;
                return self.slice(&start, &end).map(|(extent, first)| Item::Run(extent, first));
            }
            _ => self.index(tensor, axis, expr)?,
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
