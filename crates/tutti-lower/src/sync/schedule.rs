//! Gives every axis a size, so that the largest tile over it has about `Config::tile_size` elements.

use std::collections::HashMap;

use tutti_ir::{
    AxisId, Config, Dialect, Extent, Kernel, MINOR, MinorLoops, OpKind, SecondaryMap, Shapes, Value,
};

/// Along either axis of a product. A factor with more rows would not fit the registers.
pub const LONGEST_SIDE: u32 = 256;

/// The rows for each of a `batch`, of a product that has `room` for so many. One that is staged needs two.
pub fn product_rows(config: &Config, room: u32, batch: u32) -> u32 {
    let least = if config.stages > Some(0) && batch == 1 { 2 } else { 1 };
    1 << (room.min(LONGEST_SIDE) / batch).max(least).ilog2()
}

pub fn run(kernel: &mut Kernel, config: &Config) {
    let (shapes, mut over) = (Shapes::of(kernel), SecondaryMap::<AxisId, Vec<Value>>::new());
    for value in kernel.values() {
        for extent in &kernel.ty(value).shape {
            if let Extent::Tile(axis) = *extent {
                over[axis].push(value);
            }
        }
    }
    // A product's factors have no say in the size of its result.
    let contracted = Shapes::contracted_axes(kernel);
    contracted.iter().for_each(|&axis| kernel.axes[axis].size = Some(1));
    let products = kernel.body.walk().filter(|op| op.kind == OpKind::Dot);
    // Each side of a product, with the rows that a rank axis puts beside each of its own.
    let mut sides = HashMap::new();
    for product in products.map(|op| op.results[0]) {
        let shape = &kernel.ty(product).shape;
        sides.extend(shape.iter().map(|&extent| (extent, 1)));
        sides.extend(
            (shape.len() > 2 && shapes.is_rank_axis((product, 0)))
                .then(|| (shape[1], kernel.world)),
        );
    }
    let mut open: Vec<AxisId> =
        kernel.axes.keys().filter(|&axis| kernel.axes[axis].size.is_none()).collect();
    // Axes along which memory is dense choose first, up to the width, and the others take the rest.
    let dense = shapes.dense_axes(kernel);
    open.sort_by_key(|&axis| !dense[axis]);
    // A minor loop's tile of each rank would otherwise take the registers that long tiles of the main loop need.
    let (minor, are_paired) = (MinorLoops::of(kernel), kernel.has_flags_in_loops());
    for axis in open {
        let is_shortened = config.by_rank == Some(true)
            && minor.have_axis(axis)
            && !are_paired
            && over[axis].iter().any(|&value| shapes.is_rank_axis((value, 0)));
        let elements =
            if is_shortened { config.tile_size.div_ceil(MINOR) } else { config.tile_size };
        let beside = over[axis].iter().map(|&value| shapes.spread(kernel, value)).max();
        let is_open = |extent: &Extent| match *extent {
            Extent::Tile(other) => other != axis && kernel.axes[other].size.is_none(),
            Extent::Fixed(_) => false,
        };
        let has_open = |&value: &Value| kernel.ty(value).shape.iter().any(is_open);
        let limit = config.width.filter(|_| over[axis].iter().any(has_open)).unwrap_or(u32::MAX);
        let size = match beside.unwrap_or(1) {
            1 => elements,
            beside => 1 << (u64::from(elements) / beside).max(1).ilog2(),
        };
        let size = size.min(limit);
        kernel.axes[axis].size = Some(
            sides.get(&Extent::Tile(axis)).map_or(size, |&batch| product_rows(config, size, batch)),
        );
    }
    contracted.iter().for_each(|&axis| kernel.axes[axis].size = config.depth);
    // Later passes add barriers of their own, which pair up only the tiles of one loop.
    if are_paired {
        let loops = kernel.body.walk().filter(|op| op.walk().any(|own| own.kind == OpKind::Dot));
        loops.flat_map(|op| op.kind.axes()).for_each(|&axis| kernel.axes[axis].row_major = true);
    }
}
