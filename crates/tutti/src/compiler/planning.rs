//! The plans of a program: measured ones from a table, and untuned ones from the cost model.

use rayon::prelude::*;
use tutti_bundle::{Entry, Plan, Platform, Program, Settings, Step, Table, Topology};
use tutti_ir::{Backend, Config, Shapes};
use tutti_plan::{Cost, Model, ScratchLimit, choose_by_size};

use super::Compiler;
use crate::Error;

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
        Model {
            hardware: self.target.hardware,
            warp: self.target.warp,
            block_registers: self.target.block_registers,
            topology,
            world: self.identity.world,
            side_by_side: 1,
            scratch: ScratchLimit::NONE,
        }
    }

    pub(super) fn cost(&self, reading: usize, config: &Config) -> Cost {
        Cost {
            profile: tutti_lower::profile(&self.readings[reading].kernel, config),
            threads: config.threads,
            thread_registers: self.target.registers(config.threads),
            blocks: config.blocks,
            loads: config.loads,
            pdl: config.pdl,
            split: config.split == Some(true),
        }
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
            let costs: Vec<_> = candidates.par_iter().map(|config| self.cost(0, config)).collect();
            picks = choose_by_size(&model, signature, &costs);
        }
        picks
            .into_par_iter()
            .map(|(from, index)| Ok((from, self.fitted(candidates[index].choices())?)))
            .collect()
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
