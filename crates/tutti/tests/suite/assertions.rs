//! `assert` at run time: calls that are refused before their launch, and kernels that fail on data.

use std::time::Duration;

use tutti_abi::Number;
use tutti_abi::state::FaultKind;
use tutti_runtime::{Arguments, Call, Error};

use crate::harness::{Device, Folder, Suite};
use crate::numbers::Tensor;

pub fn register(suite: &mut Suite) {
    suite.on_each_device("assertions::a_refused_call_is_not_launched", refused);
    suite.on_each_device("assertions::data_fails_the_kernel", on_data);
    suite.test("assertions::conditions_mean_what_they_do_in_a_kernel", conditions);
    suite.test("assertions::commands_keep_to_them", commands);
}

const HALO: &str = "
R = 3

@kernel
def halo(x: Symm[i32, N]):
    assert N >= 4 * R, 'two halos and two edges must fit'
    barrier()
    for t in tile(R):
        x.on((rank + 1) % world)[t] = x[t + (N - 2 * R)]
        x.on((rank - 1) % world)[t + (N - R)] = x[t + R]
    barrier()
";

fn refused(device: Device) {
    let mut ranks = device.ranks(2);
    let before = Tensor::new("i32", 2, &[12], |rank, index| (100 * rank + index) as u64);
    let (kernel, x) = (ranks.load(HALO, ""), ranks.upload(&before));
    let error = ranks.group.launch(&kernel, &ranks.call(&[("N", 5)], [x.view(0)])).unwrap_err();
    assert_eq!(
        error.to_string(),
        "kernel.tutti:6: `halo` refuses a call with N=5: two halos and two edges must fit"
    );
    ranks.group.synchronize().unwrap();
    ranks.read(&x, 0, &before).assert_equals(&before, "after the refusal");

    ranks.group.launch(&kernel, &ranks.call(&[("N", 12)], [x.view(0)])).unwrap();
    ranks.group.synchronize().unwrap();
    let exchanged = Tensor::new("i32", 2, &[12], |rank, index| match index {
        ..3 => 100 * (1 - rank) + index + 6,
        9.. => 100 * (1 - rank) + index - 6,
        _ => 100 * rank + index,
    } as u64);
    ranks.read(&x, 0, &before).assert_equals(&exchanged, "the next call");
}

const LOOKUP: &str = "
@kernel
def lookup(ids: In[i32, N], out: Out[i32, N]):
    for t in tile(N):
        assert ids[t] < 1000, 'an id is \"beyond\" the table'
        out[t] = all_reduce(ids[t])
";

fn on_data(device: Device) {
    let ids = |bad| {
        Tensor::new(
            "i32",
            2,
            &[3001],
            |rank, index| if (rank, index) == (1, 3000) { bad } else { 7 },
        )
    };
    let mut ranks = device.ranks(2);
    let (kernel, good) = (ranks.load(LOOKUP, ""), ids(7));
    let (given, out) = (ranks.upload(&good), ranks.upload(&good));
    ranks.group.launch(&kernel, &ranks.call(&[("N", 3001)], [given.view(0), out.view(0)])).unwrap();
    ranks.group.synchronize().unwrap();
    ranks
        .read(&out, 0, &good)
        .assert_equals(&Tensor::new("i32", 2, &[3001], |_, _| 14), "good ids");
    drop(ranks);

    let mut ranks = device.ranks_with(2, |options| options.deadline = Duration::from_secs(2));
    let kernel = ranks.load(LOOKUP, "");
    let (given, out) = (ranks.upload(&ids(1000)), ranks.upload(&good));
    // Without a wait that a busy machine could end first, the one element is the only tile.
    let call = ranks.call(&[("N", 1)], [given.view(4 * 3000), out.view(0)]);
    ranks.group.launch(&kernel, &call).unwrap();
    let Err(Error::Faults(faults)) = ranks.group.synchronize() else { panic!("no fault") };
    let seen: Vec<_> = faults.iter().map(|fault| (fault.rank, fault.kind, fault.line)).collect();
    assert_eq!(seen, [(0, FaultKind::Collective, 6), (1, FaultKind::Assertion, 5)]);
    assert_eq!(
        faults[1].to_string(),
        "kernel.tutti:5: in `lookup`, block 0 of rank 1 failed an assertion: an id is \"beyond\" the table"
    );
    assert!(matches!(ranks.group.launch(&kernel, &call), Err(Error::Faults(_))));
}

