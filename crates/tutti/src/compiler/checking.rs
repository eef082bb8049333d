//! Putting a kernel's lowered variants before the checker.

use std::collections::BTreeSet;

use rayon::prelude::*;
use tutti_abi::Access;
use tutti_bundle::Settings;
use tutti_ir::{Config, TensorId};
use tutti_sim::check::{Coverage, Options, Variant, check};
use tutti_tune::show_choices;

use super::Compiler;
use crate::Error;

/// The elements and the width of the tiles that a survey tries. They are small so that a report's
/// shape is, and they share no boundary but a few.
const TILES: [(u32, u32); 2] = [(4, 2), (48, 6)];

/// What a survey of the tuning space went through.
#[derive(Default)]
pub struct Survey {
    pub variants: usize,
    pub coverage: Coverage,
    /// Each `In` and `Out` of one shape and width, and whether they may be the same memory.
    pub aliases: BTreeSet<(String, String, bool)>,
}

impl Compiler {
    fn sync_ir(&self, &(reading, config): &(usize, Config)) -> Result<Variant, Error> {
        let (kernel, tiles) =
            tutti_lower::synchronise(&self.readings[reading].kernel, &config, self.target)?;
        Ok(Variant { kernel, tiles })
    }

    /// Checks calls that take turns among `variants`, which were lowered under `configs`.
    fn check_turns(
        &self,
        configs: &[(usize, Config)],
        variants: &[Variant],
        options: Options,
    ) -> Result<Coverage, Error> {
        check(&self.signature, &variants.iter().collect::<Vec<_>>(), options).map_err(|finding| {
            let show = |(reading, config): &(usize, Config)| {
                let shown = |(name, _): &(String, String)| {
                    !["blocks", "lean", "loads", "overlap", "streaming", "threads"]
                        .contains(&name.as_str())
                };
                show_choices(
                    &config
                        .choices()
                        .into_iter()
                        .filter(shown)
                        .chain(self.readings[*reading].tunables.clone())
                        .collect(),
                )
            };
            Error::finding(
                &self.source,
                *finding,
                &configs.iter().map(show).collect::<Vec<_>>().join(", then "),
            )
        })
    }

    /// Checks each variant alone, and then all in turn. The first variant's flaw comes first.
    fn check_all(
        &self,
        configs: &[(usize, Config)],
        traced: bool,
    ) -> Result<(Vec<Variant>, Coverage), Error> {
        let variants =
            configs.iter().map(|config| self.sync_ir(config)).collect::<Result<Vec<_>, _>>()?;
        let groups: Vec<_> = (0..configs.len())
            .map(|index| index..index + 1)
            .chain((configs.len() > 1).then_some(0..configs.len()))
            .collect();
        let outcomes: Vec<_> = groups
            .into_par_iter()
            .map(|group| {
                self.check_turns(
                    &configs[group.clone()],
                    &variants[group],
                    Options { traced, in_place: None },
                )
            })
            .collect();
        let mut total = Coverage::default();
        for outcome in outcomes {
            let Coverage { calls, undecided, timeline } = outcome?;
            (total.calls, total.timeline) = (total.calls + calls, timeline);
            total.undecided.extend(undecided);
        }
        Ok((variants, total))
    }

    /// Checks the variants that are about to be compiled, unless the request says not to.
    pub(super) fn check_variants(&self, configs: &[(usize, Config)]) -> Result<(), Error> {
        if self.check { self.check_all(configs, false).map(drop) } else { Ok(()) }
    }

    pub(crate) fn check_choices(&self, choices: &Settings) -> Result<(), Error> {
        self.check_variants(&[self.resolve(choices)?])
    }

    /// Checks every tunable, algorithm and protocol, each at several tile sizes.
    pub(crate) fn survey(&self, traced: bool) -> Result<Survey, Error> {
        let mut configs = vec![];
        for (block, width) in TILES {
            for (reading, own) in self.readings.iter().enumerate() {
                let sizes = [("block", block), ("width", width)]
                    .map(|(name, size)| (name.to_string(), size.to_string()));
                let sized = Config::untuned(
                    &own.kernel,
                    self.target,
                    &sizes.into_iter().chain(self.fixed.clone()).collect(),
                )?;
                for Config { split, algorithm, protocol, .. } in
                    Config::space(&own.kernel, self.target, &self.fixed)?
                {
                    let config = (reading, Config { split, algorithm, protocol, ..sized });
                    configs.extend((!configs.contains(&config)).then_some(config));
                }
            }
        }
        let (variants, coverage) = self.check_all(&configs, traced)?;

        let with = |access| {
            self.signature
                .tensors
                .iter()
                .enumerate()
                .filter(move |(_, tensor)| tensor.access == access)
        };
        let (allowed, mut aliases) = (self.program(vec![], vec![]).in_place, BTreeSet::new());
        for ((input, a), (output, b)) in
            with(Access::In).flat_map(|input| with(Access::Out).map(move |output| (input, output)))
        {
            let may = allowed.contains(&(input, output));
            if may {
                self.check_turns(
                    &configs,
                    &variants,
                    Options {
                        traced,
                        in_place: Some((TensorId(input as u32), TensorId(output as u32))),
                    },
                )?;
            }
            aliases.extend(
                (a.shape == b.shape && a.dtype.bytes() == b.dtype.bytes())
                    .then(|| (a.name.clone(), b.name.clone(), may)),
            );
        }
        Ok(Survey { variants: configs.len(), coverage, aliases })
    }
}
