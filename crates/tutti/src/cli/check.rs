//! `tutti check`

use std::collections::BTreeSet;
use std::path::PathBuf;

use clap::{Args, ValueEnum};
use serde_json::json;
use tutti_bundle::Settings;
use tutti_driver::{Builder, record, survey};
use tutti_sim::check::Event;
use tutti_tune::show_choices;

use super::files::keep_apart;
use super::options::{KernelOptions, world_parser};
use super::output::say;
use super::trace;
use super::warnings::Warnings;
use crate::{Compiler, Error, Kernel};

/// Every target has the same sync IR, until the last pass that the checker does not see.
const TARGET: &str = "sm_90";
/// The values tried in turn for the constants and specialised dimensions that were not set.
const GUESSES: [u32; 4] = [8, 128, 1024, 1];

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Human,
    /// One object a line, on standard output
    Json,
}

#[derive(Args)]
pub struct Check {
    #[command(flatten)]
    kernel: KernelOptions,
    /// The numbers of ranks
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = world_parser(), default_value = "2,3,4,8")]
    world: Vec<u32>,
    #[arg(long, value_enum, default_value = "human")]
    message_format: Format,
    /// Write the ranks' timeline for Perfetto: that of the failing calls, or else of the last
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
}

impl Check {
    pub fn execute(self) -> Result<(), Error> {
        keep_apart(&[self.kernel.file()], &[("--trace", self.trace.as_deref())])?;
        let outcome = self.check();
        let timeline = outcome.as_deref().unwrap_or_else(Error::timeline);
        if let Some(path) = self.trace.as_ref().filter(|_| outcome.is_ok() || !timeline.is_empty())
        {
            trace::write(path, timeline)?;
        }
        if let (Err(error), Format::Json) = (&outcome, self.message_format) {
            error.records().iter().try_for_each(say)?;
        }
        outcome.map(drop)
    }

    fn check(&self) -> Result<Vec<Event>, Error> {
        if self.kernel.no_check {
            return Err(Error::usage("`check` cannot take `--no-check`"));
        }
        let (kernel, settings) = (self.kernel.open()?, self.kernel.settings(&[])?);
        let (mut variants, mut calls, mut timeline) = (0, 0, vec![]);
        let (mut warnings, mut aliases, mut identity) =
            (Warnings::default(), BTreeSet::new(), None);
        for &world in &self.world {
            let compiler = self.compiler(&kernel, world, &settings)?;
            let Builder { instance, checker, .. } = compiler.builder();
            let survey = survey(instance, checker, self.trace.is_some());
            match self.message_format {
                Format::Human => warnings.show(&compiler),
                Format::Json => (warnings.fresh(&compiler).iter())
                    .try_for_each(|warning| say(record(kernel.source(), warning, "warning")))?,
            }
            let survey = survey?;
            (variants, calls, timeline) = (
                variants + survey.variants,
                calls + survey.coverage.calls,
                survey.coverage.timeline,
            );
            aliases.extend(survey.aliases);
            identity = Some(compiler.identity().clone());
        }
        let Some(identity) = identity else { return Ok(timeline) };
        // An `Out` may be its `In` only if that holds in every world.
        let refused = aliases.clone();
        aliases.retain(|(input, output, may)| {
            !may || !refused.contains(&(input.clone(), output.clone(), false))
        });

        if self.message_format == Format::Json {
            let in_place: Vec<_> = aliases
                .iter()
                .map(|(input, output, may)| json!({ "in": input, "out": output, "allowed": may }))
                .collect();
            let covered = json!({ "worlds": self.world, "settings": identity.settings, "variants": variants, "calls": calls });
            say(
                json!({ "level": "ok", "kernel": identity.kernel, "covered": covered, "in_place": in_place }),
            )?;
            return Ok(timeline);
        }
        let (worlds, but) = (
            self.world.iter().map(u32::to_string).collect::<Vec<_>>().join(", "),
            if warnings.has_undecided() { " in what could be decided" } else { "" },
        );
        say(format!("{}: no race or deadlock{but}", identity.kernel))?;
        say(format!("  covered: worlds {worlds}; {variants} variants; {calls} calls, from empty to many tiles a block; {}", show_choices(&identity.settings)).trim_end_matches("; "))?;
        aliases.iter().try_for_each(|(input, output, may)| {
            say(format!(
                "  `{output}` {} be the same memory as `{input}`",
                if *may { "may" } else { "must not" }
            ))
        })?;
        Ok(timeline)
    }

    /// A compiler for `settings`, with values picked for whatever the kernel needs and they lack.
    fn compiler(
        &self,
        kernel: &Kernel,
        world: u32,
        settings: &Settings,
    ) -> Result<Compiler, Error> {
        let (mut first_error, names) = (None, kernel.names());
        for guess in GUESSES {
            let mut settings = kernel.with_defaults(settings);
            let mut pick = |name: &String, value: String| {
                settings.entry(name.clone()).or_insert(value);
            };
            names.generics.iter().for_each(|(_, generic)| {
                pick(generic, ["f32", "i32"][usize::from(guess == 1)].into())
            });
            names
                .constants
                .iter()
                .filter(|name| !names.defaulted.contains(name))
                .for_each(|name| pick(name, guess.to_string()));
            let compiler = kernel.signature(world, &settings).and_then(|signature| {
                for scalar in signature.scalars.iter().filter(|scalar| scalar.is_dimension()) {
                    settings.entry(scalar.name.clone()).or_insert_with(|| guess.to_string());
                }
                Compiler::new(kernel, &self.kernel.request(world, TARGET, settings))
            });
            match compiler {
                Ok(compiler) => return Ok(compiler),
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        Err(first_error.expect("there is a guess"))
    }
}
