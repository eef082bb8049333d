//! How the producer warps fill a stage: by TMA where that can reach both tiles, and else [by themselves](copies).

mod copies;

use tutti_abi::asynchronous::{Async, WARPGROUP};
use tutti_abi::{Access, Size, Tensor};
use tutti_ir::block::{BlockKernel, BlockOp, BlockOpKind, HAS_STAGES};
use tutti_ir::staging::Factor;
use tutti_ir::thread::{Effect, Pure, Reg, Sign, Ty};
use tutti_ir::{Compare, Dialect, Extent, Feed, Index, OpKind, SecondaryMap, VECTOR_BYTES, Value};

use super::frame::Frame;
use super::positions::is_first_copy;
use super::ring::{Ring, Stage};
use crate::builder::Builder;
use crate::roles::PRODUCERS;

/// The most axes of a tensor map.
const MAX_AXES: usize = 5;
/// No tensor that has a map is this long, so a coordinate beyond it may stand for any other there.
const FARTHEST: u64 = 1 << 30;

/// One factor of a staged product.
struct Fetch {
    load: BlockOp,
    factor: Factor,
}

impl Fetch {
    fn both(
        kernel: &BlockKernel,
        definitions: &SecondaryMap<Value, Option<&BlockOp>>,
        product: &BlockOp,
    ) -> [Self; 2] {
        let factors = kernel.staging(product).expect(HAS_STAGES).factors;
        [0, 1].map(|which| Self {
            load: definitions[product.operands[which]]
                .and_then(BlockOp::as_load)
                .expect(HAS_STAGES),
            factor: factors[which],
        })
    }

    /// The tensor map whose box is one slab, if there can be one.
    fn map(&self, kernel: &BlockKernel) -> Option<Tensor> {
        let (place, Factor { shape, depth, .. }) = (self.load.place()?, self.factor);
        (kernel.settings.target.feed == Some(Feed::TensorMaps)
            && place.peer.is_none()
            && place.indices.len() <= MAX_AXES)
            .then_some(())?;
        let mut lengths: Vec<u32> = shape.batch.into_iter().chain([shape.pitch(), depth]).collect();
        lengths[self.load.dense_dimension()?] = self.factor.width();
        let length = |index: &Index| {
            if let Index::Range(dimension) = *index { lengths[dimension as usize] } else { 1 }
        };
        let shape = place.indices.iter().map(|index| Size::Const(length(index).into())).collect();
        Some(Tensor { access: Access::Map, shape, ..kernel.tiles.tensor(place.tensor).clone() })
    }

    /// The tensor's axis along the depth, and the tile's extent there.
    fn depth(&self, frame: &Frame) -> (usize, Extent) {
        let shape = &frame.kernel.tiles.moved_type(&self.load).shape;
        let last = shape.len() - 1;
        let axis = self.load.indices().position(|own| own.0 == Index::Range(last as u32));
        (axis.expect(HAS_STAGES), shape[last])
    }

    /// TMA starts only at a whole vector, and knows nothing of where a loop ends. These tell whether every tile is sure to
    /// start so, and to be short only where the tensor ends.
    fn is_sure(&self, frame: &Frame) -> [bool; 2] {
        let regular = |axis| frame.enclosure(&self.load, axis).filter(|own| own.is_regular);
        let (dense, (_, start)) = self.load.indices().enumerate().last().expect(HAS_STAGES);
        let step = match frame.definitions[start].and_then(|op| op.kind.as_tile()) {
            Some(&OpKind::Const(value)) => Some(value),
            _ => regular(dense).map(|own| frame.kernel.tiles.length(Extent::Tile(own.axis)).into()),
        };
        let (axis, extent) = self.depth(frame);
        [
            step.is_some_and(|own| own.is_multiple_of(self.vector())),
            matches!(extent, Extent::Fixed(_)) || regular(axis).is_some(),
        ]
    }

    fn vector(&self) -> u64 {
        (VECTOR_BYTES / self.factor.dtype.bytes()).into()
    }

