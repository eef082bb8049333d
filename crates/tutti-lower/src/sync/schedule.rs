//! Gives every axis a size, so that the largest tile over it has about `Config::tile_size` elements.

use tutti_ir::{AxisId, Config, Extent, Kernel, SecondaryMap, Shapes, Value};

pub fn run(kernel: &mut Kernel, config: &Config) {
    let (shapes, mut over) = (Shapes::of(kernel), SecondaryMap::<AxisId, Vec<Value>>::new());
    for value in kernel.values() {
        for extent in &kernel.ty(value).shape {
            if let Extent::Tile(axis) = *extent {
                over[axis].push(value);
            }
        }
    }
    let mut open: Vec<AxisId> =
        kernel.axes.keys().filter(|&axis| kernel.axes[axis].size.is_none()).collect();
    // Axes along which memory is dense choose first, up to the width, and the others take the rest.
    let dense = shapes.dense_axes(kernel);
    open.sort_by_key(|&axis| !dense[axis]);
    for axis in open {
        let beside = over[axis].iter().map(|&value| shapes.spread(kernel, value)).max();
        let is_open = |extent: &Extent| match *extent {
            Extent::Tile(other) => other != axis && kernel.axes[other].size.is_none(),
            Extent::Fixed(_) => false,
        };
        let has_open = |&value: &Value| kernel.ty(value).shape.iter().any(is_open);
        let limit = config.width.filter(|_| over[axis].iter().any(has_open)).unwrap_or(u32::MAX);
        let size = match beside.unwrap_or(1) {
            1 => config.tile_size,
            beside => 1 << (u64::from(config.tile_size) / beside).max(1).ilog2(),
        };
        kernel.axes[axis].size = Some(size.min(limit));
    }
}
