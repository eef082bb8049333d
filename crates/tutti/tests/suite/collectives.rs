//! The faults that collective libraries are known for, each under every protocol.

use std::time::Duration;

use tutti_abi::state::FaultKind;
use tutti_bundle::{Plan, Step};
use tutti_runtime::{Error, Kernel};

use crate::calls::guarded_call;
use crate::harness::{Device, Ranks, Suite, compile, scaled};
use crate::numbers::{Tensor, bits, is_float};

type Test = fn(Device, &str);

pub fn register(suite: &mut Suite) {
    let tests: [(&str, Test); 12] = [
        ("calls_alternate_across_a_tuned_boundary", alternating),
        ("a_replay_takes_new_inputs", replays),
        ("a_larger_grid_follows_a_smaller", growing_grid),
        ("counters_wrap", counters_wrap),
        ("no_payload_disturbs_the_protocol", payloads),
        ("tails_are_whole_and_guards_intact", tails),
        ("one_rank_is_misaligned_and_waves_lag", misaligned),
        ("a_message_outgrows_the_scratch", small_scratch),
        ("in_place_works_and_overlap_is_refused", in_place),
        ("a_row_has_the_same_bits_in_any_batch", batches),
        ("each_operator_folds_each_dtype", operators),
        ("a_deadline_names_the_absent_rank", absent_rank),
    ];
    for (row, protocol) in ["sentinel", "packets", "staged"].into_iter().enumerate() {
        for (column, algorithm) in ["one_shot", "two_shot"].into_iter().enumerate() {
            for (number, (name, test)) in tests.into_iter().enumerate() {
                let choices = format!("--set protocol={protocol} --set algorithm={algorithm}");
                suite.on_each_device_if(
                    number % 6 == 2 * row + column,
                    &format!("collectives::{protocol}::{algorithm}::{name}"),
                    move |device| test(device, &choices),
                );
            }
        }
    }
    suite.on_each_device("collectives::moves_keep_every_bit", moves);
    suite.on(Device::Gpu, "collectives::offsets_pass_two_gigabytes", gigabytes);
}

fn assert_sums(ranks: &mut Ranks, kernel: &Kernel, x: &Tensor, case: &str) {
    guarded_call(ranks, kernel, x, 0).assert_equals(&x.summed(), case);
}

/// Keeps rank 1 busy, and counts its turns so that the loop stays.
const DAWDLE: &str = "
@kernel
def dawdle(count: InOut[u32, 1], turns: i32):
    total = count[0]
    for i in range(turns if rank == 1 else 0):
        total = total * total + 1
    count[0] = total
";

/// Calls are queued with nothing awaited in between, each with its own output.
fn alternating(device: Device, choices: &str) {
    let (rows, calls, mut ranks) =
        (scaled(device, 1024, 4), scaled(device, 1000, 20), device.ranks(4));
    let variant = |options: &str| {
        compile(
            "all_reduce",
            &format!("--target {} --world 4 --dtype f16 {options}", device.target()),
        )
        .remove(0)
    };
    let (mut program, large) = (
        variant(
            "--set threads=64 --set block=512 --set algorithm=one_shot --set protocol=sentinel",
        ),
        variant(choices),
    );
    program.variants.extend(large.variants);
    let steps = vec![
        Step { from_bytes: 0, variant: 0, blocks: 3 },
        Step { from_bytes: 10_000, variant: 1, ..large.plans[0].steps[0] },
    ];
    program.plans = vec![Plan { steps, ..Plan::default() }];
    let (kernel, dawdle) = (ranks.group.load(&program).unwrap(), ranks.load(DAWDLE, ""));

    // Each call starts one row further into the same data, so no two have the same input.
    let x = Tensor::random("f16", 4, &[(rows + 20) * 2880], 1);
    let (sum, input, count) = (x.summed(), ranks.upload(&x), ranks.group.allocate(4, 0).unwrap());
    let outputs: Vec<_> = (0..20)
        .map(|call| ranks.group.allocate([rows as u64, 1][call % 2] * 5760, 0).unwrap())
        .collect();
    for round in 0..calls / 20 {
        let start = |call: usize| (call + round) % 20 * 5760;
        for (call, output) in outputs.iter().enumerate() {
            if call % 3 == 0 {
                ranks
                    .group
                    .launch(&dawdle, &ranks.call(&[("turns", 20_000)], [count.view(0)]))
                    .unwrap();
            }
            ranks
                .group
                .launch(
                    &kernel,
                    &ranks.call(
                        &[("N", output.bytes() as usize / 2)],
                        [input.view(start(call) as u64), output.view(0)],
                    ),
                )
                .unwrap();
        }
        for (call, output) in outputs.iter().enumerate() {
            let mut found = vec![0; output.bytes() as usize];
            for rank in 0..4 {
                ranks.group.read(output, rank, 0, &mut found).unwrap();
                assert!(
                    found == sum.ranks[0][start(call)..][..found.len()],
                    "round {round}, call {call}, rank {rank}"
                );
            }
        }
    }
}

