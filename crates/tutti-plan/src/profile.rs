//! What a variant moves, computes and waits for, as the compiler counts it for the cost model.

use tutti_abi::{Share, Signature, Size};

use crate::splitting::Splitting;

/// What one block does in one pass over a region, with its tiles whole.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Profile {
    /// To and from this rank's tensors. Tiles at the edges move less.
    pub tensor_bytes: f64,
    /// How much of that it stores.
    pub tensor_stores: f64,
    /// To and from other ranks' tensors, and how much of that it stores.
    pub remote_bytes: f64,
    pub remote_stores: f64,
    /// From tensors that every tile loads alike.
    pub constant_bytes: f64,
    /// To and from exchange buffers, on any rank. Masked lanes travel too.
    pub message_bytes: f64,
    /// How much of that it stores, how much it polls for, and how much goes over links.
    pub message_stores: f64,
    pub polled_bytes: f64,
    pub link_bytes: f64,
    /// How much of what goes over links is pushed.
    pub link_stores: f64,
    /// How much of the exchange buffers the block goes through as it repeats the region.
    pub footprint_bytes: f64,
    /// For a whole kernel, how much of them a block has. A rank that owns few tiles leaves much of that unused.
    pub buffer_bytes: f64,
    /// The registers that a thread's loads from tensors fill, and those that its messages do.
    pub loaded_words: f64,
    pub received_words: f64,
    /// For staged products: the multiply-adds of 16-bit floats that take as long, and what passes through the stages.
    pub multiply_adds: f64,
    pub staged_bytes: f64,
    /// The part of a trip to memory that the copies in flight leave to wait for.
    pub staged_trips: f64,
    /// Of each thread.
    pub instructions: f64,
    /// Trips to memory that each need the one before.
    pub trips: f64,
    /// One-way trips between ranks, one after another.
    pub crossings: f64,
    /// Barriers of the block, and rounds of shuffles.
    pub barriers: f64,
    pub shuffles: f64,
    pub grid_barriers: f64,
    /// Those that one warp makes for the block.
    pub fences: f64,
    /// Those that every thread makes, but not in a launch's first pass.
    pub thread_fences: f64,
    pub loops: Vec<Loop>,
}

/// A tile loop.
#[derive(Clone, Debug, PartialEq)]
pub struct Loop {
    /// For each axis, the length of its range where that is known, and of a tile.
    pub axes: Vec<(Option<Size>, u32)>,
    pub body: Profile,
    /// If blocks that have no tile can share it.
    pub splitting: Option<Splitting>,
    /// Whether it is an innermost one that only reads, so that each iteration can issue the next one's loads.
    pub only_reads: bool,
    /// If some blocks are set aside: their share, and whether it is they that run the loop, or else the others.
    pub share: Option<(Share, bool)>,
    /// The tensors that its staged products read, by their positions in the signature.
    pub factors: Vec<usize>,
    /// For each axis, the part of its stages that holds factors which have that axis.
    pub staged_along: Vec<f64>,
}

/// A loop loads ahead if so many tiles fit a batch's registers: the next one, and the present one widened.
pub const TILES_IN_A_BATCH: u32 = 3;

/// The tiles along these `axes` of a loop in a call, and the part of their elements that exist.
pub(crate) fn extent(
    axes: &[(Option<Size>, u32)],
    signature: &Signature,
    words: &[u64],
) -> (f64, f64) {
    axes.iter().fold((1.0, 1.0), |(count, fill), (length, size)| {
        let length = length.as_ref().and_then(|length| signature.evaluate(length, words));
        let (length, size) = (length.unwrap_or((*size).into()).max(1) as f64, f64::from(*size));
        let tiles = (length / size).ceil();
        (count * tiles, fill * length / (tiles * size))
    })
}

impl Loop {
    /// The [`extent`] of all its axes.
    pub fn extent(&self, signature: &Signature, words: &[u64]) -> (f64, f64) {
        extent(&self.axes, signature, words)
    }

    /// The part of the blocks that are set aside for it, or one if none are.
    pub fn part_of_grid(&self) -> f64 {
        let own = self.share.filter(|own| own.1);
        own.map_or(1.0, |(share, _)| f64::from(share.0) / f64::from(Share::WHOLE))
    }

    /// The part of its stages that lies beyond the factors' ends.
    pub fn staged_padding(&self, signature: &Signature, words: &[u64]) -> f64 {
        let absent = self.axes.chunks(1).map(|axis| 1.0 - extent(axis, signature, words).1);
        absent.zip(&self.staged_along).map(|(absent, part)| absent * part).sum()
    }
}

impl Profile {
    /// A thread's instructions, with each loop's counted once.
    pub fn length(&self) -> f64 {
        self.instructions + self.loops.iter().map(|own| own.body.length()).sum::<f64>()
    }

    /// The scalars that the lengths of its loops depend on, outermost first, and of those a product's first.
    pub fn scalars(&self) -> Vec<usize> {
        let (products, others): (Vec<_>, Vec<_>) =
            self.loops.iter().partition(|own| !own.factors.is_empty());
        let own = products
            .into_iter()
            .chain(others)
            .flat_map(|own| &own.axes)
            .filter_map(|(length, _)| length.as_ref());
        own.flat_map(Size::scalars)
            .chain(self.loops.iter().flat_map(|own| own.body.scalars()))
            .collect()
    }
}
