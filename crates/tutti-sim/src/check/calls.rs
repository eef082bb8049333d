//! What is checked: a kernel's variants, and a sequence of calls to them.

use tutti_abi::{ScalarRole, Signature, Size};
use tutti_ir::{TensorId, Verified};

use super::slice::Slice;

/// One compiled form of a kernel.
pub struct Variant {
    /// Sync IR. Where a call has many tiles, the checker lengthens those of axes that are not pinned.
    pub kernel: Verified,
    /// What bounds a launch's grid, if anything does.
    pub tiles: Option<Vec<Size>>,
}

/// What all the calls of one check have in common.
pub struct Subject<'a> {
    pub signature: &'a Signature,
    /// One for each variant.
    pub slices: Vec<Slice>,
    /// An `In` and an `Out` that are passed the same memory.
    pub in_place: Option<(TensorId, TensorId)>,
    /// Whether to keep a timeline.
    pub traced: bool,
}

#[derive(Clone, PartialEq)]
pub struct Call {
    pub variant: usize,
    pub scalars: Vec<u64>,
    pub blocks: usize,
}

impl Call {
    /// On a grid of at most `grid` blocks, if the scalars give valid shapes.
    pub fn new(number: usize, variant: &Variant, scalars: Vec<u64>, grid: i64) -> Option<Self> {
        let own = &variant.kernel.signature;
        own.tensors.iter().try_for_each(|tensor| own.bytes(tensor, &scalars).map(drop)).ok()?;
        let count = |tiles| own.evaluate(tiles, &scalars).unwrap_or(grid);
        let bound =
            variant.tiles.as_ref().map_or(grid, |loops| loops.iter().map(count).max().unwrap_or(1));
        Some(Call { variant: number, blocks: bound.clamp(1, grid) as usize, scalars })
    }

    /// As in "(N=5, blocks=1)".
    pub fn describe(&self, signature: &Signature) -> String {
        let free = signature.scalars.iter().zip(&self.scalars).filter(|(scalar, word)| {
            let is_usual = scalar.dtype.is_float() && scalar.bind(None) == Ok(**word);
            !is_usual && !matches!(scalar.role, ScalarRole::Specialised(_))
        });
        let scalars: String = free.map(|(scalar, &word)| scalar.show(word) + ", ").collect();
        format!("({scalars}blocks={})", self.blocks)
    }
}
