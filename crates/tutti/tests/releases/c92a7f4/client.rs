//! A program written against the release's `tutti`, `tutti-runtime` and `tutti-bundle`. It builds
//! every struct and matches every enum that the release lets a caller build or match in full.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tutti::{Compiler, Request, on_deep_stacks};
use tutti_bundle::{
    Bundle, Entry, FormatError, Identity, MANIFEST, Plan, Platform, Point, Program, Settings, Step,
    Table, Topology, Variant, digest, source_digest, write_atomically,
};
use tutti_runtime::{
    Aborter, Arguments, Buffer, Call, DeviceKind, Dispatch, Error, Fault, Group, Kernel, Number,
    Options, Pointer, Recording, Stream, UniqueId, View,
};

type Outcome = Result<(), Box<dyn std::error::Error + Send + Sync>>;

fn stored(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/releases/c92a7f4").join(name)
}

fn settings(pairs: &[(&str, &str)]) -> Settings {
    pairs.iter().map(|&(name, value)| (name.to_string(), value.to_string())).collect()
}

fn options() -> Options {
    let mut options = Options::default();
    options.deadline = Duration::from_secs(120);
    options.scratch_bytes = 1 << 24;
    options.side_by_side = 1;
    options.debug = false;
    options.shuffle = Some(1);
    options.wide_waves = false;
    options.first_step = 0;
    options
}

fn floats(length: u32, value: impl Fn(u32) -> u32) -> Vec<u8> {
    (0..length).flat_map(|index| (value(index) as f32).to_le_bytes()).collect()
}

/// Fills a buffer, has `run` all-reduce it in place, and compares the sums.
fn sums(
    group: &mut Group,
    length: u32,
    run: impl FnOnce(&mut Group, &Buffer, &Call) -> Result<(), Error>,
) -> Outcome {
    let x: Buffer = group.allocate_local(4 * u64::from(length), 0)?;
    for rank in group.ranks() {
        group.write(&x, rank, 0, &floats(length, |index| index + rank))?;
    }
    let scalars = BTreeMap::from([("N".to_string(), Number::Int(length.into()))]);
    let tensors = vec![x.view(0), View { buffer: x.clone(), offset: 0, strides: Some(vec![1]) }];
    let Call { ranks } = Call::alike(group.ranks().len() as u32, Arguments { scalars, tensors });
    run(group, &x, &Call { ranks })?;
    let mut found = vec![0; x.bytes() as usize];
    for rank in group.ranks() {
        group.read(&x, rank, 0, &mut found)?;
        assert!(found == floats(length, |index| 2 * index + 1));
    }
    Ok(())
}

fn launches(group: &mut Group, program: &Program) -> Outcome {
    let kernel: Kernel = group.load(program)?;
    [50, 5000]
        .into_iter()
        .try_for_each(|n| sums(group, n, |group, _, call| group.launch(&kernel, call)))
}

/// A copy, made a field at a time.
fn rebuilt(program: &Program) -> Program {
    let Program { identity, source_name, signature, communicates, in_place, variants, plans } =
        program.clone();
    let Identity { kernel, source, settings, world, target, strict } = identity;
    let identity = Identity { kernel, source, settings, world, target, strict };
    let variant = |variant: Variant| {
        let Variant {
            choices,
            digest,
            code,
            threads,
            wave,
            shared_bytes,
            resources,
            overlap,
            scratch,
            mailboxes,
            tiles,
        } = variant;
        Variant {
            choices,
            digest,
            code,
            threads,
            wave,
            shared_bytes,
            resources,
            overlap,
            scratch,
            mailboxes,
            tiles,
        }
    };
    let variants = variants.into_iter().map(variant).collect();
    Program { identity, source_name, signature, communicates, in_place, variants, plans }
}

