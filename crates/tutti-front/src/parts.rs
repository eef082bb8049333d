//! Subscripts of tiles: new axes, and one position of an axis.

use tutti_ir::{Extent, OpKind, Value};
use tutti_syntax::ast::{Expr, ExprKind};
use tutti_syntax::{Kind, Span};

use crate::builder::{Front, Outcome};
use crate::value::Val;

impl<'a> Front<'a> {
    pub fn tile_subscript(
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
}
