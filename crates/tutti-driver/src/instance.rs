//! A kernel that has passed the front end for one request, and what each set of choices makes of it.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};

use tutti_abi::Signature;
use tutti_bundle::{Identity, Settings};
use tutti_ir::{Config, EntityRef, Op, OpKind, Region, Scope, Target, Verified};
use tutti_lower::pipeline::{Context, Ir};
use tutti_lower::{Lowered, Options};
use tutti_syntax::{Diagnostic, Source};

use crate::cache::Cache;
use crate::error::Error;
use crate::kernel::Kernel;
use crate::readings::{Reading, read};
use crate::request::Request;
use crate::settings::{self, Sorted};

pub struct Instance {
    pub identity: Identity,
    pub signature: Signature,
    pub source: Source,
    pub target: &'static Target,
    /// The first is the default.
    pub(crate) readings: Vec<Reading>,
    /// The choices of [`Config`] that the request fixes.
    pub(crate) fixed: Settings,
    /// All that the request sets.
    pub(crate) requested: Settings,
    pub(crate) cache: Cache,
    options: Options,
}

/// An instance under one value of each tunable and each tuning choice.
#[derive(Clone, Copy)]
pub struct Configured<'a> {
    pub instance: &'a Instance,
    /// The position among the instance's readings.
    pub(crate) reading: usize,
    pub config: Config,
}

impl Instance {
    pub fn new(kernel: &Kernel, request: &Request) -> Result<Self, Error> {
        let (Request { world, strict, .. }, target) = (request, request.validate()?);
        let (given, mut readings) = (kernel.with_defaults(&request.settings), vec![]);
        read(kernel, *world, &given, &mut readings)?;
        for reading in readings.iter_mut().filter(|_| request.debug_indices) {
            reading.kernel = tutti_lower::report_indices(&reading.kernel)?;
        }
        let Sorted { signature, identifying, fixed } = settings::sort(kernel, &readings, given)?;
        Config::untuned(&readings[0].kernel, target, &fixed)?;
        let identity = Identity {
            kernel: readings[0].kernel.name.clone(),
            source: tutti_bundle::source_digest(kernel.source().text()),
            settings: identifying,
            world: *world,
            target: target.name.into(),
            strict: *strict,
        };
        let (source, mut requested) = (kernel.source().clone(), request.settings.clone());
        requested.extend(fixed.clone());
        let options =
            Options { strict: *strict, has_lines: request.line_info, is_timed: request.is_timed };
        let aids =
            (request.debug_indices, options.is_timed, options.has_lines.then_some(source.name()));
        let cache = Cache::new(request.cache.clone(), &(&identity, source.text(), aids));
        Ok(Self { identity, signature, source, target, readings, fixed, requested, cache, options })
    }

    /// The same with no fence at any flag, which is wrong. It shows whether a test can tell.
    pub fn without_fences(mut self) -> Self {
        fn strip(region: &mut Region) {
            for op in &mut region.ops {
                if let OpKind::Barrier(sync) | OpKind::Signal(sync) | OpKind::Wait(sync) =
                    &mut op.kind
                {
                    (sync.release, sync.acquire) = (false, false);
                }
                op.regions.iter_mut().for_each(strip);
            }
        }
        for reading in &mut self.readings {
            let mut kernel = reading.kernel.clone().into_inner();
            strip(&mut kernel.body);
            reading.kernel = Verified::new(kernel).expect("no rule asks for a fence");
        }
        Self { cache: Cache::new(None, &()), ..self }
    }

