//! Sends and takes.

pub mod counters;
mod fold;
mod shares;
mod slots;

use std::collections::BTreeMap;

use tutti_abi::DType;
use tutti_abi::state::FaultKind;
use tutti_ir::thread::{Effect, Pure, Reg, Sign, Ty, Var};
use tutti_ir::{Compare, Counter, EntityRef, Message, Op, OpKind, ReduceOp, Route, Value};

use self::counters::Count;
use super::Emitter;
use crate::layout::Layout;
use crate::protocols::wire;

/// The most registers that the cells of one poll fill. More would cost resident blocks.
const POLL_REGISTERS: u32 = 64;

#[derive(Default)]
pub struct Post {
    counters: BTreeMap<u32, Count>,

    mailboxes: BTreeMap<u32, Mailbox>,
    pub counter_bytes: u32,
    /// The length of a block's row so far.
    pub block_bytes: u64,
}

#[derive(Clone)]
struct Mailbox {
    offset: u64,
    entries: u64,
    entry_bytes: u64,
    tiles: Vec<(DType, Layout)>,
    cells: Vec<Cell>,
}

#[derive(Clone, Copy)]
struct Cell {
    tile: usize,
    /// Which of the tile's words it starts with.
    first: usize,
    /// A power of two.
    parts: usize,
    /// Within an entry.
    offset: u64,
}

/// The other end of some mail.
#[derive(Clone, Copy)]
struct Peer {
    rank: Reg,
    /// Its place among the other ranks, if that is known.
    index: Option<u32>,
}

