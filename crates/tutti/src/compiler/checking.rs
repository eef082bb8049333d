//! Putting a kernel's lowered variants before the checker, and keeping what it leaves undecided.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::{Arc, MutexGuard, OnceLock, PoisonError};

use rayon::prelude::*;
use tutti_abi::Access;
use tutti_bundle::Settings;
use tutti_ir::{AxisId, Config, EntityRef, Protocol, TensorId, Verified};
use tutti_sim::check::{Cases, Coverage, Doubts, Options, Variant, check};
use tutti_syntax::Diagnostic;
use tutti_tune::show_choices;

use super::Compiler;
use crate::Error;
use crate::error::undecided;

/// The elements and the width of the tiles that a survey tries. They are small so that a report's
/// shape is, and they share no boundary but a few. Single elements show what even a short range hides
/// within one tile, and are tried under one protocol.
const TILES: [(u32, u32); 3] = [(4, 2), (48, 6), (1, 1)];

/// What a survey of the tuning space went through.
#[derive(Default)]
pub struct Survey {
    pub variants: usize,
    pub coverage: Coverage,
    /// Each `In` and `Out` of one shape and width, and whether they may be the same memory.
    pub aliases: BTreeSet<(String, String, bool)>,
}

/// A reading, and the sizes of its tiles. Variants that share these have the same cases.
type Tiling = (usize, Vec<Option<u32>>);

/// What a compiler has learnt from the checker so far.
#[derive(Default)]
pub struct Checked {
    cases: HashMap<Tiling, Arc<OnceLock<Cases>>>,
    /// The tilings that have passed all their cases, and whether that was with a staged protocol,
    /// whose barriers order more than the source asks for.
    passed: HashSet<(Tiling, bool)>,
    undecided: Doubts,
}

/// A variant, ready for the checker.
struct Subject {
    config: (usize, Config),
    variant: Variant,
    tiling: Tiling,
    /// The tile IR with its tile sizes, from which the cases are found.
    meaning: Verified,
    cases: Arc<OnceLock<Cases>>,
}

impl Compiler {
    fn checked(&self) -> MutexGuard<'_, Checked> {
        self.checked.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// What is valid but doubtful in the source, and what the checker has left undecided in the
    /// variants so far. Each text starts with `warning[kind]:`.
    pub fn warnings(&self) -> Vec<String> {
        self.diagnoses().iter().map(|warning| warning.render_as_warning(&self.source)).collect()
    }

    /// The [warnings](Self::warnings), as data.
    pub(crate) fn diagnoses(&self) -> Vec<Diagnostic> {
        let mut all: Vec<Diagnostic> = vec![];
        for warning in self.readings.iter().flat_map(|reading| &reading.warnings) {
            all.extend((!all.contains(warning)).then(|| warning.clone()));
        }
        all.extend(undecided(&self.source, &self.checked().undecided));
        all
    }

    fn subject(&self, &(reading, config): &(usize, Config)) -> Result<Subject, Error> {
        let source = &self.readings[reading].kernel;
        let meaning = tutti_lower::schedule(source, &config)?;
        let sized = ["block", "width"].iter().any(|name| self.fixed.contains_key(*name));
        let (kernel, tiles) = tutti_lower::synchronise(source, &config, self.target)?;
        // The checker may lengthen the tiles that the tuner could.
        let kernel = kernel.repinned(|axis, pinned| {
            sized || source.axes.get(AxisId::new(axis)).map_or(pinned, |own| own.pinned)
        });
        let tiling = (reading, meaning.axes.values().map(|axis| axis.size).collect::<Vec<_>>());
        let cases = self.checked().cases.entry(tiling.clone()).or_default().clone();
        Ok(Subject {
            config: (reading, config),
            variant: Variant { kernel, tiles },
            tiling,
            meaning,
            cases,
        })
    }

    /// Checks calls that take turns among `subjects`.
    fn check_turns(&self, subjects: &[Subject], options: Options) -> Result<Coverage, Error> {
        let Subject { meaning, cases, .. } = &subjects[0];
        let set: Vec<&str> = self.requested.keys().map(String::as_str).collect();
        let cases = Some(cases.get_or_init(|| Cases::new(&self.signature, &set, meaning)));
        let variants: Vec<&Variant> = subjects.iter().map(|subject| &subject.variant).collect();
        check(&self.signature, &variants, Options { cases, ..options }).map_err(|finding| {
            let show = |Subject { config: (reading, config), .. }: &Subject| {
                let shown = |(name, _): &(String, String)| {
                    !["blocks", "lean", "loads", "overlap", "streaming", "threads"]
                        .contains(&name.as_str())
                };
                let choices = config.choices().into_iter().filter(shown);
                show_choices(&choices.chain(self.readings[*reading].tunables.clone()).collect())
            };
            let choices: Vec<String> = subjects.iter().map(show).collect();
            Error::finding(&self.source, *finding, &choices.join(", then "))
        })
    }

    /// Checks each variant alone, and then all in turn. The first variant's flaw comes first.
    fn check_all(
        &self,
        configs: &[(usize, Config)],
        traced: bool,
    ) -> Result<(Vec<Subject>, Coverage), Error> {
        let subjects =
            configs.iter().map(|config| self.subject(config)).collect::<Result<Vec<_>, _>>()?;
        let (mut passed, mut groups) = (self.checked().passed.clone(), vec![]);
        for subject in &subjects {
            let is_staged = subject.config.1.protocol == Some(Protocol::Staged);
            let thorough = !passed.contains(&(subject.tiling.clone(), false))
                && passed.insert((subject.tiling.clone(), is_staged));
            groups.push((std::slice::from_ref(subject), thorough));
        }
        groups.extend((subjects.len() > 1).then_some((&subjects[..], false)));
        let outcomes: Vec<_> = groups
            .into_par_iter()
            .map(|(group, thorough)| {
                self.check_turns(group, Options { traced, thorough, ..Options::default() })
            })
            .collect();
        let mut total = Coverage::default();
        for outcome in outcomes {
            let Coverage { calls, undecided, timeline } = outcome?;
            (total.calls, total.timeline) = (total.calls + calls, timeline);
            total.undecided.extend(undecided);
        }
        if self.deny_undecided && !total.undecided.is_empty() {
            return Err(Error::diagnostics(
                &self.source,
                &undecided(&self.source, &total.undecided),
            ));
        }
        let mut checked = self.checked();
        checked.passed.extend(passed);
        checked.undecided.extend(total.undecided.clone());
        Ok((subjects, total))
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
                let space = Config::space(&own.kernel, self.target, &self.fixed)?.into_iter();
                for Config { split, algorithm, protocol, .. } in
                    space.take(if block == 1 { 1 } else { usize::MAX })
                {
                    let config = (reading, Config { split, algorithm, protocol, ..sized });
                    configs.extend((!configs.contains(&config)).then_some(config));
                }
            }
        }
        let (subjects, coverage) = self.check_all(&configs, traced)?;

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
                let in_place = Some((TensorId::new(input), TensorId::new(output)));
                self.check_turns(&subjects, Options { traced, in_place, ..Options::default() })?;
            }
            aliases.extend(
                (a.shape == b.shape && a.dtype.bytes() == b.dtype.bytes())
                    .then(|| (a.name.clone(), b.name.clone(), may)),
            );
        }
        Ok(Survey { variants: configs.len(), coverage, aliases })
    }
}
