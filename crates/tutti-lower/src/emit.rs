//! Sync IR to thread IR: each operation on tiles becomes one on each element that a thread holds.

mod access;
mod arguments;
mod arithmetic;
mod builder;
mod control;
mod convert;
mod failure;
mod functions;
mod mail;
mod movement;
mod reduce;
mod steps;
mod transfer;
mod values;
mod words;

use std::collections::{HashMap, HashSet};

use tutti_abi::{ArgumentLayout, DType, ExchangeBuffers, Size};
use tutti_ir::thread::{Effect, Program, Reg, Var};
use tutti_ir::{
    AxisId, Compare, Config, EntityRef, Kernel, Location, Op, OpKind, Route, Scope, Target, Value,
};

use self::builder::Code;
use self::mail::counters::{counter_of, last_uses};
use crate::LowerError;
use crate::layout::{Layout, Layouts};
use crate::ranges::enclosing_sizes;

/// The longest program that is handed to LLVM.
const MAX_REGISTERS: usize = 400_000;

/// The elements of a value that this thread holds.
#[derive(Clone, Default)]
struct Tile {
    layout: Layout,
    regs: Vec<Reg>,
}

#[derive(Clone, Copy)]
struct Current {
    /// As `I32`.
    length: Reg,
    is_whole: Reg,
}

pub struct Emitter<'a> {
    kernel: &'a Kernel,
    layouts: &'a Layouts,
    target: &'static Target,
    /// See [`Config::loads`].
    loads: u32,
    /// See [`Config::streaming`].
    streaming: bool,
    /// See [`Kernel::vector`].
    vector: u32,
    /// See [`Kernel::dense_axes`].
    dense_axes: tutti_ir::SecondaryMap<AxisId, bool>,
    arguments: ArgumentLayout,
    code: Code,
    tiles: Vec<Tile>,
    /// The current tile on each axis.
    current: Vec<Option<Current>>,
    /// See [`enclosing_sizes`].
    enclosing: HashMap<Value, (AxisId, Size)>,
    /// The kernel's last operation.
    last: Option<&'a Op>,
    in_parallel_loop: bool,
    /// Whether nothing that another thread could see has happened yet.
    untouched: bool,
    /// Whether this rank had failed before the kernel began.
    poisoned: Option<Reg>,
    /// The block's step counters, by their offsets in its channel. Thread `r` has those of peer `r`.
    counters: HashMap<u32, Var>,
    post: mail::Post,
    /// The reductions that leave each thread its own part, for their loop to combine at its end.
    deferred: HashSet<Value>,
    /// For each change of layout so far, the registers that it renames if that is all it does.
    renamings: HashMap<(Layout, Layout), Option<Vec<usize>>>,
    shared_bytes: u32,
    location: Location,
}

pub fn run(
    kernel: &Kernel,
    layouts: &Layouts,
    config: &Config,
    target: &'static Target,
) -> Result<(Program, Option<ExchangeBuffers>), LowerError> {
    let arguments = ArgumentLayout::new(
        kernel.world,
        kernel.signature.scalars.len(),
        &kernel.signature.tensors,
    );
    let words = arguments.words;
    if words > ArgumentLayout::MAX_WORDS {
        let limit = ArgumentLayout::MAX_WORDS * 8;
        return Err(LowerError::Limit(format!(
            "the kernel's arguments take {} bytes, over the {limit} of a launch: use fewer tensors",
            words * 8
        )));
    }
    let mut emitter = Emitter {
        kernel,
        layouts,
        target,
        loads: config.loads,
        streaming: config.streaming == Some(true),
        vector: tutti_ir::Shapes::of(kernel).vector_width(kernel),
        dense_axes: tutti_ir::Shapes::of(kernel).dense_axes(kernel),
        arguments,
        code: Code::new(),
        tiles: vec![Tile::default(); kernel.types.len()],
        current: vec![None; kernel.axes.len()],
        enclosing: enclosing_sizes(kernel),
        last: kernel.body.ops.last(),
        in_parallel_loop: false,
        untouched: true,
        poisoned: None,
        counters: HashMap::new(),
        post: mail::Post::default(),
        deferred: HashSet::new(),
        renamings: HashMap::new(),
        shared_bytes: 0,
        location: Location::default(),
    };
    emitter.work_ahead();
    if config.pdl {
        emitter.await_previous_launch();
    }
    emitter.load_protocol_state();
    emitter.body()?;
    let mail::Post { block_bytes, counter_bytes, .. } = emitter.post;
    let mailboxes = (counter_bytes > 0).then_some(ExchangeBuffers { block_bytes, counter_bytes });
    let (registers, variables, body) = emitter.code.finish();
    Ok((
        Program {
            target,
            threads: layouts.threads,
            words,
            shared_bytes: emitter.shared_bytes,
            avoids_spills: config.lean == Some(false),
            registers,
            variables,
            body,
        },
        mailboxes,
    ))
}

