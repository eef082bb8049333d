//! The plans of a program: measured ones from a table, and untuned ones from the cost model.

use rayon::prelude::*;
use tutti_abi::Number;
use tutti_bundle::{Entry, Plan, Platform, Program, Settings, Step, Table, Topology};
use tutti_ir::{Backend, Config, Shapes};
use tutti_tune::{Model, Scalars, open_dimensions, scalars_for};

use super::Compiler;
use crate::Error;

/// The length that the model assumes for a message's inner dimensions, when a call gives them.
const TYPICAL_LENGTH: i128 = 4096;
/// An untuned plan keeps a variant until the model has one that is this many times faster.
const WORTH_A_VARIANT: f64 = 1.15;

/// Modelling a kernel of more values takes longer than finding out whether it is beyond a limit.
const LONG_KERNEL: usize = 2000;

/// The choices from each message size up.
type Ranges = Vec<(u64, Settings)>;

fn measured(entry: Entry) -> (Plan, Ranges) {
    let Platform { device, topology } = entry.platform.clone();
    let ranges = entry.ranges().into_iter().map(|(from, point)| (from, point.choices.clone()));
    (Plan { device: Some(device), topology: Some(topology), steps: vec![] }, ranges.collect())
}

impl Compiler {
    pub(super) fn model(&self, topology: Topology) -> Model {
        Model { target: self.target, topology, world: self.identity.world }
    }

    /// What the model picks among: the static default under each algorithm and protocol, with and
    /// without overlap, and for tiles of one axis with fewer threads or two vectors for each. More
    /// would not fit every kernel's registers, unless the tile is relayed through memory.
    fn untuned_candidates(&self) -> Result<Vec<Config>, Error> {
        let kernel = &self.readings[0].kernel;
        let space = Config::space(kernel, self.target, &self.fixed)?;
        let usual = space[0];
        if !self.target.modelled || usual.protocol.is_none() {
            return Ok(vec![usual]);
        }
        let shapes = Shapes::of(kernel);
        let flat = kernel.values().all(|value| shapes.long_axes(kernel, value).count() <= 1);
        let vector = shapes.vector_width(kernel);
        let near = |config: &Config| {
            let Config { algorithm, protocol, pdl, threads, tile_size, .. } = *config;
            let vectors = tile_size.div_ceil(threads * vector);
            let most = if config.reduces_in_memory() && threads == usual.threads { 8 } else { 2 };
            let sized =
                flat && [usual.threads / 4, usual.threads].contains(&threads) && vectors <= most;
            let (threads, tile_size) =
                if sized { (threads, tile_size) } else { (usual.threads, usual.tile_size) };
            *config == Config { algorithm, protocol, pdl, threads, tile_size, ..usual }
        };
        Ok(space
            .into_iter()
            .map(|config| Config { lean: usual.lean, ..config })
            .filter(near)
            .collect())
    }

    /// The untuned choices for ranks that are placed so.
    pub(crate) fn untuned(&self, topology: Topology) -> Result<Ranges, Error> {
        let (candidates, signature) = (self.untuned_candidates()?, &self.signature);
        let (model, mut picks) = (self.model(topology), vec![(0, 0)]);
        if candidates.len() > 1 {
            if self.readings[0].kernel.types.len() > LONG_KERNEL {
                self.lower_resolved(0, &candidates[0])?;
            }
            let profiles: Vec<_> = candidates
                .par_iter()
                .map(|config| tutti_lower::profile(&self.readings[0].kernel, config))
                .collect();
            let inner = open_dimensions(signature, &Scalars::new()).into_iter().skip(1);
            let given: Scalars =
                inner.map(|name| (name.into(), Number::Int(TYPICAL_LENGTH))).collect();
            picks.clear();
            for bytes in (12..=28).map(|bits| 1u64 << bits) {
                let words = self.typical_words(&given, bytes);
                let time = |index: usize| {
                    model.microseconds(&profiles[index], &candidates[index], signature, &words)
                };
                let best =
                    (0..candidates.len()).min_by(|&a, &b| time(a).total_cmp(&time(b))).unwrap_or(0);
                match picks.last() {
                    None => picks.push((0, best)),
                    Some(&(_, current)) if time(current) > WORTH_A_VARIANT * time(best) => {
                        picks.push((bytes / 4 * 3, best))
                    }
                    _ => {}
                }
            }
        }
        picks
            .into_par_iter()
            .map(|(from, index)| Ok((from, self.fitted(candidates[index].choices())?)))
            .collect()
    }

