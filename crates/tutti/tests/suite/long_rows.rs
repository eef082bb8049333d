//! Rows that several blocks share: as parts of an inner loop, or held by a team.

use tutti_driver::{Instance, Kernel, Request};

use crate::harness::{Device, Folder, Suite, scaled};
use crate::numbers::{Tensor, bits};

pub fn register(suite: &mut Suite) {
    suite.on_each_device("long_rows::a_split_argmax_finds_the_first", argmax);
    suite.on_each_device("long_rows::a_split_softmax_keeps_its_scale", softmax);
    suite.test("long_rows::only_associative_state_is_split", associativity);
    suite.on_each_device("long_rows::a_team_reduces_across_its_blocks", teams);
    suite.test("long_rows::a_team_slices_a_row_rightly_or_is_refused", sliced);
    suite.test("long_rows::a_row_that_is_reshaped_keeps_its_choices", reshaped);
}

/// `{better}` says when a tile's best takes over.
const SELECTING: &str = "
@kernel
def first_best(x: In[f32, M, V], place: Out[i64, M]):
    for m in tile(M):
        best = full([m], -inf, f32)
        at = zeros([m], i64)
        for v in tile(V):
            top = max(x[m, v], axis=1)
            i = argmax(x[m, v], axis=1) + v.begin
            better = {better}
            at = where(better, i, at)
            best = where(better, top, best)
        place[m] = at
";
const FIRST_BEST: &str = "(top > best) | ((top != top) & (best == best))";
const SMALL_TILES: &str = "--set threads=64 --set tile_size=256 --set width=256";

/// Each row is a case: ties, a NaN before another, nothing above minus infinity, and the best at either end.
fn argmax(device: Device) {
    let mut ranks = device.ranks(1);
    for (rule, split) in [(FIRST_BEST, true), (FIRST_BEST, false), ("top > best", true)] {
        let source = SELECTING.replace("{better}", rule);
        let kernel = ranks.load(&source, &format!("{SMALL_TILES} --set split={split}"));
        for v in [1, 1000, 9001, scaled(device, 300_007, 20_011)] {
            let element = |row: usize, column: usize| match row {
                0 if column == v / 3 || column == v - 1 => 2.0,
                1 if column == v / 2 || column == v - 1 => f64::NAN,
                1 => 0.0,
                5 if column == v - 1 => 2.0,
                5 if column < (v - 1) / 256 * 256 => f64::NAN,
                2 => f64::NEG_INFINITY,
                3 => column as f64,
                4 => -(column as f64),
                _ => (column % 2) as f64,
            };
            // A plain comparison passes over each tile that has a NaN, also where a part begins with it.
            let (nan, late) = if rule == FIRST_BEST {
                (v / 2, if v > 256 { 0 } else { v - 1 })
            } else {
                (0, v - 1)
            };
            for rows in [0..1, 1..2, 2..5, 5..6] {
                let m = rows.len();
                let x = Tensor::new("f32", 1, &[m, v], |_, at| {
                    bits("f32", element(rows.start + at / v, at % v))
                });
                let wanted = Tensor::new("i64", 1, &[m], |_, row| {
                    [v / 3, nan, 0, v - 1, 0, late][rows.start + row] as u64
                });
                let after = ranks.run(
                    &kernel,
                    &[("M", m), ("V", v)],
                    &[&x, &Tensor::poison("i64", 1, &[m])],
                );
                after[1].assert_equals(
                    &wanted,
                    &format!("rows {rows:?} of {v}, split={split}, {rule}"),
                );
            }
        }
    }
}

/// `{factor}` rescales the sum so far.
const RESCALING: &str = "
@kernel
def log_sum_exp(x: In[f32, M, V], out: Out[f32, M]):
    for m in tile(M):
        top = full([m], -inf, f32)
        total = zeros([m], f32)
        for v in tile(V):
            new = maximum(top, max(x[m, v], axis=1))
            safe = where(new == -inf, 0.0, new)
            total = total * {factor} + sum(exp(x[m, v] - safe[:, None]), axis=1)
            top = new
        out[m] = log(total) + top
";

/// Some rows have whole parts of minus infinity, and some would overflow without the maximum.
fn softmax(device: Device) {
    let mut ranks = device.ranks(1);
    let kernel = ranks.load(
        &RESCALING.replace("{factor}", "exp(top - safe)"),
        &format!("{SMALL_TILES} --set split=true"),
    );
    for v in [3, 5000, scaled(device, 300_007, 20_011)] {
        let rows: [&dyn Fn(usize) -> f64; 6] = [
            &|column| (column % 17) as f64 / 4.0,
            &|column| 1000.0 * column as f64 / v as f64,
            &|column| if column < v / 2 { f64::NEG_INFINITY } else { -500.0 },
            &|column| if column > 0 { f64::NEG_INFINITY } else { 300.0 },
            &|_| f64::NEG_INFINITY,
            &|column| if column == v / 2 { f64::NAN } else { 1.0 },
        ];
        for (number, row) in rows.iter().enumerate() {
            let x = Tensor::new("f32", 1, &[1, v], |_, column| bits("f32", row(column)));
            let values = || (0..v).map(|column| x.value(0, column));
            let top = values().fold(f64::MIN, f64::max);
            let wanted = values().map(|own| (own - top).exp()).sum::<f64>().ln() + top;
            let after =
                ranks.run(&kernel, &[("M", 1), ("V", v)], &[&x, &Tensor::poison("f32", 1, &[1])]);
            after[1].assert_like(
                &Tensor::new("f32", 1, &[1], |_, _| bits("f32", wanted)),
                &format!("row {number} of {v}"),
                |found, wanted| {
                    (found - wanted).abs() <= 1e-5 * wanted.abs().min(1e4)
                        || (found.is_nan() && wanted.is_nan())
                },
            );
        }
    }
}

