//! Every library kernel against a reference written here, under each algorithm and protocol.

use std::collections::BTreeSet;

use rayon::prelude::*;
use tutti_bundle::Program;

use crate::harness::{Device, Suite, compile, files, is_thorough, stem};
use crate::numbers::{Tensor, bits};
use crate::{experts, quantised};

const WORLDS: [u32; 6] = [1, 2, 3, 4, 6, 8];
const HIDDEN: [usize; 4] = [17, 2880, 4096, 7168];
const TOKENS: usize = 3;

/// How far a result may be from the reference, as a part of its size. Zero asks for the same bits.
type Tolerance = f64;
/// One unit in the last place.
const BF16: Tolerance = 1.0 / 128.0;

pub struct Case {
    pub scalars: Vec<(&'static str, usize)>,
    /// Each tensor before the call, and after it.
    pub tensors: Vec<(Tensor, Tensor, Tolerance)>,
}

pub fn unchanged(tensor: &Tensor) -> (Tensor, Tensor, Tolerance) {
    (tensor.clone(), tensor.clone(), 0.0)
}

pub fn output(expected: Tensor, tolerance: Tolerance) -> (Tensor, Tensor, Tolerance) {
    (Tensor::poison(expected.dtype, expected.world(), &expected.shape), expected, tolerance)
}

const REDUCING: &[&str] = &[
    "protocol=sentinel algorithm=one_shot",
    "protocol=sentinel algorithm=two_shot",
    "protocol=packets algorithm=one_shot",
    "protocol=packets algorithm=two_shot",
    "protocol=staged algorithm=one_shot",
    "protocol=staged algorithm=two_shot",
];
const FOLDING: &[&str] = &["protocol=sentinel", "protocol=packets", "protocol=staged"];
const MOVING: &[&str] = &["protocol=packets", "protocol=staged"];
const BY_GROUPS: &[&str] =
    &["", "protocol=staged algorithm=two_shot", "protocol=sentinel team-size=4 threads=64"];
const GATHERING_ASIDE: &[&str] = &["protocol=packets", "protocol=staged side-blocks=8"];
const FOLDING_ASIDE: &[&str] =
    &["protocol=sentinel", "protocol=packets side-blocks=8", "protocol=staged"];

/// A kernel, its choices, the lists of values that it is specialised on, and its reference.
type Entry = (&'static str, &'static [&'static str], &'static str, fn(u32, usize) -> Case);
const ROWS: &str = "--set H=17,2880,4096,7168";
const SMALL_PRODUCT: &str =
    " --set threads=128 --set tile_size=1024 --set width=32 --set tile-depth=64 --set split=false";

const KERNELS: [Entry; 36] = [
    ("all_gather", MOVING, "", |world, n| {
        moving(world, &[n], &[world as usize, n], |_, index| (index / n, index % n))
    }),
    ("all_gather_matmul", GATHERING_ASIDE, "", |world, hidden| {
        linear("all_gather_matmul", world, hidden)
    }),
    ("all_reduce", REDUCING, "", summing),
    ("all_reduce_bias", REDUCING, "", with_bias),
    ("all_reduce_direct", &["is_sharded=False", "is_sharded=True"], "", summing),
    ("all_reduce_quantised", MOVING, "--set Q=32", quantised::all_reduce),
    ("all_reduce_rms_norm", REDUCING, ROWS, |world, h| normalising(world, h, Norm::Plain)),
    ("all_reduce_rms_norm_fp8", REDUCING, ROWS, |world, h| normalising(world, h, Norm::Quantised)),
    ("all_reduce_rms_norm_mxfp8", BY_GROUPS, "--set H=2880", |world, _| {
        normalising(world, 2880, Norm::Mxfp8)
    }),
    ("all_reduce_rms_norm_nvfp4", BY_GROUPS, "--set H=2880", |world, _| {
        normalising(world, 2880, Norm::Nvfp4)
    }),
    ("all_reduce_symm", &["shots=1", "shots=2"], "", summing),
    ("all_to_all", MOVING, "", |world, n| {
        moving(world, &[world as usize, n], &[world as usize, n], |rank, index| {
            (index / n, rank * n + index % n)
        })
    }),
    ("all_to_all_uneven", &[""], "", experts::uneven),
    ("bias_gradient", REDUCING, "", bias_gradient),
    ("broadcast", MOVING, "", |world, n| {
        rooted(world, moving(world, &[n], &[n], |_, index| (world as usize - 1, index)))
    }),
    ("gather", MOVING, "", |world, n| {
        let gathered = moving(world, &[n], &[world as usize, n], |_, index| (index / n, index % n));
        only_on(world - 1, rooted(world, gathered))
    }),
    ("grouped_matmul", &[""], "", experts::grouped_product),
    ("matmul", &[""], "", |world, hidden| linear("matmul", world, hidden)),
    ("matmul_all_reduce", REDUCING, "", |world, hidden| linear("matmul_all_reduce", world, hidden)),
    ("matmul_all_reduce_rms_norm", REDUCING, "--set N=264", |world, _| {
        normalised_product(world, 264)
    }),
    ("matmul_reduce_scatter", FOLDING_ASIDE, "", |world, hidden| {
        linear("matmul_reduce_scatter", world, hidden)
    }),
    ("moe_combine", REDUCING, "--set K=2", moe_combine),
    ("moe_combine_direct", &[""], "--set K=2 --set L=3", experts::combine_direct),
    ("moe_dispatch", &[""], "--set K=2", experts::dispatch),
    ("moe_dispatch_direct", &[""], "--set K=2 --set L=3", experts::dispatch_direct),
    ("moe_route", &[""], "--set K=2", experts::route),
    ("moe_weighted_combine", &[""], "--set K=2", experts::combine),
    ("one_shot", &[""], "", summing),
    ("reduce", FOLDING, "", reduce),
    ("reduce_scatter", FOLDING, "", reduce_scatter),
    ("reduce_scatter_rms_norm_all_gather", FOLDING, ROWS, |world, h| {
        normalising(world, h, Norm::Sharded)
    }),
    ("ring_shift", &[""], "", |world, n| {
        moving(world, &[n], &[n], |rank, index| {
            ((rank + world as usize - 1) % world as usize, index)
        })
    }),
    ("scatter", MOVING, "", |world, n| {
        let root = world as usize - 1;
        rooted(
            world,
            moving(world, &[world as usize, n], &[n], |rank, index| (root, rank * n + index)),
        )
    }),
    ("send", MOVING, "", |world, n| {
        let mut case = moving(world, &[n], &[n], |_, index| (world as usize - 1, index));
        case.scalars.extend([("source", world as usize - 1), ("target", 0)]);
        only_on(0, case)
    }),
    ("two_shot", &[""], "", |world, n| {
        let x = Tensor::random("bf16", world, &[n], 1);
        Case { scalars: vec![("N", n)], tensors: vec![(x.clone(), x.summed(), 0.0)] }
    }),
    ("vocab_argmax", MOVING, "", vocab_argmax),
];

/// Each kernel, with every algorithm and protocol that applies to it.
pub fn choices() -> impl Iterator<Item = (&'static str, &'static [&'static str])> {
    KERNELS.into_iter().map(|entry| (entry.0, entry.1))
}

/// The options with which `kernel` compiles.
pub fn settings(kernel: &str) -> &'static str {
    KERNELS.iter().find(|entry| entry.0 == kernel).map_or("", |entry| entry.2)
}

pub fn register(suite: &mut Suite) {
    suite.test("library::every_kernel_has_a_reference", || {
        let found: BTreeSet<String> = files("dsl-examples").iter().map(|path| stem(path)).collect();
        assert_eq!(found, KERNELS.iter().map(|entry| entry.0.to_string()).collect());
    });
    for (turn, entry) in KERNELS.into_iter().enumerate() {
        for (place, world) in WORLDS.into_iter().enumerate() {
            // On the CPU each kernel runs on two ranks and on three, and the kernels take turns at the other worlds.
            let (name, test) = (format!("library::{}_world_{world}", entry.0), move |device| {
                check(device, entry, world)
            });
            suite.on_if(
                matches!(world, 2 | 3) || (turn + place) % 3 == 0,
                Device::Cpu,
                &name,
                test,
            );
            suite.on_if(world == 3 && turn % 2 == 1, Device::Cpu64, &name, test);
            suite.on(Device::Gpu, &name, test);
        }
    }
}

/// Each choice with the lists that it is compiled for. The CPU takes a sample: on three ranks every
/// choice, on other worlds a third of them, and two of the rows' lengths each.
fn sample(
    device: Device,
    (_, choices, lists, _): Entry,
    world: u32,
) -> Vec<(&'static str, &'static str)> {
    if device == Device::Gpu || is_thorough() {
        return choices.iter().map(|&choice| (choice, lists)).collect();
    }
    let turn = WORLDS.iter().position(|&other| other == world).unwrap();
    let taken = |(index, _): &(usize, _)| world == 3 || choices.len() < 3 || index % 3 == turn % 3;
    let halves = if lists == ROWS { ["--set H=17,4096", "--set H=2880,7168"] } else { [lists; 2] };
    choices
        .iter()
        .enumerate()
        .filter(taken)
        .map(|(index, &choice)| (choice, halves[(index + turn) % 2]))
        .collect()
}

fn check(device: Device, entry @ (kernel, .., reference): Entry, world: u32) {
    let compiled = |(choice, lists): (&str, &str)| {
        let sets: String =
            choice.split_whitespace().map(|choice| format!(" --set {choice}")).collect();
        // A product's untuned variants take long to compile, so the CPU runs them for one world only.
        let is_untuned =
            device == Device::Gpu || is_thorough() || !kernel.contains("matmul") || world == 2;
        let tiles = if is_untuned { "" } else { SMALL_PRODUCT };
        compile(
            kernel,
            &format!("--target {} --world {world} {lists}{sets}{tiles}", device.target()),
        )
    };
    let programs: Vec<Program> =
        sample(device, entry, world).into_par_iter().flat_map(compiled).collect();
    let fixed = |program: &Program| program.identity.settings.get("H").cloned();
    let is_run = |hidden: &usize| {
        programs.iter().any(|own| fixed(own).is_none_or(|own| own == hidden.to_string()))
    };
    let mut cases: Vec<_> = HIDDEN
        .into_iter()
        .filter(is_run)
        .map(|hidden| (hidden, reference(world, hidden)))
        .collect();
    cases.dedup_by(|a, b| {
        a.1.scalars == b.1.scalars && a.1.tensors[0].0.shape == b.1.tensors[0].0.shape
    });
    let mut ranks = device.ranks(world);
    for loaded in ranks.load_all(&programs) {
        let (fixed, choices) =
            (loaded.program().identity.settings.get("H"), &loaded.program().variants[0].choices);
        for (hidden, case) in cases
            .iter()
            .filter(|(hidden, _)| fixed.is_none_or(|fixed| *fixed == hidden.to_string()))
        {
            let buffers: Vec<_> =
                case.tensors.iter().map(|(before, ..)| ranks.upload(before)).collect();
            ranks
                .group
                .launch(
                    &loaded,
                    &ranks.call(&case.scalars, buffers.iter().map(|buffer| buffer.view(0))),
                )
                .unwrap();
            for (position, (buffer, (_, after, tolerance))) in
                buffers.iter().zip(&case.tensors).enumerate()
            {
                // The least step of fp8 is 2^-9.
                let floor = if after.dtype == "f8e4m3" { 1.0 / 64.0 } else { 0.0 };
                let close = |found: f64, wanted: f64| {
                    *tolerance > 0.0
                        && match after.dtype {
                            "u8" => quantised::are_near_pairs(found, wanted),
                            _ => (found - wanted).abs() <= tolerance * wanted.abs().max(floor),
                        }
                };
                ranks.read(buffer, 0, after).assert_like(
                    after,
                    &format!("tensor {position}, hidden {hidden}, {choices:?}"),
                    close,
                );
            }
        }
    }
}

fn summing(world: u32, n: usize) -> Case {
    let x = Tensor::random("bf16", world, &[n], 1);
    Case { scalars: vec![("N", n)], tensors: vec![unchanged(&x), output(x.summed(), 0.0)] }
}

/// A kernel whose output at a rank and an index is the input at those that `source` gives.
fn moving(
    world: u32,
    input: &[usize],
    result: &[usize],
    source: impl Fn(usize, usize) -> (usize, usize),
) -> Case {
    let mut random = fastrand::Rng::with_seed(2);
    let x = Tensor::new("bf16", world, input, |_, _| random.u64(..));
    let out = Tensor::new("bf16", world, result, |rank, index| {
        x.bits(source(rank, index).0, source(rank, index).1)
    });
    Case {
        scalars: vec![("N", input[input.len() - 1])],
        tensors: vec![unchanged(&x), output(out, 0.0)],
    }
}

fn rooted(world: u32, mut case: Case) -> Case {
    case.scalars.push(("root", world as usize - 1));
    case
}

/// The same, but that the other ranks' outputs keep what they hold.
fn only_on(rank: u32, mut case: Case) -> Case {
    let (before, after, _) = &mut case.tensors[1];
    for other in (0..after.ranks.len()).filter(|&other| other != rank as usize) {
        after.ranks[other].clone_from(&before.ranks[other]);
    }
    case
}

fn reduce(world: u32, n: usize) -> Case {
    only_on(world - 1, rooted(world, summing(world, n)))
}

/// Each rank's own group of the sum of `x`.
fn scattered(x: &Tensor) -> Tensor {
    let (sum, part) = (x.summed(), x.shape[1..].iter().product::<usize>());
    Tensor::new(x.dtype, x.world(), &x.shape[1..], |rank, index| sum.bits(0, rank * part + index))
}

fn reduce_scatter(world: u32, n: usize) -> Case {
    let x = Tensor::random("bf16", world, &[world as usize, n], 3);
    Case { scalars: vec![("N", n)], tensors: vec![unchanged(&x), output(scattered(&x), 0.0)] }
}

fn with_bias(world: u32, n: usize) -> Case {
    let (x, bias) =
        (Tensor::random("bf16", world, &[TOKENS, n], 4), Tensor::random("bf16", world, &[n], 5));
    let sum = x.summed();
    let out = Tensor::new("bf16", world, &x.shape, |rank, index| {
        bits("bf16", sum.value(rank, index) + bias.value(rank, index % n))
    });
    Case {
        scalars: vec![("M", TOKENS), ("N", n)],
        tensors: vec![unchanged(&x), unchanged(&bias), output(out, 0.0)],
    }
}

/// The factors are small whole numbers, so that a product's sum is exact in any order.
fn linear(kernel: &str, world: u32, hidden: usize) -> Case {
    let (n, k) = (hidden / 128 + 1, hidden / 64 + 1);
    let [x, w, out] = crate::fused::case(kernel, world, [TOKENS, n, k]);
    Case {
        scalars: vec![("M", TOKENS), ("N", n), ("K", k)],
        tensors: vec![unchanged(&x), unchanged(&w), output(out, 0.0)],
    }
}

fn normalised_product(world: u32, n: usize) -> Case {
    let [x, w, own] = crate::fused::case("matmul", world, [TOKENS, n, 72]);
    let mut case = normalising_of(own, Norm::Plain);
    case.scalars.push(("K", 72));
    case.tensors.splice(..1, [unchanged(&x), unchanged(&w)]);
    case
}

#[derive(PartialEq)]
enum Norm {
    Plain,
    Quantised,
    Mxfp8,
    Nvfp4,
    Sharded,
}

fn normalising(world: u32, h: usize, norm: Norm) -> Case {
    let (rows, groups) = ([TOKENS, h], [world as usize, TOKENS, h]);
    normalising_of(
        Tensor::random("bf16", world, if norm == Norm::Sharded { &groups } else { &rows }, 6),
        norm,
    )
}

fn normalising_of(x: Tensor, norm: Norm) -> Case {
    let (world, h) = (x.world(), x.shape[x.shape.len() - 1]);
    let rows = [TOKENS, h];
    let (residual, weight) =
        (Tensor::random("bf16", world, &rows, 7), Tensor::random("bf16", world, &[h], 8));
    let sum = if norm == Norm::Sharded { scattered(&x) } else { x.summed() };
    let hidden =
        |rank, index| f64::from(sum.value(rank, index) as f32 + residual.value(rank, index) as f32);
    let normalised = |(rank, token): (usize, usize)| {
        let row = || (0..h).map(|column| hidden(rank, token * h + column));
        let scale = (row().map(|value| value * value).sum::<f64>() / h as f64 + 1e-6).sqrt();
        row()
            .enumerate()
            .map(|(column, value)| value / scale * weight.value(rank, column))
            .collect()
    };
    // By rank, and then by token.
    let y: Vec<Vec<f64>> =
        (0..world as usize * TOKENS).map(|row| normalised((row / TOKENS, row % TOKENS))).collect();
    let steps: Vec<f64> = y
        .iter()
        .map(|row| row.iter().fold(0.0, |most, value| value.abs().max(most)) / 448.0)
        .collect();
    let row =
        |rank, index| if norm == Norm::Sharded { index / h } else { rank * TOKENS + index / h };

    let added = Tensor::new("bf16", world, &rows, |rank, index| bits("bf16", hidden(rank, index)));
    let mut tensors = vec![unchanged(&x), (residual.clone(), added, 0.0), unchanged(&weight)];
    if norm == Norm::Quantised {
        let quantised = Tensor::new("f8e4m3", world, &rows, |rank, index| {
            bits("f8e4m3", y[row(rank, index)][index % h] / steps[row(rank, index)])
        });
        let scales = Tensor::new("f32", world, &[TOKENS], |rank, token| {
            bits("f32", steps[rank * TOKENS + token])
        });
        tensors.extend([output(quantised, 1.0 / 8.0), output(scales, 1e-5)]);
    } else if norm == Norm::Mxfp8 || norm == Norm::Nvfp4 {
        let format = if norm == Norm::Mxfp8 { quantised::mxfp8 } else { quantised::nvfp4 };
        let [elements, scales] = format(world, TOKENS, &y);
        tensors.extend([output(elements, 1.0 / 8.0), output(scales, 0.0)]);
    } else {
        tensors.push(output(
            Tensor::new("bf16", world, &x.shape, |rank, index| {
                bits("bf16", y[row(rank, index)][index % h])
            }),
            BF16,
        ));
    }
    Case { scalars: vec![("M", TOKENS)], tensors }
}

/// Small whole numbers, whose sum is exact in any order. At 17 columns the rows are shared out.
fn bias_gradient(world: u32, h: usize) -> Case {
    let (rows, mut random) = (if h == 17 { 1001 } else { 37 }, fastrand::Rng::with_seed(9));
    let g = Tensor::new("bf16", world, &[rows, h], |_, _| bits("bf16", random.i8(..).into()));
    let own = Tensor::new("f32", world, &[h], |rank, column| {
        bits("f32", (0..rows).map(|row| g.value(rank, row * h + column)).sum())
    });
    Case {
        scalars: vec![("M", rows), ("H", h)],
        tensors: vec![unchanged(&g), output(own.summed(), 0.0)],
    }
}

/// One row has many ties, one a NaN on the last rank, and one nothing above minus infinity.
fn vocab_argmax(world: u32, v: usize) -> Case {
    let (random, last) = (Tensor::random("bf16", world, &[4, v], 10), world as usize - 1);
    let logit = |rank, index| match index / v {
        1 => random.value(rank, index).floor(),
        2 if rank == last && index % v >= v - 2 => f64::NAN,
        3 => f64::NEG_INFINITY,
        _ => random.value(rank, index),
    };
    let logits =
        Tensor::new("bf16", world, &[4, v], |rank, index| bits("bf16", logit(rank, index)));
    let best = |_, row: usize| {
        let at = |&token: &usize| logits.value(token / v, row * v + token % v);
        (0..world as usize * v)
            .reduce(|best, token| {
                if at(&token) > at(&best) || (at(&token).is_nan() && !at(&best).is_nan()) {
                    token
                } else {
                    best
                }
            })
            .unwrap() as u64
    };
    Case {
        scalars: vec![("M", 4), ("V", v)],
        tensors: vec![unchanged(&logits), output(Tensor::new("i64", world, &[4], best), 0.0)],
    }
}

fn moe_combine(world: u32, h: usize) -> Case {
    let (count, tokens, mut random) = (5, 9, fastrand::Rng::with_seed(11));
    let (rows, weights) = (
        Tensor::random("bf16", world, &[count, h], 12),
        Tensor::random("f32", world, &[tokens, 2], 13),
    );
    let slots = Tensor::new("i32", world, &[tokens, 2], |_, _| random.i64(-1..count as i64) as u64);
    let mixed = |rank, index: usize| {
        let term = |pick: usize| {
            let slot = slots.value(rank, pick);
            (if slot < 0.0 { 0.0 } else { rows.value(rank, slot as usize * h + index % h) as f32 })
                * weights.value(rank, pick) as f32
        };
        bits("bf16", (term(index / h * 2) + term(index / h * 2 + 1)).into())
    };
    let out = Tensor::new("bf16", world, &[tokens, h], mixed).summed();
    Case {
        scalars: vec![("R", count), ("H", h), ("M", tokens)],
        tensors: vec![unchanged(&rows), unchanged(&slots), unchanged(&weights), output(out, 0.0)],
    }
}
