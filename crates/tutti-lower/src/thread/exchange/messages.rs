//! Sends and receives, in which each thread trades its own cells.

use tutti_abi::state::FaultKind;
use tutti_ir::block::Settings;
use tutti_ir::thread::{Pure, Reg, Ty, Var};
use tutti_ir::{Compare, Dialect, OpKind, ReduceOp, Route, Target, Value};

use super::buffers::{Buffer, Buffers, Cell, Exchange};
use super::multicast;
use super::ranks::{Peer, in_rank_order, other_ranks, own_rank, reduce_ranks};
use crate::builder::Builder;
use crate::protocols::wire;
use crate::thread::failure::{Fault, end_together_if, spin};
use crate::thread::frame::Frame;
use crate::thread::positions::is_first_copy;
use crate::thread::transfer::or_zeros;

/// The most registers that the cells of one poll fill. More would cost resident blocks.
pub fn poll_words(target: &Target, threads: u32, loads: u32) -> u32 {
    64.min(4 * loads).min(target.registers(threads) / 3)
}

/// How many cells may be in flight from each of so many ranks.
pub fn cells_together(settings: Settings, ranks: usize) -> usize {
    (poll_words(settings.target, settings.block_threads(), settings.loads) as usize
        / (4 * ranks.max(1)))
    .max(1)
}

/// Computes where the kernel's first message goes.
pub fn locate_first_send(code: &mut Builder, frame: &Frame, buffers: &Buffers) {
    let mut ops = frame.kernel.tiles.body.walk();
    let first = ops.find(|op| matches!(op.kind.as_tile(), Some(OpKind::Send(_))));
    let Some(exchange) = first.and_then(|op| Some(buffers.of(op, op.message()?))) else { return };
    buffers.own_row(code);
    if exchange.message.route == Route::All {
        for peer in peers(code, frame, &exchange) {
            exchange.first_slot(code, peer, exchange.buffer.cells[0]);
        }
    }
}

fn peers(code: &mut Builder, frame: &Frame, exchange: &Exchange) -> Vec<Peer> {
    if exchange.message.route == Route::One {
        let rank = code.resize(frame.scalar(exchange.op.operands[1]), Ty::I32);
        return vec![Peer { rank, index: None }];
    }
    other_ranks(code, frame.kernel.tiles.world)
}

/// Of a routed message, whether it travels between this rank and `peer`, or with none between this rank and any other.
fn is_routed_to(
    code: &mut Builder,
    frame: &Frame,
    exchange: &Exchange,
    peer: Option<Peer>,
) -> Option<Reg> {
    let Exchange { op, message, .. } = exchange;
    let routing = message.routed.then(|| frame.scalar(op.operands[message.header() - 1]))?;
    let (routing, one) = (code.resize(routing, Ty::I32), code.i32(1));
    let rank = peer.map_or_else(|| own_rank(code), |own| own.rank);
    let bit = code.op2(Pure::Shl, one, rank);
    let ranks = if peer.is_some() { bit } else { code.not(bit) };
    let named = code.and(routing, ranks);
    Some(code.test(named, Compare::Ne, 0))
}

/// The words of each cell.
fn cut_into_cells(
    code: &mut Builder,
    frame: &Frame,
    buffer: &Buffer,
    tiles: &[Value],
) -> Vec<Vec<Reg>> {
    let words: Vec<Vec<Reg>> =
        tiles.iter().map(|&tile| code.pack(frame.regs(tile), frame.dtype(tile))).collect();
    let zero = code.i32(0);
    let of = |&Cell { tile, first, parts, .. }: &Cell| {
        (first..first + parts).map(|word| words[tile].get(word).copied().unwrap_or(zero)).collect()
    };
    buffer.cells.iter().map(of).collect()
}

pub fn send(code: &mut Builder, frame: &Frame, exchange: &Exchange) {
    let (trades, is_sound) = (is_first_copy(code, exchange.buffer.idle), code.is_sound());
    let sends = code.and(trades, is_sound);
    code.when(sends, |code| send_cells(code, frame, exchange));
}

fn send_cells(code: &mut Builder, frame: &Frame, exchange: &Exchange) {
    let &Exchange { op, message, buffer, .. } = exchange;
    let (wire, epoch) = (wire(message.protocol), frame.scalar(op.operands[0]));
    let (short_epoch, own) = (code.resize(epoch, Ty::I32), own_rank(code));
    let rows = op.operands[message.header()..].chunks(buffer.tiles.len());
    let rows: Vec<Vec<Vec<Reg>>> =
        rows.map(|tiles| cut_into_cells(code, frame, buffer, tiles)).collect();
    let peers = peers(code, frame, exchange);
    for (number, &cell) in buffer.cells.iter().enumerate() {
        let is_first = is_first_copy(code, cell.copies & !buffer.idle);
        for (index, &peer) in peers.iter().enumerate().take(if message.multicast {
            1
        } else {
            buffer.entries as usize
        }) {
            let mut words = rows[0][number].clone();
            if message.route == Route::Each {
                let skips = code.test(own, Compare::Le, index as u64);
                words = code.choose(skips, &rows[index + 1][number], &rows[index][number]);
            }
            let address = exchange.cell_address(code, epoch, peer, cell);
            let parts = words.into_iter().map(|word| wire.encode(code, word, short_epoch));
            let parts: Vec<Reg> = parts.collect();
            let store = |code: &mut Builder| match message.multicast && !wire.is_pulled() {
                true => multicast::store(
                    code,
                    exchange.buffers,
                    frame.kernel.tiles.world,
                    address,
                    &parts,
                ),
                false => drop(exchange.access(code, (peer, address), &parts, &[])),
            };
            let receiver = (message.route != Route::All).then_some(peer);
            let is_wanted = is_routed_to(code, frame, exchange, receiver);
            let stores = is_wanted.map_or(is_first, |is_wanted| code.and(is_wanted, is_first));
            code.when(stores, store);
        }
    }
}

