//! The walk over a kernel, with the one case for each operation of block IR.

use tutti_abi::asynchronous::WARPGROUP;
use tutti_abi::{ArgumentLayout, ExchangeBuffers, Tensor};
use tutti_ir::block::{BlockOp, BlockOpKind, BlockRegion, HAS_STAGES, Placed, Settings};
use tutti_ir::thread::{Effect, Program, Reg, Ty, Var};
use tutti_ir::{Binary, Class, Compare, Dialect, Extent, OpKind, Route, Scope, Value};

use super::conversions::convert_layout;
use super::counters::Counters;
use super::exchange::{self, Buffers, Epochs};
use super::fetching::{self, Filling, tensor_maps};
use super::flags::Flags;
use super::frame::{Current, Frame};
use super::loops::{Counter, Steps, Tiles, masked_axis};
use super::pipelining::{self, Ahead};
use super::printing::Printer;
use super::ring::Ring;
use super::staged::{self, Held};
use super::timing::{self, Timer};
use super::values::{self, elementwise};
use super::{atomics, failure, grid, producer, products, reduce, shared, transfer};
use crate::block::batch_loads::batch_length;
use crate::builder::Builder;
use crate::error::LowerError;
use crate::numerics;
use crate::pipeline::Options;
use crate::roles::Consumer;

/// The longest program that is handed to LLVM.
const MAX_REGISTERS: usize = 400_000;

pub struct Threads {
    pub program: Program,
    pub exchange_buffers: Option<ExchangeBuffers>,
    pub tensor_maps: Vec<Tensor>,
}

pub fn run(kernel: &Placed, options: Options) -> Result<Threads, LowerError> {
    let Settings { target, threads, team, pdl, avoids_spills, .. } = kernel.settings;
    let (world, signature, tensor_maps) =
        (kernel.tiles.world, &kernel.tiles.signature, tensor_maps(kernel));
    let arguments = ArgumentLayout::new(
        world,
        signature.scalars.len(),
        signature.tensors.iter().chain(&tensor_maps),
    );
    let buffers = Buffers::new(kernel, &arguments);
    let multicasts = buffers.multicast.is_some();
    if multicasts && !target.multicast {
        return Err(LowerError::Input(format!("{} has no multicast", target.name)));
    }
    let words = arguments.words + u32::from(multicasts);
    if words > ArgumentLayout::MAX_WORDS {
        let limit = ArgumentLayout::MAX_WORDS * 8;
        return Err(LowerError::Limit(format!(
            "the kernel's arguments take {} bytes, over the {limit} of a launch: use fewer tensors",
            words * 8
        )));
    }
    let (mut code, flags) = (Builder::new(target, threads, team), Flags::new(kernel));
    // What is computed ahead would keep its registers through a product's loop.
    let works_ahead = kernel.pipeline.is_none();
    if works_ahead {
        flags.locate(&mut code);
    }
    let epochs = Epochs::new(&mut code, kernel);
    let ring = kernel.pipeline.map(|pipeline| Ring::new(&mut code, pipeline, kernel));
    let mut lowering = Lowering {
        frame: Frame::new(kernel, arguments),
        flags,
        epochs,
        buffers,
        counters: None,
        ring,
        role: Role::Alone,
        diverges: false,
        options,
        printer: None,
        timer: None,
    };
    if works_ahead {
        lowering.work_ahead(&mut code)?;
    }
    if pdl {
        await_previous_launch(&mut code, world);
    }
    lowering.printer = kernel.tiles.has_prints().then(|| Printer::begin(&mut code));
    match ring {
        Some(ring) => lowering.in_roles(&mut code, ring)?,
        None => lowering.body(&mut code)?,
    }
    let (shared_bytes, (registers, variables, body)) = (kernel.shared_bytes(), code.finish());
    let threads = kernel.settings.block_threads() + ring.map_or(0, |_| WARPGROUP);
    let registers_at_entry = ring.map(|ring| ring.registers.start);
    let program = Program {
        entry: tutti_abi::entry_name(&kernel.tiles.name),
        source: None,
        target,
        threads,
        words,
        shared_bytes,
        avoids_spills,
        multicasts,
        registers_at_entry,
        registers,
        variables,
        body,
    };
    Ok(Threads { program, exchange_buffers: lowering.buffers.sizes(kernel), tensor_maps })
}

