//! The explicit kernels through the runtime: sequences of calls, and awkward arguments.

use tutti_bundle::{Plan, Step};
use tutti_runtime::{Error, Kernel, Number, View};

use crate::harness::{Device, Ranks, Suite, compile};
use crate::numbers::Tensor;

const GUARD: u64 = 64;

pub fn register(suite: &mut Suite) {
    suite.on_each_device("calls::tails_are_whole_and_guards_intact", tails);
    suite.on_each_device("calls::one_rank_is_misaligned", misaligned);
    suite.on_each_device("calls::counters_wrap", counters_wrap);
    suite.on_each_device("calls::replays_take_new_inputs", replays);
    suite.on_each_device("calls::grids_and_variants_change_between_calls", changing_launches);
    suite.on_each_device("calls::a_grid_is_clamped_to_what_is_resident", clamped_grid);
    suite.on_each_device("calls::grid_barriers_order_loops", grid_barriers);
    suite.on_each_device("calls::rows_may_be_strided", strided_rows);
    suite.on_each_device("calls::each_ranks_scratch_outlives_the_kernel", own_scratch);
    suite.on(Device::Cpu, "calls::no_share_of_a_device_is_an_error", no_share);
}

/// Calls a kernel of `(x, out)` with guard bytes around both, and gives `out`. Rank 1's tensors
/// start `skew` bytes further in.
pub fn guarded_call(ranks: &mut Ranks, kernel: &Kernel, x: &Tensor, skew: u64) -> Tensor {
    let bytes = x.ranks[0].len();
    let buffers = [0, 1].map(|_| ranks.group.allocate(bytes as u64 + 3 * GUARD, 0xa5).unwrap());
    let mut call =
        ranks.call(&[("N", x.shape[0])], buffers.iter().map(|buffer| buffer.view(GUARD)));
    call.ranks
        .iter_mut()
        .skip(1)
        .take(1)
        .flat_map(|rank| &mut rank.tensors)
        .for_each(|view| view.offset += skew);
    for (rank, arguments) in call.ranks.iter().enumerate() {
        ranks
            .group
            .write(&buffers[0], rank as u32, arguments.tensors[0].offset, &x.ranks[rank])
            .unwrap();
    }
    ranks.group.launch(kernel, &call).unwrap();
    let mut out = x.clone();
    for (rank, arguments) in call.ranks.iter().enumerate() {
        let (mut all, start) =
            (vec![0; buffers[1].bytes() as usize], arguments.tensors[1].offset as usize);
        ranks.group.read(&buffers[1], rank as u32, 0, &mut all).unwrap();
        out.ranks[rank] = all.drain(start..start + bytes).collect();
        assert!(
            all.iter().all(|&byte| byte == 0xa5),
            "rank {rank} wrote outside its {bytes} bytes"
        );
    }
    out
}

fn tails(device: Device) {
    for world in 1..=8 {
        let mut ranks = device.ranks(world);
        let kernel = ranks.load("one_shot", "--dtype f16");
        for count in [1, 7, 0, 127, 129, 4104] {
            let x = Tensor::random("f16", world, &[count], count as u64);
            guarded_call(&mut ranks, &kernel, &x, 0)
                .assert_equals(&x.summed(), &format!("world {world}, {count} elements"));
        }
    }
}

fn misaligned(device: Device) {
    let mut ranks = device.ranks(3);
    for dtype in ["bf16", "i8", "f32", "f64"] {
        let (kernel, x) = (
            ranks.load("one_shot", &format!("--dtype {dtype}")),
            Tensor::random(dtype, 3, &[9001], 3),
        );
        guarded_call(&mut ranks, &kernel, &x, x.width() as u64).assert_equals(&x.summed(), dtype);
    }
}

