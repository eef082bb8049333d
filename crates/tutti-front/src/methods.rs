//! The methods of tensors and tiles.

use tutti_abi::DType;
use tutti_ir::{Extent, OpKind, Type, Value, is_a_rank};
use tutti_syntax::Kind;
use tutti_syntax::ast::Name;

use crate::arguments::Arguments;
use crate::builder::{Front, Outcome};
use crate::value::Val;

impl<'a> Front<'a> {
    pub fn method(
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

    /// `val` as the number of a rank, checked at run time unless it is sure to exist.
    pub fn peer(&mut self, val: &Val<'a>) -> Outcome<Value> {
        let peer = self.index_scalar(val, "a rank")?;
        let origin = |value| self.origins.get(&value).map(|(kind, operands)| (kind, &operands[..]));
        let world = self.kernel.world;
        match self.known_integer(peer) {
            _ if is_a_rank(peer, world, origin) => {}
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
