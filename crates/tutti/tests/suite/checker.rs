//! The checker: on the library, on mutants of it, and against what really happens on the host.

use std::collections::BTreeSet;

use fastrand::Rng;
use serde_json::Value;
use tutti_front::Definition;
use tutti_ir::{Config, Kernel, Op, OpKind, Scope, Target, Verified};
use tutti_sim::check::{Flaw, Options, Variant, check};

use crate::harness::{Folder, Suite, root};

pub fn register(suite: &mut Suite) {
    for kernel in crate::library::choices().map(|(kernel, _)| kernel) {
        suite.test(&format!("checker::library::{kernel}"), move || {
            let worlds = if crate::harness::is_thorough() { "1,2,3,4,6,8,16" } else { "1,2,3,8" };
            let output = Folder::new().succeeds(&format!("check {kernel} --world {worlds}"));
            assert!(
                output.stdout.starts_with(&format!("{kernel}: no race or deadlock\n"))
                    && output.stderr.is_empty(),
                "{output:?}"
            );
        });
    }
    suite.test("checker::every_mutant_is_caught", mutants);
    suite.test("checker::a_wait_must_count_every_post", miscounted);
    suite.test("checker::verdicts_hold_on_the_host", verdicts);
    suite.test("checker::commands_check_first", commands);
    suite.test("checker::json_and_traces_name_the_accesses", outputs);
}

/// Each way to weaken `op`, with what then stands in its place.
fn mutations(op: &Op) -> Vec<(&'static str, Option<OpKind>)> {
    let with = |sync| match op.kind {
        OpKind::Barrier(_) => Some(OpKind::Barrier(sync)),
        OpKind::Signal(_) => Some(OpKind::Signal(sync)),
        _ => Some(OpKind::Wait(sync)),
    };
    match (op.sync(), &op.kind) {
        (Some(sync), _) => [
            Some(("deletion", None)),
            sync.release.then(|| ("release", with(tutti_ir::Sync { release: false, ..sync }))),
            sync.acquire.then(|| ("acquire", with(tutti_ir::Sync { acquire: false, ..sync }))),
        ]
        .into_iter()
        .flatten()
        .collect(),
        (_, OpKind::LocalBarrier(Scope::Grid)) => vec![("grid barrier", None)],
        (_, OpKind::Post | OpKind::Await) => vec![("counter", None)],
        (_, &OpKind::Epoch(counter)) if counter.round.is_some() => {
            vec![("round fence", Some(OpKind::Epoch(tutti_ir::Counter { round: None, ..counter })))]
        }
        _ => vec![],
    }
}

fn mutant(kernel: &Kernel, target: &Op, replacement: &Option<OpKind>) -> Verified {
    let position = kernel.body.walk().position(|op| std::ptr::eq(op, target)).unwrap();
    let (mut kernel, mut seen) = (kernel.clone(), 0);
    fn edit(ops: &mut Vec<Op>, seen: &mut usize, position: usize, replacement: &Option<OpKind>) {
        ops.retain_mut(|op| {
            *seen += 1;
            let is_target = *seen == position + 1;
            op.regions
                .iter_mut()
                .for_each(|region| edit(&mut region.ops, seen, position, replacement));
            !is_target || replacement.clone().map(|kind| op.kind = kind).is_some()
        });
    }
    edit(&mut kernel.body.ops, &mut seen, position, replacement);
    Verified::new(kernel).unwrap()
}

