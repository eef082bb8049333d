//! `tutti tune`

use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use tutti_abi::state::MAX_BLOCKS;
use tutti_bundle::{Entry, FormatError, Table, write_atomically};
use tutti_tune::{Event, Listener, Terms, show_choices};

use super::files::keep_apart;
use super::options::{GroupOptions, KernelOptions};
use super::output::{note, say};
use super::plot;
use super::sizes::SizeOptions;
use super::subject::scalars;
use super::units::{self, show_size};
use super::warnings::Warnings;
use crate::{Compiler, Error};

#[derive(Args)]
pub struct Tune {
    #[command(flatten)]
    kernel: KernelOptions,
    #[command(flatten)]
    pub group: GroupOptions,
    #[command(flatten)]
    sizes: SizeOptions,
    /// The table to write. One that exists keeps its other entries
    #[arg(short, long, value_name = "TABLE")]
    output: Option<PathBuf>,
    /// How long to search. It ends sooner if nothing is left to try
    #[arg(long, value_name = "TIME", value_parser = units::duration, default_value = "40s")]
    budget: Duration,
    /// The most blocks of a launch, to leave room for other work
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=MAX_BLOCKS.into()))]
    max_blocks: Option<u32>,
    /// Search again, whatever the cache holds
    #[arg(long)]
    fresh: bool,
    /// Draw each algorithm's latency against the size
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
    /// Write every candidate's brief time, and the cost model's, to this file
    #[arg(long, value_name = "FILE.csv")]
    trials: Option<PathBuf>,
}

struct Progress<'a> {
    command: &'a Tune,
    /// It shows only on a terminal.
    bar: ProgressBar,
    trials: Vec<String>,
}

impl Listener for Progress<'_> {
    fn warn(&mut self, warning: String) {
        self.bar.suspend(|| note(format!("warning: {warning}")));
    }

    fn event(&mut self, event: &Event) {
        match *event {
            Event::Timed { bytes, choices, microseconds, estimate } => {
                self.trials.push(format!(
                    "{bytes},{microseconds:.3},{estimate:.3},{}\n",
                    show_choices(choices)
                ));
                self.bar.set_message(format!(
                    "{} timed, at {}",
                    self.trials.len(),
                    show_size(bytes)
                ));
                self.bar.set_position(self.bar.elapsed().as_millis() as u64);
            }
            Event::Skipped { choices, reason } => {
                self.warn(format!("skipped {}: {reason}", show_choices(choices)))
            }
            Event::Found(_) => {}
        }
    }

    fn store(&mut self, entry: &Entry) -> Result<(), FormatError> {
        self.command.output.iter().try_for_each(|path| Table::merge_into(path, entry))
    }
}

impl Tune {
    pub fn execute(self) -> Result<(), Error> {
        let written =
            [("--output", &self.output), ("--plot", &self.plot), ("--trials", &self.trials)];
        keep_apart(
            &[self.kernel.file()],
            &written.map(|(option, path)| (option, path.as_deref())),
        )?;
        let (start, kernel, settings) =
            (Instant::now(), self.kernel.open()?, self.kernel.settings(&self.sizes.fixed()?)?);
        // A file that is no table is refused now, and not after the search.
        self.output.as_deref().map(Table::read_or_new).transpose()?;
        let mut group = self.group.open(None)?;
        let compiler = Compiler::new(
            &kernel,
            &self.kernel.request(group.world(), group.targets()[0], settings.clone()),
        )?;
        let calls =
            self.sizes.calls(compiler.signature(), &scalars(compiler.signature(), &settings)?);
        let calls = calls.map_err(|error| Error::running(kernel.source().name(), error))?;
        note(format!("tuning {} at {} sizes", compiler.identity(), calls.len()));

        let style = ProgressStyle::with_template("{bar:40} {elapsed} {msg}")
            .unwrap_or_else(|_| ProgressStyle::default_bar());
        let bar = ProgressBar::new(self.budget.as_millis() as u64).with_style(style);
        let mut progress = Progress { command: &self, bar, trials: vec![] };
        let terms =
            Terms { calls, budget: self.budget, most_blocks: self.max_blocks, fresh: self.fresh };
        let entry = compiler.tune(&mut group, &terms, &mut progress);
        progress.bar.finish_and_clear();
        Warnings::default().show(&compiler);
        let entry = entry?;

        say(format!("{:>10} {:>10}  choices", "size", "µs"))?;
        for point in &entry.points {
            say(format!(
                "{:>10} {:>10.2}  {}",
                show_size(point.bytes),
                point.microseconds,
                show_choices(&point.choices)
            ))?;
        }
        match progress.trials.len() {
            0 => note("these are from the cache; `--fresh` searches again"),
            count => note(format!("timed {count} candidates in {:.1?}", start.elapsed())),
        }
        if let Some(path) = &self.trials {
            write_atomically(
                path,
                ("bytes,microseconds,modelled,choices\n".to_string() + &progress.trials.concat())
                    .as_bytes(),
            )?;
        }
        if let Some(path) = &self.plot {
            write_atomically(path, plot::svg(&entry)?.as_bytes())?;
        }
        written
            .into_iter()
            .flat_map(|(_, path)| path)
            .for_each(|path| note(format!("wrote {}", path.display())));
        Ok(())
    }
}
