//! Turns each collective into mail, under the configured algorithm and protocol.
//!
//! A slot is safe to write again because every step is a handshake: a thread cannot finish one
//! before each peer that it sends to has finished the step before. `docs/memory-model.md` has the rest.

use std::collections::HashMap;

use tutti_abi::ExchangeBuffers;
use tutti_ir::{
    Algorithm, Compare, Config, Counter, Extent, Kernel, Message, Op, OpKind, Pattern, Protocol,
    ReduceOp, Route, Scope, Sync, Type, Value,
};

use super::editor::Editor;
use crate::protocols::wire;

/// The name of the last tensor, if there is mail. It has a row of bytes for each block.
const MAILBOXES: &str = "mailboxes.";

pub fn run(kernel: &mut Kernel, config: &Config) {
    let (mut body, mut sites) = (std::mem::take(&mut kernel.body), 0);
    body.for_each_region(&mut |region| {
        let mut editor = Editor { kernel, ops: vec![], location: Default::default() };
        // The collectives of one region are reached equally often, so they count their steps together.
        let mut steps = HashMap::new();
        for op in std::mem::take(&mut region.ops) {
            let OpKind::Collective(pattern, fold) = op.kind else {
                editor.ops.push(op);
                continue;
            };
            let protocol = config
                .protocol
                .filter(|&protocol| editor.kernel.can_carry(protocol, &op))
                .unwrap_or(Protocol::Ll);
            editor.location = op.location;
            let counter = Counter { number: sites, round: wire(protocol).round() };
            let step = *steps
                .entry(counter.round)
                .or_insert_with(|| editor.index(OpKind::Epoch(counter), &[]));
            let values = Site { number: sites, protocol, step }.lower(
                &mut editor,
                &op,
                pattern,
                fold,
                config.algorithm,
            );
            editor.define_as(&op.results, &values);
            sites += 1;
        }
        region.ops = editor.ops;
    });
    kernel.body = body;
    if sites > 0 {
        kernel.signature.tensors.push(ExchangeBuffers::tensor(MAILBOXES));
    }
}

/// One collective of the source. It has two mailboxes: for the way to an owner, and the way back.
struct Site {
    number: u32,
    protocol: Protocol,
    step: Value,
}

impl Site {
    fn lower(
        &self,
        editor: &mut Editor,
        op: &Op,
        pattern: Pattern,
        fold: Option<ReduceOp>,
        algorithm: Option<Algorithm>,
    ) -> Vec<Value> {
        let ((tiles, root), pulled) =
            (op.operands.split_at(op.results.len()), wire(self.protocol).is_pulled());
        let rank = editor.index(OpKind::Rank, &[]);
        let two_shot = algorithm == Some(Algorithm::TwoShot) && editor.kernel.world > 1;
        match pattern {
            Pattern::AllReduce
                if two_shot
                    && pulled
                    && let Some(fold) = fold =>
            {
                self.relay(editor, tiles, fold)
            }
            Pattern::AllReduce if two_shot => {
                let owner = editor.index(OpKind::Owner, &[]);
                let owns = editor.compare(Compare::Eq, owner, rank);
                let folded = self.collect_at(editor, (owner, owns), tiles, fold);
                self.spread_from(editor, (owner, owns), &folded)
            }
            Pattern::AllReduce => self.exchange(editor, Route::All, tiles, tiles, fold),
            Pattern::AllGather => {
                let all = self.exchange(editor, Route::All, tiles, tiles, None);
                stack(editor, &all)
            }
            Pattern::AllToAll | Pattern::ReduceScatter => {
                let peers: Vec<Value> =
                    (0..editor.kernel.world).map(|peer| editor.constant(peer.into())).collect();
                let (each, own): (Vec<Value>, _) = (
                    peers.iter().flat_map(|&peer| rows(editor, tiles, peer)).collect(),
                    rows(editor, tiles, rank),
                );
                let taken = self.exchange(editor, Route::Each, &each, &own, fold);
                if fold.is_some() { taken } else { stack(editor, &taken) }
            }
            // Without a barrier, mail that went only one way would be no handshake.
            Pattern::Broadcast if !pulled => {
                let all = self.exchange(editor, Route::All, tiles, tiles, None);
                let stacked = stack(editor, &all);
                rows(editor, &stacked, root[0])
            }
            Pattern::Broadcast => {
                let is_root = editor.compare(Compare::Eq, root[0], rank);
                self.spread_from(editor, (root[0], is_root), tiles)
            }
            Pattern::Reduce => {
                let is_root = editor.compare(Compare::Eq, root[0], rank);
                let folded = if pulled {
                    self.collect_at(editor, (root[0], is_root), tiles, fold)
                } else {
                    self.exchange(editor, Route::All, tiles, tiles, fold)
                };
                let types = editor.types(tiles);
                editor.either(is_root, |editor, is_root| {
                    if is_root {
                        folded.clone()
                    } else {
                        types.iter().map(|ty| editor.filled(ty, 0)).collect()
                    }
                })
            }
        }
    }