    /// The instance under `choices`, with defaults for the rest. What the request fixes comes first.
    pub fn configure(&self, choices: &Settings) -> Result<Configured<'_>, Error> {
        let (mut own, tunables): (Settings, Settings) = choices
            .clone()
            .into_iter()
            .partition(|(name, _)| Config::NAMES.contains(&name.as_str()));
        own.extend(self.fixed.clone());
        let agreement = |&reading: &usize| {
            let values = self.readings[reading].tunables.iter();
            values.filter(|(name, value)| tunables.get(*name) == Some(value)).count()
        };
        let reading = (0..self.readings.len()).rev().max_by_key(agreement).unwrap_or(0);
        let config = Config::untuned(&self.readings[reading].kernel, self.target, &own)?;
        Ok(Configured { instance: self, reading, config })
    }

    /// The configurations of one reading that are worth timing, with the static default first.
    pub(crate) fn configurations(
        &self,
        reading: usize,
    ) -> Result<impl Iterator<Item = Configured<'_>>, Error> {
        let space = Config::space(&self.readings[reading].kernel, self.target, &self.fixed)?;
        Ok(space.into_iter().map(move |config| Configured { instance: self, reading, config }))
    }

    /// Those of them that compile to different code.
    pub(crate) fn distinct(&self, reading: usize) -> Result<Vec<Configured<'_>>, Error> {
        let (mut tilings, mut seen, mut distinct) = (HashMap::new(), HashSet::new(), vec![]);
        for configured in self.configurations(reading)? {
            // Where the source fixes a tile's size, several tile sizes come to the same.
            let Config { tile_size, width, .. } = configured.config;
            let tiling = match tilings.entry((tile_size, width)) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(
                    configured.meaning()?.axes.values().map(|axis| axis.size).collect::<Vec<_>>(),
                ),
            };
            // A product may get a loop of its own, whose tiles the source does not show.
            let mut rest = configured.config;
            if rest.depth.is_none() {
                (rest.tile_size, rest.width) = (1, None);
            }
            if seen.insert((tiling.clone(), rest)) {
                distinct.push(configured);
            }
        }
        Ok(distinct)
    }

    /// The sets of choices but `blocks` that compile to different code, with the static default first.
    pub fn space(&self) -> Result<Vec<Settings>, Error> {
        let each = (0..self.readings.len()).map(|reading| self.distinct(reading));
        Ok(each
            .collect::<Result<Vec<_>, _>>()?
            .concat()
            .into_iter()
            .map(Configured::choices)
            .collect())
    }

    /// The front end's warnings about any reading, each once.
    pub(crate) fn warnings(&self) -> Vec<Diagnostic> {
        let mut all: Vec<Diagnostic> = vec![];
        for warning in self.readings.iter().flat_map(|reading| &reading.warnings) {
            all.extend((!all.contains(warning)).then(|| warning.clone()));
        }
        all
    }

    /// Whether ranks wait for each other under any reading.
    pub(crate) fn communicates(&self) -> bool {
        self.readings.iter().flat_map(|reading| &reading.kernel.body.ops).any(Op::communicates)
    }

    /// The pairs of an `In` and an `Out`, by position, that may be the same memory under every reading.
    pub(crate) fn in_place(&self) -> Vec<(usize, usize)> {
        let each = self.readings.iter().map(|reading| tutti_lower::in_place_pairs(&reading.kernel));
        let common = each.reduce(|mut common, own| {
            common.retain(|pair| own.contains(pair));
            common
        });
        let pairs = common.into_iter().flatten();
        pairs.map(|(input, output)| (input.index(), output.index())).collect()
    }
}

impl<'a> Configured<'a> {
    /// The tile IR, as it comes from the front end.
    pub fn kernel(self) -> &'a Verified {
        &self.instance.readings[self.reading].kernel
    }

    pub fn options(self) -> Options {
        self.instance.options
    }

    /// The tile IR with its tile sizes: what the interpreter runs.
    pub fn meaning(self) -> Result<Verified, Error> {
        Ok(tutti_lower::schedule(self.kernel(), &self.config)?)
    }

    pub fn lower(self) -> Result<Lowered, Error> {
        let (Instance { target, source, options, .. }, kernel) = (self.instance, self.kernel());
        let mut lowered = tutti_lower::lower(kernel, &self.config, target, *options)?;
        // Profilers look for the file from wherever they run.
        let path = || std::fs::canonicalize(source.name()).unwrap_or(source.name().into());
        lowered.program.source = options.has_lines.then(|| path().to_string_lossy().into());
        Ok(lowered)
    }

    /// Whether no block of any rank ever waits for another.
    pub(crate) fn is_wait_free(self) -> bool {
        let waits = |op: &Op| matches!(op.kind, OpKind::LocalBarrier(Scope::Grid) | OpKind::Await);
        !self.instance.communicates()
            && self.config.team <= Some(1)
            && tutti_lower::synchronise(self.kernel(), &self.config, self.instance.target)
                .is_ok_and(|(kernel, _)| !kernel.body.walk().any(waits))
    }

    /// The IR as the pass `last` leaves it.
    pub fn after(self, last: &str) -> Result<Ir, Error> {
        let context =
            Context::new(self.kernel(), &self.config, self.instance.target, self.options());
        Ok(Ir::Sync(self.kernel().clone(), context).run_through(last)?)
    }

    /// All that decides the code, by name.
    pub(crate) fn choices(self) -> Settings {
        self.instance.readings[self.reading].choices(&self.config)
    }

    /// The values of the tunables, unless they are the defaults.
    pub(crate) fn tunables(self) -> Settings {
        if self.reading == 0 {
            Settings::new()
        } else {
            self.instance.readings[self.reading].tunables.clone()
        }
    }

    /// What is equal for two configurations just if they have the same code.
    pub(crate) fn code_key(self) -> (usize, Config) {
        (self.reading, Config { blocks: 1, ..self.config })
    }
}
