//! Routed collectives: tokens go to the ranks that hold their experts, and come back as a sum.

use crate::harness::{Device, Folder, Suite, root, scaled};
use crate::numbers::{Tensor, bits};

/// Each rank has two experts, and multiplies what it gets by one more than its number.
const LAYER: &str = "
@kernel
def layer(x: In[bf16, M, H], ids: In[i32, M, 2], got: Out[bf16, world, M, H], out: Out[bf16, M, H]):
    for m, h in tile(M, H):
        mask = max(ids[m, :] // 2 == arange(world)[:, None, None], axis=2)
        got[:, m, h] = all_gather(x[m, h], to=mask)
        out[m, h] = reduce_scatter(got[:, m, h] * (rank + 1) + 1, among=mask)
";

/// The expert of a token's choice, from the token's rank, the choice's place there, and the world.
type Route = fn(usize, usize, usize) -> i64;
/// Balanced, all to one expert, none, some dropped, and every other rank empty.
const ROUTES: [Route; 5] = [
    |rank, at, world| ((rank + 3 * at) % (2 * world)) as i64,
    |_, _, world| 2 * world as i64 - 1,
    |_, _, _| -1,
    |rank, at, world| ((at * at + rank) % (4 * world)) as i64 - 2 * world as i64,
    |rank, at, world| if rank % 2 == 0 { -1 } else { (at / 8 % (2 * world)) as i64 },
];

pub fn register(suite: &mut Suite) {
    suite.on_each_device("routing::the_benchmarks_kernels_match_the_interpreter", |device| {
        let source = root().join("xtask/benchmarks/experts/exchange.tutti");
        for kernel in ["dispatch", "combine"] {
            let output = Folder::new().succeeds(&format!(
                "run {} -k {kernel} --device {} --world 3 --shape M=3,C=4,H=300,K=2 --set L=8 --deadline 120s",
                source.display(),
                device.name()
            ));
            assert!(output.stdout.contains("matches the interpreter"), "{output:?}");
        }
    });
    for (world, choices) in [
        (1, "protocol=ll tile_size=512"),
        (2, "protocol=staged by-rank=false tile_size=512"),
        (3, "protocol=ll by-rank=true tile_size=64"),
        (4, "protocol=ll by-rank=false tile_size=256"),
        (8, "protocol=staged by-rank=true tile_size=128"),
    ] {
        suite.on_each_device_if(world == 3, &format!("routing::world_{world}"), move |device| {
            layer(device, world, choices)
        });
    }
    suite.test("routing::the_checker_decides_all", || {
        let folder = Folder::new();
        folder.write("layer.tutti", LAYER);
        let output = folder.succeeds("check layer.tutti --deny undecided");
        assert!(output.stdout.starts_with("layer: no race or deadlock\n"), "{output:?}");
    });
}

/// Each call finds the slots as another routing has left them.
fn layer(device: Device, world: u32, choices: &str) {
    let mut ranks = device.ranks_with(world, |options| options.shuffle = Some(1));
    let options = format!(" threads=64 width=64 blocks=3 {choices}").replace(' ', " --set ");
    let (kernel, count) = (ranks.load(LAYER, &options), world as usize);
    let (m, h) = (scaled(device, 300, 11), scaled(device, 1031, 70));
    for (call, route) in ROUTES.iter().chain(ROUTES.iter().rev()).enumerate() {
        let x = Tensor::random("bf16", world, &[m, h], call as u64);
        let ids = Tensor::new("i32", world, &[m, 2], |rank, at| route(rank, at, count) as u64);
        let goes = |from, at: usize, to: usize| {
            (0..2).any(|choice| route(from, at / h * 2 + choice, count).div_euclid(2) == to as i64)
        };
        let got = Tensor::new("bf16", world, &[count, m, h], |rank, at| {
            let (from, at) = (at / (m * h), at % (m * h));
            if goes(from, at, rank) { x.bits(from, at) } else { 0 }
        });
        let out = Tensor::new("bf16", world, &[m, h], |rank, at| {
            let rounded = |value: f32| half::bf16::from_f32(value).to_f32();
            let term =
                |to: usize| rounded(rounded(x.value(rank, at) as f32 * (to + 1) as f32) + 1.0);
            let total =
                (0..count).filter(|&to| goes(rank, at, to)).map(term).fold(0.0, |a, b| a + b);
            bits("bf16", total.into())
        });
        let blanks = [&got, &out].map(|own| Tensor::poison("bf16", world, &own.shape));
        let after = ranks.run(&kernel, &[("M", m), ("H", h)], &[&x, &ids, &blanks[0], &blanks[1]]);
        after[2].assert_equals(&got, &format!("what call {call} dispatches"));
        after[3].assert_equals(&out, &format!("what call {call} combines"));
    }
}
