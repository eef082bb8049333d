//! Kernels that fail as they run, and calls that are refused before they do.

use std::time::Duration;

use tutti_abi::Number;
use tutti_abi::state::FaultKind;
use tutti_runtime::{Error, View};

use crate::calls::{COPY_ROWS, guarded_call};
use crate::harness::{Device, Folder, Suite};
use crate::numbers::Tensor;

pub fn register(suite: &mut Suite) {
    suite.on_each_device("failures::a_deadline_names_the_absent_rank", deadline);
    suite.on_each_device("failures::a_barrier_times_out_after_a_peer_fails", failed_peer);
    suite.on_each_device("failures::an_abort_ends_a_wait_on_the_own_stream", aborted);
    suite.on_each_device("failures::the_command_reports_a_timeout", reported_timeout);
    suite.on_each_device("failures::bad_arguments_are_refused", bad_arguments);
}

/// Rank `absent` leaves out its signals.
const ABSENT: &str = "
@kernel
def absent(out: Out[i32, N], absent: i32):
    for t in tile(N):
        if rank != absent:
            for r in range(world):
                signal(r)
        for r in range(world):
            wait(r)
        out[t] = 1
";

fn deadline(device: Device) {
    let mut ranks = device.ranks_with(4, |options| options.deadline = Duration::from_secs(2));
    let (kernel, out) =
        (ranks.load(ABSENT, "--set blocks=2 --no-check"), ranks.group.allocate(40_000, 0).unwrap());
    let [sound, broken] =
        [4, 2].map(|absent| ranks.call(&[("N", 10_000), ("absent", absent)], [out.view(0)]));
    let recording = ranks
        .group
        .record(&[(&kernel, &sound), (&kernel, &broken), (&kernel, &sound)], 50)
        .unwrap();
    ranks.group.replay(&recording).unwrap();
    let Err(Error::Faults(faults)) = ranks.group.synchronize() else { panic!("no fault") };
    let seen: Vec<_> = faults
        .iter()
        .map(|fault| (fault.rank, fault.kind, fault.peer, fault.line, fault.block < 2))
        .collect();
    assert_eq!(seen, [0, 1, 2, 3].map(|rank| (rank, FaultKind::Wait, 2, 9, true)));
    let mut endless = faults[0].clone();
    (endless.kind, endless.deadline) = (FaultKind::Grid, Duration::MAX);
    assert!(endless.to_string().contains("for that rank's other blocks"));
    assert!(
        matches!(ranks.group.launch(&kernel, &sound), Err(Error::Faults(_))),
        "a later call fails at once"
    );
    drop(ranks);

    // No trap has spoilt the device.
    let (mut ranks, x) = (device.ranks(2), Tensor::random("bf16", 2, &[100], 0));
    let kernel = ranks.load("one_shot", "");
    guarded_call(&mut ranks, &kernel, &x, 0).assert_equals(&x.summed(), "a new group");
}

fn aborted(device: Device) {
    let mut ranks = device.ranks(2);
    let (kernel, out) =
        (ranks.load(ABSENT, "--set blocks=2 --no-check"), ranks.group.allocate(40_000, 0).unwrap());
    let [sound, broken] =
        [2, 1].map(|absent| ranks.call(&[("N", 10_000), ("absent", absent)], [out.view(0)]));
    let (aborter, group) = (ranks.group.aborter().unwrap(), &mut ranks.group);
    (0..3).for_each(|_| group.launch(&kernel, &broken).unwrap());
    let waited = std::thread::scope(|scope| {
        scope.spawn(|| aborter.abort().unwrap());
        group.synchronize()
    });
    // A kernel that had waited out its deadline would be reported instead.
    for outcome in [waited, group.launch(&kernel, &sound)] {
        assert_eq!(outcome.unwrap_err().to_string(), "the group has been aborted");
    }
    group.reset().unwrap();
    group.launch(&kernel, &sound).unwrap();
    let mut last = [0; 4];
    group.read(&out, 1, 39_996, &mut last).unwrap();
    assert_eq!(i32::from_le_bytes(last), 1);
}

const WRONG_PEER: &str = "
@kernel
def wrong_peer(x: Symm[i32, N]):
    for t in tile(N):
        x.on(2 * rank)[t] = 1
    barrier()
    for t in tile(N):
        x[t] += 1
