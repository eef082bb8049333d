//! An instance's tuning space, as the search sees it.

use tutti_abi::Signature;
use tutti_bundle::{Program, Settings, Table};
use tutti_ir::Config;
use tutti_plan::chart::Chart;
use tutti_plan::{Cost, DispatchKey, Model, ScratchLimit};
use tutti_runtime::Group;
use tutti_tune::{Candidate, Entrant, Finding, Space};

use super::entries::Heading;
use crate::builder::Builder;
use crate::costs::{costs, model};
use crate::error::Error;
use crate::instance::Configured;
use crate::links;

pub struct Variants<'a> {
    builder: &'a Builder,
    heading: Heading<'a>,
    model: Model,
    most_blocks: u32,
    back_to_back: bool,
    choices: Vec<Settings>,
    costs: Vec<Option<Cost>>,
    untuned: Chart<Entrant>,
}

fn first_line(error: Error) -> String {
    error.to_string().lines().next().unwrap_or_default().into()
}

impl<'a> Variants<'a> {
    /// Each is modelled on `group`, with at most `most_blocks`.
    pub fn new(
        builder: &'a Builder,
        heading: Heading<'a>,
        group: &Group,
        most_blocks: u32,
        back_to_back: bool,
    ) -> Result<Self, Error> {
        let (instance, options) = (&builder.instance, group.options());
        let link = links::on(instance, heading.platform);
        let each = (0..instance.readings.len()).map(|reading| instance.distinct(reading));
        let mut all = each.collect::<Result<Vec<_>, _>>()?.concat();
        let twin = |own: &Configured<'a>| {
            Some(Configured {
                config: own.config.with_multicast(own.kernel(), instance.target)?,
                ..*own
            })
        };
        let twins: Vec<_> = all
            .iter()
            .filter(|_| !instance.fixed.contains_key(Config::MULTICAST))
            .filter_map(twin)
            .collect();
        if !twins.is_empty() && group.multicast().is_ok() {
            all.extend(twins);
        }
        let (chart, mut usual) = (builder.untuned(link)?, std::collections::BTreeMap::new());
        for choices in chart.values() {
            if !usual.contains_key(choices) {
                let own = instance.configure(choices)?;
                let known = all.iter().position(|other| other.code_key() == own.code_key());
                usual.insert(
                    choices,
                    Entrant { variant: known.unwrap_or(all.len()), blocks: own.config.blocks },
                );
                all.extend(known.is_none().then_some(own));
            }
        }
        let costs = costs(&all)
            .into_iter()
            .map(|cost| Some(Cost { blocks: most_blocks, ..cost? }))
            .collect();
        let model = Model {
            side_by_side: options.side_by_side,
            scratch: ScratchLimit(options.scratch_bytes),
            ..model(instance, link)
        };
        let (choices, untuned) =
            (all.into_iter().map(Configured::choices).collect(), chart.map(|own| usual[own]));
        Ok(Self { builder, heading, model, most_blocks, back_to_back, choices, costs, untuned })
    }
}

impl Space for Variants<'_> {
    fn signature(&self) -> &Signature {
        &self.builder.instance.signature
    }

    fn variants(&self) -> &[Settings] {
        &self.choices
    }

    fn estimate(&self, variant: usize, scalars: &[u64]) -> f64 {
        let cost = self.costs[variant].as_ref();
        cost.map_or(f64::INFINITY, |cost| {
            let saved = if self.back_to_back { cost.early_start() } else { 0.0 };
            self.model.microseconds(cost, self.signature(), scalars) - saved
        })
    }

    fn untuned(&self, scalars: &[u64]) -> Entrant {
        let bytes = DispatchKey::of(self.signature()).bytes(self.signature(), scalars);
        *self.untuned.at(scalars, bytes.unwrap_or(0))
    }

    fn compile(&self, variant: usize) -> Result<Candidate, String> {
        let (builder, choices) = (self.builder, &self.choices[variant]);
        let candidate = builder.with_choices(choices).and_then(|program| {
            let own = builder.instance.configure(choices)?;
            let own_meaning = (own.reading != 0).then(|| own.meaning()).transpose()?;
            Ok(Candidate {
                program,
                meaning: Configured { reading: 0, ..own }.meaning()?,
                own_meaning,
            })
        });
        candidate.map_err(first_line)
    }

    fn assemble(&self, findings: &[Finding]) -> Result<Program, String> {
        let table = Table { entries: self.heading.entries(findings) };
        let mut program =
            self.builder.for_platform(&table, self.heading.platform).map_err(first_line)?;
        for step in program.plans.iter_mut().flat_map(|plan| &mut plan.steps) {
            step.blocks = step.blocks.min(self.most_blocks);
        }
        Ok(program)
    }
}