/// The wait stands in a loop that never repeats, since there is no rank beyond the world.
/// Without that the assembler moves it up, in front of the work that was done ahead.
fn await_previous_launch(code: &mut Builder, world: u32) {
    let rank = code.argument(ArgumentLayout::RANK);
    let never = code.test(rank, Compare::Ge, world.into());
    code.repeat(|code| {
        code.effect(Effect::DependencyWait, &[]);
        never
    });
}

/// That of the first of `ops` that moves or computes a tile.
fn first_line(ops: &[BlockOp]) -> Option<u32> {
    let works = |op: &&BlockOp| {
        op.place().is_some() || matches!(op.kind.as_tile(), Some(OpKind::Dot | OpKind::Send(_)))
    };
    ops.iter().flat_map(BlockOp::walk).find(works).map(|op| op.location.line)
}

struct Lowering<'a> {
    frame: Frame<'a>,
    flags: Flags<'a>,
    epochs: Epochs,
    buffers: Buffers,
    counters: Option<Counters>,
    ring: Option<Ring>,
    role: Role,
    /// Whether the warps of the block may have gone different ways.
    diverges: bool,
    options: Options,
    printer: Option<Printer>,
    timer: Option<Timer>,
}

/// Whose code is being written.
enum Role {
    /// That of all threads, in a kernel with no pipeline.
    Alone,
    Producer(Filling),
    /// If each staged product is left running until the next has begun, the stage that it holds.
    Consumer(Option<Held>),
}

/// For each result of a branch or a loop, a variable for each of its registers.
type Carried = Vec<Vec<Var>>;