    /// The launch words of a call of `bytes`, with every scalar that is still open at the typical length.
    fn typical_words(&self, given: &Scalars, bytes: u64) -> Vec<u64> {
        let (mut scalars, signature) = (given.clone(), &self.signature);
        let open = open_dimensions(signature, given);
        for scalar in signature
            .scalars
            .iter()
            .filter(|scalar| scalar.bind(None).is_err() && !open.contains(&&*scalar.name))
        {
            scalars.insert(
                scalar.name.clone(),
                Number::Int(if scalar.is_dimension() { TYPICAL_LENGTH } else { 1 }),
            );
        }
        let scalars = scalars_for(signature, &scalars, bytes).unwrap_or(scalars);
        signature.words(&scalars).unwrap_or_default()
    }

    /// A program for any machine: with untuned plans, and one for each entry of `table` that applies.
    pub fn compile(&self, table: &Table) -> Result<Program, Error> {
        let mut plans = vec![(Plan::default(), self.untuned(Topology::Separate)?)];
        if self.target.backend != Backend::Host && self.identity.world > 1 {
            let loopback = (
                Plan { topology: Some(Topology::Loopback), ..Plan::default() },
                self.untuned(Topology::Loopback)?,
            );
            plans.extend((loopback.1 != plans[0].1).then_some(loopback));
        }
        plans.extend(self.entries(table).map(measured));
        self.compile_plans(plans)
    }

    /// A program with only the variants that `platform` needs.
    pub fn compile_for(&self, table: &Table, platform: &Platform) -> Result<Program, Error> {
        self.compile_plans(match self.entry(table, platform, &mut vec![]).map(measured) {
            Some(tuned) => vec![(Plan::default(), tuned.1.clone()), tuned],
            // The CPU stands in for separate GPUs.
            None if platform.topology == Topology::Host => {
                vec![(Plan::default(), self.untuned(Topology::Separate)?)]
            }
            None => vec![(Plan::default(), self.untuned(platform.topology)?)],
        })
    }

    /// A program that uses `choices` at every size.
    pub(crate) fn compile_with(&self, choices: &Settings) -> Result<Program, Error> {
        self.compile_plans(vec![(Plan::default(), vec![(0, choices.clone())])])
    }

    fn compile_plans(&self, drafts: Vec<(Plan, Ranges)>) -> Result<Program, Error> {
        let (mut wanted, mut plans) = (vec![], vec![]);
        for (mut plan, ranges) in drafts {
            for (from_bytes, choices) in ranges {
                let (reading, config) = self.resolve(&choices)?;
                let key = (reading, Config { blocks: 1, ..config });
                let variant = wanted.iter().position(|known| *known == key).unwrap_or_else(|| {
                    wanted.push(key);
                    wanted.len() - 1
                });
                plan.steps.push(Step { from_bytes, variant, blocks: config.blocks });
            }
            plan.steps.dedup_by_key(|step| (step.variant, step.blocks));
            plans.push(plan);
        }
        // Lowering is quick and finds what is beyond a limit, so it comes before the checker.
        let lower = |(reading, config): &(usize, Config)| self.lower_resolved(*reading, config);
        let lowered = wanted.par_iter().map(lower).collect::<Result<Vec<_>, _>>()?;
        self.check_variants(&wanted)?;
        let variants = wanted
            .par_iter()
            .zip(lowered)
            .map(|((reading, config), lowered)| self.variant(*reading, config, lowered))
            .collect::<Result<_, _>>()?;
        let program = self.program(variants, plans);
        // SAFETY: the code and its description have just been made from one kernel.
        unsafe { program.seal() };
        Ok(program)
    }
}
