//! The rules on shared buffers: their layouts, their lifetimes and their addresses.

use cranelift_entity::EntitySet;

use crate::block::kernel::{BlockKernel, Buffer, SHARED_BYTES};
use crate::block::kind::{BlockOpKind, BlockRegion};
use crate::entities::BufferId;
use crate::layout::{Layout, Swizzle, Unit};
use crate::target::VECTOR_BYTES;
use crate::verify::rule::{Check, VerifyError, require};

pub fn check(kernel: &BlockKernel) -> Result<(), VerifyError> {
    kernel.buffers.values().try_for_each(buffer)?;
    Lifetimes { kernel, live: vec![], begun: EntitySet::new() }.region(&kernel.tiles.body)
}

fn buffer(buffer: &Buffer) -> Check {
    let Buffer { layout, window, address, dtype } = buffer;
    require(is_permutation(layout), "a buffer's layout does not give each element its own offset")?;
    let fits =
        !window.is_empty() && window.end <= layout.elements() && buffer.bytes() <= SHARED_BYTES;
    let starts_vector = window.start % (VECTOR_BYTES / dtype.bytes()) == 0;
    require(fits && starts_vector, "a buffer's window is out of range, or starts within a vector")?;
    let is_aligned = address.is_none_or(|address| address % VECTOR_BYTES == 0);
    require(
        is_aligned && buffer.span().end <= SHARED_BYTES,
        "a buffer's address is out of range, or not aligned",
    )
}

/// Whether the offsets of the elements are `0..elements`, each once.
fn is_permutation(layout: &Layout) -> bool {
    let field = |digit: &crate::layout::Digit| {
        if let Unit::Offset(stride) = digit.unit { (stride, digit.radix) } else { (0, 0) }
    };
    let mut fields: Vec<_> = layout.dims.iter().flat_map(|dim| dim.digits()).map(field).collect();
    fields.sort_unstable();
    let next = |below: u32, (stride, radix)| below.checked_mul(radix).filter(|_| stride == below);
    let swizzles = |swizzle: Swizzle| {
        [swizzle.radix, swizzle.from, swizzle.to].iter().all(|number| number.is_power_of_two())
            && swizzle.period() <= swizzle.from
            && layout.elements().is_multiple_of(swizzle.period())
    };
    layout.dims.iter().all(|dim| dim.capacity() == dim.length)
        && fields.into_iter().try_fold(1, next).is_some()
        && layout.swizzle.is_none_or(swizzles)
}

struct Lifetimes<'a> {
    kernel: &'a BlockKernel,
    live: Vec<BufferId>,
    begun: EntitySet<BufferId>,
}

impl Lifetimes<'_> {
    fn region(&mut self, region: &BlockRegion) -> Result<(), VerifyError> {
        let outer = self.live.len();
        for op in &region.ops {
            self.admit(&op.kind, outer)
                .map_err(|rule| VerifyError { location: op.location, rule })?;
            op.regions.iter().try_for_each(|region| self.region(region))?;
        }
        Ok(require(self.live.len() == outer, ENDS_ELSEWHERE)?)
    }

    /// The first `outer` live buffers belong to enclosing regions.
    fn admit(&mut self, kind: &BlockOpKind, outer: usize) -> Check {
        let (Some(id), buffers) = (kind.buffer(), &self.kernel.buffers) else { return Ok(()) };
        if let BlockOpKind::Alloc(_) = kind {
            require(self.begun.insert(id), "a buffer is allocated twice")?;
            let overlaps = self.live.iter().any(|&other| buffers[id].overlaps(&buffers[other]));
            self.live.push(id);
            return require(!overlaps, "buffers that live at once overlap");
        }
        let position = self.live.iter().position(|&live| live == id);
        let position = position.ok_or("a buffer is used outside its lifetime")?;
        if let BlockOpKind::Dealloc(_) = kind {
            require(position >= outer, ENDS_ELSEWHERE)?;
            self.live.remove(position);
        }
        Ok(())
    }
}

const ENDS_ELSEWHERE: &str = "a buffer's life does not end in the region where it began";