    /// Whether TMA gives this tile what it needs, if there is a map.
    fn suits(&self, code: &mut Builder, frame: &Frame) -> Reg {
        let (indices, (axis, extent)) =
            (self.load.indices().collect::<Vec<_>>(), self.depth(frame));
        let lengths = &frame.kernel.tiles.tensor(self.load.place().expect(HAS_STAGES).tensor).shape;
        let (depth, length) = (frame.current(code, extent), frame.size(code, &lengths[axis]));
        let covered = code.resize(depth.length, Ty::I64);
        let last_start = code.sub(length, covered);
        let reaches_end = code.is(frame.scalar(indices[axis].1), Compare::Ge, last_start);
        let skew =
            code.with(Pure::And, frame.scalar(indices[indices.len() - 1].1), self.vector() - 1);
        let found = [code.test(skew, Compare::Eq, 0), code.or(depth.is_whole, reaches_end)];
        let sure = self.is_sure(frame).map(|own| code.bool(own));
        let [starts, ends] = [0, 1].map(|which| code.or(sure[which], found[which]));
        code.and(starts, ends)
    }

    fn copy_boxes(&self, code: &mut Builder, frame: &Frame, map: u32, stage: Stage) {
        let coordinate = |(axis, (_, start)): (usize, (Index, Value))| {
            let mut start = frame.scalar(start);
            if frame.enclosure(&self.load, axis).is_none() {
                start = code.with(Pure::Max(Sign::Signed), start, FARTHEST.wrapping_neg());
                start = code.with(Pure::Min(Sign::Signed), start, FARTHEST);
            }
            code.resize(start, Ty::I32)
        };
        let mut coordinates: Vec<Reg> = self.load.indices().enumerate().map(coordinate).collect();
        coordinates.reverse();
        for slab in 0..self.factor.copied()[0] {
            let destination = code.with(
                Pure::Add,
                stage.data,
                (self.factor.offset + slab * self.factor.slab_bytes()).into(),
            );
            let along = code.with(Pure::Add, coordinates[0], (slab * self.factor.width()).into());
            code.start(
                Async::CopyBox,
                &[map],
                &[&[destination, stage.full, along], &coordinates[1..]].concat(),
            );
        }
    }
}

/// Those that a launch must pass, each once.
pub fn tensor_maps(kernel: &BlockKernel) -> Vec<Tensor> {
    let (definitions, mut maps) = (kernel.tiles.definitions(), vec![]);
    for product in kernel.tiles.body.walk().filter(|op| op.kind == BlockOpKind::StagedDot) {
        let both = Fetch::both(kernel, &definitions, product)
            .iter()
            .map(|own| own.map(kernel))
            .collect::<Option<Vec<_>>>();
        both.into_iter()
            .flatten()
            .for_each(|map| maps.extend((!maps.contains(&map)).then_some(map)));
    }
    maps
}

/// Whether the launch has each of the tensor maps at these `words`.
pub fn exist(code: &mut Builder, words: &[u32]) -> Reg {
    words.iter().fold(code.bool(true), |all, &word| {
        let flag = code.argument(word - 1);
        let exists = code.test(flag, Compare::Ne, 0);
        code.and(all, exists)
    })
}

/// Whether TMA can fill every stage of the kernel, in a launch that has all its tensor maps.
pub fn always_suits(frame: &Frame) -> bool {
    let products = frame.kernel.tiles.body.walk().filter(|op| op.kind == BlockOpKind::StagedDot);
    products
        .flat_map(|product| Fetch::both(frame.kernel, &frame.definitions, product))
        .all(|fetch| fetch.map(frame.kernel).is_some() && fetch.is_sure(frame) == [true; 2])
}

/// How one copy of the producers' code fills the stages.
#[derive(Clone, Copy, PartialEq)]
pub enum Filling {
    /// One thread starts TMA's copies, and the others have ended. Its loop is short enough to stay ahead of the tensor cores.
    ByMaps,
    /// All threads copy.
    ByThreads,
    /// Whichever of the two suits each stage.
    Either,
}