impl<'a> Emitter<'a> {
    /// Computes what needs no memory first of all, while the previous launch or a peer is awaited.
    /// The builder finds these results again when their turn comes.
    fn work_ahead(&mut self) {
        self.locate_channels();
        self.prepare_mail();
        for op in &self.kernel.body.ops {
            let ready = op.operands.iter().all(|&operand| {
                self.kernel.ty(operand).is_scalar() && !self.tiles[operand.index()].regs.is_empty()
            });
            match &op.kind {
                OpKind::Tiles(axes) if ready => drop(self.walk(op, axes, true)),
                _ if ready && op.is_pure() && self.kernel.ty(op.results[0]).is_scalar() => {
                    let regs = self.compute(op);
                    self.define(op.results[0], regs);
                }
                _ => {}
            }
        }
    }

    /// The wait stands in a loop that never repeats, since there is no rank beyond the world.
    /// Without that the assembler moves it up, in front of the work that was done ahead.
    fn await_previous_launch(&mut self) {
        let rank = self.argument(ArgumentLayout::RANK);
        let never = self.test(rank, Compare::Ge, self.kernel.world.into());
        self.repeat(|emitter| {
            emitter.effect(Effect::DependencyWait, &[]);
            never
        });
    }

    /// A counter that stayed in a register to the end would slow every loop after its own.
    fn body(&mut self) -> Result<(), LowerError> {
        let (ops, mut done) = (&self.kernel.body.ops, 0);
        for (position, numbers) in last_uses(&self.kernel.body) {
            self.sequence(&ops[done..=position])?;
            self.store_step_counters(&numbers);
            done = position + 1;
        }
        self.sequence(&ops[done..])
    }

    fn sequence(&mut self, mut rest: &'a [Op]) -> Result<(), LowerError> {
        let mut counters: Vec<u32> = rest.iter().filter_map(counter_of).collect();
        while !rest.is_empty() {
            let ops;
            (ops, rest) = rest.split_at(self.batch_length(rest));
            self.location = ops[0].location;
            // A loop's first step may follow the previous iteration's accesses.
            self.untouched &= ops[0].regions.is_empty() || ops[0].is_quiet();
            match ops[0].kind {
                OpKind::Load(_) => {
                    self.loads(ops);
                    counters.drain(..).for_each(|number| self.load_step_counter(number));
                }
                OpKind::Store(_) => self.stores(ops),
                _ => self.op(&ops[0])?,
            }
            self.untouched &= ops[0].is_quiet();
            if self.code.len() > MAX_REGISTERS {
                let remedy = "use more threads or a smaller block, or unroll less";
                return Err(LowerError::Limit(format!(
                    "each thread would run over {MAX_REGISTERS} instructions: {remedy}"
                )));
            }
        }
        Ok(())
    }

    /// How many of `ops` go together: loads that need none of each other, or stores by the same threads.
    fn batch_length(&self, ops: &[Op]) -> usize {
        let spare_bits = |op: &Op| self.layouts.of(op.moved()).spare_bits(self.layouts.threads);
        let joins = |&next: &usize| match (&ops[0].kind, &ops[next].kind) {
            (OpKind::Load(_), OpKind::Load(_)) => {
                ops[..next].iter().all(|load| !ops[next].operands.contains(&load.results[0]))
            }
            (OpKind::Store(_), OpKind::Store(_)) => spare_bits(&ops[0]) == spare_bits(&ops[next]),
            _ => false,
        };
        1 + (1..ops.len()).take_while(joins).count()
    }

    fn op(&mut self, op: &'a Op) -> Result<(), LowerError> {
        match &op.kind {
            OpKind::If => return self.branch_op(op),
            OpKind::For => return self.counted_loop(op),
            OpKind::Tiles(axes) => return self.tile_loop(op, axes),

            OpKind::Send(mail) => self.send(op, *mail),
            OpKind::ReduceShard(mail, fold) => self.relay(op, *mail, *fold),
            OpKind::Receive(mail, _) if mail.route == Route::Shards => self.take_shares(op, *mail),
            OpKind::Receive(mail, fold) => self.take(op, *mail, *fold),
            OpKind::CheckRank => self.check_rank(self.scalar(op.operands[0])),
            OpKind::Assert(_) => self.assert(self.scalar(op.operands[0])),
            OpKind::LocalBarrier(Scope::Block) => self.effect(Effect::BlockBarrier, &[]),
            OpKind::Barrier(_)
            | OpKind::Signal(_)
            | OpKind::Wait(_)
            | OpKind::LocalBarrier(Scope::Grid) => self.step(op),
            _ => {
                let regs = self.compute(op);
                self.define(op.results[0], regs);
            }
        }
        Ok(())
    }

    fn dtype(&self, value: Value) -> DType {
        self.kernel.ty(value).dtype
    }

    fn define(&mut self, value: Value, regs: Vec<Reg>) {
        self.tiles[value.index()] = Tile { layout: self.layouts.of(value).clone(), regs };
    }

    fn scalar(&self, value: Value) -> Reg {
        self.tiles[value.index()].regs[0]
    }

    /// The elements of `value` that this thread holds under `layout`.
    fn operand(&mut self, value: Value, layout: &Layout) -> Vec<Reg> {
        self.relayout(self.tiles[value.index()].clone(), layout)
    }
}
