//! The pure operation that each value comes from, and what that proves of the value.

use std::collections::HashMap;

use tutti_abi::{DType, Size};
use tutti_ir::{OpKind, Value};

use crate::budget::Budget;

/// How many operations deep a size is looked for.
const MAX_SIZE_DEPTH: u32 = 8;

struct Origin {
    kind: OpKind,
    operands: Vec<Value>,
    dtype: DType,
}

/// Each question looks for a few kinds of operation, and proves nothing of any other.
pub struct Origins<'a> {
    budget: &'a Budget<'a>,
    origins: HashMap<Value, Origin>,
}

impl<'a> Origins<'a> {
    pub(super) fn new(budget: &'a Budget<'a>) -> Self {
        Self { budget, origins: HashMap::new() }
    }

    pub(super) fn record(
        &mut self,
        value: Value,
        kind: OpKind,
        operands: Vec<Value>,
        dtype: DType,
    ) {
        self.origins.insert(value, Origin { kind, operands, dtype });
    }

    /// The kind and the operands of the operation that gives `value`, if that is pure.
    pub fn of(&self, value: Value) -> Option<(&OpKind, &[Value])> {
        self.origins.get(&value).map(|origin| (&origin.kind, &origin.operands[..]))
    }

    /// The integer that `value` always is, if it is a constant.
    pub fn integer(&self, value: Value) -> Option<i128> {
        let origin = self.origins.get(&value)?;
        let OpKind::Const(bits) = origin.kind else { return None };
        Some(origin.dtype.integer(bits))
    }

    /// `value` as an expression that the runtime can evaluate, if it is one.
    pub fn size(&self, value: Value) -> Option<Size> {
        self.size_within(value, MAX_SIZE_DEPTH)
    }

    fn size_within(&self, value: Value, depth: u32) -> Option<Size> {
        self.budget.spend(2);
        let Origin { kind, operands, dtype } =
            self.origins.get(&value).filter(|origin| origin.dtype.is_integer())?;
        let operand = |index: usize| self.size_within(operands[index], depth.checked_sub(1)?);
        if let OpKind::Scalar(index) = kind {
            Some(Size::Scalar(*index))
        } else if let OpKind::Binary(op) = kind {
            Some(Size::binary(op.size_op()?, operand(0)?, operand(1)?))
        } else if (kind, *dtype) == (&OpKind::Convert, DType::I64) {
            operand(0)
        } else {
            self.integer(value)?.try_into().ok().map(Size::Const)
        }
    }
}
