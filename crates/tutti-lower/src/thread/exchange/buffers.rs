//! Where messages lie.
//!
//! A block's row of the kernel's last tensor holds its epoch counters, and then each exchange buffer:
//! slots, in each an entry for every sender or receiver, in each the cells, in each the threads side
//! by side.

use std::collections::{BTreeMap, BTreeSet};

use tutti_abi::{ArgumentLayout, DType, ExchangeBuffers, TensorWords};
use tutti_ir::block::{BlockKernel, BlockOp, BlockOpKind};
use tutti_ir::thread::{Effect, Pure, Reg, Sign, Ty};
use tutti_ir::{
    Blocks, Class, Compare, Dialect, Message, OpKind, Protocol, Route, VECTOR_BYTES, Value,
};

use super::ranks::{Peer, own_rank};
use crate::builder::Builder;
use crate::protocols::{wire, without_copies};

/// Cells start on cache lines.
const LINE_BYTES: u32 = 128;

pub struct Buffers {
    /// The arguments that tell of the last tensor.
    words: Option<TensorWords>,
    /// The argument that is its multicast address, if some message needs that.
    pub multicast: Option<u32>,
    buffers: BTreeMap<u32, Buffer>,
    /// Where the parts of each `reduce_team` lie, by its result.
    parts: BTreeMap<Value, u64>,
    counter_bytes: u32,
    /// The length of a block's row.
    block_bytes: u64,
}

pub struct Buffer {
    pub offset: u64,
    pub entries: u64,
    pub entry_bytes: u64,
    /// See [`BlockKernel::idle_threads`].
    pub idle: u32,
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
    /// Threads whose numbers differ only in these bits have one place in it.
    pub copies: u32,
}

impl Cell {
    /// This thread's place among the others.
    fn place(self, code: &mut Builder) -> Reg {
        let (thread, mut place, mut rest) =
            (code.block_thread(), code.i32(0), (code.threads / code.team - 1) & !self.copies);
        if self.copies == 0 {
            return thread;
        }
        while rest != 0 {
            let run = rest & !rest.wrapping_add(1 << rest.trailing_zeros());
            let skipped = (self.copies & ((1 << run.trailing_zeros()) - 1)).count_ones();
            let field = code.with(Pure::And, thread, run.into());
            let field = code.with(Pure::Shr(Sign::Unsigned), field, skipped.into());
            (place, rest) = (code.or(place, field), rest & !run);
        }
        place
    }
}

/// An operation, with one of its messages and the buffer that this goes through.
pub struct Exchange<'a> {
    pub op: &'a BlockOp,
    pub message: Message,
    pub buffer: &'a Buffer,
    pub buffers: &'a Buffers,
}

impl Buffer {
    /// For the messages of `op` and of all that share its buffer.
    fn new(
        kernel: &BlockKernel,
        op: &BlockOp,
        message: Message,
        entries: u64,
        offset: u64,
        drops_copies: bool,
    ) -> Self {
        let of = |&tile: &Value| (kernel.tiles.ty(tile).dtype, kernel.layouts[tile].registers());
        let values = op.message_tiles(kernel.tiles.world);
        let tiles: Vec<_> = values.iter().map(of).collect();
        let idle = kernel.idle_threads.get(&message.buffer).copied().unwrap_or(0);
        let block_threads = kernel.settings.block_threads();
        let (part_bytes, mut cells, mut entry_bytes) =
            (wire(message.protocol).part().bits() / 8, vec![], 0);
        let most = (VECTOR_BYTES / part_bytes) as usize;
        for (tile, (dtype, count)) in tiles.iter().enumerate() {
            let words = (count * dtype.bytes() as usize).div_ceil(4);
            let spare = kernel.layouts[values[tile]].spare_bits(block_threads);
            let copies = if drops_copies { spare } else { idle };
            let threads = block_threads >> copies.count_ones();
            for first in (0..words).step_by(most) {
                let parts = (words - first).min(most).next_power_of_two();
                cells.push(Cell { tile, first, parts, offset: entry_bytes, copies });
                entry_bytes +=
                    u64::from((parts as u32 * part_bytes * threads).next_multiple_of(LINE_BYTES));
            }
        }
        Self { offset, entries, entry_bytes, idle, tiles, cells }
    }
}