fn counters_wrap(device: Device) {
    for first_step in [(1 << 31) - 5, u32::MAX - 5] {
        let mut ranks = device.ranks_with(3, |options| options.first_step = first_step);
        let [sum, shift, reverse] =
            ["one_shot", "ring_shift", REVERSE].map(|kernel| ranks.load(kernel, "--dtype i32"));
        for call in 0..10 {
            let mut x = Tensor::random("i32", 3, &[3000], call);
            guarded_call(&mut ranks, &sum, &x, 0).assert_equals(&x.summed(), "the sum");
            guarded_call(&mut ranks, &reverse, &x, 0).assert_equals(&reversed(&x), "the reversal");
            let shifted = guarded_call(&mut ranks, &shift, &x, 0);
            x.ranks.rotate_right(1);
            shifted.assert_equals(&x, "the shift");
        }
    }
}

fn replays(device: Device) {
    let (mut ranks, like) = (device.ranks(4), Tensor::poison("bf16", 4, &[5000]));
    let (kernel, x, out) = (ranks.load("one_shot", ""), ranks.upload(&like), ranks.upload(&like));
    let call = ranks.call(&[("N", 5000)], [x.view(0), out.view(0)]);
    let recording = ranks.group.record(&[(&kernel, &call)], 1).unwrap();
    for replay in 0..20 {
        let [recorded, eager] = [(5000, replay), (300, !replay)]
            .map(|(count, seed)| Tensor::random("bf16", 4, &[count], seed));
        ranks.write(&x, 0, &recorded);
        ranks.group.replay(&recording).unwrap();
        ranks.read(&out, 0, &like).assert_equals(&recorded.summed(), "the replay");
        guarded_call(&mut ranks, &kernel, &eager, 0)
            .assert_equals(&eager.summed(), "the eager call");
    }
}

/// Each in-place call feeds the next, with nothing awaited in between.
fn changing_launches(device: Device) {
    let mut ranks = device.ranks(4);
    let kernels = [
        "--set threads=128 --set block=256 --set blocks=8",
        "--set threads=256 --set blocks=2",
        "--set threads=64 --set block=100",
    ];
    let kernels = kernels.map(|choices| ranks.load("two_shot", &format!("--dtype i32 {choices}")));
    let x = Tensor::random("i32", 4, &[20_000], 4);
    let (buffer, mut expected) = (ranks.upload(&x), x.clone());
    for (call, count) in
        [20_000, 1, 5000, 5000, 0, 19_999, 77].into_iter().cycle().take(14).enumerate()
    {
        ranks
            .group
            .launch(&kernels[call / 2 % 3], &ranks.call(&[("N", count)], [buffer.view(0)]))
            .unwrap();
        let sum = expected.summed();
        expected = Tensor::new("i32", 4, &x.shape, |rank, index| {
            if index < count { &sum } else { &expected }.bits(rank, index)
        });
    }
    ranks.read(&buffer, 0, &x).assert_equals(&expected, "fourteen calls");
}

fn clamped_grid(device: Device) {
    let mut ranks = device.ranks(8);
    let (kernel, x) = (
        ranks.load("one_shot", "--set threads=1024 --set block=64 --set blocks=2048"),
        Tensor::random("bf16", 8, &[2048 * 64], 5),
    );
    let blocks = kernel.dispatch(&[2048 * 64]).unwrap().blocks;
    assert!((1..2048).contains(&blocks), "{blocks}");
    let x = Tensor::new("bf16", 8, &[blocks as usize * 64 + 64], |rank, index| x.bits(rank, index));
    guarded_call(&mut ranks, &kernel, &x, 0).assert_equals(&x.summed(), "one tile more than fits");
}

/// Each tile of the second loop reads what another block of another rank wrote in the first.
const REVERSE: &str = "
@kernel
def reverse(x: In[T, N], out: Out[T, N]):
    stage = symm(T, N)
    for t in tile(N):
        stage[t] = x[t]
    barrier()
    for t in tile(N):
        out[t] = stage.on(world - 1 - rank)[N - 1 - t.index]
    barrier()
";

fn reversed(x: &Tensor) -> Tensor {
    Tensor::new(x.dtype, x.world(), &x.shape, |rank, index| {
        x.bits(x.ranks.len() - 1 - rank, x.shape[0] - 1 - index)
    })
}

