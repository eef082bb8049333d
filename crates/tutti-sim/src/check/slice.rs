//! The part of a kernel that bears on races and deadlocks: its steps, the accesses that can conflict,
//! and what those depend on.

use tutti_abi::Access;
use tutti_ir::{
    Binary, EntityRef, Extent, Index, Kernel, Location, Op, OpKind, Region, TensorId, Value,
};

pub struct Slice {
    /// With no other operations. Values that nothing here needs are never defined.
    pub kernel: Kernel,
    needed: Vec<bool>,
    /// For each value, whether it always depends on data.
    is_data: Vec<bool>,
    watched: Vec<bool>,
}

impl Slice {
    /// Accesses to `aliased` tensors count, whatever they are.
    pub fn new(kernel: &Kernel, aliased: &[TensorId]) -> Self {
        let mut watched = may_conflict(kernel);
        aliased.iter().for_each(|tensor| watched[tensor.index()] = true);
        let (needed, is_data) = (vec![false; kernel.types.len()], data_values(kernel));
        let mut slice = Self { kernel: kernel.clone(), needed, is_data, watched };
        let mut before = vec![];
        while before != slice.needed {
            before.clone_from(&slice.needed);
            slice.mark(&kernel.body);
        }
        let mut body = std::mem::take(&mut slice.kernel.body);
        body.for_each_region(&mut |region| {
            region.ops.retain(|op| {
                slice.matters(op) || op.regions.iter().any(|region| !region.ops.is_empty())
            })
        });
        slice.kernel.body = body;
        slice
    }

    pub fn needs(&self, value: Value) -> bool {
        self.needed[value.index()]
    }

    pub fn is_data(&self, value: Value) -> bool {
        self.is_data[value.index()]
    }

    /// Whether `op` is an access that can conflict with another.
    pub fn watches(&self, op: &Op) -> bool {
        op.place().is_some_and(|place| self.watched[place.tensor.index()])
    }

    /// Whether `op` itself is such an access, or a step with other ranks.
    pub fn acts(&self, op: &Op) -> bool {
        self.watches(op) || (op.regions.is_empty() && op.communicates())
    }

    /// How many ranks must be followed: one, if all do the same and never meet.
    pub fn distinct_ranks(&self) -> u32 {
        let involves_others = |op: &Op| {
            matches!(op.kind, OpKind::Rank | OpKind::CheckRank)
                || op.peer().is_some()
                || (op.regions.is_empty() && op.communicates())
        };
        if self.kernel.body.walk().any(involves_others) { self.kernel.world } else { 1 }
    }

    /// Where to report what concerns the whole kernel.
    pub fn start(&self) -> Location {
        let first = self.kernel.body.ops.iter().find(|op| !op.is_pure());
        first.map(|op| op.location).unwrap_or_default()
    }

    /// Whether `op` counts, apart from what it holds.
    fn matters(&self, op: &Op) -> bool {
        let acts = match op.kind {
            OpKind::Load(_) | OpKind::Store(_) => self.watches(op),
            OpKind::Assert(_) => !self.is_data(op.operands[0]),
            _ => op.regions.is_empty() && op.has_effect(),
        };
        acts || op.results.iter().any(|&result| self.needs(result))
    }

    /// Marks what the operations of `region` need, and returns whether any of them counts.
    fn mark(&mut self, region: &Region) -> bool {
        let mut any = false;
        for op in region.ops.iter().rev() {
            let holds = op.regions.iter().fold(false, |holds, region| self.mark(region) | holds);
            let carried = op
                .regions
                .iter()
                .flat_map(|region| region.params.iter().rev().take(op.results.len()));
            let used = op.results.iter().chain(carried).any(|&value| self.needs(value));
            if !(holds || used || self.matters(op)) {
                continue;
            }
            any = true;
            let operands = match op.kind {
                OpKind::Load(_) | OpKind::Store(_) if self.watches(op) => {
                    &op.operands[usize::from(op.is_store())..]
                }
                OpKind::Send(mail) | OpKind::Receive(mail, _) | OpKind::ReduceShard(mail, _) => {
                    &op.operands[..mail.header()]
                }
                OpKind::For | OpKind::Tiles(_) if !used => &op.operands[..op.loop_header().0],
                _ if op.results.first().is_some_and(|&result| self.is_data(result)) => &[],
                _ => &op.operands[..],
            };
            let handed_on =
                op.regions.iter().flat_map(|region| region.yields.iter().chain(&op.results));
            operands
                .iter()
                .chain(handed_on.filter(|_| used))
                .for_each(|value| self.needed[value.index()] = true);
        }
        any
    }
}