/// Prints the counts under `--nocapture`.
fn mutants() {
    let (target, mut counts, mut survivors) =
        (Target::named("sm_90").unwrap(), std::collections::BTreeMap::new(), vec![]);
    for (name, choices) in crate::library::choices() {
        let source = tutti_syntax::Source::new(
            name,
            &std::fs::read_to_string(root().join(format!("dsl-examples/{name}.tutti"))).unwrap(),
        );
        let module = tutti_syntax::parse(&source).0;
        let definition = Definition {
            source: &source,
            module: &module,
            function: module.functions.last().unwrap(),
        };
        for choice in choices {
            // No grid that is tried has a block to spare for the depth of so many fixed columns.
            let split = if name == "matmul_all_reduce_rms_norm" { "split=false" } else { "" };
            let settings = format!("T=bf16 H=32 K=2 N=264 Q=32 block=16 width=4 {split} {choice}");
            let settings: tutti_front::Bindings = settings
                .split_whitespace()
                .map(|pair| pair.split_once('=').unwrap())
                .map(|(name, value)| (name.into(), value.into()))
                .collect();
            let kernel = definition.build(3, &settings).unwrap().kernel;
            let fixed = settings
                .into_iter()
                .filter(|(name, _)| Config::NAMES.contains(&name.as_str()))
                .collect();
            let (lowered, tiles) = tutti_lower::synchronise(
                &kernel,
                &Config::untuned(&kernel, target, &fixed).unwrap(),
                target,
            )
            .unwrap();
            let passes = |lowered| {
                check(
                    &kernel.parameters(),
                    &[&Variant { kernel: lowered, tiles: tiles.clone() }],
                    Options::default(),
                )
                // Data decides each of this kernel's loads from a peer, so a flaw there can only be a warning.
                .is_ok_and(|own| name != "moe_combine_direct" || own.undecided.is_empty())
            };
            assert!(passes(lowered.clone()), "{name} {choice}");
            for (op, (kind, replacement)) in lowered
                .body
                .walk()
                .flat_map(|op| mutations(op).into_iter().map(move |mutation| (op, mutation)))
            {
                *counts.entry(kind).or_insert(0) += 1;
                survivors.extend(
                    passes(mutant(&lowered, op, &replacement))
                        .then(|| format!("{name} {choice}: {kind} at line {}", op.location.line)),
                );
            }
        }
    }
    println!("mutants: {counts:?}");
    assert!(counts.len() == 6 && survivors.is_empty(), "{counts:?}\n{survivors:#?}");
}

/// Two tiles post to one counter, and a third reads what both have stored once that has had so many posts.
fn miscounted() {
    let flaw = |count: u32| {
        let text = format!(
            "kernel k world 1\ntensor out Out i64 [2]\ntensor rows.1 Local i64 [2]\naxis t0 size 1 pinned\naxis t1 size 2 pinned\nbody {{
            %zero: i64 = const 0 ()\n%one: i64 = const 1 ()\n%two: i64 = const 2 ()\n%count: i64 = const {count} ()
            tiles t0 (%zero, %two) {{ %row: i64\nstore rows.1 at (%row, %row)\npost (%zero, %one)\n}}
            tiles t1 (%zero, %two) {{ %first: i64\nawait (%zero, %count)
            %both: i64[t1] = load rows.1 range0 (%first)\nstore out range0 (%both, %first)\n}}\n}}"
        );
        let kernel = Verified::new(tutti_ir::text::parse(&text).unwrap()).unwrap();
        check(
            &kernel.parameters(),
            &[&Variant { kernel: kernel.clone(), tiles: None }],
            Options::default(),
        )
        .err()
        .map(|finding| finding.flaw)
    };
    assert!(matches!(
        [1, 2, 3].map(flaw),
        [Some(Flaw::Race | Flaw::Unmatched), None, Some(Flaw::Deadlock)]
    ));
}

/// A kernel of random accesses, barriers, signals and waits, which is as likely to be wrong as right.
fn protocol(random: &mut Rng) -> String {
    let mut lines = vec![
        "@kernel".to_string(),
        "def protocol(x: Symm[i32, N], y: Symm[i32, N], out: InOut[i32, N]):".into(),
    ];
    let peers = ["(rank + 1) % world", "(rank - 1) % world", "rank"];
    for _ in 0..random.usize(1..3) {
        lines.extend((random.u8(..10) > 0).then(|| "    barrier()".into()));
        lines.push("    for t in tile(N):".into());
        for _ in 0..random.usize(1..5) {
            let place = format!(
                "{}.on({})[{}]",
                ["x", "y"][random.usize(..2)],
                peers[random.usize(..3)],
                ["t", "t", "t", "t + 1"][random.usize(..4)]
            );
            let (signal, wait) = (format!("signal({})", peers[0]), format!("wait({})", peers[1]));
            let statements = match random.u8(..12) {
                0..3 => vec![format!("{place} = out[t] + rank")],
                3..7 => vec![format!("out[t] = out[t] * 3 + {place}")],
                7 | 8 => vec!["barrier()".into()],
                9 | 10 => vec![signal, wait],
                _ => [vec![wait.clone(), signal.clone()], vec![wait], vec![signal]]
                    [random.usize(..3)]
                .clone(),
            };
            lines.extend(statements.into_iter().map(|statement| format!("        {statement}")));
        }
    }
    lines.extend((random.u8(..10) > 0).then(|| "    barrier()".into()));
    lines.join("\n") + "\n"
}

