//! Each reader, on damaged copies of good input. Whatever one accepts goes on to the next stages, and
//! nothing may panic. `TUTTI_MUTATE_SECONDS` makes each test go on for that long, from a random seed.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use fastrand::Rng;
use serde_json::Value;
use tutti_bundle::{Bundle, MANIFEST, Settings, Table, digest};
use tutti_front::Definition;
use tutti_ir::{Config, Target, Verified};
use tutti_sim::check::{Cases, Options, Variant, check};
use tutti_syntax::Source;

use crate::harness::{Folder, Suite, files};

const CASES: usize = 1000;
/// Where an accepted one goes on to LLVM.
const COMPILED_CASES: usize = 100;
const ODD_WORDS: [&str; 14] = [
    "0",
    "1",
    "-1",
    "3",
    "65536",
    "4294967295",
    "9223372036854775807",
    "18446744073709551615",
    "1e400",
    "0.5",
    "é",
    "\"\"",
    "[]",
    "null",
];

pub fn register(suite: &mut Suite) {
    suite.test("mutation::sources", || try_mutants(CASES, &sources(), read_source));
    suite.test("mutation::ir", || try_mutants(CASES, &ir(), read_ir));
    suite.test("mutation::compiled_sources", || {
        try_mutants(COMPILED_CASES, &sources(), |text, random| {
            compile("k.tutti", text, build(text), random)
        })
    });
    suite.test("mutation::compiled_ir", || {
        try_mutants(COMPILED_CASES, &ir(), |text, random| {
            compile("k.ir", text, verified(text), random)
        })
    });
    suite.test("mutation::bundles", bundles);
    suite.test("mutation::tables", tables);
}

/// Words, and the single characters between them.
fn pieces(text: &str) -> Vec<&str> {
    let (mut pieces, mut rest) = (vec![], text);
    while let Some(first) = rest.chars().next() {
        let word = rest.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(rest.len());
        let piece;
        (piece, rest) = rest.split_at(word.max(first.len_utf8()));
        pieces.push(piece);
    }
    pieces
}

fn mutant(seeds: &[String], random: &mut Rng) -> String {
    let mut text = random.choice(seeds).unwrap().clone();
    for _ in 0..random.usize(1..4) {
        let donor = if random.bool() { &text } else { random.choice(seeds).unwrap() };
        let cut = if random.u8(..4) == 0 {
            |text| str::split_inclusive(text, '\n').collect()
        } else {
            pieces
        };
        let (mut own, theirs): (Vec<&str>, Vec<&str>) = (cut(&text), cut(donor));
        let kind = |piece: &&str| {
            piece.chars().next().map(|c| (c.is_alphabetic(), c.is_numeric(), c == ' '))
        };
        let places: Vec<usize> = (0..own.len()).filter(|&place| own[place] != " ").collect();
        let (Some(place), Some(other)) = (random.choice(places), random.choice(&theirs)) else {
            break;
        };
        let like: Vec<&str> =
            theirs.iter().copied().filter(|piece| kind(piece) == kind(&own[place])).collect();
        match random.u8(..8) {
            0 => drop(own.remove(place)),
            1 => own.insert(place, other),
            2 | 3 => own[place] = random.choice(ODD_WORDS).unwrap(),
            _ => own[place] = random.choice(like).unwrap_or(other),
        }
        text = own.concat();
    }
    text
}