/// Returns the registers of each result.
pub fn receive(
    code: &mut Builder,
    frame: &Frame,
    exchange: &Exchange,
    by: Option<ReduceOp>,
) -> Vec<Vec<Reg>> {
    if exchange.buffer.idle == 0 {
        return receive_cells(code, frame, exchange, by, None);
    }
    let declare = |&result: &Value| -> Vec<Var> {
        (0..frame.layout(result).registers())
            .map(|_| code.zeroed(Ty::of(frame.dtype(result))))
            .collect()
    };
    let results: Vec<Vec<Var>> = exchange.op.results.iter().map(declare).collect();
    let (trades, failed) = (is_first_copy(code, exchange.buffer.idle), code.zeroed(Ty::I1));
    code.when(trades, |code| {
        let received = receive_cells(code, frame, exchange, by, Some(failed));
        results.iter().zip(received).for_each(|(vars, regs)| code.set_all(vars, &regs));
    });
    // The idle threads must not go on with what was never received.
    if !wire(exchange.message.protocol).is_pulled() {
        end_together_if(code, failed);
    }
    results.iter().map(|vars| code.get_all(vars)).collect()
}

/// A thread whose wait fails sets `failed`, or without that ends.
fn receive_cells(
    code: &mut Builder,
    frame: &Frame,
    exchange: &Exchange,
    by: Option<ReduceOp>,
    failed: Option<Var>,
) -> Vec<Vec<Reg>> {
    let &Exchange { op, message, buffer, .. } = exchange;
    let tiles = &op.operands[message.header()..];
    let (own, peers) = (cut_into_cells(code, frame, buffer, tiles), peers(code, frame, exchange));
    let together = cells_together(frame.kernel.settings, peers.len());
    let mut results: Vec<Vec<Reg>> = vec![vec![]; op.results.len()];
    for (cells, own) in buffer.cells.chunks(together).zip(own.chunks(together)) {
        let received = await_cells(code, frame, exchange, &peers, cells, failed);
        for ((cell, own), others) in cells.iter().zip(own).zip(received) {
            let (dtype, held) = buffer.tiles[cell.tile];
            let count =
                (held - results[cell.tile].len()).min(cell.parts * 4 / dtype.bytes() as usize);
            let ranks = if message.route == Route::One {
                others
            } else {
                in_rank_order(code, own, &others)
            };
            let mut elements: Vec<Vec<Reg>> =
                ranks.iter().map(|words| code.unpack(words, dtype, count)).collect();
            if let Some(by) = by {
                elements = vec![reduce_ranks(code, by, dtype, &elements)];
            }
            for (rank, regs) in elements.into_iter().enumerate() {
                results[rank * tiles.len() + cell.tile].extend(regs);
            }
        }
    }
    results
}

/// One cell from one peer, and the variables that take its words.
struct Awaited {
    peer: Peer,
    address: Reg,
    words: Vec<Var>,
}

/// The words of each cell from each peer. All their loads are in flight together.
fn await_cells(
    code: &mut Builder,
    frame: &Frame,
    exchange: &Exchange,
    peers: &[Peer],
    cells: &[Cell],
    failed: Option<Var>,
) -> Vec<Vec<Vec<Reg>>> {
    let (wire, epoch) = (wire(exchange.message.protocol), frame.scalar(exchange.op.operands[0]));
    let short_epoch = code.resize(epoch, Ty::I32);
    let wanted = cells.iter().flat_map(|&cell| peers.iter().map(move |&peer| (cell, peer)));
    let locate = |(cell, peer): (Cell, Peer)| {
        let mut address = exchange.cell_address(code, epoch, peer, cell);
        if let Some(is_sent) = is_routed_to(code, frame, exchange, Some(peer)) {
            address = or_zeros(code, is_sent, address);
        }
        Awaited { peer, address, words: (0..cell.parts).map(|_| code.declare(Ty::I32)).collect() }
    };
    let awaited: Vec<Awaited> = wanted.map(locate).collect();
    let poll = |code: &mut Builder| {
        let load = |Awaited { peer, address, words }: &Awaited| {
            exchange.access(code, (*peer, *address), &[], &vec![wire.part(); words.len()])
        };
        let loaded: Vec<Vec<Reg>> = awaited.iter().map(load).collect();
        let examine = |(Awaited { peer, words, .. }, parts): (&Awaited, Vec<Reg>)| {
            let decoded: Vec<Reg> = parts.iter().map(|&part| wire.decode(code, part)).collect();
            code.set_all(words, &decoded);
            (wire.arrived(code, &parts, short_epoch), peer.rank)
        };
        awaited.iter().zip(loaded).map(examine).collect::<Vec<_>>()
    };
    let fault = Fault { kind: FaultKind::Collective, line: exchange.op.location.line };
    if wire.is_pulled() || awaited.is_empty() {
        poll(code);
    } else if let Some(failed) = failed {
        spin(code, fault, failed, poll);
    } else {
        let failed = code.zeroed(Ty::I1);
        spin(code, fault, failed, poll);
        let failed = code.get(failed);
        code.give_up_if(failed);
    }
    if let Some(eraser) = wire.eraser().map(|bits| code.constant(wire.part(), bits)) {
        for Awaited { peer, address, words } in &awaited {
            exchange.access(code, (*peer, *address), &vec![eraser; words.len()], &[]);
        }
    }
    let mut words = awaited.iter().map(|Awaited { words, .. }| code.get_all(words));
    cells.iter().map(|_| words.by_ref().take(peers.len()).collect()).collect()
}