";

fn failed_peer(device: Device) {
    let mut ranks = device.ranks_with(3, |options| options.deadline = Duration::from_secs(2));
    let (kernel, x) = (
        ranks.load(WRONG_PEER, "--set blocks=3 --no-check"),
        ranks.group.allocate(40_000, 0).unwrap(),
    );
    ranks.group.launch(&kernel, &ranks.call(&[("N", 10_000)], [x.view(0)])).unwrap();
    let Err(Error::Faults(faults)) = ranks.group.synchronize() else { panic!("no fault") };
    let seen: Vec<_> = faults.iter().map(|fault| (fault.kind, fault.peer, fault.line)).collect();
    assert_eq!(
        seen,
        [(FaultKind::Barrier, 2, 6), (FaultKind::Barrier, 2, 6), (FaultKind::RankOutOfRange, 4, 5)]
    );
}

fn reported_timeout(device: Device) {
    let folder = Folder::new();
    folder.write("absent.tutti", ABSENT);
    let run = format!(
        "run absent.tutti --world 2 --device {} --shape N=8 --set absent=0 --no-check --deadline 200ms --output out",
        device.name()
    );
    folder.fails(1, &run, "error[timeout]: absent.tutti:9: in `absent`, block 0 of rank 1 waited 200ms for a signal from rank 0");
    assert!(!folder.path("out").exists());
}

fn bad_arguments(device: Device) {
    let mut ranks = device.ranks_with(2, |options| options.scratch_bytes = 1000);
    let [sum, shift, copy] =
        ["one_shot", "ring_shift", COPY_ROWS].map(|kernel| ranks.load(kernel, ""));
    let [a, b] = [0, 1].map(|_| ranks.group.allocate(4096, 0).unwrap());
    let strided = |view, strides: [u64; 2]| View { strides: Some(strides.into()), ..view };
    let rows = [("M", 8), ("N", 8)];
    let mut differing = ranks.call(&[("N", 100)], [a.view(0), b.view(0)]);
    differing.ranks[1].scalars.insert("N".into(), Number::Int(98));
    let cases = [
        (
            &sum,
            differing,
            "`N` must be the same on every rank, but is 100 on rank 0 and 98 on rank 1",
        ),
        (
            &sum,
            ranks.call(&[("N", 2049)], [a.view(0), b.view(0)]),
            "`x` takes 4098 bytes from offset 0, but its buffer has 4096",
        ),
        (&sum, ranks.call(&[("N", 8)], [a.view(0), b.view(1)]), "`out` starts at byte 1"),
        (&sum, ranks.call(&[("N", 8)], [a.view(0), a.view(0)]), "`out` overlaps `x`"),
        (&sum, ranks.call(&[("N", 8)], [a.view(0)]), "must give 2 tensors"),
        (
            &sum,
            ranks
                .call(&[("N", 8)], [ranks.group.allocate_local(16, 0).unwrap().view(0), b.view(0)]),
            "`x` is `Symm`, but not in this group's symmetric memory",
        ),
        (
            &sum,
            ranks.call(&[("N", 8)], [a.view(0), b.view(u64::MAX - 1)]),
            "`out` takes 16 bytes from offset",
        ),
        (&sum, ranks.call(&[], [a.view(0), b.view(0)]), "`N` has no value"),
        (
            &shift,
            ranks.call(&[("N", 501)], [a.view(0), b.view(0)]),
            "needs 1002 bytes of scratch on each rank, over the limit of 1000",
        ),
        (
            &copy,
            ranks.call(&rows, [strided(a.view(0), [16, 2]), b.view(0)]),
            "`x` has stride 2 on its last axis",
        ),
        (
            &copy,
            ranks.call(&rows, [strided(a.view(0), [1, 8]), b.view(0)]),
            "`x` has stride 8 on its last axis",
        ),
        (
            &copy,
            ranks.call(&rows, [a.view(0), strided(b.view(0), [0, 1])]),
            "`out` is written, but its strides",
        ),
    ];
    for (kernel, call, message) in cases {
        let error = ranks.group.launch(kernel, &call).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
    let x = Tensor::random("bf16", 2, &[100], 0);
    guarded_call(&mut ranks, &sum, &x, 0).assert_equals(&x.summed(), "a call after the refusals");
}
