//! The host target notices when any one wait, fence or barrier of a product's pipeline is taken out of the code.

use std::collections::BTreeMap;

use rayon::prelude::*;
use tutti_abi::Number;
use tutti_abi::asynchronous::Async;
use tutti_bundle::{Program, Settings, digest};
use tutti_driver::{Builder, Kernel, Request};
use tutti_ir::thread::{Effect, Inst, Pure};
use tutti_runtime::{Arguments, Call, DeviceKind, Error, Group, Options};

/// One factor is written by the kernel itself, and so needs a gate. The assertion fails while stages are being filled.
const SOURCE: &str = "
@kernel
def linear(x: In[i8, M, K], w: In[i8, N, K], sound: In[i8, M], out: Out[i32, M, N]):
    rows = symm(i8, M, K)
    for m, k in tile(M, K):
        rows[m, k] = x[m, k]
    barrier()
    for m, n in tile(M, N):
        assert sound[m.begin] != 0
        out[m, n] = rows[m, :] @ w[n, :].T
";
const CHOICES: &str = "threads=128 tile_size=256 width=16 tile-stages=2 split=false blocks=1";
const SIDE: usize = 20;
/// The depth, and the bytes before the weights. Rows then start at whole vectors, at whole words, anywhere, and
/// anywhere in only one factor. The last call fails only in its last two tiles, when the producer has no more to start.
const CALLS: [(usize, usize); 5] = [(656, 0), (644, 0), (641, 0), (656, 1), (ONE_STAGE, 0)];
const ONE_STAGE: usize = 128;
const SEEDS: u64 = 6;
const BARRIER: &str = "BlockBarrier";
/// The barrier of the threads that multiply, which stands for the block's in any other kernel.
const CONSUMERS: u64 = 1;

/// Calls `visit` on each instruction that holds no others.
fn each(insts: &mut [Inst], visit: &mut impl FnMut(&mut Inst)) {
    for inst in insts {
        match inst {
            Inst::If { then, otherwise, .. } => {
                [then, otherwise].into_iter().for_each(|side| each(side, visit))
            }
            Inst::Repeat { body, .. } => each(body, visit),
            Inst::Pure { .. } | Inst::Effect { .. } => visit(inst),
        }
    }
}

/// `program` without its wait or fence of this `number`, and what that was. `None` if it has fewer.
fn without(
    mut program: tutti_ir::thread::Program,
    number: usize,
) -> Option<(tutti_ir::thread::Program, String)> {
    let (mut constants, mut numbers, mut removed) = (BTreeMap::new(), 0.., None);
    let mut body = std::mem::take(&mut program.body);
    each(&mut body, &mut |inst| {
        if let Inst::Pure { op: Pure::Const(bits), result, .. } = inst {
            constants.insert(*result, *bits);
        }
        let Inst::Effect { op, args, results } = inst else { return };
        let (stands_in, args) = match op {
            Effect::Async(Async::TryWait) => (Pure::Const(1), vec![]),
            Effect::Async(Async::Meet) if constants[&args[1]] != CONSUMERS => {
                (Pure::And, vec![args[0]; 2])
            }
            Effect::Async(
                Async::AwaitCopies
                | Async::AwaitProducts
                | Async::FenceProxy
                | Async::FenceAccumulators
                | Async::Commit,
            )
            | Effect::BlockBarrier => (Pure::Const(0), vec![]),
            _ => return,
        };
        if numbers.next() == Some(number) {
            removed = Some(format!("{op:?}"));
            let result = results
                .first()
                .copied()
                .unwrap_or_else(|| program.registers.push(tutti_ir::thread::Ty::I1));
            *inst = Inst::Pure { op: stands_in, args, result };
        }
    });
    Some((tutti_ir::thread::Program { body, ..program }, removed?))
}

