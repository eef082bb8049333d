//! What a thread has computed so far.

use std::collections::HashMap;

use tutti_abi::{ArgumentLayout, DType, Size};
use tutti_ir::block::{BlockKernel, BlockOp};
use tutti_ir::layout::Layout;
use tutti_ir::thread::{Pure, Reg, Sign, Ty};
use tutti_ir::{AxisId, EntitySet, Extent, Index, SecondaryMap, Value};

use super::ramps::Ramps;
use crate::builder::Builder;
use crate::numerics::binary;
use crate::ranges::{Enclosed, enclosing_sizes};

/// The current tile along one axis.
#[derive(Clone, Copy)]
pub struct Current {
    /// As `I32`.
    pub length: Reg,
    pub is_whole: Reg,
}

pub struct Frame<'a> {
    pub kernel: &'a BlockKernel,
    pub arguments: ArgumentLayout,
    /// See [`enclosing_sizes`].
    enclosing: HashMap<Value, Enclosed>,
    pub definitions: SecondaryMap<Value, Option<&'a BlockOp>>,
    pub ramps: Ramps<'a>,
    /// See [`BlockKernel::varying`].
    pub varying: EntitySet<Value>,
    pub in_parallel_loop: bool,
    /// The indices of the parallel loop, within it.
    pub origin: Option<Vec<Value>>,
    /// The words of loads that were issued in the iteration before, by their results.
    pub fetched: HashMap<Value, Vec<Reg>>,
    /// The elements of each value that this thread holds.
    registers: SecondaryMap<Value, Vec<Reg>>,
    current: SecondaryMap<AxisId, Option<Current>>,
}

impl<'a> Frame<'a> {
    pub fn new(kernel: &'a BlockKernel, arguments: ArgumentLayout) -> Self {
        let (enclosing, (registers, current)) =
            (enclosing_sizes(&kernel.tiles), Default::default());
        let (definitions, ramps) = (kernel.tiles.definitions(), Ramps::of(kernel));
        Self {
            kernel,
            arguments,
            enclosing,
            definitions,
            ramps,
            varying: kernel.varying(),
            in_parallel_loop: false,
            origin: None,
            fetched: HashMap::new(),
            registers,
            current,
        }
    }

    pub fn layout(&self, value: Value) -> &'a Layout {
        &self.kernel.layouts[value]
    }

    /// The loop that keeps the load or the store `op` within this `axis` of its tensor, if one does.
    pub fn enclosure(&self, op: &BlockOp, axis: usize) -> Option<&Enclosed> {
        let (tiles, (Index::Range(dimension), start)) =
            (&self.kernel.tiles, op.indices().nth(axis)?)
        else {
            return None;
        };
        let (extent, length) = (
            tiles.moved_type(op).shape[dimension as usize],
            &tiles.tensor(op.place()?.tensor).shape[axis],
        );
        self.enclosing
            .get(&start)
            .filter(|own| extent == Extent::Tile(own.axis) && own.size == *length)
    }

    pub fn dtype(&self, value: Value) -> DType {
        self.kernel.tiles.ty(value).dtype
    }

    pub fn define(&mut self, value: Value, regs: Vec<Reg>) {
        self.registers[value] = regs;
    }

    /// It is empty until the value is defined.
    pub fn regs(&self, value: Value) -> &[Reg] {
        &self.registers[value]
    }

    pub fn scalar(&self, value: Value) -> Reg {
        self.registers[value][0]
    }

    pub fn enter_tile(&mut self, axis: AxisId, current: Current) {
        self.current[axis] = Some(current);
    }

    pub fn current(&self, code: &mut Builder, extent: Extent) -> Current {
        match extent {
            Extent::Tile(axis) => {
                self.current[axis].expect("verified IR names an axis only in its loop")
            }
            Extent::Fixed(length) => {
                Current { length: code.i32(length), is_whole: code.bool(true) }
            }
        }
    }

    pub fn scalar_argument(&self, code: &mut Builder, index: u32, dtype: DType) -> Reg {
        let word = code.argument(self.arguments.scalars + index);
        let bits = code.resize(word, Ty::int(Ty::of(dtype).bits()));
        code.bitcast(bits, Ty::of(dtype))
    }

    pub fn size(&self, code: &mut Builder, size: &Size) -> Reg {
        match size {
            Size::Const(value) => code.i64(*value as u64),
            Size::Scalar(index) => {
                let dtype = self.kernel.tiles.signature.scalars[*index as usize].dtype;
                let value = self.scalar_argument(code, *index, dtype);
                code.pure(Pure::Cast(Sign::of(dtype)), &[value], Ty::I64)
            }
            Size::Binary(op, a, b) => {
                let (a, b) = (self.size(code, a), self.size(code, b));
                binary(code, (*op).into(), DType::I64, a, b)
            }
        }
    }
}
