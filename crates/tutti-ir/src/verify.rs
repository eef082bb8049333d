//! The verifier. A kernel is well formed when:
//!
//! 1. Each value is defined once, before its uses and in a region that encloses them.
//! 2. Each axis belongs to one loop, and types name it only within that loop. Lengths are in range.
//! 3. Each operation has the operands, results and regions that [`OpKind`] gives it, well typed.
//! 4. Stores go to writable tensors, and remote accesses to symmetric ones.
//! 5. An outermost tile loop carries no values.
//! 6. Nothing within a tile loop has grid scope.
//! 7. All mail of one mailbox has one protocol, number of slots and list of tile types, and the last
//!    tensor holds the mailboxes.

use std::collections::HashMap;
use std::ops::Deref;

use tutti_abi::{Access, DType, MAX_WORLD, Size};

use crate::{
    Binary, Counter, Extent, Index, Kernel, Location, MAX_LENGTH, Op, OpKind, Place, Protocol,
    Region, Route, Scope, Type, Unary, Value,
};

const MAX_COUNTERS: u32 = 1 << 16;
const MAX_SLOTS: u32 = 64;

/// A kernel that has passed the verifier.
#[derive(Clone, Debug, PartialEq)]
pub struct Verified(Kernel);

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("malformed IR for line {}: {rule}", location.line)]
pub struct VerifyError {
    pub location: Location,
    pub rule: &'static str,
}

impl Deref for Verified {
    type Target = Kernel;

    fn deref(&self) -> &Kernel {
        &self.0
    }
}

impl Verified {
    pub fn new(kernel: Kernel) -> Result<Self, VerifyError> {
        let mut verifier = Verifier {
            kernel: &kernel,
            values: vec![Life::Unborn; kernel.types.len()],
            axes: vec![Life::Unborn; kernel.axes.len()],
            mailboxes: HashMap::new(),
            location: Location::default(),
        };
        verifier.kernel().map_err(|rule| VerifyError { location: verifier.location, rule })?;
        Ok(Self(kernel))
    }

    pub fn into_inner(self) -> Kernel {
        self.0
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Life {
    Unborn,
    Live,
    Ended,
}

type Check<T = ()> = Result<T, &'static str>;

fn require(holds: bool, rule: &'static str) -> Check {
    if holds { Ok(()) } else { Err(rule) }
}

struct Verifier<'a> {
    kernel: &'a Kernel,
    values: Vec<Life>,
    axes: Vec<Life>,
    mailboxes: HashMap<u32, (Protocol, u32, Vec<&'a Type>)>,
    location: Location,
}

impl<'a> Verifier<'a> {
    fn kernel(&mut self) -> Check {
        let Kernel { world, signature, body, axes, .. } = self.kernel;
        require((1..=MAX_WORLD).contains(world), "the world is out of range")?;
        let mut named =
            signature.tensors.iter().flat_map(|tensor| &tensor.shape).flat_map(Size::scalars);
        require(
            named.all(|index| index < signature.scalars.len()),
            "a shape names an unknown scalar",
        )?;
        let tiles = self.kernel.types.iter().flat_map(|ty| &ty.shape);
        let fixed =
            tiles.filter_map(
                |extent| if let Extent::Fixed(length) = extent { Some(*length) } else { None },
            );
        let mut lengths = axes.iter().filter_map(|axis| axis.size).chain(fixed);
        require(
            lengths.all(|length| (1..=MAX_LENGTH).contains(&length)),
            "a tile's length is out of range",
        )?;
        require(
            body.params.is_empty() && body.yields.is_empty(),
            "a kernel's body takes and yields nothing",
        )?;
        self.region(body)?;
        body.walk().try_for_each(|op| self.mail(op))
    }

    /// For an operation that is well typed.
    fn mail(&mut self, op: &Op) -> Check {
        self.location = op.location;
        let (kernel, mails) = (
            self.kernel,
            match op.kind {
                OpKind::Step(Counter { number, round }) => {
                    require(
                        number < MAX_COUNTERS && round <= Some(MAX_SLOTS),
                        "a step's number or round is out of range",
                    )?;
                    vec![]
                }
                OpKind::Send(mail) | OpKind::Take(mail, _) => vec![mail],
                OpKind::Relay(mail, _) => vec![mail, mail.relayed()],
                _ => return Ok(()),
            },
        );
        let last = kernel.signature.tensors.last();
        let has_rows =
            last.is_some_and(|last| last.access == Access::Scratch && last.shape.len() == 2);
        require(has_rows, "there is mail, but the last tensor is no mailboxes")?;
        for mail in mails {
            let (tiles, each) = (
                &op.operands[mail.header()..],
                matches!(op.kind, OpKind::Send(_)) && mail.route == Route::Each,
            );
            let count = tiles.len() / if each { kernel.world as usize } else { 1 };
            let own = (
                mail.protocol,
                mail.slots,
                tiles[..count].iter().map(|&tile| kernel.ty(tile)).collect::<Vec<_>>(),
            );
            let first = self.mailboxes.entry(mail.mailbox).or_insert_with(|| own.clone());
            require(*first == own, "a mailbox holds mail of two kinds")?;
        }
        Ok(())
    }

    fn define(&mut self, values: &[Value]) -> Check<Vec<&'a Type>> {
        for value in values {
            require(
                self.values.get(value.index()) == Some(&Life::Unborn),
                "a value is defined twice",
            )?;
            self.values[value.index()] = Life::Live;
            let in_scope = |extent: &Extent| match extent {
                Extent::Tile(axis) => self.axes.get(axis.index()) == Some(&Life::Live),
                Extent::Fixed(_) => true,
            };
            require(
                self.kernel.ty(*value).shape.iter().all(in_scope),
                "a type names an axis outside its loop",
            )?;
        }
        self.uses(values)
    }

    fn uses(&self, values: &[Value]) -> Check<Vec<&'a Type>> {
        let live = values.iter().all(|value| self.values.get(value.index()) == Some(&Life::Live));
        require(live, "a value is used where it is not defined")?;
        Ok(values.iter().map(|&value| self.kernel.ty(value)).collect())
    }