impl Emitter<'_> {
    /// Sets up the counters, and works out where the first mail goes.
    pub fn prepare_mail(&mut self) {
        for op in self.kernel.body.walk() {
            if let OpKind::Epoch(Counter { number, .. }) = op.kind {
                let count = self.new_count();
                self.post.counters.insert(number, count);
                self.post.counter_bytes = self.post.counter_bytes.max(4 * number + 4);
            }
        }
        self.post.block_bytes = self.post.counter_bytes.next_multiple_of(128).into();
        let first =
            self.kernel.body.walk().find_map(|op| {
                if let OpKind::Send(mail) = op.kind { Some((op, mail)) } else { None }
            });
        let Some((op, mail)) = first else { return };

        self.own_row();
        if mail.route == Route::All {
            let cell = self.mailbox(mail, &op.operands[1..]).cells[0];
            for peer in self.peers(op, mail) {
                self.first_slot(op, mail, peer, cell);
            }
        }
    }

    /// Waves take turns across the grid, so that every rank owns as many.
    pub fn owner(&mut self) -> Reg {
        let (thread, block) = (self.thread(), self.block());
        let wave = self.with(Pure::Div(Sign::Unsigned), thread, self.target.warp.into());
        let earlier = self.with(Pure::Mul, block, (self.layouts.threads / self.target.warp).into());
        let number = self.add(earlier, wave);
        let owner = self.with(Pure::Rem(Sign::Unsigned), number, self.kernel.world.into());
        self.resize(owner, Ty::I64)
    }

    fn own_rank(&mut self) -> Reg {
        let rank = self.argument(tutti_abi::ArgumentLayout::RANK);
        self.resize(rank, Ty::I32)
    }

    /// The peers that `op` names, in rank order, with no branch on which rank this is.
    fn peers(&mut self, op: &Op, mail: Message) -> Vec<Peer> {
        if mail.route == Route::One {
            return vec![Peer {
                rank: self.resize(self.scalar(op.operands[1]), Ty::I32),
                index: None,
            }];
        }
        let (own, world) = (self.own_rank(), self.kernel.world);
        let other = |index: u32| {
            let skips = self.test(own, Compare::Le, index.into());
            let skips = self.resize(skips, Ty::I32);
            Peer { rank: self.with(Pure::Add, skips, index.into()), index: Some(index) }
        };
        (0..world - 1).map(other).collect()
    }

    /// The words of each cell.
    fn cut_into_cells(&mut self, mailbox: &Mailbox, tiles: &[Value]) -> Vec<Vec<Reg>> {
        let pack = |(&tile, (dtype, layout)): (&Value, &(DType, Layout))| {
            let regs = self.operand(tile, layout);
            self.pack(&regs, *dtype)
        };
        let (words, zero): (Vec<Vec<Reg>>, _) =
            (tiles.iter().zip(&mailbox.tiles).map(pack).collect(), self.i32(0));
        mailbox
            .cells
            .iter()
            .map(|cell| {
                (cell.first..cell.first + cell.parts)
                    .map(|word| words[cell.tile].get(word).copied().unwrap_or(zero))
                    .collect()
            })
            .collect()
    }

    pub fn choose(&mut self, condition: Reg, a: &[Reg], b: &[Reg]) -> Vec<Reg> {
        a.iter().zip(b).map(|(&a, &b)| self.select(condition, a, b)).collect()
    }

    pub fn send(&mut self, op: &Op, mail: Message) {
        let (tiles, wire) = (&op.operands[mail.header()..], wire(mail.protocol));
        let count = if mail.route == Route::Each {
            tiles.len() / self.kernel.world as usize
        } else {
            tiles.len()
        };
        let (mailbox, step, own) = (
            self.mailbox(mail, &tiles[..count]),
            self.resize(self.scalar(op.operands[0]), Ty::I32),
            self.own_rank(),
        );
        let rows: Vec<Vec<Vec<Reg>>> =
            tiles.chunks(count).map(|tiles| self.cut_into_cells(&mailbox, tiles)).collect();
        let memory = wire.memory();
        let peers = self.peers(op, mail);
        for (number, &cell) in mailbox.cells.iter().enumerate() {
            for (index, &peer) in peers.iter().enumerate().take(mailbox.entries as usize) {
                let mut words = rows[0][number].clone();
                if mail.route == Route::Each {
                    let skips = self.test(own, Compare::Le, index as u64);
                    words = self.choose(skips, &rows[index + 1][number], &rows[index][number]);
                }
                let address = self.cell_address(op, mail, peer, cell);
                let parts = words.into_iter().map(|word| wire.encode(self, word, step));
                let args: Vec<Reg> = [address].into_iter().chain(parts).collect();
                self.effect(Effect::Store(memory), &args);
            }
        }
    }

    /// How many cells may be in flight from each of so many ranks.
    fn cells_together(&self, ranks: usize) -> usize {
        let registers =
            POLL_REGISTERS.min(4 * self.loads).min(self.target.registers(self.layouts.threads) / 3);
        (registers as usize / (4 * ranks.max(1))).max(1)
    }

    pub fn take(&mut self, op: &Op, mail: Message, fold: Option<ReduceOp>) {
        let tiles = &op.operands[mail.header()..];
        let mailbox = self.mailbox(mail, tiles);
        let (own, peers) = (self.cut_into_cells(&mailbox, tiles), self.peers(op, mail));
        let together = self.cells_together(peers.len());
        let mut results: Vec<Vec<Reg>> = vec![vec![]; op.results.len()];
        for (cells, own) in mailbox.cells.chunks(together).zip(own.chunks(together)) {
            for ((cell, own), taken) in
                cells.iter().zip(own).zip(self.receive(op, mail, &peers, cells))
            {
                let (dtype, layout) = &mailbox.tiles[cell.tile];
                let count = (layout.elements() as usize - results[cell.tile].len())
                    .min(cell.parts * 4 / dtype.bytes() as usize);
                let ranks =
                    if mail.route == Route::One { taken } else { self.in_rank_order(own, &taken) };
                let mut elements: Vec<Vec<Reg>> =
                    ranks.iter().map(|words| self.unpack(words, *dtype, count)).collect();
                if let Some(fold) = fold {
                    elements = vec![self.fold_ranks(fold, *dtype, &elements)];
                }
                elements
                    .into_iter()
                    .enumerate()
                    .for_each(|(rank, regs)| results[rank * tiles.len() + cell.tile].extend(regs));
            }
        }
        for ((&result, regs), (_, layout)) in
            op.results.iter().zip(results).zip(mailbox.tiles.iter().cycle())
        {
            self.tiles[result.index()] = super::Tile { layout: layout.clone(), regs };
        }
    }

    /// The words of each cell from each peer. All their loads are in flight together.
    fn receive(
        &mut self,
        op: &Op,
        mail: Message,
        peers: &[Peer],
        cells: &[Cell],
    ) -> Vec<Vec<Vec<Reg>>> {
        let (wire, step) = (wire(mail.protocol), self.resize(self.scalar(op.operands[0]), Ty::I32));
        let wanted = cells.iter().flat_map(|&cell| peers.iter().map(move |&peer| (cell, peer)));
        let place = |(cell, peer): (Cell, Peer)| {
            (
                peer,
                self.cell_address(op, mail, peer, cell),
                (0..cell.parts).map(|_| self.declare(Ty::I32)).collect(),
            )
        };
        let places: Vec<(Peer, Reg, Vec<Var>)> = wanted.map(place).collect();
        let memory = wire.memory();
        let poll = |emitter: &mut Self| {
            let load = |(_, address, vars): &(Peer, Reg, Vec<Var>)| {
                emitter.observe(Effect::Load(memory), &[*address], &vec![wire.part(); vars.len()])
            };
            let loaded: Vec<Vec<Reg>> = places.iter().map(load).collect();
            let examine = |((peer, _, vars), parts): (&(Peer, Reg, Vec<Var>), Vec<Reg>)| {
                let words: Vec<Reg> =
                    parts.iter().map(|&part| wire.decode(emitter, part)).collect();
                emitter.set_all(vars, &words);
                (wire.arrived(emitter, &parts, step), peer.rank)
            };
            places.iter().zip(loaded).map(examine).collect::<Vec<_>>()
        };
        if wire.is_pulled() || places.is_empty() {
            poll(self);
        } else {
            let failed = self.zeroed(Ty::I1);
            self.spin(FaultKind::Collective, failed, poll);
            let failed = self.get(failed);
            self.when(failed, |emitter| emitter.effect(Effect::Exit, &[]));
        }
        if let Some(eraser) = wire.eraser().map(|bits| self.constant(wire.part(), bits)) {
            places.iter().for_each(|(_, address, vars)| {
                self.effect(
                    Effect::Store(memory),
                    &[vec![*address], vec![eraser; vars.len()]].concat(),
                )
            });
        }
        let mut words = places.iter().map(|(_, _, vars)| self.get_all(vars));
        cells.iter().map(|_| words.by_ref().take(peers.len()).collect()).collect()
    }
}
