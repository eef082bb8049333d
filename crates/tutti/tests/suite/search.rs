//! The search, among candidates of which some are slow or broken, and the cost model's defaults.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tutti_abi::{Number, Signature};
use tutti_bundle::{Platform, Program, Settings, Topology};
use tutti_driver::{Builder, Kernel, Request};
use tutti_ir::Verified;
use tutti_runtime::Group;
use tutti_tune::{Candidate, Entrant, Event, Finding, Method, Progress, Search, Space, TuneError};

use crate::harness::{Device, Suite, compile, meaning};

pub fn register(suite: &mut Suite) {
    suite.on(Device::Cpu, "search::failing_candidates_are_reported_and_skipped", failing);
    suite.on(Device::Gpu, "search::failing_candidates_are_reported_and_skipped", failing);
    suite.on(Device::Cpu, "search::with_no_working_candidate_it_says_why", hopeless);
    suite.on(Device::Cpu, "search::an_interrupted_search_resumes", resuming);
    suite.on(Device::Cpu, "search::with_no_time_the_untuned_choices_win", hurried);
    suite.on(Device::Cpu, "search::a_winner_that_loses_in_its_program_gives_way", confirming);
    suite.on(Device::Cpu, "search::processes_reach_one_winner", jointly);
    suite.test("search::the_model_switches_to_two_shot_where_others_do", switching);
    suite.test("search::a_product_of_few_rows_gets_short_tiles_and_no_split", few_rows);
    suite.test("search::the_scratch_leaves_a_fused_product_its_grid", scratch_of_products);
}

/// `flaw` 1 gives a wrong sum, 2 leaves rank 1 out of the collective, and 3 is right but very slow.
const FLAWED: &str = "
@kernel
def flawed(x: In[i32, N], out: Out[i32, N], flaw: Const = 0):
    for t in tile(N):
        if flaw == 2:
            if rank == 0:
                wait(1)
        if flaw == 3:
            for _ in range(100):
                barrier()
        out[t] = all_reduce(x[t]) + (flaw == 1)
";

/// Variants that all claim to be `FLAWED` with no flaw. The model likes the first ones best.
struct Variants {
    choices: Vec<Settings>,
    programs: Vec<Program>,
    meaning: Verified,
    /// This variant does not compile.
    absent: Option<usize>,
    untuned: usize,
    /// If given, a table's program is this variant's, whatever the table says.
    assembled: Option<usize>,
    compiled: AtomicUsize,
}

impl Variants {
    fn new(device: Device, flaws: &[u32]) -> Self {
        let program = |flaw| {
            let options = format!(
                "--target {} --world 2 --set flaw={flaw} --set protocol=packets --set algorithm=one_shot --set threads=64 --set block=256 --no-check",
                device.target()
            );
            compile(FLAWED, &options).remove(0)
        };
        Self {
            choices: (0..flaws.len())
                .map(|number| [("number".into(), number.to_string())].into())
                .collect(),
            programs: flaws.iter().map(program).collect(),
            meaning: meaning(FLAWED, 2, device.target(), &Settings::new(), &Settings::new()),
            absent: None,
            untuned: 0,
            assembled: None,
            compiled: AtomicUsize::new(0),
        }
    }
}

impl Space for Variants {
    fn signature(&self) -> &Signature {
        &self.programs[0].signature
    }

    fn variants(&self) -> &[Settings] {
        &self.choices
    }

    fn estimate(&self, variant: usize, _: &[u64]) -> f64 {
        1.0 + variant as f64 / 10.0
    }

    fn untuned(&self, _: &[u64]) -> Entrant {
        Entrant { variant: self.untuned, blocks: 2 }
    }

    fn compile(&self, variant: usize) -> Result<Candidate, String> {
        self.compiled.fetch_add(1, Ordering::Relaxed);
        let (program, meaning) = (self.programs[variant].clone(), self.meaning.clone());
        let candidate = Candidate { program, meaning, own_meaning: None };
        if self.absent == Some(variant) { Err("it is absent".into()) } else { Ok(candidate) }
    }

    fn assemble(&self, findings: &[Finding]) -> Result<Program, String> {
        let other = winners(findings).into_iter().find(|&variant| variant != self.untuned);
        Ok(self.programs[other.map_or(self.untuned, |own| self.assembled.unwrap_or(own))].clone())
    }
}

fn winners(findings: &[Finding]) -> Vec<usize> {
    findings.iter().map(|own| own.point.choices["number"].parse().unwrap()).collect()
}