/// Whether one call does what it should: give the product, or if it is not `sound` only fail its assertion.
fn behaves(program: &Program, seed: u64, (depth, skipped): (usize, usize), sound: bool) -> bool {
    let mut options = Options::default();
    options.shuffle = Some(seed);
    let mut group = Group::new(DeviceKind::Cpu, 1, options).unwrap();
    let [x, w] = [3, 5]
        .map(|step| (0..SIDE * depth).map(|at| (at * at * step % 251) as u8).collect::<Vec<_>>());
    let buffers = [
        &x,
        &[&vec![0; skipped], &w[..]].concat(),
        &(0..SIDE).map(|row| u8::from(sound || (depth == ONE_STAGE && row == 0))).collect(),
        &vec![0; 4 * SIDE * SIDE],
    ]
    .map(|bytes| {
        let buffer = group.allocate(bytes.len() as u64, 0).unwrap();
        group.write(&buffer, 0, 0, bytes).map(|()| buffer).unwrap()
    });
    let scalars = [("M", SIDE), ("N", SIDE), ("K", depth)]
        .map(|(name, value)| (name.into(), Number::Int(value as i128)))
        .into();
    let call = Call::alike(
        1,
        Arguments {
            scalars,
            tensors: buffers
                .iter()
                .zip([0, skipped, 0, 0])
                .map(|(own, at)| own.view(at as u64))
                .collect(),
        },
    );
    let (kernel, mut out) = (group.load(program).unwrap(), vec![0; 4 * SIDE * SIDE]);
    let outcome =
        group.launch(&kernel, &call).and_then(|()| group.read(&buffers[3], 0, 0, &mut out));
    let element = |row: &[u8], column: &[u8]| {
        row.iter().zip(column).map(|(&a, &b)| i32::from(a as i8) * i32::from(b as i8)).sum::<i32>()
    };
    let product = x
        .chunks(depth)
        .flat_map(|row| w.chunks(depth).flat_map(move |column| element(row, column).to_le_bytes()));
    if sound {
        outcome.is_ok() && product.eq(out)
    } else {
        matches!(outcome, Err(Error::Faults(_)))
    }
}

fn always_behaves(program: &Program) -> bool {
    let calls = CALLS.into_iter().flat_map(|call| [(call, true), (call, false)]);
    (0..SEEDS).all(|seed| calls.clone().all(|(call, sound)| behaves(program, seed, call, sound)))
}

/// Gives what was taken out, in turn. A gate does the job of the block's first barrier too, so that one is taken out of
/// a kernel that needs none.
fn every_mutant_is_caught(target: &str) -> Vec<String> {
    let ungated = SOURCE.replace("rows[m, :]", "x[m, :]");
    let first = caught(target, &ungated, |what, earlier| what == BARRIER && earlier == 0);
    [first, caught(target, SOURCE, |what, earlier| what != BARRIER || earlier > 0)].concat()
}

/// The same for the mutants that are `wanted`, given what each lacks and how many such come before.
fn caught(target: &str, source: &str, wanted: fn(&str, usize) -> bool) -> Vec<String> {
    let mut request = Request::new(1, target);
    request.settings = CHOICES
        .split(' ')
        .filter_map(|pair| pair.split_once('='))
        .map(|(name, value)| (name.into(), value.into()))
        .collect();
    let builder =
        Builder::new(&Kernel::parse("linear.tutti", source, None).unwrap(), &request).unwrap();
    let (program, lowered) = (
        builder.with_choices(&Settings::new()).unwrap(),
        builder.instance.configure(&Settings::new()).unwrap().lower().unwrap(),
    );
    assert!(always_behaves(&program));
    let all: Vec<_> = (0..).map_while(|number| without(lowered.program.clone(), number)).collect();
    let earlier = |number: usize| all[..number].iter().filter(|own| own.1 == all[number].1).count();
    let mutants: Vec<_> = (0..all.len())
        .filter(|&number| wanted(&all[number].1, earlier(number)))
        .map(|number| all[number].clone())
        .collect();
    let survives = |(_, (mutant, _)): &(usize, &(tutti_ir::thread::Program, String))| {
        let mut program = program.clone();
        let variant = &mut program.variants[0];
        variant.code = tutti_codegen::generate(mutant, tutti_codegen::Stage::Code).unwrap();
        variant.digest = digest(&variant.code);
        // SAFETY: the code lacks only some order among its threads, and touches the same memory.
        unsafe { program.seal() };
        always_behaves(&program)
    };
    let survivors: Vec<_> = mutants
        .par_iter()
        .enumerate()
        .filter(survives)
        .map(|(number, (_, what))| (number, what))
        .collect();
    assert!(survivors.is_empty(), "{survivors:?}");
    mutants.into_iter().map(|(_, what)| what).collect()
}

#[test]
fn with_tma_and_wgmma() {
    let removed = every_mutant_is_caught("host90");
    for kind in [
        "TryWait",
        "Meet",
        "AwaitCopies",
        "AwaitProducts",
        "FenceProxy",
        "FenceAccumulators",
        "Commit",
        "BlockBarrier",
    ] {
        assert!(removed.iter().any(|what| what.contains(kind)), "{kind} is not among {removed:?}");
    }
}

#[test]
fn with_asynchronous_copies() {
    let removed = every_mutant_is_caught("host");
    assert_eq!(removed.iter().filter(|what| what.contains("TryWait")).count(), 2, "{removed:?}");
}
