//! Makes a rank's blocks meet wherever one may touch, outside the parallel loops, an element that
//! another has just touched. There every block loads, and the first one stores.

use tutti_ir::{Dialect, Kernel, Op, OpKind, Scope, TensorId};

use crate::hazards::{Access, Rules, place_barriers};

pub fn run(kernel: &mut Kernel) {
    place_barriers(&mut kernel.body, &Tensors);
}

struct Tensors;

#[derive(Clone, Copy, PartialEq)]
enum Owners {
    FirstBlock,
    /// Any block, in a parallel loop. The user orders those loops among themselves.
    Loop,
}

impl Rules<OpKind> for Tensors {
    type Place = TensorId;
    type Owners = Owners;

    const SCOPE: Scope = Scope::Grid;

    fn accesses(&self, op: &Op) -> Vec<Access<TensorId, Owners>> {
        let access = |op: &Op, owners| {
            Some(Access { place: op.place()?.tensor, stores: op.is_store(), owners })
        };
        if self.is_opaque(op) {
            return op.walk().filter_map(|inner| access(inner, Some(Owners::Loop))).collect();
        }
        access(op, op.is_store().then_some(Owners::FirstBlock)).into_iter().collect()
    }

    fn may_overlap(&self, earlier: TensorId, later: TensorId) -> bool {
        earlier == later
    }

    fn is_opaque(&self, op: &Op) -> bool {
        !op.kind.axes().is_empty()
    }
}