    fn mail(&self, back: bool, route: Route) -> Message {
        Message {
            buffer: 2 * self.number + u32::from(back),
            protocol: self.protocol,
            slots: wire(self.protocol).slots(),
            route,
        }
    }

    fn send(&self, editor: &mut Editor, mail: Message, peer: Option<Value>, tiles: &[Value]) {
        editor.effect(OpKind::Send(mail), &[&[self.step], peer.as_slice(), tiles].concat());
    }

    /// What stands between sending and taking.
    fn deliver(&self, editor: &mut Editor) {
        if wire(self.protocol).is_pulled() && editor.kernel.world > 1 {
            editor.effect(
                OpKind::Barrier(Sync { scope: Scope::Block, release: true, acquire: true }),
                &[],
            );
        }
    }

    fn take(
        &self,
        editor: &mut Editor,
        mail: Message,
        peer: Option<Value>,
        own: &[Value],
        fold: Option<ReduceOp>,
    ) -> Vec<Value> {
        let single = fold.is_some() || matches!(mail.route, Route::One | Route::Shards);
        let copies = if single { 1 } else { editor.kernel.world as usize };
        let types = editor.types(&own.repeat(copies));
        editor.emit(
            OpKind::Receive(mail, fold),
            &[&[self.step], peer.as_slice(), own].concat(),
            types,
            vec![],
        )
    }

    fn exchange(
        &self,
        editor: &mut Editor,
        route: Route,
        sent: &[Value],
        own: &[Value],
        fold: Option<ReduceOp>,
    ) -> Vec<Value> {
        self.send(editor, self.mail(false, route), None, sent);
        self.deliver(editor);
        self.take(editor, self.mail(false, route), None, own, fold)
    }

    /// Two-shot through memory. After a barrier any thread may fold any element, so all share that work,
    /// and no tile stays in registers. Each barrier frees the other mailbox, so one slot is enough.
    fn relay(&self, editor: &mut Editor, tiles: &[Value], fold: ReduceOp) -> Vec<Value> {
        let mail = Message { slots: 1, ..self.mail(false, Route::All) };
        self.send(editor, mail, None, tiles);
        self.deliver(editor);
        editor.effect(OpKind::ReduceShard(mail, fold), &[&[self.step], tiles].concat());
        self.deliver(editor);
        self.take(editor, mail.reduced_shards(), None, tiles, None)
    }

    /// The fold of all ranks' tiles on the owner, and their own tiles on the others.
    fn collect_at(
        &self,
        editor: &mut Editor,
        (owner, owns): (Value, Value),
        tiles: &[Value],
        fold: Option<ReduceOp>,
    ) -> Vec<Value> {
        editor.either(owns, |editor, owns| {
            (!owns).then(|| self.send(editor, self.mail(false, Route::One), Some(owner), tiles));
            vec![]
        });
        self.deliver(editor);
        editor.either(owns, |editor, owns| {
            if owns {
                self.take(editor, self.mail(false, Route::All), None, tiles, fold)
            } else {
                tiles.to_vec()
            }
        })
    }

    /// The owner's tiles, on every rank.
    fn spread_from(
        &self,
        editor: &mut Editor,
        (owner, owns): (Value, Value),
        tiles: &[Value],
    ) -> Vec<Value> {
        editor.either(owns, |editor, owns| {
            owns.then(|| self.send(editor, self.mail(true, Route::All), None, tiles));
            vec![]
        });
        self.deliver(editor);
        editor.either(owns, |editor, owns| {
            if owns {
                tiles.to_vec()
            } else {
                self.take(editor, self.mail(true, Route::One), Some(owner), tiles, None)
            }
        })
    }
}

/// Row `index` of each tile.
fn rows(editor: &mut Editor, tiles: &[Value], index: Value) -> Vec<Value> {
    tiles.iter().map(|&tile| editor.collapse(OpKind::Pick(0), tile, &[index])).collect()
}

/// From each rank's tiles in turn, one tile for each with a first axis for the rank.
fn stack(editor: &mut Editor, all: &[Value]) -> Vec<Value> {
    let count = all.len() / editor.kernel.world as usize;
    let stacked = |position: usize| {
        let row = editor.kernel.ty(all[position]);
        let ty = Type {
            dtype: row.dtype,
            shape: [&[Extent::Fixed(editor.kernel.world)], &row.shape[..]].concat(),
        };
        editor.value(
            OpKind::Stack,
            &all[position..].iter().copied().step_by(count).collect::<Vec<_>>(),
            ty,
        )
    };
    (0..count).map(stacked).collect()
}