fn terms(earlier: Progress) -> Search {
    let calls = [100, 1000, 3000].map(|length| [("N".into(), Number::Int(length))].into()).into();
    let (budget, method) = (Duration::from_secs(600), Method::BackToBack);
    Search {
        calls,
        integers: Default::default(),
        budget,
        most_blocks: 2,
        free_blocks: true,
        method,
        earlier,
    }
}

/// How far it came, and a line for each event.
fn search(
    group: &mut Group,
    space: &Variants,
    terms: Search,
) -> (Result<Progress, TuneError>, Vec<String>) {
    let mut events = vec![];
    let progress = terms.run(group, space, &mut |event| {
        events.push(match event {
            Event::Timed { bytes, choices, .. } => {
                format!("timed {} at {bytes} on {}", choices["number"], choices["blocks"])
            }
            Event::Skipped { choices, reason } => {
                format!("skipped {}: {reason}", choices["number"])
            }
            Event::Progressed(progress) => format!("found {:?}", progress.findings()),
        });
        Ok(())
    });
    (progress, events)
}

fn afresh() -> Search {
    terms(Progress::default())
}

fn failing(device: Device) {
    let space = Variants { absent: Some(2), ..Variants::new(device, &[1, 2, 0, 0]) };
    let mut ranks = device.ranks_with(2, |options| options.deadline = Duration::from_secs(3));
    let (points, events) = search(&mut ranks.group, &space, afresh());
    assert_eq!(winners(&points.unwrap().findings()), [3; 3]);
    for (variant, reason) in
        [(0, "but the interpreter gives"), (1, "waited 3s"), (2, "it is absent")]
    {
        let reports: Vec<_> = events
            .iter()
            .filter(|event| event.starts_with(&format!("skipped {variant}")))
            .collect();
        assert!(reports.len() == 1 && reports[0].contains(reason), "{events:#?}");
    }
    let mut timed = events.iter().filter(|event| event.starts_with("timed"));
    assert!(
        timed.all(|event| event.starts_with("timed 3") && event.ends_with(['1', '2'])),
        "{events:#?}"
    );
    assert_eq!(space.compiled.into_inner(), 4, "each variant is compiled once for all sizes");
}

fn hopeless(device: Device) {
    let error = search(&mut device.ranks(2).group, &Variants::new(device, &[1, 1]), afresh())
        .0
        .unwrap_err()
        .to_string();
    assert!(error.starts_with("no candidate works at 400 bytes: `out[0]` on rank 0 is"), "{error}");
}

fn resuming(device: Device) {
    let (space, mut ranks, mut found) =
        (Variants::new(device, &[0, 0]), device.ranks(2), Progress::default());
    let cut = afresh().run(&mut ranks.group, &space, &mut |event| {
        if let Event::Progressed(progress) = event {
            found = progress.clone();
        }
        if found.findings().len() == 2 {
            Err(TuneError::Sizes("interrupted".into()))
        } else {
            Ok(())
        }
    });
    assert!(
        cut.is_err()
            && !found.suffices_for(1.0)
            && found.findings().iter().all(|own| !own.point.settled)
    );
    let (progress, events) = search(&mut ranks.group, &space, terms(found));
    assert!(events[0].contains("at 12000"), "it starts where it stopped: {events:#?}");
    assert!(!events.contains(&"timed 0 at 400 on 2".into()), "it times nothing twice: {events:#?}");
    let progress = progress.unwrap();
    assert!(progress.findings().len() == 3 && progress.is_settled() && progress.suffices_for(1e9));
}

/// The model likes the slow variant best.
fn hurried(device: Device) {
    let (space, mut ranks) =
        (Variants { untuned: 1, ..Variants::new(device, &[3, 0]) }, device.ranks(2));
    let budget = Duration::from_nanos(1);
    let progress = search(&mut ranks.group, &space, Search { budget, ..afresh() }).0.unwrap();
    assert_eq!(winners(&progress.findings()), [1; 3]);
    assert!(!progress.is_settled() && progress.suffices_for(1e-9) && !progress.suffices_for(600.0));
    let (progress, events) = search(&mut ranks.group, &space, terms(progress));
    assert!(events.iter().any(|event| event.starts_with("timed 0")), "{events:#?}");
    assert!(progress.is_ok_and(|own| own.is_settled() && winners(&own.findings()) == [1; 3]));
}