/// `read` tells whether it has accepted a text.
fn try_mutants(cases: usize, seeds: &[String], read: impl Fn(&str, &mut Rng) -> bool + Send) {
    let long = std::env::var("TUTTI_MUTATE_SECONDS")
        .ok()
        .map(|text| Duration::from_secs(text.parse().unwrap()));
    let (started, progress) = mpsc::channel();
    let run = move || {
        let (mut random, start) = (long.map_or(Rng::with_seed(0), |_| Rng::new()), Instant::now());
        let (mut tried, mut accepted) = (0, 0);
        while long.map_or(tried < cases, |long| start.elapsed() < long) {
            let text = mutant(seeds, &mut random);
            started.send(text.clone()).unwrap();
            let outcome = catch_unwind(AssertUnwindSafe(|| read(&text, &mut random)));
            accepted += usize::from(outcome.unwrap_or_else(|_| panic!("that was on:\n{text}")));
            tried += 1;
        }
        eprintln!("{accepted} of {tried} mutants were accepted");
        assert!(0 < accepted && accepted < tried);
    };
    let deep = std::thread::Builder::new().stack_size(256 << 20);
    std::thread::scope(|scope| {
        let (worker, mut latest) = (deep.spawn_scoped(scope, run).unwrap(), String::new());
        loop {
            match progress.recv_timeout(Duration::from_secs(5)) {
                Ok(text) => latest = text,
                Err(RecvTimeoutError::Timeout) => {
                    eprintln!("still reading:\n{}", std::mem::take(&mut latest))
                }
                Err(RecvTimeoutError::Disconnected) => break worker.join().unwrap(),
            }
        }
    });
}

fn sources() -> Vec<String> {
    let paths = ["dsl-examples", "codegen-tests/results", "codegen-tests/races"]
        .into_iter()
        .flat_map(files);
    let code = |text: String| {
        let after_docstring = text.rsplit("\"\"\"").next().unwrap();
        after_docstring.split_inclusive('\n').filter(|line| !line.trim().starts_with('#')).collect()
    };
    paths.map(|path| code(std::fs::read_to_string(path).unwrap())).collect()
}

fn build(text: &str) -> Option<Verified> {
    let source = Source::new("k.tutti", text);
    let (module, mut diagnostics) = tutti_syntax::parse(&source);
    if diagnostics.is_empty() {
        let function = module.functions.iter().find(|function| function.is_kernel)?;
        let settings =
            [("T", "bf16"), ("H", "128")].map(|(name, value)| (name.into(), value.into()));
        match (Definition { source: &source, module: &module, function }).build(3, &settings.into())
        {
            Ok(built) => return Some(built.kernel),
            Err(found) => diagnostics = found,
        }
    }
    assert!(!diagnostics.is_empty());
    for shown in diagnostics.iter().map(|diagnostic| diagnostic.render(&source)) {
        assert!(shown.starts_with("error[") && !shown.contains("a fault in Tutti"), "{shown}");
    }
    None
}

fn any_config(kernel: &Verified, random: &mut Rng) -> (Config, &'static Target) {
    let target = Target::named("host").unwrap();
    (random.choice(Config::space(kernel, target, &Settings::new()).unwrap()).unwrap(), target)
}

/// Checks and lowers, whether or not that ends in an error.
fn lower(kernel: Verified, random: &mut Rng) {
    let (config, target) = any_config(&kernel, random);
    if let Ok((lowered, tiles)) = tutti_lower::synchronise(&kernel, &config, target) {
        let (signature, meaning) =
            (kernel.parameters(), tutti_lower::schedule(&kernel, &config).unwrap());
        let cases = Cases::new(&signature, &[], &meaning);
        let options = Options { cases: Some(&cases), thorough: true, ..Options::default() };
        drop(check(&signature, &[&Variant { kernel: lowered, tiles }], options));
    }
    drop(tutti_lower::lower(&kernel, &config, target, Default::default()));
}

fn read_source(text: &str, random: &mut Rng) -> bool {
    build(text).map(|kernel| lower(kernel, random)).is_some()
}

/// Each kernel before lowering and after.
fn ir() -> Vec<String> {
    let mut random = Rng::with_seed(0);
    let both = |kernel: Verified| {
        let (config, target) = any_config(&kernel, &mut random);
        [
            tutti_lower::synchronise(&kernel, &config, target).unwrap().0.to_string(),
            kernel.to_string(),
        ]
    };
    sources().iter().filter_map(|text| build(text)).flat_map(both).collect()
}

fn verified(text: &str) -> Option<Verified> {
    Verified::new(tutti_ir::text::parse(text).ok()?).ok()
}

fn read_ir(text: &str, random: &mut Rng) -> bool {
    verified(text).map(|kernel| lower(kernel, random)).is_some()
}

