//! Programs, with measured plans from a table and untuned ones from the cost model.

use rayon::prelude::*;
use tutti_bundle::{Entry, Plan, Platform, Program, Settings, Step, Table, Topology};
use tutti_ir::{Backend, Config};
use tutti_syntax::Diagnostic;

use crate::checker::Checker;
use crate::error::Error;
use crate::generator::Generator;
use crate::instance::{Configured, Instance};
use crate::kernel::Kernel;
use crate::request::Request;
use crate::tables::TableView;
use crate::untuned::{self, Ranges};

pub struct Builder {
    pub instance: Instance,
    pub checker: Checker,
    generator: Generator,
}

/// A plan that has choices in place of its steps.
type Draft = (Plan, Ranges);

fn measured(entry: Entry) -> Draft {
    let Platform { device, topology } = entry.platform.clone();
    let ranges = entry.ranges().into_iter().map(|(from, point)| (from, point.choices.clone()));
    (Plan { device: Some(device), topology: Some(topology), steps: vec![] }, ranges.collect())
}

impl Builder {
    pub fn new(kernel: &Kernel, request: &Request) -> Result<Self, Error> {
        Ok(Self {
            instance: Instance::new(kernel, request)?,
            checker: Checker::new(request),
            generator: Generator::default(),
        })
    }

    /// What is valid but doubtful in the source, and what the checker has left undecided so far.
    pub fn warnings(&self) -> Vec<Diagnostic> {
        [self.instance.warnings(), self.checker.undecided(&self.instance.source)].concat()
    }

    /// The untuned choices from each message size up, for ranks that are placed so.
    pub fn untuned(&self, topology: Topology) -> Result<Ranges, Error> {
        untuned::ranges(&self.instance, &self.generator, topology)
    }

    /// A program for any machine: with untuned plans, and one for each entry of `table` that applies.
    pub fn for_any_platform(&self, table: &Table) -> Result<Program, Error> {
        let mut drafts = vec![(Plan::default(), self.untuned(Topology::Separate)?)];
        if self.instance.target.backend != Backend::Host && self.instance.identity.world > 1 {
            let (topology, ranges) = (Some(Topology::Loopback), self.untuned(Topology::Loopback)?);
            if ranges != drafts[0].1 {
                drafts.push((Plan { topology, ..Plan::default() }, ranges));
            }
        }
        drafts.extend(TableView::new(&self.instance, table).entries().map(measured));
        self.build(drafts)
    }

    /// A program with only the variants that `platform` needs.
    pub fn for_platform(&self, table: &Table, platform: &Platform) -> Result<Program, Error> {
        self.build(match TableView::new(&self.instance, table).entry(platform).map(measured) {
            Some(tuned) => vec![(Plan::default(), tuned.1.clone()), tuned],
            // The CPU stands in for separate GPUs.
            None if platform.topology == Topology::Host => {
                vec![(Plan::default(), self.untuned(Topology::Separate)?)]
            }
            None => vec![(Plan::default(), self.untuned(platform.topology)?)],
        })
    }

    /// A program that uses `choices` at every size.
    pub fn with_choices(&self, choices: &Settings) -> Result<Program, Error> {
        self.build(vec![(Plan::default(), vec![(0, choices.clone())])])
    }

    fn build(&self, drafts: Vec<Draft>) -> Result<Program, Error> {
        let (instance, mut plans) = (&self.instance, vec![]);
        let mut wanted: Vec<Configured> = vec![];
        for (mut plan, ranges) in drafts {
            for (from_bytes, choices) in ranges {
                let own = instance.configure(&choices)?;
                let known = wanted.iter().position(|other| other.code_key() == own.code_key());
                let variant = known.unwrap_or_else(|| {
                    wanted.push(Configured { config: Config { blocks: 1, ..own.config }, ..own });
                    wanted.len() - 1
                });
                plan.steps.push(Step { from_bytes, variant, blocks: own.config.blocks });
            }
            plan.steps.dedup_by_key(|step| (step.variant, step.blocks));
            plans.push(plan);
        }
        // Lowering is quick and finds what is beyond a limit, so it comes before the checker.
        let lowered = wanted.par_iter().map(|own| own.lower()).collect::<Result<Vec<_>, _>>()?;
        self.checker.check(&wanted)?;
        let variants = wanted.par_iter().zip(lowered);
        let variants = variants.map(|(&own, lowered)| self.generator.variant(own, lowered));
        let program = Program {
            identity: instance.identity.clone(),
            source_name: instance.source.name().into(),
            signature: instance.signature.clone(),
            communicates: instance.communicates(),
            in_place: instance.in_place(),
            variants: variants.collect::<Result<_, _>>()?,
            plans,
        };
        // SAFETY: the code and its description have just been made from one kernel.
        unsafe { program.seal() };
        Ok(program)
    }
}
