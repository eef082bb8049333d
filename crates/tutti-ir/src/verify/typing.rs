//! The types that each operation takes and gives.

use tutti_abi::DType;

use super::{Check, Life, MAX_SLOTS, Verifier, require};
use crate::{Binary, Extent, Index, OpKind, Place, Protocol, Route, Type, Unary};

/// Whether `to` is `from` with length 1 in `dimension`.
fn collapses(from: &Type, dimension: u32, to: &Type) -> bool {
    let mut collapsed = from.clone();
    collapsed.shape.get_mut(dimension as usize).map(|extent| *extent = Extent::Fixed(1)).is_some()
        && collapsed == *to
}

fn broadcasts(from: &Type, to: &Type) -> bool {
    from.shape.len() == to.shape.len()
        && from
            .shape
            .iter()
            .zip(&to.shape)
            .all(|(from, to)| from == to || *from == Extent::Fixed(1))
}

impl Verifier<'_> {
    pub(super) fn access(&self, place: &Place, tile: &Type, operands: &[&Type]) -> Check {
        let tensor = self
            .kernel
            .signature
            .tensors
            .get(place.tensor.index())
            .ok_or("an access names an unknown tensor")?;
        require(
            !place.remote || tensor.access.is_symmetric(),
            "a remote access goes to ordinary memory",
        )?;
        let indices = place.remote.then_some(&Index::Scalar).into_iter().chain(&place.indices);
        let fits = |(index, ty): (&Index, &&Type)| {
            ty.dtype == DType::I64
                && match index {
                    Index::Scalar => ty.is_scalar(),
                    Index::Run(dimension) => {
                        ty.is_scalar() && (*dimension as usize) < tile.shape.len()
                    }
                    Index::Gather => !ty.is_scalar() && broadcasts(ty, tile),
                }
        };
        let counted =
            place.indices.len() == tensor.shape.len() && operands.len() == indices.clone().count();
        require(
            counted && tile.dtype == tensor.dtype && indices.zip(operands).all(fits),
            "an access is ill typed",
        )
    }

    /// `row`, with a first axis for the ranks if `stacks`.
    fn stacked(&self, row: &Type, stacks: bool) -> Type {
        Type {
            dtype: row.dtype,
            shape: stacks
                .then_some(Extent::Fixed(self.kernel.world))
                .into_iter()
                .chain(row.shape.iter().copied())
                .collect(),
        }
    }

    /// Whether a collective or a piece of mail can give `results` from `operands`.
    pub(super) fn exchanges(&self, kind: &OpKind, operands: &[&Type], results: &[&Type]) -> bool {
        let (world, are_indices) = (self.kernel.world as usize, |types: &[&Type]| {
            types.iter().all(|ty| **ty == Type::scalar(DType::I64))
        });
        match *kind {
            OpKind::Collective(pattern, fold)
                if let Some((tiles, root)) = operands.split_at_checked(results.len()) =>
            {
                let fits = |(tile, result): (&&Type, &&Type)| {
                    let row = Type {
                        dtype: tile.dtype,
                        shape: tile.shape.iter().copied().skip(pattern.scatters().into()).collect(),
                    };
                    self.stacked(&row, pattern.scatters()) == **tile
                        && self.stacked(&row, pattern.gathers()) == **result
                };
                root.len() == usize::from(pattern.has_root())
                    && are_indices(root)
                    && fold.is_some() == pattern.folds()
                    && tiles.iter().zip(results).all(fits)
            }
            OpKind::Send(mail) | OpKind::Take(mail, _) | OpKind::Relay(mail, _)
                if let Some((header, tiles @ [_, ..])) =
                    operands.split_at_checked(mail.header()) =>
            {
                let is_staged = mail.protocol == Protocol::Staged;
                let fits = match *kind {
                    OpKind::Take(_, None) if mail.route == Route::Shares => {
                        is_staged && results == tiles
                    }
                    _ if mail.route == Route::Shares => false,
                    OpKind::Relay(..) => {
                        is_staged && mail.route == Route::All && results.is_empty()
                    }
                    OpKind::Take(_, fold) => {
                        results
                            == tiles.repeat(if fold.is_some() || mail.route == Route::One {
                                1
                            } else {
                                world
                            })
                    }
                    _ => {
                        results.is_empty()
                            && (mail.route != Route::Each
                                || tiles == tiles[..tiles.len() / world].repeat(world))
                    }
                };
                are_indices(header)
                    && mail.slots.is_power_of_two()
                    && mail.slots <= MAX_SLOTS
                    && fits
            }
            _ => false,
        }
    }

    /// Whether a pure operation can give `result` from `operands`.
    pub(super) fn computes(&self, kind: &OpKind, operands: &[&Type], result: &Type) -> bool {
        let dtype = result.dtype;
        let float = matches!(dtype, DType::F32 | DType::F64);
        match (kind, operands) {
            (OpKind::Const(bits), []) => {
                result.is_scalar() && *bits <= if dtype == DType::Bool { 1 } else { dtype.wrap(-1) }
            }
            (OpKind::Rank | OpKind::Blocks | OpKind::Owner, []) => {
                *result == Type::scalar(DType::I64)
            }
            (OpKind::Step(counter), []) => {
                *result == Type::scalar(DType::I64)
                    && counter.round.is_none_or(u32::is_power_of_two)
            }
            (OpKind::Length(axis), []) => {
                *result == Type::scalar(DType::I64)
                    && self.axes.get(axis.index()) == Some(&Life::Live)
            }
            (OpKind::Reduce(Binary::Add | Binary::Max | Binary::Min, dimension), [a]) => {
                (float || dtype.is_integer()) && collapses(a, *dimension, result)
            }
            (OpKind::Pick(dimension), [a, index]) => {
                **index == Type::scalar(DType::I64)
                    && collapses(a, *dimension, result)
                    && matches!(a.shape[*dimension as usize], Extent::Fixed(_))
            }
            (OpKind::Stack, rows) => {
                rows.len() == self.kernel.world as usize
                    && rows.iter().all(|row| self.stacked(row, true) == *result)
            }
            (OpKind::Scalar(index), []) => self
                .kernel
                .signature
                .scalars
                .get(*index as usize)
                .is_some_and(|scalar| *result == Type::scalar(scalar.dtype.carried())),
            (OpKind::Iota, []) => dtype == DType::I64 && result.shape.len() == 1,
            (OpKind::Unary(op), [a]) if *a == result => match op {
                Unary::Neg | Unary::Abs => float || dtype.is_integer(),
                Unary::Not => !dtype.is_float(),
                _ => float,
            },
            (OpKind::Binary(op), [a, b]) if *a == result && *b == result => match op {
                Binary::Div => float,
                Binary::And | Binary::Or | Binary::Xor => !dtype.is_float(),
                Binary::Shl | Binary::Shr => dtype.is_integer(),
                _ => float || dtype.is_integer(),
            },
            (OpKind::Compare(_), [a, b]) => {
                a == b && !a.dtype.is_narrow_float() && *result == a.with(DType::Bool)
            }
            (OpKind::Select, [condition, a, b]) => {
                **condition == result.with(DType::Bool) && *a == result && *b == result
            }
            (OpKind::Convert, [a]) => a.shape == result.shape && a.dtype != dtype,
            (OpKind::Bitcast, [a]) => {
                a.shape == result.shape
                    && a.dtype.bytes() == dtype.bytes()
                    && ![a.dtype, dtype].contains(&DType::Bool)
            }
            (OpKind::Broadcast, [a]) => {
                a.dtype == dtype && (a.is_scalar() || broadcasts(a, result))
            }
            (OpKind::Reshape, [a]) => a.dtype == dtype && a.segments() == result.segments(),
            _ => false,
        }
    }
}