fn grid_barriers(device: Device) {
    let mut ranks = device.ranks(3);
    let kernel = ranks.load(REVERSE, "--dtype f32 --set blocks=7");
    for (seed, count) in [30_001, 5, 30_001, 12_345].into_iter().enumerate() {
        let x = Tensor::random("f32", 3, &[count], seed as u64);
        guarded_call(&mut ranks, &kernel, &x, 0)
            .assert_equals(&reversed(&x), &format!("{count} elements"));
    }
}

pub const COPY_ROWS: &str = "
@kernel
def copy_rows(x: In[T, M, N], out: Out[T, M, N]):
    for m, n in tile(M, N):
        out[m, n] = x[m, n]
";

fn strided_rows(device: Device) {
    let mut ranks = device.ranks(1);
    let (kernel, x, like) = (
        ranks.load(COPY_ROWS, ""),
        Tensor::random("bf16", 1, &[4000], 6),
        Tensor::poison("bf16", 1, &[9, 200]),
    );
    let (input, out) = (ranks.upload(&x), ranks.upload(&like));
    for stride in [0, 200, 203, 400] {
        let rows = View { strides: Some(vec![stride as u64, 1]), ..input.view(0) };
        ranks
            .group
            .launch(&kernel, &ranks.call(&[("M", 9), ("N", 200)], [rows, out.view(0)]))
            .unwrap();
        let expected = Tensor::new("bf16", 1, &like.shape, |_, index| {
            x.bits(0, index / 200 * stride + index % 200)
        });
        ranks.read(&out, 0, &like).assert_equals(&expected, &format!("stride {stride}"));
    }
}

/// It does not communicate, so ranks may differ in size. Its blocks share the loop through scratch.
const TOTAL: &str = "
@kernel
def total(x: In[i64, M, N], out: Out[i64, M]):
    for m in tile(M):
        acc = zeros([m], i64)
        for n in tile(N):
            acc += sum(x[m, n], axis=1)
        out[m] = acc
";

/// The ranks' sizes give them different variants, each with its own scratch.
fn own_scratch(device: Device) {
    let mut program = compile(TOTAL, &format!("--target {} --world 2", device.target())).remove(0);
    assert!(!program.communicates && !program.variants[0].scratch.is_empty());
    program.variants.push(program.variants[0].clone());
    let steps =
        [(0, 0), (1000, 1)].map(|(from_bytes, variant)| Step { from_bytes, variant, blocks: 4 });
    program.plans = vec![Plan { steps: steps.into(), ..Plan::default() }];

    let (mut ranks, length) = (device.ranks(2), 100_000);
    let x = ranks.upload(&Tensor::new("i64", 2, &[length], |_, _| 1));
    let expected = Tensor::new("i64", 2, &[1], |rank, _| [10, length as u64][rank]);
    let out = ranks.upload(&Tensor::poison("i64", 2, &[1]));
    let mut call = ranks.call(&[("M", 1), ("N", length)], [x.view(0), out.view(0)]);
    call.ranks[0].scalars.insert("N".into(), Number::Int(10));
    let kernel = ranks.group.load(&program).unwrap();
    let recording = ranks.group.record(&[(&kernel, &call)], 1).unwrap();
    drop(kernel);
    ranks.group.replay(&recording).unwrap();
    ranks.read(&out, 0, &expected).assert_equals(&expected, "the totals");
}

/// Its blocks meet, though its ranks do not.
const MEETING: &str = "
@kernel
def total(x: In[f32, N], out: Out[f32, 1]):
    own = 0.0
    for t in tile(N):
        own += sum(x[t])
    out[0] = own
";

fn no_share(device: Device) {
    let ranks = device.ranks_with(2, |options| options.side_by_side = u32::MAX);
    let load = |kernel| ranks.group.load(&compile(kernel, "--target host --world 2")[0]);
    for waiting in ["all_reduce", MEETING] {
        assert!(matches!(load(waiting), Err(Error::NotResident { .. })), "{waiting}");
    }
    // Blocks that wait for no other need no share of their own.
    let blocks = |kernel: Kernel| kernel.dispatch(&[1 << 10, 1 << 10]).unwrap().blocks;
    let crowded = blocks(load(COPY_ROWS).unwrap());
    drop(ranks);
    assert_eq!(crowded, blocks(device.ranks(2).load(COPY_ROWS, "")));
}
