//! Mail of which each rank folds one share, straight from the slots.
//!
//! A *unit* is one thread's part of a cell. A tile's units of one size lie side by side, and are cut
//! into a share for each rank. The fold of a unit goes to the same place in the relayed mailbox.

use tutti_ir::thread::{Memory, Pure, Reg, Sign, Ty};
use tutti_ir::{Compare, EntityRef, Message, Op, ReduceOp};

use super::{Cell, Mailbox};
use crate::emit::{Emitter, Tile};

/// Shares are multiples of this many units, so that with 16-byte units no two ranks share a cache line.
const GRAIN: u32 = 8;

/// Neighbouring cells of one tile and one size.
#[derive(Clone, Copy)]
struct Stretch {
    first: Cell,
    units: u32,
    /// The units of each rank. The last ranks may have fewer, or none.
    share: u32,
}

impl Stretch {
    fn unit_bytes(self) -> u32 {
        4 * self.first.parts as u32
    }
}

impl Emitter<'_> {
    fn stretches(&self, mailbox: &Mailbox) -> Vec<Stretch> {
        let stretch = |cells: &[Cell]| {
            let units = cells.len() as u32 * self.layouts.threads;
            let share = units.div_ceil(self.kernel.world).next_multiple_of(GRAIN);
            Stretch { first: cells[0], units, share }
        };
        mailbox.cells.chunk_by(|a, b| (a.tile, a.parts) == (b.tile, b.parts)).map(stretch).collect()
    }

    /// The address in the current slot, on `rank` or on this one, of the unit that is `later` after `unit`.
    fn unit_address(
        &mut self,
        (op, mail): (&Op, Message),
        rank: Option<Reg>,
        stretch: Stretch,
        (unit, later): (Reg, u32),
    ) -> Reg {
        let &Mailbox { offset, entry_bytes, .. } = &self.post.mailboxes[&mail.buffer];
        let slot = self.with(Pure::And, self.scalar(op.operands[0]), (mail.slots - 1).into());
        let (row, slot_bytes, unit_bytes) =
            (self.row_offset(), self.i64(entry_bytes), self.i64(stretch.unit_bytes().into()));
        let within = self.advance(row, slot, slot_bytes);
        let (within, base) = (self.advance(within, unit, unit_bytes), self.mailboxes_of(rank));
        let address = self.add(base, within);
        self.with(
            Pure::Add,
            address,
            offset + stretch.first.offset + u64::from(later * stretch.unit_bytes()),
        )
    }

    pub fn relay(&mut self, op: &Op, mail: Message, fold: ReduceOp) {
        let (mailbox, threads, world) =
            (self.mailbox(mail, &op.operands[1..]), self.layouts.threads, self.kernel.world);
        self.mailbox(mail.reduced_shards(), &op.operands[1..]);
        let (rank, thread) = (self.own_rank(), self.thread());
        for stretch in self.stretches(&mailbox) {
            let Stretch { units, share, .. } = stretch;
            let begin = self.with(Pure::Mul, rank, share.into());
            let unit = self.add(begin, thread);
            let passes: Vec<u32> = (0..share).step_by(threads as usize).collect();
            // In these every thread of every rank has a unit.
            let whole = units.saturating_sub((world - 1) * share).min(share) / threads;
            let (whole, ragged) = passes.split_at(whole as usize);
            for passes in whole.chunks(self.cells_together(world as usize)) {
                self.fold_units((op, mail), fold, stretch, unit, passes);
            }
            for &later in ragged {
                let (shared, exists) = (
                    self.test(thread, Compare::Lt, (share - later).into()),
                    self.test(unit, Compare::Lt, (units - later).into()),
                );
                let owns = self.and(shared, exists);
                self.when(owns, |emitter| {
                    emitter.fold_units((op, mail), fold, stretch, unit, &[later])
                });
            }
        }
    }

    /// Folds the units that are each of `passes` after `unit`, with all their loads in flight together.
    fn fold_units(
        &mut self,
        (op, mail): (&Op, Message),
        fold: ReduceOp,
        stretch: Stretch,
        unit: Reg,
        passes: &[u32],
    ) {
        let (dtype, bytes) =
            (self.post.mailboxes[&mail.buffer].tiles[stretch.first.tile].0, stretch.unit_bytes());
        let world = self.kernel.world;
        let load = |(later, rank): (u32, u32)| {
            let rank = self.i32(rank);
            let address = self.unit_address((op, mail), Some(rank), stretch, (unit, later));
            self.load_words(Memory::Global, address, bytes)
        };
        let wanted = passes.iter().flat_map(|&later| (0..world).map(move |rank| (later, rank)));
        let loaded: Vec<Vec<Reg>> = wanted.map(load).collect();
        for (&later, ranks) in passes.iter().zip(loaded.chunks(world as usize)) {
            let count = (bytes / dtype.bytes()) as usize;
            let terms: Vec<Vec<Reg>> =
                ranks.iter().map(|words| self.unpack(words, dtype, count)).collect();
            let folded = self.fold_ranks(fold, dtype, &terms);
            let words = self.pack(&folded, dtype);
            let address =
                self.unit_address((op, mail.reduced_shards()), None, stretch, (unit, later));
            self.store_words(Memory::Global, address, &words, bytes);
        }
    }

    pub fn take_shares(&mut self, op: &Op, mail: Message) {
        let (mailbox, threads) = (self.mailbox(mail, &op.operands[1..]), self.layouts.threads);
        let (thread, mut words) = (self.thread(), vec![vec![]; mailbox.tiles.len()]);
        for stretch in self.stretches(&mailbox) {
            for later in (0..stretch.units).step_by(threads as usize) {
                let owner = if later / stretch.share == (later + threads - 1) / stretch.share {
                    self.constant(Ty::I32, (later / stretch.share).into())
                } else {
                    let unit = self.with(Pure::Add, thread, later.into());
                    self.with(Pure::Div(Sign::Unsigned), unit, stretch.share.into())
                };
                let address = self.unit_address((op, mail), Some(owner), stretch, (thread, later));
                words[stretch.first.tile].extend(self.load_words(
                    Memory::Global,
                    address,
                    stretch.unit_bytes(),
                ));
            }
        }
        for ((&result, words), (dtype, layout)) in op.results.iter().zip(words).zip(mailbox.tiles) {
            let regs = self.unpack(&words, dtype, layout.elements() as usize);
            self.tiles[result.index()] = Tile { layout, regs };
        }
    }
}