/// Alone, the second variant is far ahead of the untuned one. In a table's program it then hangs.
fn confirming(device: Device) {
    let mut ranks = device.ranks_with(2, |options| options.deadline = Duration::from_secs(3));
    let space = Variants { absent: Some(2), ..Variants::new(device, &[3, 0, 2]) };
    let one_size = || Search { calls: afresh().calls[..1].into(), ..afresh() };
    let findings = search(&mut ranks.group, &space, one_size()).0.unwrap().findings();
    assert!(
        winners(&findings) == [1] && findings[0].untuned > Some(findings[0].point.microseconds),
        "{findings:?}"
    );
    let space = Variants { assembled: Some(2), ..space };
    assert_eq!(winners(&search(&mut ranks.group, &space, one_size()).0.unwrap().findings()), [0]);
}

/// Each rank's clock tells its own times, and the model's favourite fails on rank 1 alone.
fn jointly(device: Device) {
    let spaces =
        [None, Some(0)].map(|absent| Variants { absent, ..Variants::new(device, &[0, 0, 0]) });
    let member =
        |rank: u32, mut group: Group| Ok(search(&mut group, &spaces[rank as usize], afresh()));
    let [first, second] = crate::joining::join(device, &[0, 1], 2, Duration::from_secs(60), member)
        .try_into()
        .ok()
        .unwrap();
    let [(points, events), (others, their_events)] = [first, second].map(Result::unwrap);
    assert_eq!((points.unwrap().findings(), &events), (others.unwrap().findings(), &their_events));
    assert!(
        events.contains(&"skipped 0: it is absent".into())
            && !events.iter().any(|event| event.starts_with("timed 0"))
    );
}

/// Libraries in use switch at 8 ranks between 80 KiB and 2.625 MiB, and one as early as 16 KiB.
fn switching() {
    for program in
        compile("all_reduce", "--target sm_80,sm_90,sm_100,gfx90a,gfx942,gfx950 --world 2,8")
    {
        let steps = &program
            .plan(&Platform { device: "any".into(), topology: Topology::Separate })
            .unwrap()
            .steps;
        let is_two_shot = |step: &&tutti_bundle::Step| {
            program.variants[step.variant].choices["algorithm"] == "two_shot"
        };
        let (identity, switch) =
            (&program.identity, steps.iter().find(is_two_shot).map(|step| step.from_bytes));
        if identity.world == 8 {
            assert!(
                switch.is_some_and(|bytes| (16 << 10..=2688 << 10).contains(&bytes)),
                "{identity}: {switch:?}"
            );
            assert!(
                steps
                    .iter()
                    .filter(|step| Some(step.from_bytes) >= switch)
                    .all(|step| is_two_shot(&step)),
                "{identity}"
            );
        } else {
            assert!(
                switch.is_none_or(|bytes| bytes > 1 << 20),
                "{identity} gains nothing from two-shot: {switch:?}"
            );
        }
        assert!(steps.len() <= 5, "{identity}: {steps:?}");
    }
}

/// On an H200, a tile with many more rows than the call took up to twice as long, and so did a split of these.
fn few_rows() {
    let kernel = Kernel::open("matmul", None).unwrap();
    for world in [1, 4] {
        let builder = Builder::new(&kernel, &Request::new(world, "sm_90")).unwrap();
        let chart = builder.untuned(None).unwrap();
        for (rows, columns) in [1, 8, 24, 64].into_iter().flat_map(|m| [(m, 2048), (m, 8192)]) {
            let lengths = [("M", rows), ("N", columns), ("K", 4096)];
            let scalars = lengths.map(|(name, length)| (name.into(), Number::Int(length))).into();
            let choices = chart.at(&builder.instance.signature.words(&scalars).unwrap(), 0);
            let [tile, width] =
                ["block", "width"].map(|name| choices[name].parse::<i128>().unwrap());
            assert!(
                tile / width <= 16.max(3 * rows) && choices["split"] == "false",
                "{world} ranks, {lengths:?}: {choices:?}"
            );
        }
    }
}

/// With two groups side by side, each has 66 of an H100's multiprocessors.
fn scratch_of_products() {
    let platform = Platform { device: "any".into(), topology: Topology::Separate };
    for (name, fixed) in [("matmul_all_reduce_rms_norm", "--set N=8192"), ("matmul_all_reduce", "")]
    {
        let program = compile(name, &format!("--target sm_90 --world 8 {fixed}")).remove(0);
        let steps = &program.plan(&platform).unwrap().steps;
        let used: BTreeSet<usize> = steps.iter().map(|step| step.variant).collect();
        let rows = used.iter().filter_map(|&variant| program.variants[variant].mailboxes);
        let bytes: u64 = rows
            .map(|rows| rows.block_bytes * u64::from(rows.share.map_or(66, |share| share.of(66))))
            .sum();
        assert!(bytes > 0 && bytes <= 64 << 20, "{name} wants {bytes} bytes");
    }
}
