//! Where messages lie.
//!
//! A block's row of the kernel's last tensor holds its epoch counters, and then each exchange buffer:
//! slots, in each an entry for every sender or receiver, in each the cells, in each the threads side
//! by side.

use std::collections::BTreeMap;

use tutti_abi::{ArgumentLayout, DType, ExchangeBuffers, TensorWords};
use tutti_ir::block::{BlockKernel, BlockOp};
use tutti_ir::thread::{Pure, Reg, Ty};
use tutti_ir::{Compare, Dialect, Message, OpKind, Route, VECTOR_BYTES, Value};

use super::ranks::{Peer, own_rank};
use crate::builder::Builder;
use crate::protocols::wire;

pub struct Buffers {
    /// The arguments that tell of the last tensor.
    words: Option<TensorWords>,
    buffers: BTreeMap<u32, Buffer>,
    counter_bytes: u32,
    /// The length of a block's row.
    block_bytes: u64,
}

pub struct Buffer {
    pub offset: u64,
    pub entries: u64,
    pub entry_bytes: u64,
    /// The dtype of each tile of a message, and how many of its elements a thread holds.
    pub tiles: Vec<(DType, usize)>,
    pub cells: Vec<Cell>,
}

/// What one access of each thread moves.
#[derive(Clone, Copy)]
pub struct Cell {
    pub tile: usize,
    /// Which of the tile's words it starts with.
    pub first: usize,
    /// A power of two.
    pub parts: usize,
    /// Within an entry.
    pub offset: u64,
}

/// An operation, with one of its messages and the buffer that this goes through.
pub struct Exchange<'a> {
    pub op: &'a BlockOp,
    pub message: Message,
    pub buffer: &'a Buffer,
    pub buffers: &'a Buffers,
}

impl Buffer {
    fn new(kernel: &BlockKernel, message: Message, tiles: &[Value], offset: u64) -> Self {
        let of = |&tile: &Value| (kernel.tiles.ty(tile).dtype, kernel.layouts[tile].registers());
        let (wire, tiles): (_, Vec<_>) = (wire(message.protocol), tiles.iter().map(of).collect());
        let (part_bytes, mut cells, mut entry_bytes) = (wire.part().bits() / 8, vec![], 0);
        let most = (VECTOR_BYTES / part_bytes) as usize;
        for (tile, (dtype, count)) in tiles.iter().enumerate() {
            let words = (count * dtype.bytes() as usize).div_ceil(4);
            for first in (0..words).step_by(most) {
                let parts = (words - first).min(most).next_power_of_two();
                cells.push(Cell { tile, first, parts, offset: entry_bytes });
                entry_bytes += parts as u64 * u64::from(part_bytes * kernel.settings.threads);
            }
        }
        let all_get_one = wire.is_pulled() && message.route != Route::Each;
        let entries = if all_get_one { 1 } else { u64::from(kernel.tiles.world) - 1 };
        Self { offset, entries, entry_bytes, tiles, cells }
    }
}

impl Buffers {
    pub fn new(kernel: &BlockKernel, arguments: &ArgumentLayout) -> Self {
        let ends =
            kernel.tiles.body.walk().filter_map(|op| Some(4 * op.epoch_counter()?.number + 4));
        let counter_bytes: u32 = ends.max().unwrap_or(0);
        let (mut buffers, mut block_bytes) =
            (BTreeMap::new(), counter_bytes.next_multiple_of(128).into());
        for op in kernel.tiles.body.walk() {
            for message in op.messages() {
                buffers.entry(message.buffer).or_insert_with(|| {
                    let buffer = Buffer::new(
                        kernel,
                        message,
                        op.message_tiles(kernel.tiles.world),
                        block_bytes,
                    );
                    block_bytes += u64::from(message.slots) * buffer.entries * buffer.entry_bytes;
                    buffer
                });
            }
        }
        Self { words: arguments.tensors.last().copied(), buffers, counter_bytes, block_bytes }
    }

    /// What the runtime must provide, if anything.
    pub fn sizes(&self) -> Option<ExchangeBuffers> {
        let Self { block_bytes, counter_bytes, .. } = *self;
        (counter_bytes > 0).then_some(ExchangeBuffers { block_bytes, counter_bytes })
    }

    pub fn of<'a>(&'a self, op: &'a BlockOp, message: Message) -> Exchange<'a> {
        Exchange { op, message, buffer: &self.buffers[&message.buffer], buffers: self }
    }

    fn words(&self) -> TensorWords {
        self.words.expect("verified IR with an exchange has a tensor for it")
    }

    /// The address of the tensor on `rank`, or on this one.
    pub fn base(&self, code: &mut Builder, rank: Option<Reg>) -> Reg {
        match rank {
            Some(rank) => code.indexed_argument(self.words().peers, rank),
            None => code.argument(self.words().address),
        }
    }

    pub fn row_offset(&self, code: &mut Builder) -> Reg {
        let (zero, block) = (code.i64(0), code.block());
        let stride = code.argument(self.words().strides);
        code.advance(zero, block, stride)
    }

    pub fn own_row(&self, code: &mut Builder) -> Reg {
        let (base, offset) = (self.base(code, None), self.row_offset(code));
        code.add(base, offset)
    }
}

impl Exchange<'_> {
    /// Whether the message lies on this rank. It lies with its receiver if it is pushed, and else
    /// with its sender.
    fn is_held_here(&self) -> bool {
        wire(self.message.protocol).is_pulled()
            == matches!(self.op.kind.as_tile(), Some(OpKind::Send(_)))
    }

    pub fn slot(&self, code: &mut Builder, epoch: Reg) -> Reg {
        code.with(Pure::And, epoch, (self.message.slots - 1).into())
    }

    /// The address of this thread's part of `cell`, in the first slot of the messages between this
    /// rank and `peer`. Their holder has one entry for each other rank, unless all get the same.
    pub fn first_slot(&self, code: &mut Builder, peer: Peer, cell: Cell) -> Reg {
        let (own, holds) = (own_rank(code), self.is_held_here());
        let (row, thread) = (self.buffers.row_offset(code), code.thread());
        let part_bytes = wire(self.message.protocol).part().bits() / 8;
        let cell_bytes = code.i64(cell.parts as u64 * u64::from(part_bytes));
        let within = code.advance(row, thread, cell_bytes);
        let base = self.buffers.base(code, (!holds).then_some(peer.rank));
        let start = code.add(base, within);
        if self.buffer.entries == 1 || (holds && peer.index.is_some()) {
            return start;
        }
        let (holder, other) = if holds { (own, peer.rank) } else { (peer.rank, own) };
        let above = code.is(other, Compare::Gt, holder);
        let (above, entry_bytes) = (code.resize(above, Ty::I32), code.i64(self.buffer.entry_bytes));
        let entry = code.sub(other, above);
        code.advance(start, entry, entry_bytes)
    }

    pub fn cell_address(&self, code: &mut Builder, epoch: Reg, peer: Peer, cell: Cell) -> Reg {
        let Buffer { offset, entries, entry_bytes, .. } = *self.buffer;
        let known_entry =
            peer.index.filter(|_| self.is_held_here() && entries > 1).map_or(0, u64::from);
        let (start, slot_bytes) =
            (self.first_slot(code, peer, cell), code.i64(entries * entry_bytes));
        let slot = self.slot(code, epoch);
        let address = code.advance(start, slot, slot_bytes);
        code.with(Pure::Add, address, offset + known_entry * entry_bytes + cell.offset)
    }
}