/// The buffers in which each peer gets tiles of its own: all at once, or in several sends to one.
fn scattered(kernel: &BlockKernel) -> BTreeSet<u32> {
    let sends =
        kernel.tiles.body.walk().filter(|op| matches!(op.kind.as_tile(), Some(OpKind::Send(_))));
    let mut seen = BTreeSet::new();
    let scatters = |message: &Message| message.route == Route::Each || !seen.insert(message.buffer);
    sends.filter_map(BlockOp::message).filter(scatters).map(|message| message.buffer).collect()
}

/// Of one block's part of the `reduce_team` that `op` is: 8 bytes for each word of each thread.
pub fn share_bytes(kernel: &BlockKernel, op: &BlockOp) -> u64 {
    let (tile, threads) = (op.operands[0], kernel.settings.block_threads());
    let bytes =
        kernel.layouts[tile].registers() as u64 * u64::from(kernel.tiles.ty(tile).dtype.bytes());
    8 * bytes.div_ceil(4) * u64::from(threads)
}

impl Buffers {
    pub fn new(kernel: &BlockKernel, arguments: &ArgumentLayout) -> Self {
        let ends =
            kernel.tiles.body.walk().filter_map(|op| Some(4 * op.epoch_counter()?.number + 4));
        let counter_bytes: u32 = ends.max().unwrap_or(0);
        let (mut buffers, mut block_bytes) =
            (BTreeMap::new(), counter_bytes.next_multiple_of(LINE_BYTES).into());
        let (world, scattered) = (kernel.tiles.world, scattered(kernel));
        let compact = without_copies(&kernel.tiles.body);
        for op in kernel.tiles.body.walk() {
            for message in op.messages() {
                buffers.entry(message.buffer).or_insert_with(|| {
                    let all_get_one =
                        wire(message.protocol).is_pulled() && !scattered.contains(&message.buffer);
                    // A multicast store also reaches its own sender.
                    let entries = if all_get_one {
                        1
                    } else {
                        u64::from(world) - u64::from(!message.multicast)
                    };
                    let drops_copies = compact.contains(&message.buffer);
                    let buffer =
                        Buffer::new(kernel, op, message, entries, block_bytes, drops_copies);
                    block_bytes += u64::from(message.slots) * buffer.entries * buffer.entry_bytes;
                    buffer
                });
            }
        }
        let mut parts = BTreeMap::new();
        for op in
            kernel.tiles.body.walk().filter(|op| matches!(op.kind, BlockOpKind::ReduceTeam(..)))
        {
            parts.insert(op.results[0], block_bytes);
            block_bytes += u64::from(wire(Protocol::Ll).slots() * kernel.settings.team)
                * share_bytes(kernel, op);
        }
        Self {
            words: arguments.tensors.last().copied(),
            multicast: kernel
                .tiles
                .body
                .walk()
                .filter_map(BlockOp::message)
                .any(|own| own.multicast)
                .then_some(arguments.words),
            buffers,
            parts,
            counter_bytes,
            block_bytes,
        }
    }

    /// What the runtime must provide, if anything.
    pub fn sizes(&self, kernel: &BlockKernel) -> Option<ExchangeBuffers> {
        let Self { block_bytes, counter_bytes, .. } = *self;
        let exchanging = kernel.tiles.body.ops.iter().filter(|op| {
            op.walk().any(|own| {
                own.class() == Class::Exchange && !matches!(own.kind, BlockOpKind::StoreEpoch(_))
            })
        });
        let share = |op: &BlockOp| match kernel.tiles.axes[*op.kind.axes().first()?].blocks {
            Blocks::First(share) => Some(share),
            Blocks::All | Blocks::Others(_) => None,
        };
        let share = exchanging.map(share).reduce(|a, b| a.filter(|_| a == b)).flatten();
        (counter_bytes > 0).then_some(ExchangeBuffers {
            block_bytes,
            counter_bytes,
            share,
            multicast: self.multicast.is_some(),
        })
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
        let (zero, block) = (code.i64(0), code.grid_block());
        let stride = code.argument(self.words().strides);
        code.advance(zero, block, stride)
    }

