//! `tutti profile`

mod bounds;
mod spans;

use std::path::PathBuf;

use clap::Args;
use tutti_bundle::Topology;
use tutti_syntax::Source;
use tutti_tune::show_choices;

use self::spans::{Rank, Timeline};
use super::call::CallOptions;
use super::options::{GroupOptions, KernelOptions};
use super::output::{note, say};
use crate::Error;

/// The last of so many calls is shown. Those before it fill the caches, and line the ranks up.
const CALLS: usize = 3;

#[derive(Args)]
pub struct Profile {
    #[command(flatten)]
    kernel: KernelOptions,
    #[command(flatten)]
    pub group: GroupOptions,
    #[command(flatten)]
    call: CallOptions,
    /// Write each block's timeline to this file, for Perfetto
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Also time the call as `bench` does, with the timers and without them
    #[arg(long)]
    overhead: bool,
}

fn quote(source: &Source, line: u32) -> &str {
    source.text().lines().nth((line as usize).wrapping_sub(1)).unwrap_or_default().trim()
}

impl Profile {
    pub fn execute(mut self) -> Result<(), Error> {
        self.kernel.is_timed = true;
        let (mut group, subject, workload) =
            self.call.prepare(&self.kernel, &self.group, self.output.as_deref(), 0, false)?;
        let instance = &subject.compiler.as_ref().expect("a bundle is refused").builder().instance;
        let kernel = group.load(&subject.program)?;
        let dispatch = kernel.dispatch(&workload.input.scalars)?;
        let calls = group.record(&[(&kernel, &workload.call)], CALLS)?;
        let marks = group.timelines(dispatch.blocks, |group| group.replay(&calls))?;
        let rates = group.units().map(|unit| unit.ticks_per_second as f64 / 1e6);
        let timeline = Timeline::new(
            marks.into_iter().zip(rates),
            group.platform().topology != Topology::Separate,
        );

        say(format!(
            "{} ({}): {:.1} µs",
            subject.program.identity,
            show_choices(&dispatch.choices),
            timeline.length()
        ))?;
        summarise(&timeline, &instance.source)?;
        let configured = instance.configure(&dispatch.choices)?;
        say(bounds::describe(
            configured,
            group.platform(),
            &workload.input.scalars,
            timeline.length(),
        ))?;
        if timeline.is_cut {
            note(
                "warning: some blocks waited more often than a timeline can record, so the rest of their time is not counted",
            );
        }
        let name = |line| format!("{line}: {}", quote(&instance.source, line));
        if let Some(path) = &self.output {
            super::trace::write_events(path, timeline.events(name))?;
        }
        if !self.overhead {
            return Ok(());
        }
        let (method, mut timed) = (tutti_driver::method(&group, false)?, 0.0);
        group.timelines(dispatch.blocks, |group| {
            method.microseconds(group, &kernel, &workload.call).map(|time| timed = time)
        })?;
        drop((calls, kernel, method, workload, group));
        let plain = self.time_without_timers()?;
        say(format!(
            "Between kernels, a call takes {timed:.2} µs with the timers and {plain:.2} µs without, so they add {:.1}%.",
            100.0 * (timed / plain - 1.0)
        ))
    }

    fn time_without_timers(&mut self) -> Result<f64, Error> {
        self.kernel.is_timed = false;
        let (mut group, subject, workload) =
            self.call.prepare(&self.kernel, &self.group, None, 0, false)?;
        let (kernel, method) =
            (group.load(&subject.program)?, tutti_driver::method(&group, false)?);
        Ok(method.microseconds(&mut group, &kernel, &workload.call)?)
    }
}

fn summarise(timeline: &Timeline, source: &Source) -> Result<(), Error> {
    say(format!(
        "\n{:>4} {:>12} {:>12}   (means over a rank's blocks)",
        "rank", "compute, µs", "waits, µs"
    ))?;
    for (number, rank) in timeline.ranks.iter().enumerate() {
        say(format!("{number:>4} {:>12.1} {:>12.1}", rank.total(false), rank.total(true)))?;
    }
    let ranks: String =
        (0..timeline.ranks.len()).map(|rank| format!("{:>9}", format!("rank {rank}"))).collect();
    say(format!("\n{:>4} {:<13}{ranks}", "line", "µs of"))?;
    for (line, waits) in timeline.places() {
        let time = |rank: &Rank| format!("{:>9.1}", rank.at(line, waits));
        let (times, what): (String, _) = (
            timeline.ranks.iter().map(time).collect(),
            if waits { "waiting at" } else { "compute from" },
        );
        say(format!("{line:>4} {what:<13}{times}   {}", quote(source, line)))?;
    }
    say(match timeline.straggler() {
        Some((rank, line, lag)) => format!(
            "\nRank {rank} is the slowest. The others wait {lag:.1} µs longer, mostly at line {line}: {}",
            quote(source, line)
        ),
        None => "\nNo rank holds the others up.".into(),
    })
}