#[test]
fn a_stored_bundle_is_called_in_every_way() -> Outcome {
    let mut group = Group::new("cpu".parse::<DeviceKind>()?, 2, options())?;
    assert!(group.has_every_rank() && group.world() == 2 && group.options().side_by_side == 1);
    assert_eq!((DeviceKind::Cpu.current()?, group.stream(0)?), (0, 0));
    let bundle = Bundle::read(&stored("all_reduce"))?;
    let program = bundle.select(group.targets(), 2, &settings(&[("T", "float32")]))?;
    launches(&mut group, program)?;

    let kernel = group.load(program)?.with_blocks(1);
    let Dispatch { variant, blocks, choices, .. } = kernel.dispatch(&[5000])?;
    assert_eq!((blocks, &*choices["protocol"]), (1, "staged"));
    assert_eq!(kernel.program().variants[variant].threads, 64);
    sums(&mut group, 300, |group, _, call| {
        let recording: Recording = group.record(&[(&kernel, call)], 1)?;
        group.replay(&recording)
    })?;
    sums(&mut group, 300, |group, _, call| {
        let recording = group.record(&[(&kernel, call)], 1)?;
        group.time(&recording).map(|_: Duration| ())
    })?;
    group.reserve(&kernel)?;
    // SAFETY: the tensors are the same memory, which this kernel allows.
    let kernel = unsafe { kernel.allowing_overlap() };
    sums(&mut group, 300, |group, x, _| {
        for rank in group.ranks() {
            let x = Pointer { address: x.address(rank).unwrap(), strides: None, peers: None };
            let (scalars, tensors) = ([Some(Number::Int(300))].into_iter(), [x, x].into_iter());
            // SAFETY: the buffer is this long, and outlives the wait below.
            unsafe { group.launch_rank(&kernel, rank, scalars, tensors, Stream::Own)? };
        }
        group.synchronize()
    })
}

#[test]
fn a_failure_of_stored_code_is_reported() -> Outcome {
    let mut group = Group::new(DeviceKind::Cpu, 2, options())?;
    let kernel = group.load(&Bundle::read(&stored("host"))?.programs[0])?;
    let memory = group.allocate(96, 0)?;
    let addresses: Vec<u64> = group.ranks().filter_map(|rank| memory.address(rank)).collect();
    // SAFETY: these are the copies of a symmetric buffer that outlives the calls.
    let adopted = unsafe { group.adopt(96, &addresses)? };
    let call = |peer| {
        let mut arguments = Arguments::default();
        arguments
            .scalars
            .extend([("M".into(), Number::Int(1)), ("peer".into(), Number::Int(peer))]);
        arguments.tensors.extend([0, 32, 64].map(|offset| adopted.view(offset)));
        Call::alike(2, arguments)
    };
    group.launch(&kernel, &call(7))?;
    let Err(Error::Faults(faults)) = group.synchronize() else { panic!("rank 7 exists") };
    let Fault {
        kind: _, rank, block, peer, kernel: name, source, line, deadline, departed, ..
    } = &faults[0];
    assert_eq!(
        (*rank, *block, *peer, &**name, &**source, *line),
        (0, 0, 7, "mix", "mix.tutti", 13)
    );
    assert!(
        *deadline == group.options().deadline && departed.is_empty() && group.faults().is_err()
    );
    group.reset()?;
    group.launch(&kernel, &call(1))?;
    Ok(group.synchronize()?)
}

#[test]
fn ranks_join() -> Outcome {
    let UniqueId(bytes) = UniqueId::random()?;
    let bundle = tutti_runtime::bundle::Bundle::read(&stored("all_reduce"))?;
    let member = |rank: u32| -> Outcome {
        let mut group =
            Group::join(DeviceKind::Cpu, 0, &UniqueId(bytes), rank, 2, Options::for_processes())?;
        launches(&mut group, &bundle.programs[0])?;
        assert_eq!(group.agree("say its rank", &[rank as u8])?, [[0], [1]]);
        let aborter: Aborter = group.aborter()?;
        Ok(aborter.abort()?)
    };
    std::thread::scope(|scope| {
        let other = scope.spawn(|| member(1));
        member(0).and(other.join().unwrap())
    })
}