/// `TUTTI_FUZZ_KERNELS` and `TUTTI_FUZZ_SEED` say which. Prints the verdicts under `--nocapture`.
fn verdicts() {
    let (folder, mut counts) = (Folder::new(), std::collections::BTreeMap::new());
    for seed in crate::fuzz::seeds(50) {
        let source = protocol(&mut Rng::with_seed(seed));
        let (name, world) = (folder.write("protocol.tutti", &source), 2 + seed % 3);
        let verdict = folder.tutti(&format!("check {name} --world {world}"));
        let kind = verdict.stderr.split(['[', ']']).nth(1).unwrap_or("accepted").to_string();
        let run = |options| {
            folder.tutti(&format!("run {name} --world {world} --device cpu --shape N=1501 --no-check --shuffle --seed {seed} {options}"))
        };
        let holds = match kind.as_str() {
            "accepted" => run("--configs 2 --deadline 2min").code == Some(0),
            "deadlock" => run("--deadline 100ms").stderr.contains("error[timeout]"),
            _ => ["race", "signal"].contains(&kind.as_str()),
        };
        assert!(holds, "seed {seed}, world {world}\n{source}{}", verdict.stderr);
        *counts.entry(kind).or_insert(0) += 1;
    }
    println!("verdicts: {counts:?}");
    assert!(
        ["accepted", "deadlock", "race"].iter().all(|kind| counts.contains_key(*kind)),
        "{counts:?}"
    );
}

fn racy(folder: &Folder) -> &'static str {
    folder.write(
        "racy.tutti",
        std::fs::read(root().join("codegen-tests/races/signal_before_the_data.tutti")).unwrap(),
    )
}

fn commands() {
    let folder = Folder::new();
    let name = racy(&folder);
    for command in [
        "compile --target host -o result",
        "run --device cpu --shape N=9 --output result",
        "tune --device cpu -o result",
        "bench --device cpu",
    ] {
        folder.fails(1, &format!("{command} {name} --world 2"), "error[race]");
        assert!(!folder.path("result").exists());
    }
    folder.succeeds(&format!("compile {name} --target host --world 2 --no-check -o result"));
}

fn outputs() {
    let folder = Folder::new();
    let output =
        folder.tutti(&format!("check {} --message-format json --trace trace.json", racy(&folder)));
    let report: Value = serde_json::from_str(&output.stdout).unwrap();
    assert_eq!((output.code, report["kind"].as_str()), (Some(1), Some("race")));
    let named: BTreeSet<_> = report["labels"]
        .as_array()
        .unwrap()
        .iter()
        .map(|label| label["place"]["line"].as_u64())
        .collect();
    let failing = |folder: &Folder| {
        let trace: Value = serde_json::from_str(&folder.read("trace.json")).unwrap();
        let events = trace["traceEvents"].as_array().unwrap();
        assert!(events.iter().any(|event| event["name"] == "barrier"));
        events
            .iter()
            .filter(|event| event["cat"] == "failing")
            .map(|event| event["args"]["line"].as_u64())
            .collect::<BTreeSet<_>>()
    };
    assert_eq!([&named, &failing(&folder)], [&BTreeSet::from([Some(16), Some(18)]); 2]);
    folder.succeeds("check ring_shift --trace trace.json");
    assert!(failing(&folder).is_empty());
}