fn data_values(kernel: &Kernel) -> Vec<bool> {
    let mut is_data = vec![false; kernel.types.len()];
    for op in kernel.body.walk() {
        let from_data = match op.kind {
            OpKind::Load(_) | OpKind::Collective(..) | OpKind::Receive(..) => true,
            // These may leave their data aside.
            OpKind::If | OpKind::For | OpKind::Tiles(_) | OpKind::Stack => false,
            OpKind::Select => is_data[op.operands[0].index()],
            _ => op.operands.iter().any(|operand| is_data[operand.index()]),
        };
        op.results.iter().for_each(|result| is_data[result.index()] = from_data);
    }
    is_data
}

/// For each value, whether it may differ between the iterations or the lanes of a loop.
pub fn varying_values(kernel: &Kernel) -> Vec<bool> {
    fn mark(kernel: &Kernel, region: &Region, in_loop: bool, varies: &mut [bool]) {
        for op in &region.ops {
            let is_loop = matches!(op.kind, OpKind::For | OpKind::Tiles(_));
            for inner in &op.regions {
                inner.params.iter().for_each(|param| varies[param.index()] = true);
                mark(kernel, inner, in_loop || is_loop, varies);
            }
            let own = match &op.kind {
                OpKind::Iota | OpKind::Length(_) | OpKind::Owner => true,
                OpKind::Load(place) => in_loop && kernel.tensor(place.tensor).access.is_writable(),
                _ => in_loop && !op.is_pure(),
            };
            let own = own || op.operands.iter().any(|operand| varies[operand.index()]);
            op.results.iter().for_each(|result| varies[result.index()] = own);
        }
    }
    let mut varies = vec![false; kernel.types.len()];
    mark(kernel, &kernel.body, false, &mut varies);
    varies
}

/// For each tensor, whether two of its accesses can conflict. On ordinary memory they cannot if
/// none is a store, or if they stay within the tiles of one parallel loop, all shifted alike.
fn may_conflict(kernel: &Kernel) -> Vec<bool> {
    let (tensors, definitions, varies) =
        (&kernel.signature.tensors, kernel.definitions(), varying_values(kernel));
    let shifts = |start: Value, begin: Value| {
        let is_shift = |op: &Op| {
            matches!(op.kind, OpKind::Binary(Binary::Add | Binary::Sub))
                && op.operands[0] == begin
                && !varies[op.operands[1].index()]
        };
        start == begin || definitions[start].is_some_and(is_shift)
    };
    let mut ways: Vec<Vec<_>> = vec![vec![]; tensors.len()];
    let mut is_stored = vec![false; tensors.len()];
    for outer in &kernel.body.ops {
        for (op, place) in outer.walk().filter_map(|op| Some((op, op.place()?))) {
            ways[place.tensor.index()].push(own_axes(kernel, outer, op, shifts));
            is_stored[place.tensor.index()] |= op.is_store();
        }
    }
    let conflicts = |((access, ways), is_stored): ((Access, Vec<Option<_>>), bool)| {
        access.is_symmetric()
            || (is_stored && ways.iter().any(|way| way.is_none() || *way != ways[0]))
    };
    tensors.iter().map(|tensor| tensor.access).zip(ways).zip(is_stored).map(conflicts).collect()
}

/// If `outer` is a tile loop, and `access` runs along each of its axes from a start that `shifts`
/// the tile's own: those starts, each with the tensor's axis that it indexes.
fn own_axes(
    kernel: &Kernel,
    outer: &Op,
    access: &Op,
    shifts: impl Fn(Value, Value) -> bool,
) -> Option<Vec<(usize, Value)>> {
    let OpKind::Tiles(axes) = &outer.kind else { return None };
    let shape = &kernel.moved_type(access).shape;
    let find = |(&axis, &begin)| {
        access.indices().enumerate().find_map(|(position, (index, start))| {
            let runs = matches!(index, Index::Range(dimension) if shape[dimension as usize] == Extent::Tile(axis));
            (runs && shifts(start, begin)).then_some((position, start))
        })
    };
    axes.iter().zip(&outer.regions[0].params).map(find).collect()
}