fn replays(device: Device, choices: &str) {
    let (mut ranks, like) = (device.ranks(4), Tensor::poison("bf16", 4, &[5000]));
    let (kernel, x, out) =
        (ranks.load("all_reduce", choices), ranks.upload(&like), ranks.upload(&like));
    let recording = ranks
        .group
        .record(&[(&kernel, &ranks.call(&[("N", 5000)], [x.view(0), out.view(0)]))], 1)
        .unwrap();
    for replay in 0..scaled(device, 100, 5) as u64 {
        let recorded = Tensor::random("bf16", 4, &[5000], replay);
        ranks.write(&x, 0, &recorded);
        ranks.group.replay(&recording).unwrap();
        ranks.read(&out, 0, &like).assert_equals(&recorded.summed(), "the replay");
        assert_sums(
            &mut ranks,
            &kernel,
            &Tensor::random("bf16", 4, &[300 + 50 * replay as usize], !replay),
            "the eager call",
        );
    }
}

/// The CPU's scheduler holds one block back in each launch.
fn growing_grid(device: Device, choices: &str) {
    let mut ranks = device.ranks(3);
    let kernel = ranks
        .load("all_reduce", &format!("{choices} --set threads={} --set blocks=20", device.wave()));
    for (seed, blocks) in [8, 8, 20, 8, 1, 20, 61].into_iter().enumerate() {
        assert_sums(
            &mut ranks,
            &kernel,
            &Tensor::random("bf16", 3, &[256 * blocks], seed as u64),
            &format!("{blocks} tiles"),
        );
    }
}

fn counters_wrap(device: Device, choices: &str) {
    for first_step in [(1 << 31) - 5, u32::MAX - 8] {
        let mut ranks = device.ranks_with(3, |options| options.first_step = first_step);
        let kernel = ranks.load(
            "all_reduce",
            &format!("{choices} --set threads={} --set blocks=2", device.wave()),
        );
        (0..10).for_each(|call| {
            assert_sums(
                &mut ranks,
                &kernel,
                &Tensor::random("bf16", 3, &[1200], call),
                &format!("call {call}"),
            )
        });
    }
}

const AWKWARD: [u32; 9] = [
    0x8000_0000,
    0x8000_0001,
    0x8000_8000,
    0x0000_8000,
    0xffff_ffff,
    0x7f80_0000,
    0xff80_ff80,
    0xfc00_7c00,
    0,
];

/// Runs of each awkward word, first on all ranks alike and then differing between them.
fn awkward(dtype: &str, world: u32) -> Tensor {
    let words = Tensor::new("u32", world, &[640], |rank, index| {
        AWKWARD[(index / 8 + index / 320 * rank) % AWKWARD.len()].into()
    });
    let like = Tensor::poison(dtype, world, &[1]);
    Tensor { shape: vec![2560 / like.width()], ranks: words.ranks, ..like }
}

fn payloads(device: Device, choices: &str) {
    let mut ranks = device.ranks(3);
    for program in compile(
        "all_reduce",
        &format!(
            "--target {} --world 3 {choices} --dtype bf16,f16,f32,f64,f8e4m3,i32",
            device.target()
        ),
    ) {
        let (kernel, x) =
            (ranks.group.load(&program).unwrap(), awkward(&program.identity.settings["T"], 3));
        for _ in 0..5 {
            let out = guarded_call(&mut ranks, &kernel, &x, 0);
            out.assert_like(&x.summed(), x.dtype, |found, wanted| {
                found.is_nan() && wanted.is_nan()
            });
            assert!(
                out.ranks.iter().all(|bytes| *bytes == out.ranks[0]),
                "ranks differ in {}",
                x.dtype
            );
        }
    }
}

fn moves(device: Device) {
    let mut ranks = device.ranks(3);
    for protocol in ["sentinel", "packets", "staged"] {
        let (kernel, x) = (
            ranks.load("broadcast", &format!("--dtype f32 --set protocol={protocol} --set root=2")),
            awkward("f32", 3),
        );
        guarded_call(&mut ranks, &kernel, &x, 0)
            .assert_equals(&Tensor { ranks: vec![x.ranks[2].clone(); 3], ..x.clone() }, protocol);
    }
}

