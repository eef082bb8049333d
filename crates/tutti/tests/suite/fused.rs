//! Products with their collectives, in loops that addressed counters order. The numbers are small, so each sum is exact.

use crate::harness::{Device, Folder, Suite, scaled};
use crate::numbers::{Tensor, bits};
use crate::staging::small;

/// Each with the choices that it is run under, on that many ranks.
const RUNS: [(u32, &str); 5] = [
    (1, "side-blocks=16 blocks=1"),
    (2, "side-blocks=16 blocks=3 protocol=staged algorithm=two_shot"),
    (3, "side-blocks=0 blocks=2 protocol=ll algorithm=two_shot"),
    (4, "side-blocks=4 blocks=2 protocol=ll by-rank=true"),
    (8, "side-blocks=8 blocks=2 protocol=staged"),
];

pub fn register(suite: &mut Suite) {
    for kernel in ["all_gather_matmul", "matmul_all_reduce", "matmul_reduce_scatter"] {
        for device in [Device::Cpu90, Device::Gpu] {
            suite.on(device, &format!("fused::{kernel}"), move |device| {
                RUNS.into_iter().for_each(|run| calls(device, kernel, run))
            });
        }
    }
    suite.on_each_feed("fused::every_form_matches_the_interpreter", forms);
    suite.test("fused::a_wide_row_in_narrow_tiles_is_decided", || {
        let tiles = "--set threads=128 --set tile_size=4096 --set width=64 --set tile-depth=64";
        let output = Folder::new().succeeds(&format!(
            "compile matmul_all_reduce_rms_norm --target sm_90 --world 4 --set N=8192 {tiles} --set split=true --set pdl=false \
             --set protocol=lamport --set algorithm=one_shot --set side-blocks=0 -o bundle"
        ));
        assert!(!output.stderr.contains("undecided"), "{output:?}");
        Folder::new().succeeds("check matmul_all_reduce_rms_norm --world 2 --set N=8192 --deny undecided");
    });
    suite.test("fused::only_what_needs_no_tile_size_is_outlined", outlined);
}

/// Each rank's product of `rows` of `x`, which `holder` says whose and where they are, with its own `w`.
pub fn product(
    x: &Tensor,
    w: &Tensor,
    rows: &[usize],
    holder: impl Fn(usize, usize) -> (usize, usize),
) -> Tensor {
    let [n, k] = w.shape[..] else { panic!("the weights are a matrix") };
    let [left, right] = [x, w].map(Tensor::values);
    Tensor::new("bf16", w.world(), &[rows, &[n]].concat(), |rank, at| {
        let (owner, row) = holder(rank, at / n);
        bits(
            "bf16",
            (0..k)
                .map(|depth| left[owner][row * k + depth] * right[rank][at % n * k + depth])
                .sum::<f64>()
                + 0.0,
        )
    })
}

/// The tensors of a call of `kernel` with these sizes, and last what its output must be.
pub fn case(kernel: &str, world: u32, [m, n, k]: [usize; 3]) -> [Tensor; 3] {
    let (w, ranks) = (small(world, &[n, k], 2), world as usize);
    let rows = if kernel == "matmul_reduce_scatter" { vec![ranks, m] } else { vec![m] };
    let x = small(world, &[&rows[..], &[k]].concat(), 1);
    let own = || product(&x, &w, &rows, |rank, row| (rank, row));
    let out = match kernel {
        "matmul" => own(),
        "all_gather_matmul" => product(&x, &w, &[ranks, m], |_, row| (row / m, row % m)),
        "matmul_reduce_scatter" => {
            let sum = own().summed();
            Tensor::new("bf16", world, &[m, n], |rank, at| sum.bits(0, rank * m * n + at))
        }
        _ => own().summed(),
    };
    [x, w, out]
}

