//! Gives a product and its exchange a parallel loop each, so that they can have different tiles, and run on different blocks.
//!
//! One tile of the source is [outlined](outline): an earlier loop computes it into local scratch, and the source's loop
//! loads it from there. Where they run on different blocks, [addressed counters](counters) tell which rows have arrived.
//! Where every block runs one and then the other, a barrier between them costs less than a post or a wait for each tile.
//!
//! - A factor that comes from a collective is outlined, so that it crosses the link once and not for every tile that uses it.
//! - A product is outlined if it has more columns than a tile can, or has a rank axis and is exchanged, or is exchanged
//!   while some blocks are set aside for that.

mod columns;
mod counters;
mod independence;
mod outline;
mod twins;

use tutti_ir::{
    AxisId, Blocks, Config, Dialect, Extent, Kernel, Op, OpKind, Protocol, Scope, Shapes, Value,
    Verified,
};

use self::counters::MOST_SITES;
use self::outline::{Outlined, outline};
use super::schedule::{LONGEST_SIDE, product_rows};

/// The vectors that a thread holds of an exchanged tile, over all ranks' parts. A few blocks must keep a link busy, so
/// they take one rank's part as long as that, or half as long if it is summed in registers.
const EXCHANGED_VECTORS: u32 = 16;
/// An exchanged tile has this fraction of a product's rows.
const ROWS_IN_A_PRODUCT: u32 = 8;
/// It has at most the elements of so many tiles of the product, since it waits for all of those.
const MOST_PRODUCTS: u32 = 8;
/// The same for a tile of whole rows. Small tiles of the product mean few rows, which should each have a block.
const MOST_PRODUCTS_IN_ROWS: u32 = 2;

pub fn run(kernel: &mut Kernel, config: &Config) {
    if kernel.has_flags_in_loops() {
        return;
    }
    let is_loop = |op: &&Op| !op.kind.axes().is_empty();
    let (mut position, mut site) = (0, 0);
    while let Some(op) = kernel.body.ops.get(position).filter(|_| site < MOST_SITES) {
        let steps =
            [product as Step, factor].into_iter().filter(|_| is_loop(&op) && multiplies(op));
        match steps.into_iter().find_map(|step| step(kernel, position, config, site)) {
            Some(changed) => (*kernel, site) = (changed, site + 1),
            None => position += 1,
        }
    }
}

/// The kernel with something outlined from its loop at a position, under the counters of a site.
type Step = fn(&Kernel, usize, &Config, u32) -> Option<Kernel>;

fn multiplies(op: &Op) -> bool {
    op.walk().any(|op| op.kind == OpKind::Dot)
}

/// Outlines the loop's last product, with the elementwise work that makes it narrowest.
fn product(kernel: &Kernel, position: usize, config: &Config, site: u32) -> Option<Kernel> {
    let body = &kernel.body.ops[position].regions[0];
    let product = *body.ops.iter().rfind(|op| multiplies(op))?.results.last()?;
    let sole_use = |value: &Value| {
        let mut users = body.walk().filter(|op| op.operands.contains(value));
        let user = users.next().filter(|op| {
            op.kind.is_elementwise() && body.ops.contains(op) && users.next().is_none()
        })?;
        Some(user.results[0])
    };
    let chain: Vec<Value> = std::iter::successors(Some(product), sole_use).collect();
    let narrowest = chain.into_iter().rev().min_by_key(|&value| kernel.ty(value).dtype.bytes())?;
    let shape = &kernel.ty(product).shape;
    let is_wide = matches!(shape.last()?, &Extent::Fixed(length) if length > LONGEST_SIDE);
    let is_wanted = shape.len() > 2 || config.share().is_some();
    (is_wide || is_wanted && kernel.body.ops[position].communicates()).then_some(())?;
    [narrowest, product].into_iter().find_map(|value| {
        let mut own = outline(kernel, position, value, "product", is_wide)?;
        let rest = &own.kernel.body.ops[own.reader];
        let covers = rest.kind.axes().iter().all(|&axis| shape.contains(&Extent::Tile(axis)));
        (covers
            && !multiplies(rest)
            && (is_wide || rest.communicates())
            && matches!(own.axes().len(), 1 | 2))
        .then_some(())?;
        let (axes, stored) = (own.axes().to_vec(), own.stored);
        if let Some(&columns) = axes.get(1) {
            own.kernel.axes[columns]
                .size
                .get_or_insert(config.width.unwrap_or(config.tile_size.isqrt()).min(LONGEST_SIDE));
        }
        let lengths = own.kernel.lengths(stored);
        let batch = if lengths.len() > 2 { lengths[0] } else { 1 };
        own.kernel.axes[axes[0]].size.get_or_insert(product_rows(
            config,
            config.tile_size / lengths[lengths.len() - 1],
            batch,
        ));
        let each = own.kernel.lengths(stored).iter().product::<u32>() / batch;
        size_exchange(&mut own.kernel, own.reader, own.row_axis, each, config);
        finish(own, config, site)
    })
}

