//! Where mail lies.
//!
//! A block's row of the mailboxes holds its step counters, and then each mailbox: slots, in each an
//! entry for every sender or receiver, in each the cells, in each the threads side by side.

use tutti_abi::DType;
use tutti_ir::thread::{Pure, Reg, Ty};
use tutti_ir::{Compare, Message, Op, OpKind, Route, VECTOR_BYTES, Value};

use super::{Cell, Mailbox, Peer};
use crate::emit::Emitter;
use crate::layout::Layout;
use crate::protocols::wire;

impl Emitter<'_> {
    /// The address of the mailboxes of `rank`, or of this one.
    pub(super) fn mailboxes_of(&mut self, rank: Option<Reg>) -> Reg {
        let words = self.arguments.tensors[self.arguments.tensors.len() - 1];
        match rank {
            Some(rank) => self.indexed_argument(words.peers, rank),
            None => self.argument(words.address),
        }
    }

    pub(super) fn row_offset(&mut self) -> Reg {
        let (zero, block) = (self.i64(0), self.block());
        let stride =
            self.argument(self.arguments.tensors[self.arguments.tensors.len() - 1].strides);
        self.advance(zero, block, stride)
    }

    pub(super) fn own_row(&mut self) -> Reg {
        let (base, offset) = (self.mailboxes_of(None), self.row_offset());
        self.add(base, offset)
    }

    /// The mailbox of `mail`, laid out for `tiles` the first time.
    pub(super) fn mailbox(&mut self, mail: Message, tiles: &[Value]) -> Mailbox {
        if let Some(known) = self.post.mailboxes.get(&mail.buffer) {
            return known.clone();
        }
        let (wire, world) = (wire(mail.protocol), u64::from(self.kernel.world));
        let tiles: Vec<(DType, Layout)> =
            tiles.iter().map(|&tile| (self.dtype(tile), self.layouts.of(tile).clone())).collect();
        let (part_bytes, mut cells, mut entry_bytes) = (wire.part().bits() / 8, vec![], 0);
        for (tile, (dtype, layout)) in tiles.iter().enumerate() {
            let (words, most) = (
                (layout.elements() * dtype.bytes()).div_ceil(4) as usize,
                (VECTOR_BYTES / part_bytes) as usize,
            );
            for first in (0..words).step_by(most) {
                let parts = (words - first).min(most).next_power_of_two();
                cells.push(Cell { tile, first, parts, offset: entry_bytes });
                entry_bytes += parts as u64 * u64::from(part_bytes * self.layouts.threads);
            }
        }
        let entries = if wire.is_pulled() && mail.route != Route::Each { 1 } else { world - 1 };
        let mailbox = Mailbox { offset: self.post.block_bytes, entries, entry_bytes, tiles, cells };
        self.post.block_bytes += u64::from(mail.slots) * entries * entry_bytes;
        self.post.mailboxes.entry(mail.buffer).or_insert(mailbox).clone()
    }

    /// The address of this thread's part of `cell`, in the first slot of the mail between this rank and
    /// `peer`. That lies with its receiver if it is pushed, and else with its sender. The holder has
    /// one entry for each other rank, unless all get the same.
    pub(super) fn first_slot(&mut self, op: &Op, mail: Message, peer: Peer, cell: Cell) -> Reg {
        let (wire, &Mailbox { entries, entry_bytes, .. }) =
            (wire(mail.protocol), &self.post.mailboxes[&mail.buffer]);
        let (own, holds) =
            (self.own_rank(), wire.is_pulled() == matches!(op.kind, OpKind::Send(_)));
        let (row, thread) = (self.row_offset(), self.thread());
        let cell_bytes = self.i64(cell.parts as u64 * u64::from(wire.part().bits() / 8));
        let (within, base) = (
            self.advance(row, thread, cell_bytes),
            self.mailboxes_of((!holds).then_some(peer.rank)),
        );
        let start = self.add(base, within);
        if entries == 1 || (holds && peer.index.is_some()) {
            return start;
        }
        let (holder, other) = if holds { (own, peer.rank) } else { (peer.rank, own) };
        let above = self.is(other, Compare::Gt, holder);
        let (above, entry_bytes) = (self.resize(above, Ty::I32), self.i64(entry_bytes));
        let entry = self.sub(other, above);
        self.advance(start, entry, entry_bytes)
    }

    pub(super) fn cell_address(&mut self, op: &Op, mail: Message, peer: Peer, cell: Cell) -> Reg {
        let &Mailbox { offset, entries, entry_bytes, .. } = &self.post.mailboxes[&mail.buffer];
        let holds = wire(mail.protocol).is_pulled() == matches!(op.kind, OpKind::Send(_));
        let known_entry = peer.index.filter(|_| holds && entries > 1).map_or(0, u64::from);
        let (start, slot_bytes) =
            (self.first_slot(op, mail, peer, cell), self.i64(entries * entry_bytes));
        let slot = self.with(Pure::And, self.scalar(op.operands[0]), (mail.slots - 1).into());
        let address = self.advance(start, slot, slot_bytes);
        self.with(Pure::Add, address, offset + known_entry * entry_bytes + cell.offset)
    }
}