/// Fills the next stage for `product`.
pub fn fill(code: &mut Builder, frame: &Frame, ring: Ring, filling: Filling, product: &BlockOp) {
    let fetches = Fetch::both(frame.kernel, &frame.definitions, product);
    if code.target.feed == Some(Feed::Copies) {
        return fill_ahead(code, frame, ring, &fetches);
    }
    let maps = tensor_maps(frame.kernel);
    let word = |fetch: &Fetch| {
        let map = fetch.map(frame.kernel).filter(|_| filling != Filling::ByThreads)?;
        Some(frame.arguments.maps[maps.iter().position(|own| *own == map)?])
    };
    let Some(words) = fetches.iter().map(word).collect::<Option<Vec<u32>>>() else {
        return fill_together(code, frame, ring, &fetches);
    };
    let start_copies = |code: &mut Builder| {
        let copied = fetches.iter().map(|own| own.factor.copied_bytes()).sum();
        let (stage, bytes) = (ring.next(code), code.i32(copied));
        code.start(Async::ArriveExpecting, &[], &[stage.full, bytes]);
        fetches.iter().zip(&words).for_each(|(own, &map)| own.copy_boxes(code, frame, map, stage));
    };
    if filling == Filling::ByMaps {
        ring.await_room_or_end(code);
        start_copies(code);
        return ring.advance(code);
    }
    let both = fetches.iter().fold(exist(code, &words), |all, fetch| {
        let suits = fetch.suits(code, frame);
        code.and(all, suits)
    });
    let is_first = is_first_copy(code, WARPGROUP - 1);
    code.either(both, |code, both| {
        if !both {
            return fill_together(code, frame, ring, &fetches);
        }
        code.when(is_first, |code| {
            ring.await_room(code);
            ring.unless_stopped(code, start_copies);
        });
        ring.unless_stopped(code, |code| ring.advance(code));
    });
}

/// With `cp.async`, for consumers that use ordinary loads. Each thread arrives by itself, and none waits for its copies.
fn fill_ahead(code: &mut Builder, frame: &Frame, ring: Ring, fetches: &[Fetch; 2]) {
    ring.await_room(code);
    ring.unless_stopped(code, |code| {
        let stage = ring.next(code);
        let [a, b] = fetches.each_ref().map(|own| copies::copy(code, frame, own, stage.data));
        let has_stored = code.or(a, b);
        code.either(has_stored, |code, has_stored| {
            if has_stored {
                code.start(Async::AwaitCopies, &[], &[]);
            }
            code.start(
                if has_stored { Async::Arrive } else { Async::ArriveAfterCopies },
                &[],
                &[stage.full],
            );
        });
        ring.advance(code);
    });
}

/// In place of TMA. The first thread still waits and arrives alone, and the others meet it before and after they copy.
fn fill_together(code: &mut Builder, frame: &Frame, ring: Ring, fetches: &[Fetch; 2]) {
    let (is_first, no) = (is_first_copy(code, WARPGROUP - 1), code.bool(false));
    code.when(is_first, |code| ring.await_room(code));
    let stopped = code.get(ring.stopped);
    let stopped = code.meet(PRODUCERS, WARPGROUP, stopped);
    code.set(ring.stopped, stopped);
    ring.unless_stopped(code, |code| {
        let stage = ring.next(code);
        for fetch in fetches {
            copies::copy(code, frame, fetch, stage.data);
        }
        code.start(Async::AwaitCopies, &[], &[]);
        code.start(Async::FenceProxy, &[0], &[]);
        code.meet(PRODUCERS, WARPGROUP, no);
        code.when(is_first, |code| code.start(Async::Arrive, &[], &[stage.full]));
        ring.advance(code);
    });
}

/// The producers wait for the copies that are on their way. Those that stand in for TMA have done so already.
pub fn finish(code: &mut Builder, ring: Ring, filling: Filling) {
    match filling {
        Filling::ByMaps => ring.await_boxes(code),
        Filling::Either => {
            let is_first = is_first_copy(code, WARPGROUP - 1);
            code.when(is_first, |code| ring.await_boxes(code));
        }
        Filling::ByThreads if code.target.feed == Some(Feed::Copies) => {
            code.start(Async::AwaitCopies, &[], &[])
        }
        Filling::ByThreads => {}
    }
}

/// Both roles meet, and what the consumers have seen is then there for TMA too. Only producers have a `filling`.
pub fn gate(code: &mut Builder, filling: Option<Filling>) {
    code.effect(Effect::BlockBarrier, &[]);
    if filling.is_some_and(|own| own != Filling::ByThreads) {
        code.start(Async::FenceProxy, &[1], &[]);
    }
}
