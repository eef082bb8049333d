//! Products that go through a pipeline, however their factors lie in memory. The numbers are small, so each sum is exact.

use std::time::Duration;

use tutti_abi::state::FaultKind;
use tutti_runtime::{Error, View};

use crate::harness::{Device, Folder, Suite, compile, scaled};
use crate::numbers::{Tensor, bits};

pub fn register(suite: &mut Suite) {
    for transposed in [[false, false], [false, true], [true, false], [true, true]] {
        let name = transposed.map(|own| if own { "columns" } else { "rows" }).join("_by_");
        suite.on_each_feed(&format!("staging::{name}"), move |device| orders(device, transposed));
    }
    suite.on_each_feed("staging::a_range_may_begin_and_end_anywhere", ranges);
    suite.on_each_feed("staging::a_failure_ends_the_producers_too", failure);
    suite.on_each_feed("staging::the_largest_tile", |device| {
        let tile = "--set threads=256 --set tile_size=65536 --set width=256 --set split=false";
        let run = format!(
            "run matmul --device {} --world 1 --shape M=21,N=37,K=70 {tile}",
            device.name()
        );
        assert!(Folder::new().succeeds(&run).stdout.contains("matches the interpreter"));
    });
    suite.on_each_feed("staging::signals_pair_tiles_in_row_major_order", |device| {
        let folder = Folder::new();
        folder.write("paired.tutti", PAIRED);
        let run = format!("run paired.tutti --device {} --world 2 --deadline 120s", device.name());
        assert!(folder.succeeds(&run).stdout.contains("matches the interpreter"));
    });
    suite.test("staging::bundles_require_what_they_need", features);
}

/// The threads, the tile's rows and columns, its depth, and the stages. Warpgroups share out the rows, the columns or
/// neither, and with few rows the factors change places.
const TILINGS: [[u32; 5]; 6] = [
    [256, 128, 64, 64, 3],
    [256, 64, 128, 64, 2],
    [256, 16, 128, 128, 4],
    [128, 128, 32, 128, 2],
    [128, 8, 64, 64, 5],
    [256, 4, 8, 64, 2],
];

pub fn small(world: u32, shape: &[usize], seed: usize) -> Tensor {
    Tensor::new("bf16", world, shape, |rank, at| {
        bits("bf16", ((at * at + at / 7 * seed + rank) % 13) as f64 - 6.0)
    })
}

fn options([threads, rows, columns, depth, stages]: [u32; 5]) -> String {
    let size = rows * columns;
    format!(" threads={threads} tile_size={size} width={columns} tile-depth={depth} tile-stages={stages} split=false blocks=2").replace(' ', " --set ")
}

