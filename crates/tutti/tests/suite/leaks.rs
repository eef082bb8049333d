//! Groups that are made, used and destroyed leave nothing behind. They run in a process of their own.

use std::process::Command;
use std::time::Duration;

use tutti_abi::Number;
use tutti_runtime::{Arguments, Call, Error, Group};

use crate::harness::{Device, Output, Suite, child, compile};
use crate::joining::join;

/// Rounds after which every cache and thread pool has its full size.
const WARM_UP: usize = 20;

pub fn register(suite: &mut Suite) {
    for (device, role) in [(Device::Cpu, "leaks::cpu"), (Device::Gpu, "leaks::gpu")] {
        suite.on(device, "leaks::groups_come_and_go", move |device| {
            // No other test may use the GPU's memory meanwhile.
            let _turn = device.ranks(1);
            // More arenas would come as threads happen to collide.
            let output = Output::of(child(role).env("MALLOC_ARENA_MAX", "1"));
            eprint!("{}", output.stdout);
            assert_eq!(output.code, Some(0), "{}", output.stderr);
        });
    }
}

/// Descriptors, threads, mappings, and MiB of the host's memory and of an NVIDIA GPU's.
fn held(device: Device) -> [usize; 5] {
    let count = |folder| std::fs::read_dir(folder).unwrap().count();
    let read = |file| std::fs::read_to_string(file).unwrap();
    let pages: usize = read("/proc/self/statm").split(' ').nth(1).unwrap().parse().unwrap();
    let gpu = (device.name() == "cuda").then(|| {
        let query = ["--query-gpu=memory.used", "--format=csv,noheader,nounits"];
        Output::of(Command::new("nvidia-smi").args(query))
            .stdout
            .lines()
            .map(|used| used.parse::<usize>().unwrap())
            .sum()
    });
    let mappings = read("/proc/self/maps").lines().count();
    [count("/proc/self/fd"), count("/proc/self/task"), mappings, pages / 256, gpu.unwrap_or(0)]
}

pub fn come_and_go(device: Device) {
    let _context = Suite::new();
    let rounds = std::env::var("TUTTI_LEAK_GROUPS").map_or(100, |rounds| rounds.parse().unwrap());
    let options = format!("--target {} --world 2 --dtype u8 --set blocks=1", device.target());
    let program = compile("all_reduce", &options).remove(0);
    let member = |rank: u32, mut group: Group| -> Result<(), Error> {
        let (kernel, x) = (group.load(&program)?, group.allocate(1 << 20, 1)?);
        group.reserve(&kernel)?;
        let arguments = Arguments {
            scalars: [("N".into(), Number::Int(8))].into(),
            tensors: vec![x.view(0); 2],
        };
        // On one GPU, no thread may allocate or free while another's kernel waits.
        group.agree("start", &[])?;
        group.launch(&kernel, &Call::alike(1, arguments))?;
        let mut sum = [0; 8];
        group.read(&x, rank, 0, &mut sum)?;
        assert_eq!(sum, [2; 8]);
        group.agree("end", &[]).map(drop)
    };
    let after = |rounds: usize| {
        for _ in 0..rounds {
            join(device, &[0, 1], 2, Duration::from_secs(60), member)
                .into_iter()
                .for_each(Result::unwrap);
        }
        held(device)
    };
    let (before, mut later) = (after(WARM_UP), after(rounds));
    // Allocators keep a little.
    let slack = [0, 0, 16, 16, 16];
    let is_level =
        |later: [usize; 5]| (0..5).all(|index| later[index] <= before[index] + slack[index]);
    // Threads end a moment after their groups.
    for _ in 0..300 {
        if is_level(later) {
            break;
        }
        std::thread::sleep(Duration::from_millis(100));
        later = held(device);
    }
    let report = format!("{before:?} became {later:?} after {rounds} groups");
    assert!(is_level(later), "{report}");
    println!("{report}");
}