fn tails(device: Device, choices: &str) {
    for program in compile(
        "all_reduce",
        &format!(
            "--target {} --world 1,2,3,4,5,6,7,8 {choices} --set threads=128",
            device.target()
        ),
    ) {
        let world = program.identity.world;
        let mut ranks = device.ranks_with(world, |options| options.shuffle = None);
        let kernel = ranks.group.load(&program).unwrap();
        // An empty batch comes between two others, and is passed null pointers.
        for count in [1, 7, 127, 129, 8 * 4096, 0, 8 * 4096, scaled(device, 1_048_584, 131_080)] {
            assert_sums(
                &mut ranks,
                &kernel,
                &Tensor::random("bf16", world, &[count], count as u64),
                &format!("world {world}, {count} elements"),
            );
        }
    }
}

/// The CPU's scheduler holds one wave of each block back.
fn misaligned(device: Device, choices: &str) {
    let mut ranks = device.ranks(3);
    let kernel = ranks.load("all_reduce", &format!("{choices} --set threads=256"));
    for (seed, skew) in [2, 0, 2, 0].into_iter().enumerate() {
        let x = Tensor::random("bf16", 3, &[20_001], seed as u64);
        guarded_call(&mut ranks, &kernel, &x, skew)
            .assert_equals(&x.summed(), &format!("{skew} bytes in"));
    }
}

fn small_scratch(device: Device, choices: &str) {
    let limit = 625 * u64::from(device.wave());
    let mut ranks = device.ranks_with(3, |options| options.scratch_bytes = limit);
    let kernel = ranks.load(
        "all_reduce",
        &format!(
            "{choices} --set threads={0} --set block={1} --set overlap=false",
            device.wave(),
            8 * device.wave()
        ),
    );
    let (blocks, row) = (
        kernel.dispatch(&[1_000_000]).unwrap().blocks,
        kernel.program().variants[0].mailboxes.unwrap().block_bytes,
    );
    assert!(u64::from(blocks) * row <= limit);
    assert_sums(
        &mut ranks,
        &kernel,
        &Tensor::random("bf16", 3, &[50 * limit as usize], 1),
        "a hundred times the scratch",
    );
    let wide = compile(
        "all_reduce",
        &format!("--target {} --world 3 {choices} --set threads=1024", device.target()),
    );
    let refusal = ranks.group.load(&wide[0]);
    assert!(matches!(refusal, Err(Error::Scratch { limit: named, .. }) if named == limit));
}

fn in_place(device: Device, choices: &str) {
    let (mut ranks, x) = (device.ranks(3), Tensor::random("bf16", 3, &[9000], 1));
    let (kernel, buffer) = (ranks.load("all_reduce", choices), ranks.upload(&x));
    ranks
        .group
        .launch(&kernel, &ranks.call(&[("N", 9000)], [buffer.view(0), buffer.view(0)]))
        .unwrap();
    let refusal = ranks
        .group
        .launch(&kernel, &ranks.call(&[("N", 8000)], [buffer.view(0), buffer.view(32)]))
        .unwrap_err();
    assert_eq!(
        refusal.to_string(),
        "the argument `out` overlaps `x`; they must be the same tensor or apart"
    );
    ranks.read(&buffer, 0, &x).assert_equals(&x.summed(), "in place");
}

fn batches(device: Device, choices: &str) {
    let batches = [1, scaled(device, 1664, 13), scaled(device, 2048, 16)];
    let (mut ranks, row) = (device.ranks(4), Tensor::random("bf16", 4, &[5120], 1));
    let (kernel, sum) = (ranks.load("all_reduce", choices), row.summed());
    for rows in batches {
        let repeated = |row: &Tensor| Tensor {
            dtype: row.dtype,
            shape: vec![rows * 5120],
            ranks: row.ranks.iter().map(|bytes| bytes.repeat(rows)).collect(),
        };
        guarded_call(&mut ranks, &kernel, &repeated(&row), 0)
            .assert_equals(&repeated(&sum), &format!("{rows} rows"));
    }
}

