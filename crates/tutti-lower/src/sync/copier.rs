//! Copying operations, with new values and new axes.

use std::collections::HashMap;

use tutti_ir::{Axis, AxisId, EntityRef, Extent, Kernel, Op, OpKind, Region, Value};

#[derive(Default)]
pub struct Copier {
    values: HashMap<Value, Value>,
    axes: HashMap<AxisId, AxisId>,
}

impl Copier {
    pub fn uses(&self, values: &[Value]) -> Vec<Value> {
        values.iter().map(|value| *self.values.get(value).unwrap_or(value)).collect()
    }

    pub fn define(&mut self, kernel: &mut Kernel, values: &[Value]) -> Vec<Value> {
        for &value in values {
            let mut ty = kernel.ty(value).clone();
            for extent in &mut ty.shape {
                if let Extent::Tile(axis) = extent {
                    *axis = *self.axes.get(axis).unwrap_or(axis);
                }
            }
            self.values.insert(value, kernel.new_value(ty));
        }
        self.uses(values)
    }

    pub fn axes(&mut self, kernel: &mut Kernel, axes: &[AxisId]) -> Vec<AxisId> {
        axes.iter()
            .map(|&axis| {
                *self.axes.entry(axis).or_insert_with(|| new_axis(kernel, kernel.axes[axis]))
            })
            .collect()
    }

    pub fn op(&mut self, kernel: &mut Kernel, op: &Op) -> Op {
        let kind = match &op.kind {
            OpKind::Tiles(axes) => OpKind::Tiles(self.axes(kernel, axes)),
            OpKind::Length(axis) => OpKind::Length(*self.axes.get(axis).unwrap_or(axis)),
            kind => kind.clone(),
        };
        let region = |region: &Region| {
            let params = self.define(kernel, &region.params);
            let ops = region.ops.iter().map(|op| self.op(kernel, op)).collect();
            Region { params, ops, yields: self.uses(&region.yields) }
        };
        let regions = op.regions.iter().map(region).collect();
        Op {
            kind,
            operands: self.uses(&op.operands),
            results: self.define(kernel, &op.results),
            regions,
            location: op.location,
        }
    }
}

pub fn new_axis(kernel: &mut Kernel, axis: Axis) -> AxisId {
    kernel.axes.push(axis);
    AxisId::new(kernel.axes.len() - 1)
}
