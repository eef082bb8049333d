//! Programs, with measured plans from a table and untuned ones from the cost model.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use rayon::prelude::*;
use tutti_abi::Signature;
use tutti_bundle::{Plan, Platform, Program, Settings, Table, Topology, Variant};
use tutti_ir::{Backend, Config};
use tutti_plan::chart::{Chart, united};
use tutti_plan::{ANY_GPU, Link, LinkKind};
use tutti_syntax::Diagnostic;

use crate::checker::Checker;
use crate::error::Error;
use crate::generator::Generator;
use crate::instance::{Configured, Instance};
use crate::kernel::Kernel;
use crate::request::Request;
use crate::tables::TableView;
use crate::{links, untuned};

pub struct Builder {
    pub instance: Instance,
    pub checker: Checker,
    generator: Generator,
}

/// A plan that has choices in place of its steps.
type Draft = (Plan, Chart<Settings>);

fn measured(Platform { device, topology }: Platform, chart: Chart<Settings>) -> Draft {
    (Plan { device: Some(device), topology: Some(topology), steps: vec![] }, chart)
}

impl Builder {
    pub fn new(kernel: &Kernel, request: &Request) -> Result<Self, Error> {
        Ok(Self {
            instance: Instance::new(kernel, request)?,
            checker: Checker::new(request),
            generator: Generator::default(),
        })
    }

    /// See [`Instance::without_fences`].
    pub fn without_fences(self) -> Self {
        Self { instance: self.instance.without_fences(), generator: Generator::default(), ..self }
    }

    /// What is valid but doubtful in the source, and what the checker has left undecided so far.
    pub fn warnings(&self) -> Vec<Diagnostic> {
        [self.instance.warnings(), self.checker.undecided(&self.instance.source)].concat()
    }

    /// The untuned choices for ranks with this `link` between them.
    pub fn untuned(&self, link: Option<Link>) -> Result<Chart<Settings>, Error> {
        untuned::chart(&self.instance, &self.generator, link)
    }

    /// The same for separate GPUs with the target's usual link, or with one of another `kind`.
    pub fn untuned_over(&self, kind: Option<LinkKind>) -> Result<Chart<Settings>, Error> {
        self.untuned(links::usual(&self.instance, Topology::Separate, kind))
    }

    /// `table`, as this kernel reads it.
    pub fn view<'a>(&'a self, table: &'a Table) -> TableView<'a> {
        TableView::new(&self.instance, &self.generator, table)
    }

    /// A program for any machine: with untuned plans, also for these `links`, and one for each platform that `table` has measured.
    pub fn for_any_platform(&self, table: &Table, links: &[LinkKind]) -> Result<Program, Error> {
        let mut drafts = vec![(Plan::default(), self.untuned_over(None)?)];
        if self.instance.target.backend != Backend::Host && self.instance.identity.world > 1 {
            let mut others = vec![(
                Plan { topology: Some(Topology::Loopback), ..Plan::default() },
                self.untuned(None)?,
            )];
            for &kind in links {
                others.push((
                    Plan { device: Some(kind.name(ANY_GPU)), ..Plan::default() },
                    self.untuned_over(Some(kind))?,
                ));
            }
            others.retain(|own| own.1 != drafts[0].1);
            drafts.extend(others);
        }
        drafts.extend(
            self.view(table).charts().map(|(platform, chart)| measured(platform.clone(), chart)),
        );
        self.build(drafts)
    }

    /// A program with only the variants that `platform` needs, even if its multicast should fail.
    pub fn for_platform(&self, table: &Table, platform: &Platform) -> Result<Program, Error> {
        let unicast = |own: &Settings| {
            own.clone().into_iter().filter(|(name, _)| name != Config::MULTICAST).collect()
        };
        self.build(match self.view(table).chart(platform) {
            Some(chart) => {
                vec![(Plan::default(), chart.map(unicast)), measured(platform.clone(), chart)]
            }
            None => vec![(Plan::default(), self.untuned(links::on(&self.instance, platform))?)],
        })
    }

    /// A program that uses `choices` at every size.
    pub fn with_choices(&self, choices: &Settings) -> Result<Program, Error> {
        self.build(vec![(Plan::default(), Chart::by_size(vec![(0, choices.clone())]))])
    }

    fn build(&self, drafts: Vec<Draft>) -> Result<Program, Error> {
        let (instance, cuts) =
            (&self.instance, united(drafts.iter().flat_map(|(_, chart)| &chart.cuts)));
        let (mut wanted, mut launches) = (Vec::<Configured>::new(), BTreeMap::new());
        for choices in drafts.iter().flat_map(|(_, chart)| chart.values()) {
            if let Entry::Vacant(launch) = launches.entry(choices) {
                let own = instance.configure(choices)?;
                let known = wanted.iter().position(|other| other.code_key() == own.code_key());
                launch.insert((known.unwrap_or(wanted.len()), own.config.blocks));
                wanted.extend(
                    known.is_none().then_some(Configured {
                        config: Config { blocks: 1, ..own.config },
                        ..own
                    }),
                );
            }
        }
        let plan = |(plan, chart): &Draft| Plan {
            steps: chart.map(|own| launches[own]).steps(&cuts),
            ..plan.clone()
        };
        let plans = drafts.iter().map(plan).collect();
        // Lowering is quick and finds what is beyond a limit, so it comes before the checker.
        let prepared = wanted
            .par_iter()
            .map(|&own| self.generator.prepare(own))
            .collect::<Result<Vec<_>, _>>()?;
        self.checker.check(&wanted)?;
        let variants = wanted.par_iter().zip(prepared);
        let variants = variants.map(|(&own, prepared)| self.generator.variant(own, prepared));
        let variants: Vec<Variant> = variants.collect::<Result<_, _>>()?;
        let wait_free = wanted.iter().zip(&variants).filter(|(own, _)| own.is_wait_free());
        let wait_free = wait_free.map(|(_, variant)| variant.digest.clone()).collect();
        let program = Program {
            identity: instance.identity.clone(),
            source_name: instance.source.name().into(),
            signature: Signature { cuts, wait_free, ..instance.signature.clone() },
            communicates: instance.communicates(),
            in_place: instance.in_place(),
            variants,
            plans,
        };
        // SAFETY: the code and its description have just been made from one kernel.
        unsafe { program.seal() };
        Ok(program)
    }
}