/// If `text` makes a kernel, the command must compile it for any target or say what is wrong with it.
fn compile(file: &str, text: &str, kernel: Option<Verified>, random: &mut Rng) -> bool {
    let Some(kernel) = kernel else { return false };
    let (folder, target) = (Folder::new(), random.choice(Target::ALL).unwrap());
    let config = random.choice(Config::space(&kernel, target, &Settings::new()).unwrap()).unwrap();
    let mut settings = config.choices();
    settings.extend(
        kernel
            .signature
            .scalars
            .iter()
            .filter_map(|scalar| Some((scalar.name.clone(), scalar.specialised()?.to_string()))),
    );
    let sets: String =
        settings.iter().map(|(name, value)| format!(" --set {name}={value}")).collect();
    let arguments = format!(
        "compile {} --target {} --world {} --no-check -o bundle{sets}",
        folder.write(file, text),
        target.name,
        kernel.world
    );
    let output = folder.tutti(&arguments);
    let refused = matches!(output.code, Some(1 | 2))
        && output.stderr.starts_with("error[")
        && !output.stderr.contains("a fault in Tutti");
    assert!(output.code == Some(0) || refused, "tutti {arguments}\n{output:#?}");
    !refused
}

/// With the checksum that fits it, so that the damage gets further.
fn sealed(text: &str) -> String {
    let Ok(Value::Object(mut fields)) = serde_json::from_str(text) else { return text.into() };
    fields.remove("checksum");
    let checksum = digest(Value::from(fields.clone()).to_string().as_bytes());
    fields.insert("checksum".into(), checksum.into());
    Value::from(fields).to_string()
}

fn bundles() {
    let folder = Folder::new();
    let manifest = |kernel: &str| {
        folder.succeeds(&format!("compile {kernel} --target host --world 2 -o {kernel}"));
        folder.read(&format!("{kernel}/{MANIFEST}"))
    };
    let kernels = ["all_gather", "ring_shift", "broadcast"];
    try_mutants(CASES, &kernels.map(manifest), |text, random| {
        let file = |path: &Path| match path.to_str() {
            Some(MANIFEST) => Ok(sealed(text).into_bytes()),
            Some("source.tutti") => Err(std::io::ErrorKind::NotFound.into()),
            _ => kernels
                .iter()
                .map(|kernel| std::fs::read(folder.path(kernel).join(path)))
                .reduce(Result::or)
                .unwrap(),
        };
        let Ok(bundle) = Bundle::read_with(Path::new(""), file) else { return false };
        drop(bundle.select(&["host"], 2, &Settings::new()));
        for program in &bundle.programs {
            let (signature, value) = (&program.signature, random.i64(..) >> random.u32(..64));
            let Ok(words) = signature.bind(|_| Some(tutti_abi::Number::Int(value.into()))) else {
                continue;
            };
            let bytes =
                tutti_plan::DispatchKey::of(signature).bytes(signature, &words).unwrap_or(0);
            for plan in &program.plans {
                let variant = &program.variants[plan.step(bytes).unwrap().variant];
                program
                    .tensors(variant)
                    .iter()
                    .for_each(|tensor| drop(signature.bytes(tensor, &words)));
            }
        }
        true
    });
}

fn tables() {
    let folder = Folder::new();
    folder.succeeds("tune all_reduce --world 2 --device cpu --sizes 1k,2k --budget 1ms -o table");
    // Times have one spelling here, whatever was measured.
    let mut table: Value = serde_json::from_str(&folder.read("table")).unwrap();
    for point in table["entries"][0]["points"].as_array_mut().unwrap() {
        (point["microseconds"], point["families"]) =
            (1.5.into(), serde_json::json!({ "staged": 2.5 }));
    }
    try_mutants(CASES, &[format!("{table:#}")], |text, _| {
        let Ok(table) = Table::read(&folder.path(folder.write("mutant", sealed(text)))) else {
            return false;
        };
        for entry in &table.entries {
            assert!(entry.ranges().first().is_none_or(|range| range.0 == 0));
            assert!(
                table.find(&entry.identity, &entry.compiler, Some(&entry.platform)).is_ok()
                    || entry.points.is_empty()
            );
        }
        true
    });
}