/// Outlines a collective whose result goes into a product.
fn factor(kernel: &Kernel, position: usize, config: &Config, site: u32) -> Option<Kernel> {
    let (definitions, whole) = (kernel.definitions(), &kernel.body.ops[position]);
    let mut pending: Vec<Value> = whole
        .walk()
        .filter(|op| op.kind == OpKind::Dot)
        .flat_map(|op| op.operands[..2].to_vec())
        .collect();
    let mut seen = std::collections::HashSet::new();
    while let Some(value) = pending.pop() {
        let Some(op) = definitions[value].filter(|_| seen.insert(value)) else { continue };
        if op.is_pure() && op.kind != OpKind::Dot {
            pending.extend(&op.operands);
        } else if matches!(op.kind, OpKind::Collective(..))
            && kernel.ty(value).shape.len() > 1
            && let Some(own) = outline(kernel, position, value, "factor", false)
            && !multiplies(&own.kernel.body.ops[own.writer()])
        {
            let mut own = twins::absorb(own);
            let (writer, rows) = (own.writer(), own.axes()[0]);
            size_exchange(&mut own.kernel, writer, rows, config.tile_size, config);
            return finish(own, config, site);
        }
    }
    None
}

/// Gives sizes to the axes of the loop at `position`, which moves tiles and multiplies none. A tile of the `product`
/// has so many elements for one rank.
fn size_exchange(
    kernel: &mut Kernel,
    position: usize,
    rows: AxisId,
    product: u32,
    config: &Config,
) {
    let (shapes, mut axes) = (Shapes::of(kernel), kernel.body.ops[position].kind.axes().to_vec());
    let parts = match config.share() {
        Some(_) if config.reduces_in_memory() => 1,
        Some(_) if config.by_rank == Some(true) && config.protocol == Some(Protocol::Staged) => 1,
        Some(_) if config.by_rank != Some(false) => 2,
        _ => kernel.world.max(2),
    };
    let elements = config.threads * shapes.vector_width(kernel) * (EXCHANGED_VECTORS / parts);
    let (most_products, most_rows) = if axes.len() > 1 {
        (MOST_PRODUCTS, config.tile_size / config.width.unwrap_or(1) / ROWS_IN_A_PRODUCT)
    } else {
        (MOST_PRODUCTS_IN_ROWS, u32::MAX)
    };
    let elements = elements.min(product.saturating_mul(most_products));
    axes.sort_by_key(|&axis| axis != rows);
    for axis in axes {
        let over =
            kernel.values().filter(|&value| kernel.ty(value).shape.contains(&Extent::Tile(axis)));
        let room =
            u64::from(elements) / over.map(|value| shapes.spread(kernel, value)).max().unwrap_or(1);
        let size = if axis == rows { room.min(most_rows.into()) } else { room };
        kernel.axes[axis].size.get_or_insert(1 << size.max(1).ilog2());
    }
}

/// Orders the two loops, and says which blocks run each.
fn finish(mut own: Outlined, config: &Config, site: u32) -> Option<Kernel> {
    for position in [own.writer(), own.reader] {
        let op = &own.kernel.body.ops[position];
        let blocks = if multiplies(op) { Blocks::Others } else { Blocks::First };
        own.kernel.axes[op.kind.axes()[0]].blocks = config.share().map_or(Blocks::All, blocks);
    }
    let kernel = if config.share().is_some() {
        counters::insert(own, site)
    } else {
        let (kind, location) =
            (OpKind::LocalBarrier(Scope::Grid), own.kernel.body.ops[own.reader].location);
        own.kernel.body.ops.insert(own.reader, Op::new(kind, vec![], vec![], location));
        own.kernel
    };
    Verified::new(kernel).ok().map(Verified::into_inner)
}
