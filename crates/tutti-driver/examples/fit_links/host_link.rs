//! Tests the model's form on a link that has been measured directly. It fits the link to the doctor's times, as the doctor does,
//! and holds the trials of a search against that.

use std::path::Path;

use tutti_abi::state::MAX_BLOCKS;
use tutti_driver::costs::timed;
use tutti_driver::{Builder, Kernel};
use tutti_ir::Config;
use tutti_plan::{Calibration, Link};
use tutti_tune::show_choices;

use crate::{KIB, Outcome, request, stored, words};

/// Of `all_reduce` in bf16, on four ranks of one H100 with `--host-link`.
const TIMES: &str = include_str!("../../../../docs/data/host-link.csv");

pub fn report() -> Outcome<()> {
    let builder =
        Builder::new(&Kernel::open(Path::new("all_reduce"), None)?, &request(4, "sm_90"))?;
    let (instance, mut doctors, mut trials) = (&builder.instance, vec![], vec![]);
    for line in TIMES.lines().skip(1) {
        let [command, bytes, time, choices] = line.split(',').collect::<Vec<_>>()[..] else {
            return Err(format!("the table has the line `{line}`").into());
        };
        let (variant, bytes) = (instance.configure(&stored(choices))?, bytes.parse()?);
        let call =
            timed(variant, Link::HOST, words(instance, bytes)?, time.parse()?).ok_or(choices)?;
        match command {
            "doctor" => doctors.push(call),
            _ => trials.push((bytes, call, variant.config)),
        }
    }
    let found = Calibration::of(Link::HOST, f64::INFINITY, &doctors);
    let errors =
        [found.median_error(&doctors), found.median_error(trials.iter().map(|own| &own.1))];
    println!("\nthe host link: {found:.2?}");
    println!(
        "  median error on the doctor's {} times: {:.0}%, and on {} trials: {:.0}%",
        doctors.len(),
        100.0 * errors[0],
        trials.len(),
        100.0 * errors[1]
    );
    println!("       KiB  best trial  untuned  (measured µs)");
    let chart = builder.untuned(Some(found.link))?;
    for calls in trials.chunk_by(|a, b| a.0 == b.0) {
        let (bytes, first, _) = &calls[0];
        let choices = chart.at(&first.words, *bytes);
        // The search's limit on blocks is higher, and no launch reaches either.
        let config = Config { blocks: MAX_BLOCKS, ..instance.configure(choices)?.config };
        let tried = calls.iter().find(|own| own.2 == config);
        println!(
            "  {:>8} {:>11.1} {:>8}  {}",
            bytes / KIB,
            calls.iter().map(|own| own.1.microseconds).fold(f64::INFINITY, f64::min),
            tried.map_or("untried".into(), |own| format!("{:.1}", own.1.microseconds)),
            show_choices(choices)
        );
    }
    Ok(())
}