fn associativity() {
    let folder = Folder::new();
    let is_split = |source: String| {
        folder.write("k.tutti", source);
        let emit = "compile k.tutti --target sm_90 --world 1 --set split=true --emit after=split";
        folder.succeeds(emit).stdout.contains("local_barrier grid")
    };
    // Under the third, NaN takes over and then gives way to anything. No one term can stand for that.
    let rules = [FIRST_BEST, "top >= best", "~(top <= best)", "top != best", "top > best + 1"];
    assert_eq!(
        rules.map(|rule| is_split(SELECTING.replace("{better}", rule))),
        [true, true, false, false, false]
    );
    let factors = ["exp(top - safe)", "exp(safe - top)", "0.5"];
    assert_eq!(
        factors.map(|factor| is_split(RESCALING.replace("{factor}", factor))),
        [true, false, false]
    );
}

const CENTRING: &str = "
@kernel
def centre(x: In[f32, M, H], out: Out[f32, M, H], most: Out[f32, M]):
    for m in tile(M):
        v = all_reduce(x[m, :])
        out[m, :] = v * H - sum(v, axis=1, keepdim=True)
        most[m] = max(v, axis=1)
";

/// Calls follow each other, with more rows than teams, so that the teams' slots are used again.
fn teams(device: Device) {
    const H: usize = 2000;
    let mut ranks = device.ranks(2);
    for (team, threads, exchange) in
        [(2, 256, "lamport --set algorithm=two_shot"), (4, 128, "ll"), (8, 64, "lamport")]
    {
        let kernel = ranks.load(CENTRING, &format!("--set H={H} --set team-size={team} --set threads={threads} --set blocks=2 --set protocol={exchange}"));
        for m in [1, 7, 0, 2] {
            let x = Tensor::new("f32", 2, &[m, H], |rank, at| {
                bits("f32", ((at * 31 + rank * 7 + m) % 1999 % 601) as f64)
            });
            let summed = x.summed();
            let row = |row: usize| {
                (0..H).map(|column| summed.value(0, row * H + column)).collect::<Vec<_>>()
            };
            let totals: Vec<f64> = (0..m).map(|own| row(own).iter().sum()).collect();
            let out = Tensor::new("f32", 2, &[m, H], |_, at| {
                bits("f32", summed.value(0, at) * H as f64 - totals[at / H])
            });
            let most = Tensor::new("f32", 2, &[m], |_, own| {
                bits("f32", row(own).into_iter().fold(0.0, f64::max))
            });
            let after = ranks.run(
                &kernel,
                &[("M", m)],
                &[&x, &Tensor::poison("f32", 2, &[m, H]), &Tensor::poison("f32", 2, &[m])],
            );
            after[1].assert_equals(&out, &format!("{m} rows in teams of {team}"));
            after[2].assert_equals(&most, &format!("{m} rows in teams of {team}"));
        }
    }
}

/// Each half of a row may be dealt to a team's blocks from its own start, which is another block's part of the whole row.
fn sliced() {
    let folder = Folder::new();
    let source = folder.write(
        "half.tutti",
        "@kernel
def half(x: In[bf16, M, H], out: Out[bf16, M, H // 2]):
    for m in tile(M):
        out[m, :] = all_reduce(x[m, :])[:, H // 2:]
",
    );
    for (h, is_right) in [(1536, false), (2048, true), (2560, false), (4096, true)] {
        let output = folder.tutti(&format!(
            "run {source} --world 2 --device cpu --shape M=1,H={h} --set team-size=2 --set threads=64"
        ));
        let (said, expected) = match is_right {
            true => (&output.stdout, "matches the interpreter"),
            false => (&output.stderr, "would have to wait for each other"),
        };
        assert!(said.contains(expected), "H={h}: {}{}", output.stdout, output.stderr);
    }
}

/// Groups have one axis more than the row that was exchanged, but are no larger. A tile that is larger leaves the row as long as it was.
fn reshaped() {
    let space = |largest: &str| {
        let source = CENTRING.replace("max(v, axis=1)", largest);
        let mut request = Request::new(8, "sm_90");
        request.settings.insert("H".into(), "7168".into());
        let kernel = Kernel::parse("k.tutti", &source, None).unwrap();
        Instance::new(&kernel, &request).unwrap().space().unwrap()
    };
    let grouped = space("max(max(v.reshape([m, -1, 32]), axis=2), axis=1)");
    assert!(grouped.iter().any(|own| own["algorithm"] == "two_shot" && own["team-size"] == "8"));
    assert_eq!(grouped, space("max(v, axis=1)"));
    let spread = space("max(max(v[:, None, :] * arange(4)[:, None], axis=2), axis=1)");
    assert!(spread.iter().any(|own| own["algorithm"] == "two_shot"));
}