    /// Returns the types of the parameters, and of what the region yields.
    fn region(&mut self, region: &Region) -> Check<(Vec<&'a Type>, Vec<&'a Type>)> {
        let params = self.define(&region.params)?;
        region.ops.iter().try_for_each(|op| self.op(op))?;
        let yields = self.uses(&region.yields)?;
        for value in region.params.iter().chain(region.ops.iter().flat_map(|op| &op.results)) {
            self.values[value.index()] = Life::Ended;
        }
        Ok((params, yields))
    }

    fn op(&mut self, op: &Op) -> Check {
        self.location = op.location;
        let operands = self.uses(&op.operands)?;
        let in_loop = self.axes.contains(&Life::Live);
        let axes = if let OpKind::Tiles(axes) = &op.kind { &axes[..] } else { &[] };
        for axis in axes {
            require(
                self.axes.get(axis.index()) == Some(&Life::Unborn),
                "an axis belongs to two loops",
            )?;
            self.axes[axis.index()] = Life::Live;
        }
        let regions =
            op.regions.iter().map(|region| self.region(region)).collect::<Check<Vec<_>>>()?;
        axes.iter().for_each(|axis| self.axes[axis.index()] = Life::Ended);
        self.location = op.location;
        let results = self.define(&op.results)?;

        let scope = if let OpKind::Converge(scope) = op.kind {
            Some(scope)
        } else {
            op.sync().map(|sync| sync.scope)
        };
        require(
            !in_loop || scope != Some(Scope::Grid),
            "a step within a tile loop has grid scope",
        )?;
        let index = &Type::scalar(DType::I64);
        match (&op.kind, &regions[..]) {
            (OpKind::If, [then, otherwise]) => {
                let fits =
                    |(params, yields): &(Vec<_>, Vec<_>)| params.is_empty() && *yields == results;
                require(
                    operands == [&Type::scalar(DType::Bool)] && fits(then) && fits(otherwise),
                    "an `if` is ill typed",
                )
            }
            (OpKind::For | OpKind::Tiles(_), [(params, yields)]) => {
                require(
                    axes.is_empty() || in_loop || results.is_empty(),
                    "a parallel loop carries a value",
                )?;
                let (bounds, indices) = op.loop_header();
                let after = |count| [vec![index; count], results.clone()].concat();
                require(
                    indices > 0
                        && operands == after(bounds)
                        && *params == after(indices)
                        && *yields == results,
                    "a loop is ill typed",
                )
            }
            (OpKind::Load(place), []) if let [tile] = results[..] => {
                self.access(place, tile, &operands)
            }
            (OpKind::Store(place), [])
                if let ([tile, rest @ ..], []) = (&operands[..], &results[..]) =>
            {
                self.access(place, tile, rest)?;
                require(
                    self.kernel.tensor(place.tensor).access.is_writable(),
                    "a store goes to an `In` tensor",
                )
            }
            (OpKind::CheckRank | OpKind::Signal(_) | OpKind::Wait(_), []) if results.is_empty() => {
                require(operands == [index], "a peer is not an `i64` scalar")
            }
            (OpKind::Barrier(_) | OpKind::Converge(_), [])
                if results.is_empty() && operands.is_empty() =>
            {
                Ok(())
            }
            (
                OpKind::Collective(..) | OpKind::Send(_) | OpKind::Take(..) | OpKind::Relay(..),
                [],
            ) => require(self.exchanges(&op.kind, &operands, &results), "an exchange is ill typed"),
            (kind, []) if let [result] = results[..] => {
                require(self.computes(kind, &operands, result), "an operation is ill typed")
            }
            _ => Err("an operation has the wrong number of operands, results or regions"),
        }
    }

    fn access(&self, place: &Place, tile: &Type, operands: &[&Type]) -> Check {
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
    fn exchanges(&self, kind: &OpKind, operands: &[&Type], results: &[&Type]) -> bool {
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
    fn computes(&self, kind: &OpKind, operands: &[&Type], result: &Type) -> bool {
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
            (OpKind::Scalar(index), []) => {
                self.kernel.signature.scalars.get(*index as usize).is_some_and(|scalar| {
                    *result
                        == Type::scalar(if scalar.dtype.is_narrow_float() {
                            DType::F64
                        } else {
                            scalar.dtype
                        })
                })
            }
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

impl Type {
    /// The shape with neighbouring fixed dimensions merged and those of length 1 dropped.
    /// A reshape keeps it.
    pub fn segments(&self) -> Vec<Extent> {
        let mut segments = vec![];
        for &extent in self.shape.iter().filter(|&&extent| extent != Extent::Fixed(1)) {
            match (segments.last_mut(), extent) {
                (Some(Extent::Fixed(merged)), Extent::Fixed(length)) => {
                    *merged = merged.saturating_mul(length)
                }
                _ => segments.push(extent),
            }
        }
        segments
    }
}