/// Each factor is a window of a wider tensor, which starts at a whole vector, a whole word, or neither.
fn orders(device: Device, transposed: [bool; 2]) {
    let [x, w] = [("M", "m"), ("N", "n")].map(|(length, index)| {
        [
            (format!("{length}, K"), format!("[{index}, :]")),
            (format!("K, {length}"), format!("[:, {index}].T")),
        ]
    });
    let ((x_shape, x_tile), (w_shape, w_tile)) =
        (&x[usize::from(transposed[0])], &w[usize::from(transposed[1])]);
    let source = format!(
        "@kernel\ndef k(x: In[bf16, {x_shape}], w: In[bf16, {w_shape}], out: Out[f32, M, N]):\n    for m, n in tile(M, N):\n        out[m, n] = x{x_tile} @ (w{w_tile}).T\n"
    );
    let (mut ranks, turn) =
        (device.ranks(1), usize::from(transposed[0]) + usize::from(transposed[1]));
    let (k, pitch) = (scaled(device, 1003, 203), 1032);
    let factors = [small(1, &[pitch, pitch], 1), small(1, &[pitch, pitch], 2)];
    let buffers = factors.each_ref().map(|own| ranks.upload(own));
    let values = factors.each_ref().map(|own| own.values().remove(0));
    let tilings =
        TILINGS.into_iter().skip(turn % scaled(device, 1, 2)).step_by(scaled(device, 1, 2));
    for tiling in tilings.take(if device == Device::Cpu64 { 1 } else { usize::MAX }) {
        let kernel = ranks.load(&source, &options(tiling));
        let [m, n] = [1, 2].map(|side| (tiling[side] * scaled(device, 2, 1) as u32 + 3) as usize);
        for skips in [[0, 8], [2, 8], [0, 1]] {
            let blank = Tensor::poison("f32", 1, &[m, n]);
            let view = |which: usize| View {
                strides: Some(vec![pitch as u64, 1]),
                ..buffers[which].view(2 * skips[which] as u64)
            };
            let out = ranks.upload(&blank);
            ranks
                .group
                .launch(
                    &kernel,
                    &ranks.call(&[("M", m), ("N", n), ("K", k)], [view(0), view(1), out.view(0)]),
                )
                .unwrap();
            let element = |which: usize, row: usize, depth: usize| {
                values[which][skips[which]
                    + if transposed[which] { depth * pitch + row } else { row * pitch + depth }]
            };
            let sum = |_, at: usize| {
                bits(
                    "f32",
                    (0..k)
                        .map(|depth| element(0, at / n, depth) * element(1, at % n, depth))
                        .sum::<f64>()
                        + 0.0,
                )
            };
            ranks.read(&out, 0, &blank).assert_equals(
                &Tensor::new("f32", 1, &[m, n], sum),
                &format!("{tiling:?}, skipping {skips:?}"),
            );
        }
    }
}

const WINDOWED: &str = "
@kernel
def windowed(x: In[bf16, 2, M, K], w: In[bf16, N, K], out: Out[f32, M, N], layer: i64, first: i64, length: i64):
    for m, n in tile(M, N):
        acc = zeros([m, n], f32)
        for k in tile(length - 100):
            acc += x[layer - 1, m, k + (first - 100)] @ w[n - 1, k].T
        out[m, n] = acc
";

/// What lies beyond the loop's end must not count, and what lies outside a tensor is zero.
fn ranges(device: Device) {
    let (mut ranks, [m, n, k]) = (device.ranks(1), [19, 40, 200]);
    let (kernel, x, w) = (
        ranks.load(WINDOWED, &options([128, 16, 64, 64, 3])),
        small(1, &[2, m, k], 1),
        small(1, &[n, k], 2),
    );
    for (layer, first, length) in [
        (1, 0, 200),
        (0, 8, 70),
        (1, -16, 300),
        (0, -3, 128),
        (1, 5, 64),
        (2, 0, 200),
        (-1, 0, 64),
        (0, 0, -9),
    ] {
        let given = [("layer", layer + 1), ("first", first + 100), ("length", length + 100)]
            .map(|(name, value): (_, i64)| (name, value as usize));
        let after = ranks.run(
            &kernel,
            &[[("M", m), ("N", n), ("K", k)], given].concat(),
            &[&x, &w, &Tensor::poison("f32", 1, &[m, n])],
        );
        let sum = |_, at: usize| {
            let exist = |depth: &i64| {
                (0..2).contains(&layer)
                    && !at.is_multiple_of(n)
                    && (0..k as i64).contains(&(depth + first))
            };
            let term = |depth: i64| {
                x.value(0, (layer as usize * m + at / n) * k + (depth + first) as usize)
                    * w.value(0, (at % n - 1) * k + depth as usize)
            };
            bits("f32", (0..length.min(k as i64)).filter(exist).map(term).sum::<f64>() + 0.0)
        };
        after[2].assert_equals(
            &Tensor::new("f32", 1, &[m, n], sum),
            &format!("layer {layer}, {length} from {first} on"),
        );
    }
}