impl Lowering<'_> {
    fn body(&mut self, code: &mut Builder) -> Result<(), LowerError> {
        let ops = &self.frame.kernel.tiles.body.ops;
        self.timer =
            self.options.is_timed.then(|| Timer::begin(code, first_line(ops).unwrap_or(0)));
        self.flags.load_state(code);
        self.counters = Counters::begin(code, self.frame.kernel);
        self.sequence(code, ops)?;
        self.timer.take().into_iter().for_each(|timer| timer.end(code));
        Ok(())
    }

    /// The last warpgroup runs what it takes to fill the stages, and the other threads all the rest.
    fn in_roles(&mut self, code: &mut Builder, ring: Ring) -> Result<(), LowerError> {
        let (produces, mut outcome) = (ring.produces(code), Ok(()));
        code.either(produces, |code, produces| {
            ring.set_registers(code, produces);
            let own = if produces {
                self.producers(code, ring)
            } else {
                (self.role, code.consumer) =
                    (Role::Consumer(None), Some(Consumer::new(code, ring.pipeline)));
                self.body(code)
            };
            outcome = std::mem::replace(&mut outcome, Ok(())).and(own);
        });
        outcome
    }

    /// Where only the launch's tensors decide whether TMA can be used, that is asked once, and each way has its own code.
    fn producers(&mut self, code: &mut Builder, ring: Ring) -> Result<(), LowerError> {
        let maps = &self.frame.arguments.maps;
        if maps.is_empty() {
            return self.produce(code, ring, Filling::ByThreads);
        } else if !fetching::always_suits(&self.frame) {
            return self.produce(code, ring, Filling::Either);
        }
        let (exist, mut outcome) = (fetching::exist(code, maps), Ok(()));
        code.either(exist, |code, exist| {
            if exist {
                Ring::keep_one_producer(code);
            }
            if outcome.is_ok() {
                let filling = if exist { Filling::ByMaps } else { Filling::ByThreads };
                outcome = self.produce(code, ring, filling);
            }
        });
        outcome
    }

    fn produce(
        &mut self,
        code: &mut Builder,
        ring: Ring,
        filling: Filling,
    ) -> Result<(), LowerError> {
        self.role = Role::Producer(filling);
        self.sequence(code, &producer::slice(self.frame.kernel).ops)?;
        fetching::finish(code, ring, filling);
        Ok(())
    }

    /// Computes what needs no memory first of all, while the previous launch or a peer is awaited.
    /// The builder finds these results again when their turn comes.
    fn work_ahead(&mut self, code: &mut Builder) -> Result<(), LowerError> {
        exchange::locate_first_send(code, &self.frame, &self.buffers);
        let tiles = &self.frame.kernel.tiles;
        for op in &tiles.body.ops {
            let is_scalar = |&value: &Value| tiles.ty(value).is_scalar();
            if !op.operands.iter().all(|own| is_scalar(own) && !self.frame.regs(*own).is_empty()) {
                continue;
            }
            if !op.kind.axes().is_empty() {
                Tiles::new(code, &self.frame, op);
            } else if op.is_pure() && op.results.iter().all(is_scalar) {
                self.operation(code, std::slice::from_ref(op))?;
            }
        }
        Ok(())
    }

    fn sequence(&mut self, code: &mut Builder, mut rest: &[BlockOp]) -> Result<(), LowerError> {
        while let Some(first) = rest.first() {
            let together = if first.class() == Class::Load {
                batch_length(rest)
            } else {
                transfer::stores_together(&self.frame, rest).max(1)
            };
            let ops;
            (ops, rest) = rest.split_at(together);
            let (line, timer) = (first.location.line, self.timer.filter(|_| timing::waits(first)));
            if self.options.has_lines {
                code.effect(Effect::Line(line), &[]);
            }
            timer.into_iter().for_each(|timer| timer.mark_all(code, line, true, self.diverges));
            self.operation(code, ops)?;
            if let Some(timer) = timer {
                timer.mark_all(code, first_line(rest).unwrap_or(line), false, self.diverges);
            }
            if let Some(Consumer { failed, .. }) =
                code.consumer.filter(|_| !self.diverges && self.may_give_up(first))
            {
                failure::end_together_if(code, failed);
            }
            if code.register_count() > MAX_REGISTERS {
                let remedy = "use more threads or a smaller tile, or unroll less";
                return Err(LowerError::Limit(format!(
                    "each thread would run over {MAX_REGISTERS} instructions: {remedy}"
                )));
            }
        }
        Ok(())
    }

    /// Whether single threads may find in `op` that the rank has failed.
    fn may_give_up(&self, op: &BlockOp) -> bool {
        matches!(op.kind.as_tile(), Some(OpKind::Epoch(_) | OpKind::Receive(..)))
            || self.goes_by_owner(op)
    }

    fn goes_by_owner(&self, op: &BlockOp) -> bool {
        op.is(&OpKind::If) && self.frame.varying.contains(op.operands[0])
    }

    /// One operation, or loads or stores that go together.
    fn operation(&mut self, code: &mut Builder, ops: &[BlockOp]) -> Result<(), LowerError> {
        let (op, frame) = (&ops[0], &self.frame);
        let mut results = Vec::<Vec<Reg>>::new();
        match &op.kind {
            BlockOpKind::Tile(kind) => results = self.tile_operation(code, ops, kind)?,
            BlockOpKind::ConvertLayout(_) => results.push(convert_layout(code, frame, op)),
            &BlockOpKind::ReduceRegisters(by, dimension) => {
                results.push(reduce::reduce_registers(code, frame, op, (by, dimension as usize)))
            }
            &BlockOpKind::PickRegisters(dimension) => {
                results.push(reduce::pick_registers(code, frame, op, dimension as usize))
            }
            &BlockOpKind::ReduceLanes(by, dimension) => {
                results.push(reduce::reduce_lanes(code, frame, op, (by, dimension as usize)))
            }
            &BlockOpKind::ReduceTeam(by, _) => {
                let parts = exchange::trade_in_team(code, frame, &self.buffers, op);
                results.push(reduce::in_order(code, by, frame.dtype(op.results[0]), &parts))
            }
            BlockOpKind::Alloc(_) | BlockOpKind::Dealloc(_) | BlockOpKind::Fetch(_) => {}
            BlockOpKind::StagedDot => match (&self.role, self.ring.expect(HAS_STAGES)) {
                (&Role::Producer(filling), ring) => fetching::fill(code, frame, ring, filling, op),
                (&Role::Consumer(held), ring) => {
                    results.push(staged::dot(code, frame, ring, held, op))
                }
                (Role::Alone, _) => unreachable!("a kernel with a pipeline has roles"),
            },
            BlockOpKind::Gate => match self.role {
                Role::Producer(filling) => fetching::gate(code, Some(filling)),
                _ => fetching::gate(code, None),
            },
            &BlockOpKind::SharedStore(id) => {
                shared::store(code, frame, op, &frame.kernel.buffers[id])
            }
            &BlockOpKind::SharedLoad(id) => {
                results.push(shared::load(code, frame, op, &frame.kernel.buffers[id]))
            }
            BlockOpKind::DrainStores => code.effect(Effect::DrainStores, &[]),
            &BlockOpKind::LoadEpoch(number) => self.epochs.load(code, &self.buffers, number),
            &BlockOpKind::StoreEpoch(number) => self.epochs.store(code, &self.buffers, number),
        }
        for (&value, regs) in ops.iter().flat_map(|op| &op.results).zip(results) {
            self.frame.define(value, regs);
        }
        Ok(())
    }

    /// Returns the registers of each result.
    #[expect(clippy::unit_arg, reason = "each arm says in one expression what it gives")]
    fn tile_operation(
        &mut self,
        code: &mut Builder,
        ops: &[BlockOp],
        kind: &OpKind,
    ) -> Result<Vec<Vec<Reg>>, LowerError> {
        let (op, frame, buffers) = (&ops[0], &self.frame, &self.buffers);
        let (world, line) = (frame.kernel.tiles.world, op.location.line);
        let (from, to) = (|| frame.dtype(op.operands[0]), || frame.dtype(op.results[0]));
        let (scalar, tile, nothing) = (|reg| vec![vec![reg]], |regs| vec![regs], |()| vec![]);
        Ok(match *kind {
            OpKind::Const(bits) => scalar(code.constant(Ty::of(to()), bits)),
            OpKind::Rank => scalar(code.argument(ArgumentLayout::RANK)),
            OpKind::Scalar(index) => scalar(frame.scalar_argument(code, index, to())),
            OpKind::Blocks => {
                let blocks = code.blocks();
                scalar(code.resize(blocks, Ty::I64))
            }
            OpKind::Length(axis) => {
                let length = frame.current(code, Extent::Tile(axis)).length;
                scalar(code.resize(length, Ty::I64))
            }
            OpKind::Owner => scalar(exchange::owner(code, world)),
            OpKind::Iota => tile(values::iota(code, frame, op)),
            OpKind::Unary(unary) => tile(elementwise(code, frame, op, |code, [a]| {
                numerics::unary(code, unary, to(), a)
            })),
            OpKind::Binary(Binary::Div) => {
                tile(numerics::divide(code, frame.regs(op.operands[0]), frame.regs(op.operands[1])))
            }
            OpKind::Binary(binary) => tile(elementwise(code, frame, op, |code, [a, b]| {
                numerics::binary(code, binary, to(), a, b)
            })),
            OpKind::Compare(by) => tile(values::compare(code, frame, op, by)),
            OpKind::Select => tile(values::select(code, frame, op, |_, regs| regs)),
            OpKind::Convert => {
                tile(numerics::convert(code, frame.regs(op.operands[0]), from(), to()))
            }
            OpKind::Bitcast => {
                tile(elementwise(code, frame, op, |code, [a]| code.bitcast(a, Ty::of(to()))))
            }
            OpKind::Broadcast => tile(values::broadcast(frame, op)),
            OpKind::Transpose(pair) => tile(values::transpose(frame, op, pair)),
            OpKind::Dot => tile(products::dot(code, frame, op)),
            OpKind::Stack => tile(values::stack(frame, op)),
            OpKind::Load(_) => transfer::loads(code, frame, ops),
            OpKind::Store(_) => nothing(transfer::stores(code, frame, ops)),
            OpKind::Atomic(ref place, by) => atomics::update(code, frame, op, place, by),
            OpKind::If => self.branch(code, op)?,
            OpKind::For => {
                let counter = Steps::new(code, frame, op);
                self.repeat(code, op, &counter, |_, _, _| Ok(()))?
            }
            OpKind::Tiles(_) => {
                let counter = Tiles::new(code, frame, op);
                let outside = std::mem::replace(&mut self.frame.in_parallel_loop, true);
                if !outside {
                    self.frame.origin = Some(op.regions[0].params[..op.loop_header().1].into());
                }
                let held = self.hold(code, op);
                let mut results = match pipelining::ahead(self.frame.kernel, op).filter(|_| outside)
                {
                    Some(ahead) => self.pipelined(code, op, &counter, &ahead)?,
                    None => self.repeat(code, op, &counter, |_, _, _| Ok(()))?,
                };
                self.frame.in_parallel_loop = outside;
                self.frame.origin.take_if(|_| !outside);
                if let Some((held, running)) = held {
                    staged::finish(code, held, &running, &mut results);
                    self.role = Role::Consumer(None);
                }
                results
            }
            OpKind::CheckRank => {
                nothing(failure::check_rank(code, frame.scalar(op.operands[0]), world, line))
            }
            OpKind::Print(_) => {
                nothing(self.printer.expect("the kernel prints").print(code, frame, op))
            }
            OpKind::Assert(_) => nothing(failure::assert(code, frame.scalar(op.operands[0]), line)),
            OpKind::Barrier(sync) | OpKind::Signal(sync) | OpKind::Wait(sync) => {
                nothing(self.flags.lower(code, frame, op, sync))
            }
            OpKind::LocalBarrier(Scope::Block) => nothing(code.barrier()),
            OpKind::LocalBarrier(Scope::Grid) => nothing(grid::barrier(code, line)),
            OpKind::Post | OpKind::Await => {
                nothing(self.counters.expect("the kernel has counters").lower(code, frame, op))
            }
            OpKind::Epoch(counter) => scalar(self.epochs.next(code, buffers, counter)),
            OpKind::Send(message) => nothing(exchange::send(code, frame, &buffers.of(op, message))),
            OpKind::Receive(message, _) if message.route == Route::Shards => {
                exchange::receive_shards(code, frame, &buffers.of(op, message))
            }
            OpKind::Receive(message, by) => {
                exchange::receive(code, frame, &buffers.of(op, message), by)
            }
            OpKind::ReduceShard(message, by) => {
                nothing(exchange::reduce_shard(code, frame, &buffers.of(op, message), by))
            }
            OpKind::Reshape
            | OpKind::Reduce(..)
            | OpKind::Pick(_)
            | OpKind::Collective(..)
            | OpKind::GridReduce(_)
            | OpKind::Start => {
                unreachable!("placed block IR has no {kind:?}")
            }
        })
    }

    /// If this is the consumers' code, and the loop `op` can leave its products running: the stage that they hold, and
    /// their positions among its results.
    fn hold(&mut self, code: &mut Builder, op: &BlockOp) -> Option<(Held, Vec<usize>)> {
        let running = staged::left_running(self.frame.kernel, op)
            .filter(|_| matches!(self.role, Role::Consumer(_)))?;
        let held = Held::new(code);
        self.role = Role::Consumer(Some(held));
        Some((held, running))
    }

    fn declare(&self, code: &mut Builder, op: &BlockOp) -> Carried {
        let of = |&result: &Value| {
            let (count, ty) =
                (self.frame.layout(result).registers(), Ty::of(self.frame.dtype(result)));
            (0..count).map(|_| code.declare(ty)).collect()
        };
        op.results.iter().map(of).collect()
    }

    fn hand_on(&self, code: &mut Builder, values: &[Value], carried: &Carried) {
        values
            .iter()
            .zip(carried)
            .for_each(|(&value, vars)| code.set_all(vars, self.frame.regs(value)));
    }

    fn region(
        &mut self,
        code: &mut Builder,
        region: &BlockRegion,
        carried: &Carried,
    ) -> Result<(), LowerError> {
        self.sequence(code, &region.ops).map(|()| self.hand_on(code, &region.yields, carried))
    }

    fn branch(&mut self, code: &mut Builder, op: &BlockOp) -> Result<Vec<Vec<Reg>>, LowerError> {
        let (carried, mut outcome) = (self.declare(code, op), Ok(()));
        let outside = self.diverges;
        self.diverges |= self.goes_by_owner(op);
        code.either(self.frame.scalar(op.operands[0]), |code, then| {
            if outcome.is_ok() {
                outcome = self.region(code, &op.regions[usize::from(!then)], &carried);
            }
        });
        self.diverges = outside;
        outcome.map(|()| carried.iter().map(|vars| code.get_all(vars)).collect())
    }

    /// The loop `op`, in which each iteration issues the next one's first loads.
    fn pipelined(
        &mut self,
        code: &mut Builder,
        op: &BlockOp,
        counter: &Tiles,
        ahead: &Ahead,
    ) -> Result<Vec<Vec<Reg>>, LowerError> {
        let mut words: Carried = vec![];
        let fetch = |this: &mut Self, code: &mut Builder, words: &mut Carried, exists: Reg| {
            let mut outcome = Ok(());
            code.when(exists, |code| {
                counter.look_ahead(code, &mut this.frame, op);
                outcome = ahead
                    .indices
                    .iter()
                    .try_for_each(|op| this.operation(code, std::slice::from_ref(op)));
                for (load, regs) in
                    transfer::fetch(code, &this.frame, ahead.loads).iter().enumerate()
                {
                    if words.len() == load {
                        words.push(regs.iter().map(|_| code.declare(Ty::I32)).collect());
                    }
                    code.set_all(&words[load], regs);
                }
            });
            outcome
        };
        fetch(self, code, &mut words, counter.runs())?;
        let (axis, index) = (op.kind.axes()[0], op.regions[0].params[0]);
        self.repeat(code, op, counter, |this, code, again| {
            let (begin, current) =
                (this.frame.scalar(index), this.frame.current(code, Extent::Tile(axis)));
            for (load, vars) in ahead.loads.iter().zip(&words) {
                this.frame.fetched.insert(load.results[0], code.get_all(vars));
            }
            fetch(this, code, &mut words, again)?;
            this.frame.define(index, vec![begin]);
            this.frame.enter_tile(axis, current);
            Ok(())
        })
    }

    /// `first` comes before the body in each iteration, and is told whether another follows.
    fn repeat(
        &mut self,
        code: &mut Builder,
        op: &BlockOp,
        counter: &impl Counter,
        first: impl FnOnce(&mut Self, &mut Builder, Reg) -> Result<(), LowerError>,
    ) -> Result<Vec<Vec<Reg>>, LowerError> {
        let ((bounds, indices), body) = (op.loop_header(), &op.regions[0]);
        let (carried, mut outcome) = (self.declare(code, op), Ok(()));
        self.hand_on(code, &op.operands[bounds..], &carried);
        code.when(counter.runs(), |code| {
            code.repeat(|code| {
                let again = counter.begin(code, &mut self.frame, op);
                for (&param, vars) in body.params[indices..].iter().zip(&carried) {
                    self.frame.define(param, code.get_all(vars));
                }
                outcome =
                    first(self, code, again).and_then(|()| self.iteration(code, op, &carried));
                again
            });
        });
        outcome.map(|()| carried.iter().map(|vars| code.get_all(vars)).collect())
    }

    /// The body of the loop `op`. Where that pays, whole tiles get a copy of it that has no masks.
    fn iteration(
        &mut self,
        code: &mut Builder,
        op: &BlockOp,
        carried: &Carried,
    ) -> Result<(), LowerError> {
        let Some(axis) = masked_axis(&self.frame, op) else {
            return self.region(code, &op.regions[0], carried);
        };
        let (current, mut outcome) = (self.frame.current(code, Extent::Tile(axis)), Ok(()));
        code.either(current.is_whole, |code, is_whole| {
            let whole = code.i32(self.frame.kernel.tiles.length(Extent::Tile(axis)));
            let length = if is_whole { whole } else { current.length };
            self.frame.enter_tile(axis, Current { length, is_whole: code.bool(is_whole) });
            if outcome.is_ok() {
                outcome = self.region(code, &op.regions[0], carried);
            }
        });
        outcome
    }
}