/// The sizes change from call to call, so that each finds counters which another has counted in.
fn calls(device: Device, kernel: &str, (world, choices): (u32, &str)) {
    let mut ranks = device.ranks(world);
    let tiles = "--set threads=128 --set tile_size=2048 --set width=64 --set split=false";
    let loaded = ranks
        .load(kernel, &format!("{tiles} --no-check --set {}", choices.replace(' ', " --set ")));
    let most = scaled(device, 700, 70 / world as usize);
    for [m, n, k] in
        [[most, 72, 136], [1, 1, 1], [0, 9, 8], [most / 2, 130, 67], [3, 8, 0], [most, 8, 64]]
    {
        let [x, w, out] = case(kernel, world, [m, n, k]);
        let after = ranks.run(
            &loaded,
            &[("M", m), ("N", n), ("K", k)],
            &[&x, &w, &Tensor::poison("bf16", world, &out.shape)],
        );
        after[2].assert_equals(&out, &format!("{m} x {n} x {k} on {world} ranks, {choices}"));
    }
}

const FORMS: &str = "
@kernel
def gated(x: In[T, M, K], gate: In[T, N, K], up: In[T, N, K], out: Out[T, world, M, N]):
    for m, n in tile(M, N):
        g, u = zeros([world, m, n], f32), zeros([world, m, n], f32)
        for k in tile(K):
            a = all_gather(x[m, k])
            g += a @ gate[n, k].T
            u += a @ up[n, k].T
        out[:, m, n] = g * sigmoid(g) * u

@kernel
def shared(x: In[T, M, K], gate: In[T, N, K], up: In[T, N, K], out: Out[T, world, M, N]):
    for m, n in tile(M, N):
        a = all_gather(x[m, :])
        out[:, m, n] = a @ gate[n, :].T + 2 * (a @ up[n, :].T) - all_gather(abs(x[m, :])) @ up[n, :].T

@kernel
def both(x: In[T, M, K], w: In[T, K, N], out: Out[T, M, N]):
    for m, n in tile(M, N):
        out[m, n] = reduce_scatter((all_gather(x[m, :]) @ w[:, n] + n.index).to(T))

@kernel
def likeliest(x: In[T, M, K], w: In[T, N, K], bias: In[f32, N], out: Out[f32, M]):
    shift = bias[:] - arange(N)
    for m in tile(M):
        out[m] = all_reduce(max(x[m, :] @ w[:, :].T + shift, axis=1), \"max\")

@kernel
def by_tiles(x: In[T, M, K], w: In[T, N, K], out: Out[f32, M, N]):
    for m, n in tile(M, N):
        out[m, n] = all_reduce(x[m, :] @ w[n, :].T + m.begin) - world * m.begin
";

fn forms(device: Device) {
    let folder = Folder::new();
    folder.write("forms.tutti", FORMS);
    for (kernel, n) in
        [("gated", 37), ("shared", 37), ("both", 37), ("likeliest", 300), ("by_tiles", 37)]
    {
        let name = device.name();
        let run = format!(
            "run forms.tutti -k {kernel} --device {name} --world 2 --shape M=21,N={n},K=136 --set side-blocks=8 --deadline 120s"
        );
        assert!(folder.succeeds(&run).stdout.contains("matches the interpreter"));
    }
}

fn outlined() {
    let folder = Folder::new();
    folder.write("forms.tutti", FORMS);
    let scratch = |kernel: &str, share: u32| {
        let listing = folder.succeeds(&format!("compile forms.tutti -k {kernel} --target host90 --world 2 --set N=300 --set side-blocks={share} --emit ir")).stdout;
        let names = listing
            .lines()
            .filter(|line| line.contains(" Local "))
            .filter_map(|line| line.split([' ', '.']).nth(1));
        names.collect::<Vec<_>>().join(" ")
    };
    let found = [("gated", 0), ("shared", 0), ("both", 0), ("likeliest", 0), ("by_tiles", 8)]
        .map(|(kernel, share)| scratch(kernel, share));
    assert_eq!(found, ["factor", "factor factor", "product factor", "product", "product"]);
    let listing = folder.succeeds("compile forms.tutti -k by_tiles --target host90 --world 2 --set side-blocks=8 --emit ir").stdout;
    let (writer, _) = listing.split_once("post (").unwrap();
    assert!(
        !writer.contains("convert"),
        "the tile's first index is added before the product is stored:\n{listing}"
    );
}