/// The second loop numbers the first one's tiles itself.
const PAIRED: &str = "
@kernel
def paired(x: In[bf16, 256, 64], w: In[bf16, 128, 64], moved: Symm[bf16, 256, 128], out: Out[bf16, 256, 128]):
    barrier()
    for m, n in tile(256, 128, tile_size=(64, 64)):
        moved.on(1 - rank)[m, n] = x[m, :] @ w[n, :].T
        signal(1 - rank)
    for t in tile(8, tile_size=1):
        wait(1 - rank)
        r, c = t.begin // 2 * 64, t.begin % 2 * 64
        out[r:r + 64, c:c + 64] = moved[r:r + 64, c:c + 64]
    barrier()
";

const FAILING: &str = "
@kernel
def failing(x: In[bf16, M, K], w: In[bf16, N, K], sound: In[bf16, M], out: Out[bf16, M, N]):
    for m, n in tile(M, N):
        assert sound[m.begin] != 0
        out[m, n] = all_reduce((x[m, :] @ w[n, :].T).to(bf16))
";

/// One rank fails at its second row of tiles. The other must time out, and store nothing that it has not received.
fn failure(device: Device) {
    let mut ranks = device.ranks_with(2, |options| options.deadline = Duration::from_secs(2));
    let (x, blank) = (
        Tensor::new("bf16", 2, &[32, 512], |_, _| bits("bf16", 1.0)),
        Tensor::poison("bf16", 2, &[32, 32]),
    );
    let sound = Tensor::new("bf16", 2, &[32], |rank, at| {
        bits("bf16", f64::from(u8::from(rank == 0 || at < 16)))
    });
    for choices in ["algorithm=two_shot --set protocol=ll", "protocol=staged --set side-blocks=8"] {
        let kernel =
            ranks.load(FAILING, &format!("{} --set {choices}", options([128, 16, 16, 64, 2])));
        let buffers = [&x, &x, &sound, &blank].map(|own| ranks.upload(own));
        ranks
            .group
            .launch(
                &kernel,
                &ranks.call(
                    &[("M", 32), ("N", 32), ("K", 512)],
                    buffers.iter().map(|own| own.view(0)),
                ),
            )
            .unwrap();
        let Err(Error::Faults(faults)) = ranks.group.synchronize() else {
            panic!("no fault under {choices}")
        };
        assert_eq!(
            faults
                .iter()
                .map(|own| (own.rank, own.kind == FaultKind::Assertion))
                .collect::<Vec<_>>(),
            [(0, false), (1, true)]
        );
        ranks.group.reset().unwrap();
        let out = ranks.read(&buffers[3], 0, &blank);
        assert!((16 * 32..32 * 32).all(|at| out.bits(0, at) == blank.bits(0, at)), "{choices}");
    }
}

fn features() {
    let requires = |kernel: &str, options: &str| {
        let (source, programs) = (String::new(), compile(kernel, &format!("--world 2 {options}")));
        let folder = crate::harness::Folder::new();
        tutti_bundle::Bundle { compiler: String::new(), source, programs }
            .write(&folder.path("bundle"))
            .unwrap();
        let manifest: serde_json::Value =
            serde_json::from_slice(&std::fs::read(folder.path("bundle/manifest.json")).unwrap())
                .unwrap();
        let mut features = manifest["requires"].as_array().unwrap().clone();
        features.retain(|own| own != "named_entries");
        serde_json::Value::from(features).to_string()
    };
    assert_eq!(requires("matmul", "--target host --set tile-stages=2"), "[]");
    assert_eq!(requires("all_gather", "--target host --dtype i16"), r#"["numbers"]"#);
    assert_eq!(requires("matmul", "--target host --set tile-stages=4"), r#"["pipelines"]"#);
    assert_eq!(
        requires("all_gather_matmul", "--target host90 --set tile-stages=2"),
        r#"["pipelines","local_scratch"]"#
    );
}