#[test]
fn a_kernel_is_compiled_replanned_and_stored() -> Outcome {
    let mut group = tutti::runtime::Group::new(DeviceKind::Cpu, 2, options())?;
    let (table, platform) =
        (tutti::bundle::Table::read(&stored("table.json"))?, group.platform().clone());
    let text = std::fs::read_to_string(stored("library/all_reduce.tutti"))?;
    let mut request = Request::new(2, "host");
    (request.settings, request.strict, request.check) = (settings(&[("T", "f32")]), false, true);
    assert_eq!((request.world, &*request.target), (2, "host"));
    let (anywhere, here) = on_deep_stacks(|| {
        let compiler = Compiler::new(
            &tutti::Kernel::parse("sum.tutti", &text, Some("all_reduce"))?,
            &request,
        )?;
        assert_eq!(compiler.identity().source, source_digest(&text));
        assert_eq!(compiler.signature().tensors[1].name, "out");
        Ok((compiler.compile(&table)?, compiler.compile_for(&table, &platform)?))
    })?;
    launches(&mut group, &here)?;
    assert!(tutti::Kernel::library().any(|name| name == "one_shot"));
    let missing: tutti::Error = tutti::Kernel::open(stored("absent.tutti"), None).err().unwrap();
    assert_eq!(missing.kind(), "file");

    let mut program = rebuilt(&anywhere);
    let Plan { device, topology, steps } = program.plan(&platform).unwrap().clone();
    assert_eq!((device.as_deref(), topology, steps.len()), (Some("CPU"), Some(Topology::Host), 2));
    let Step { from_bytes: _, variant, blocks: _ } = steps[1];
    let step = Step { from_bytes: 0, variant, blocks: 3 };
    program.plans = vec![Plan { device: None, topology: None, steps: vec![step] }];
    assert_eq!((program.plans[0].step(99), program.validate()), (Some(step), Ok(())));
    launches(&mut group, &program)?;

    let folder = tempfile::tempdir()?;
    let bundle = Bundle { compiler: tutti::VERSION.into(), source: text, programs: vec![program] };
    bundle.write(folder.path())?;
    assert!(
        folder.path().join(MANIFEST).exists() && bundle.contents().contains("all_reduce for host")
    );
    let again = Bundle::read_with(Path::new(""), |path| std::fs::read(folder.path().join(path)))?;
    let program = again.runnable(&["host"], 2)[0];
    let variant = &program.variants[0];
    assert!(
        again == bundle && program.identity.has("T", "f32") && program.tensors(variant).len() == 3
    );
    assert_eq!(digest(&std::fs::read(folder.path().join(variant.file("host")))?), variant.digest);
    launches(&mut group, program)
}

#[test]
fn a_table_is_made_and_searched() -> Outcome {
    let Table { entries } = Table::read(&stored("table.json"))?;
    let Entry { identity, compiler, platform: Platform { device, topology }, points } =
        entries[0].clone();
    let Point { bytes, choices, microseconds, families, settled } = points[0].clone();
    let point = Point { bytes: 4 * bytes, choices, microseconds, families, settled };
    let entry =
        Entry { identity, compiler, platform: Platform { device, topology }, points: vec![point] };
    let mut table = Table { entries };
    table.merge(&entry);
    let found: Result<&Entry, String> =
        table.find(&entry.identity, &entry.compiler, Some(&entry.platform));
    assert_eq!(
        found?.ranges().iter().map(|(from, _)| *from).collect::<Vec<u64>>(),
        [0, 2049, 8193]
    );

    let folder = tempfile::tempdir()?;
    let path = folder.path().join("table.json");
    assert_eq!(Table::read_or_new(&path)?, Table::default());
    Table::merge_into(&path, &entry)?;
    assert_eq!(Table::read(&path)?.entries, [entry]);
    write_atomically(&path, b"{}")?;
    match Table::read(&path).unwrap_err() {
        FormatError::Malformed { path: named, format: _, reason: _ } => assert_eq!(named, path),
        FormatError::Io { action: _, path: _, cause: _ }
        | FormatError::Newer { path: _, found: _, known: _ }
        | FormatError::Occupied { path: _, name: _ } => panic!("the file is malformed"),
    }
    Ok(())
}

/// This only has to compile.
fn matches(topology: Topology, stream: Stream, number: Number, kind: DeviceKind, error: Error) {
    fn is_shared<T: Send + Sync>() {}
    is_shared::<(Group, Kernel, Buffer, Call, Recording, Aborter, Error)>();
    is_shared::<(Bundle, Table, FormatError, Compiler, tutti::Kernel, tutti::Error)>();
    let (Topology::Host | Topology::Loopback | Topology::Separate) = topology;
    let (Stream::Own | Stream::Foreign(_)) = stream;
    let (Number::Int(_) | Number::Float(_)) = number;
    let (DeviceKind::Cpu | DeviceKind::Cuda | DeviceKind::Hip | _) = kind;
    match error {
        Error::Unavailable(_) | Error::Program(_) | Error::Call(_) | Error::Disagreement(_) => {}
        Error::OutOfMemory(_) | Error::Signature(_) | Error::Faults(_) => {}
        Error::Device { call: _, reason: _ } | Error::Argument { name: _, problem: _ } => {}
        Error::Scratch { needed: _, limit: _ } | Error::NotResident { ranks: _, threads: _ } => {}
        Error::Peer { rank: _, problem: _ } => {}
        _ => {}
    }
}