    /// The address of the parts of the `reduce_team` that `op` is, for the block that is `distance` after this one.
    pub fn parts(&self, code: &mut Builder, op: &BlockOp, distance: Reg) -> Reg {
        let (row, stride) = (self.own_row(code), code.argument(self.words().strides));
        let distance = code.pure(Pure::Cast(Sign::Signed), &[distance], Ty::I64);
        let theirs = code.advance(row, distance, stride);
        code.with(Pure::Add, theirs, self.parts[&op.results[0]])
    }

    pub fn own_row(&self, code: &mut Builder) -> Reg {
        let (base, offset) = (self.base(code, None), self.row_offset(code));
        code.add(base, offset)
    }
}

impl Exchange<'_> {
    /// Whether the message lies on this rank. It lies with its receiver if it is pushed, and else
    /// with its sender. What is multicast lies everywhere.
    fn is_held_here(&self) -> bool {
        self.message.multicast || wire(self.message.protocol).is_pulled() == self.is_send()
    }

    fn is_send(&self) -> bool {
        matches!(self.op.kind.as_tile(), Some(OpKind::Send(_)))
    }

    /// Stores `parts` at the `address` of a cell between this rank and `peer`, or if there are none loads these `types`.
    pub fn access(
        &self,
        code: &mut Builder,
        (peer, address): (Peer, Reg),
        parts: &[Reg],
        types: &[Ty],
    ) -> Vec<Reg> {
        let wire = wire(self.message.protocol);
        let is_whole = (parts.len() + types.len()) as u32 * wire.part().bits() == 8 * VECTOR_BYTES;
        if code.target.buffer_accesses && is_whole && !wire.is_pulled() {
            let (base, row) = (
                self.buffers.base(code, (!self.is_held_here()).then_some(peer.rank)),
                self.buffers.row_offset(code),
            );
            let row = code.add(base, row);
            let offset = code.sub(address, row);
            let offset = code.resize(offset, Ty::I32);
            return code.observe(Effect::BufferAccess, &[&[row, offset], parts].concat(), types);
        }
        let effect = if parts.is_empty() { Effect::Load } else { Effect::Store };
        code.observe(effect(wire.memory()), &[&[address], parts].concat(), types)
    }

    pub fn slot(&self, code: &mut Builder, epoch: Reg) -> Reg {
        code.with(Pure::And, epoch, (self.message.slots - 1).into())
    }

    /// The address of this thread's part of `cell`, in the first slot of the messages between this
    /// rank and `peer`. Their holder has one entry for each other rank, unless all get the same.
    pub fn first_slot(&self, code: &mut Builder, peer: Peer, cell: Cell) -> Reg {
        let (own, holds) = (own_rank(code), self.is_held_here());
        let (row, thread) = (self.buffers.row_offset(code), cell.place(code));
        let cell_bytes =
            code.i64(cell.parts as u64 * u64::from(wire(self.message.protocol).part().bits() / 8));
        let within = code.advance(row, thread, cell_bytes);
        let base = self.buffers.base(code, (!holds).then_some(peer.rank));
        let start = code.add(base, within);
        if self.message.multicast && self.buffer.entries > 1 {
            let entry_bytes = code.i64(self.buffer.entry_bytes);
            return code.advance(start, if self.is_send() { own } else { peer.rank }, entry_bytes);
        }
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
        let known_entry = peer
            .index
            .filter(|_| self.is_held_here() && entries > 1 && !self.message.multicast)
            .map_or(0, u64::from);
        let (start, slot_bytes) =
            (self.first_slot(code, peer, cell), code.i64(entries * entry_bytes));
        let slot = self.slot(code, epoch);
        let address = code.advance(start, slot, slot_bytes);
        code.with(Pure::Add, address, offset + known_entry * entry_bytes + cell.offset)
    }
}