/// Each body, and whether it admits `N`, `k` and `e` on two ranks.
type Rule = (&'static str, fn(i64, i32, f32) -> bool);

const RULES: [Rule; 11] = [
    ("assert N > 0 and N & (N - 1) == 0", |n, _, _| n.count_ones() == 1),
    ("assert 0 <= k < world", |_, k, _| (0..2).contains(&k)),
    ("assert k % 3 == 2 or k // 2 == -1", |_, k, _| k.rem_euclid(3) == 2 || k.div_euclid(2) == -1),
    ("assert k + 1 > k", |_, k, _| k != i32::MAX),
    ("assert e > 0 and e.to(bf16) != 1", |_, _, e| e > 0.0 && (e - 1.0).abs() > 0.002),
    ("assert (N if k > 0 else 2 * N) > 4", |n, k, _| if k > 0 { n > 4 } else { n > 2 }),
    ("assert rank + N != 4", |n, _, _| n != 3 && n != 4),
    ("if k > 1:\n        assert False", |_, k, _| k <= 1),
    ("if k > 1:\n        return\n    assert N", |n, k, _| k > 1 || n != 0),
    ("for t in tile(N):\n        assert k != 1", |n, k, _| n == 0 || k != 1),
    ("for i in range(3, k, -1):\n        assert N > 3", |n, k, _| k >= 3 || n > 3),
];

fn conditions() {
    let mut ranks = Device::Cpu.ranks(2);
    let x = ranks.group.allocate(64, 0).unwrap();
    for (body, admits) in RULES {
        let source = format!("@kernel\ndef rule(x: In[i32, N], k: i32, e: f32):\n    {body}\n");
        let kernel = ranks.load(&source, "--set threads=32");
        for (n, k, e) in [0, 1, 3, 4, 6].into_iter().flat_map(|n| {
            [(-2, -1.0), (-1, 0.5), (0, f32::NAN), (1, 1.001), (2, 0.0), (i32::MAX, 2.0)]
                .map(|(k, e)| (n, k, e))
        }) {
            let scalars = [
                ("N", Number::Int(n.into())),
                ("k", Number::Int(k.into())),
                ("e", Number::Float(e.into())),
            ];
            let scalars = scalars.map(|(name, value)| (name.into(), value)).into();
            let call = Call::alike(2, Arguments { scalars, tensors: vec![x.view(0)] });
            match ranks.group.launch(&kernel, &call) {
                Ok(()) => assert!(admits(n, k, e), "`{body}` admits {n}, {k}, {e}"),
                Err(Error::Refused(_)) => {
                    assert!(!admits(n, k, e), "`{body}` refuses {n}, {k}, {e}")
                }
                Err(error) => panic!("{error}"),
            }
            ranks.group.synchronize().unwrap();
        }
    }
}

const GROUPED: &str = "
@kernel
def grouped(x: In[f32, N], out: Out[f32, N]):
    assert N % 96 == 0 and N >= 20000
    for t in tile(N):
        out[t] = x[t]
";

fn commands() {
    let folder = Folder::new();
    folder.write("halo.tutti", HALO);
    folder.write("lookup.tutti", LOOKUP.replace("1000", "20").replace("all_reduce", ""));
    folder.write("grouped.tutti", GROUPED);
    let on = "--world 2 --device cpu";
    folder.succeeds("compile halo.tutti --target host --world 2 -o halo");
    for subject in ["halo.tutti", "halo"] {
        let refusal = "error[assert]: halo.tutti:6: `halo` refuses a call with N=5";
        folder.fails(1, &format!("run {subject} {on} --shape N=5 --output out"), refusal);
    }
    assert!(
        folder.succeeds("inspect halo").stdout.contains("line 6: two halos and two edges must fit")
    );
    folder.fails(
        1,
        &format!("run lookup.tutti {on} --shape N=500 --output out"),
        "error[assert]: lookup.tutti:5: in `lookup`",
    );
    assert!(!folder.path("out").exists());

    // The sizes move to the next that are admitted, and so does the call that verifies a variant.
    let on = "--world 1 --device cpu --set threads=32 --set block=8192";
    let tuned = folder.succeeds(&format!(
        "tune grouped.tutti {on} --sizes 4,64KiB,256KiB --budget 100ms -o table"
    ));
    let table = tutti_bundle::Table::read(&folder.path("table")).unwrap();
    let sizes: Vec<u64> = table.entries[0].points.iter().map(|point| point.bytes / 4).collect();
    assert_eq!(sizes, [20064, 65568], "{tuned:?}");
    folder.fails(
        1,
        &format!("bench grouped.tutti {on} --sizes 4"),
        "it needs `N % 96 == 0 and N >= 20000`",
    );
}
