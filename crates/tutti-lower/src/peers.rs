//! Checks each peer that may not exist before it is used, since its number indexes an array of
//! addresses. The front end has done so already; handwritten IR need not.

use std::collections::HashSet;

use tutti_ir::{Kernel, Op, OpKind, Region, Route, Value};

pub fn run(kernel: &mut Kernel) {
    let definitions = kernel.definitions();
    let definition = |value: Value| definitions[value].map(|op| (&op.kind, &op.operands[..]));
    let mut sure: HashSet<Value> = kernel.body.walk().filter_map(peer).collect();
    sure.retain(|&value| tutti_ir::is_a_rank(value, kernel.world, definition));
    guard(&mut kernel.body, &mut sure);
}

fn peer(op: &Op) -> Option<Value> {
    match op.kind {
        OpKind::Signal(_) | OpKind::Wait(_) => Some(op.operands[0]),
        OpKind::Collective(..) => op.operands.get(op.results.len()).copied(),
        OpKind::Send(mail) | OpKind::Receive(mail, _) if mail.route == Route::One => {
            Some(op.operands[1])
        }
        _ => op.peer(),
    }
}

fn guard(region: &mut Region, sure: &mut HashSet<Value>) {
    let mut checked = vec![];
    for mut op in std::mem::take(&mut region.ops) {
        op.regions.iter_mut().for_each(|region| guard(region, sure));
        let is_check = op.kind == OpKind::CheckRank;
        let named = if is_check { Some(op.operands[0]) } else { peer(&op) };
        if let Some(value) = named.filter(|&value| sure.insert(value)) {
            checked.push(value);
            region.ops.extend(
                (!is_check).then(|| Op::new(OpKind::CheckRank, vec![value], vec![], op.location)),
            );
        }
        region.ops.push(op);
    }
    checked.iter().for_each(|value| _ = sure.remove(value));
}
