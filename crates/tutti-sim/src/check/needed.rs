//! Which values the checker has to compute.

use tutti_ir::{Kernel, OpKind};

/// For each value, whether an address, a peer or control depends on it.
pub fn needed_values(kernel: &Kernel) -> Vec<bool> {
    let (mut needed, ops) =
        (vec![false; kernel.types.len()], kernel.body.walk().collect::<Vec<_>>());
    loop {
        let before = needed.clone();
        for op in ops.iter().rev() {
            let carried = op
                .regions
                .iter()
                .flat_map(|region| region.params.iter().rev().take(op.results.len()));
            let used = op.results.iter().chain(carried).any(|value| needed[value.index()]);
            let operands = match op.kind {
                OpKind::Store(_) => &op.operands[1..],
                OpKind::Send(mail) | OpKind::Take(mail, _) | OpKind::Relay(mail, _) => {
                    &op.operands[..mail.header()]
                }
                OpKind::If | OpKind::For | OpKind::Tiles(_) if !used && !op.is_quiet() => {
                    &op.operands[..op.operands.len()
                        - op.results.len() * usize::from(op.kind != OpKind::If)]
                }
                _ if used || !op.is_quiet() || op.has_effect() => &op.operands[..],
                _ => &[],
            };
            let handed_on = op
                .regions
                .iter()
                .flat_map(|region| &region.yields)
                .chain(&op.results)
                .filter(|_| used);
            operands.iter().chain(handed_on).for_each(|value| needed[value.index()] = true);
        }
        if needed == before {
            return needed;
        }
    }
}
