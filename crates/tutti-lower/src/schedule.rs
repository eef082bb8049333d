//! Gives every axis a size, so that the largest tile over it has about `Config::block` elements.

use std::collections::HashSet;

use tutti_ir::{Config, Extent, Kernel};

pub fn run(kernel: &mut Kernel, config: &Config) {
    let shapes: HashSet<Vec<Extent>> =
        kernel.values().map(|value| kernel.ty(value).shape.clone()).collect();
    let mut over = vec![vec![]; kernel.axes.len()];
    for shape in &shapes {
        for extent in shape {
            if let Extent::Tile(axis) = extent {
                over[axis.index()].push(shape);
            }
        }
    }
    let mut open: Vec<usize> =
        (0..kernel.axes.len()).filter(|&axis| kernel.axes[axis].size.is_none()).collect();
    // Axes along which memory is dense choose first, up to the width, and the others take the rest.
    let dense = kernel.dense_axes();
    open.sort_by_key(|&axis| !dense[axis]);
    for axis in open {
        let beside = over[axis].iter().map(|shape| kernel.spread(shape)).max();
        let is_open = |extent: &Extent| match extent {
            Extent::Tile(other) => {
                other.index() != axis && kernel.axes[other.index()].size.is_none()
            }
            Extent::Fixed(_) => false,
        };
        let limit = config
            .width
            .filter(|_| over[axis].iter().copied().flatten().any(is_open))
            .unwrap_or(u32::MAX);
        let size = match beside.unwrap_or(1) {
            1 => config.block,
            beside => 1 << (u64::from(config.block) / beside).max(1).ilog2(),
        };
        kernel.axes[axis].size = Some(size.min(limit));
    }
}
