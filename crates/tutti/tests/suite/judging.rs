//! The checker against a brute-force judge, on generated kernels with explicit synchronisation.
//!
//! `TUTTI_FUZZ_KERNELS` says how many, and `TUTTI_FUZZ_SEED` the first seed. The counts are printed
//! under `--nocapture`.

mod source;
mod tree;

// Writing kernels.
mod conditions;
mod exchanges;
mod frames;
mod generator;
mod parts;
mod routes;

// Judging them.
mod calls;
mod judge;
mod known;
mod order;
mod sets;
mod unroll;

use std::collections::BTreeMap;
use std::mem::discriminant;

use rayon::prelude::*;
use serde_json::Value;

use self::calls::Ranges;
use self::generator::generate;
use self::judge::{FlawKind, Verdict, judge};
use self::source::source;
use crate::fuzz::seeds;
use crate::harness::{Folder, Suite};

pub fn register(suite: &mut Suite) {
    suite.test("judging::the_checker_agrees", agreement);
    suite.test("judging::wider_ranges_change_no_verdict", wider_ranges);
    known::register(suite);
}

/// The most that the checker said.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Answer {
    Error,
    Undecided,
    Clean,
    /// It crashed, or refused the kernel for some other reason than a flaw.
    Failure,
}

/// The checker's answer, and its words.
fn check(source: &str) -> (Answer, String) {
    let folder = Folder::new();
    let worlds: Vec<String> = Ranges::USUAL.worlds.iter().map(usize::to_string).collect();
    let output = folder.tutti(&format!(
        "check {} --world {} --message-format json",
        folder.write("generated.tutti", source),
        worlds.join(",")
    ));
    let reports: Vec<Value> =
        output.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let has = |level: &str, kinds: &[&str]| {
        let is_wanted = |report: &Value| kinds.iter().any(|&kind| report["kind"] == kind);
        reports.iter().any(|report| report["level"] == level && is_wanted(report))
    };
    let answer = match output.code {
        Some(1) if has("error", &["race", "deadlock", "signal", "unwritten", "rank"]) => {
            Answer::Error
        }
        Some(0) if has("warning", &["undecided"]) => Answer::Undecided,
        Some(0) => Answer::Clean,
        _ => Answer::Failure,
    };
    let words = reports.iter().filter(|report| report["level"] != "ok").map(|report| {
        let [level, kind, message, help] =
            ["level", "kind", "message", "help"].map(|key| report[key].as_str().unwrap_or(""));
        format!("{level}[{kind}] at line {}: {message}\n{help}\n", report["place"]["line"])
    });
    (answer, words.chain([output.stderr]).collect())
}

/// A [`Verdict`] without its witness.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Class {
    Correct,
    Flawed(FlawKind),
    Unpromised,
}

struct Case {
    class: Class,
    depends_on_data: bool,
    answer: Answer,
    agrees: bool,
}

/// Prints a disagreement.
fn compare(seed: u64) -> Case {
    let kernel = generate(seed);
    let (source, mut verdict) = (source(&kernel), judge(&kernel, &Ranges::USUAL));
    let (answer, words) = check(&source);
    // The checker tries larger sizes, so it may be right about a flaw that lies past the usual ones.
    if matches!((&verdict, answer), (Verdict::Correct, Answer::Error)) {
        verdict = judge(&kernel, &Ranges::WIDE);
    }
    let (class, witness) = match &verdict {
        Verdict::Correct => (Class::Correct, ""),
        Verdict::Flawed(flaw) => (Class::Flawed(flaw.kind), flaw.witness.as_str()),
        Verdict::Unpromised(flaw) => (Class::Unpromised, flaw.witness.as_str()),
    };
    let agrees = !matches!(
        (class, answer),
        (Class::Correct, Answer::Error) | (Class::Flawed(_), Answer::Clean) | (_, Answer::Failure)
    );
    if !agrees {
        println!("seed {seed}\n{source}judge: {class:?} {witness}\nchecker: {answer:?} {words}\n");
    }
    Case { class, depends_on_data: kernel.depends_on_data(), answer, agrees }
}

fn print_table(cases: &[Case]) {
    let mut rows = BTreeMap::<_, [usize; 4]>::new();
    for case in cases {
        rows.entry((case.depends_on_data, case.class)).or_default()[case.answer as usize] += 1;
    }
    println!("{:<20} {:<5}   error warning   clean failure", "judge", "data");
    for ((depends_on_data, class), counts) in rows {
        let counts = counts.map(|count| format!("{count:>8}")).concat();
        println!("{:<20} {depends_on_data:<5}{counts}", format!("{class:?}"));
    }
}

fn agreement() {
    let cases: Vec<Case> = seeds(200).into_par_iter().map(compare).collect();
    print_table(&cases);
    let disagreements = cases.iter().filter(|case| !case.agrees).count();
    assert!(disagreements == 0, "{disagreements} of {} verdicts disagree", cases.len());

    // Shares mean little in a few kernels, as when one seed is run again.
    if cases.len() < 100 {
        return;
    }
    let (correct, flawed): (Vec<&Case>, Vec<&Case>) = (cases.iter())
        .filter(|case| case.class != Class::Unpromised)
        .partition(|case| case.class == Class::Correct);
    for (name, group, answer) in
        [("correct", correct, Answer::Clean), ("flawed", flawed, Answer::Error)]
    {
        assert!(group.len() * 10 >= cases.len() * 3, "only {} kernels are {name}", group.len());
        let decidable: Vec<_> = group.iter().filter(|case| !case.depends_on_data).collect();
        let decided = decidable.iter().filter(|case| case.answer == answer).count();
        assert!(
            decided * 4 >= decidable.len() * 3,
            "of {} {name} kernels that depend on no data, only {decided} are {answer:?}",
            decidable.len()
        );
    }
}

fn wider_ranges() {
    let changes = seeds(12).into_par_iter().filter_map(|seed| {
        let kernel = generate(seed);
        let [usual, wide] = [Ranges::USUAL, Ranges::WIDE].map(|ranges| judge(&kernel, &ranges));
        (discriminant(&usual) != discriminant(&wide))
            .then(|| format!("seed {seed}\n{}usual: {usual:?}\nwide: {wide:?}\n", source(&kernel)))
    });
    let changes: Vec<String> = changes.collect();
    assert!(changes.is_empty(), "{}", changes.join("\n"));
}
