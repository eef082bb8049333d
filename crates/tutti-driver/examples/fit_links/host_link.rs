//! Tests the model's form on a link that has been measured directly. It fits the link to the doctor's times of `all_reduce`,
//! and holds the trials of a search against that.

use std::path::Path;

use tutti_driver::costs::timed;
use tutti_driver::{Builder, Kernel};
use tutti_plan::{Calibration, Link};

use crate::{Outcome, request, stored, words};

/// Of `all_reduce` in bf16, on four ranks of one H200 with `--host-link`.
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
        if command == "doctor" { &mut doctors } else { &mut trials }.push(call);
    }
    let found = Calibration::of(Link::HOST, f64::INFINITY, &doctors);
    let errors = [&doctors, &trials].map(|calls| found.median_error(calls));
    println!("\nthe host link: {found:.2?}");
    println!(
        "  median error on the doctor's {} times: {:.0}%, and on {} trials: {:.0}%",
        doctors.len(),
        100.0 * errors[0],
        trials.len(),
        100.0 * errors[1]
    );
    Ok(())
}