fn operators(device: Device, choices: &str) {
    let lists = "--set op=prod,max,min,avg --dtype f16,f8e5m2,f64,i8,u64";
    let programs = compile(
        "all_reduce",
        &format!(
            "--target {} --world 3 {choices} --set threads={} {lists}",
            device.target(),
            device.wave()
        ),
    );
    let mut ranks = device.ranks(3);
    for kernel in ranks.load_all(&programs) {
        let [dtype, op] = ["T", "op"].map(|name| kernel.program().identity.settings[name].as_str());
        let x = Tensor::random(dtype, 3, &[700], 1);
        let rounded = |value: f64| if dtype == "f64" { value } else { f64::from(value as f32) };
        let wrapped = |value: i128| {
            if dtype == "i8" { i128::from(value as i8) } else { i128::from(value as u64) }
        };
        let expected = |_, index| match (
            [0, 1, 2].map(|rank| x.value(rank, index)),
            [0, 1, 2].map(|rank| wrapped(x.bits(rank, index).into())),
            op,
        ) {
            ([a, b, c], _, "prod") if is_float(dtype) => bits(dtype, rounded(rounded(a * b) * c)),
            ([a, b, c], _, "avg") if is_float(dtype) => {
                bits(dtype, rounded(rounded(rounded(a + b) + c) / 3.0))
            }
            (values, _, "max") if is_float(dtype) => {
                bits(dtype, values.into_iter().max_by(f64::total_cmp).unwrap())
            }
            (values, _, _) if is_float(dtype) => {
                bits(dtype, values.into_iter().min_by(f64::total_cmp).unwrap())
            }
            (_, [a, b, c], "prod") => a.wrapping_mul(b).wrapping_mul(c) as u64,
            (_, [a, b, c], "avg") => wrapped(a + b + c).div_euclid(3) as u64,
            (_, [a, b, c], "max") => a.max(b).max(c) as u64,
            (_, [a, b, c], _) => a.min(b).min(c) as u64,
        };
        guarded_call(&mut ranks, &kernel, &x, 0)
            .assert_equals(&Tensor::new(dtype, 3, &[700], expected), &format!("{op} of {dtype}"));
    }
}

/// A rank that does not exist ends rank 2's kernel before the collective.
const LEAVES: &str = "
@kernel
def leaves(x: Symm[f32, N]):
    for t in tile(N):
        x[t] = all_reduce(x.on(rank + 9 * (rank == 2))[t])
";

fn absent_rank(device: Device, choices: &str) {
    let mut ranks = device.ranks_with(3, |options| {
        options.deadline = Duration::from_millis(scaled(device, 300, 1500) as u64)
    });
    let (kernel, x) = (
        ranks.load(LEAVES, &format!("{choices} --set threads=128 --no-check")),
        ranks.group.allocate(400, 0).unwrap(),
    );
    ranks.group.launch(&kernel, &ranks.call(&[("N", 100)], [x.view(0)])).unwrap();
    let Err(Error::Faults(faults)) = ranks.group.synchronize() else { panic!("no fault") };
    assert_eq!(
        faults.iter().map(|fault| (fault.rank, fault.line)).collect::<Vec<_>>(),
        [(0, 5), (1, 5), (2, 5)]
    );
    assert_eq!(faults[2].kind, FaultKind::RankOutOfRange);
    // Under two-shot a rank may wait for an owner, which in turn waits for the absent one.
    assert!(
        faults[..2].iter().all(|fault| fault.peer == 2 || choices.contains("two_shot")),
        "{faults:?}"
    );
}

fn gigabytes(device: Device) {
    const BYTES: usize = (1 << 28) + 8;
    let mut ranks = device.ranks(8);
    let (kernel, pattern) = (
        ranks.load("all_gather", "--dtype u8 --set protocol=staged"),
        Tensor::random("u8", 8, &[1_000_003], 1),
    );
    let inputs: Vec<Vec<u8>> =
        pattern.ranks.iter().map(|bytes| bytes.repeat(269)[..BYTES].to_vec()).collect();
    let [x, out] = [BYTES, 8 * BYTES].map(|bytes| ranks.group.allocate(bytes as u64, 0).unwrap());
    (0..).zip(&inputs).for_each(|(rank, bytes)| ranks.group.write(&x, rank, 0, bytes).unwrap());
    ranks.group.launch(&kernel, &ranks.call(&[("N", BYTES)], [x.view(0), out.view(0)])).unwrap();
    let mut found = vec![0; BYTES];
    for (rank, (row, expected)) in
        (0..8).flat_map(|rank| inputs.iter().enumerate().map(move |row| (rank, row)))
    {
        ranks.group.read(&out, rank, (row * BYTES) as u64, &mut found).unwrap();
        assert!(found == *expected, "row {row} on rank {rank}");
    }
}
