//! The verifier. A kernel is well formed when:
//!
//! 1. Each value is defined once, before its uses and in a region that encloses them.
//! 2. Each axis belongs to one loop, and types name it only within that loop. Shapes are in range.
//! 3. Each operation has the operands, results and regions that [`OpKind`] gives it, well typed.
//! 4. Stores go to writable tensors, and remote accesses to symmetric ones.
//! 5. An outermost tile loop carries no values.
//! 6. Nothing within a tile loop has grid scope.
//! 7. All mail of one mailbox has one protocol, number of slots and list of tile types, and the last
//!    tensor holds the mailboxes.

mod mail;
mod typing;

use std::ops::Deref;

use tutti_abi::{DType, MAX_WORLD, Size};

use self::mail::Mailboxes;
use crate::{Extent, Kernel, Location, MAX_LENGTH, Op, OpKind, Region, Scope, Type, Value};

/// The language allows fewer, and lowering adds some.
const MAX_AXES: usize = 32;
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
            in_tile_loop: false,
            location: Location::default(),
        };
        verifier.kernel().map_err(|rule| VerifyError { location: verifier.location, rule })?;
        Ok(Self(kernel))
    }

    /// The same, with each axis pinned as `pinned` says, given its index and whether it is now.
    pub fn repinned(mut self, pinned: impl Fn(usize, bool) -> bool) -> Self {
        self.0
            .axes
            .iter_mut()
            .enumerate()
            .for_each(|(index, axis)| axis.pinned = pinned(index, axis.pinned));
        self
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
    in_tile_loop: bool,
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
        require(
            self.kernel.types.iter().all(|ty| ty.shape.len() <= MAX_AXES),
            "a tile has too many axes",
        )?;
        self.region(body)?;
        let mut mailboxes = Mailboxes::default();
        body.walk().try_for_each(|op| {
            self.location = op.location;
            mailboxes.admit(self.kernel, op)
        })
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
        let in_loop = self.in_tile_loop;
        let axes = op.kind.axes();
        self.in_tile_loop |= !axes.is_empty();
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
        self.in_tile_loop = in_loop;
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
            (OpKind::Assert(_), []) if results.is_empty() => require(
                operands == [&Type::scalar(DType::Bool)],
                "what is asserted is not a `bool` scalar",
            ),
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
}
