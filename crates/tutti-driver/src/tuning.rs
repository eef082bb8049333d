//! An instance's tuning space, as the search sees it.

use rayon::prelude::*;
use tutti_abi::Signature;
use tutti_abi::state::MAX_BLOCKS;
use tutti_bundle::{Entry, Settings};
use tutti_plan::{Cost, Model, ScratchLimit};
use tutti_runtime::Group;
use tutti_tune::{Candidate, Listener, Search, Session, Space, Terms};

use crate::builder::Builder;
use crate::error::Error;
use crate::version::VERSION;

struct Variants<'a> {
    builder: &'a Builder,
    model: Model,
    choices: Vec<Settings>,
    costs: Vec<Cost>,
}

impl<'a> Variants<'a> {
    /// Each is modelled on `group`, with at most `blocks`.
    fn new(builder: &'a Builder, group: &Group, blocks: u32) -> Result<Self, Error> {
        let (instance, choices) = (&builder.instance, builder.instance.space()?);
        let cost = |choices| Ok(Cost { blocks, ..instance.configure(choices)?.cost() });
        let costs = choices.par_iter().map(cost).collect::<Result<_, Error>>()?;
        let model = Model {
            side_by_side: group.options().side_by_side,
            scratch: ScratchLimit(group.options().scratch_bytes),
            ..instance.model(group.platform().topology)
        };
        Ok(Self { builder, model, choices, costs })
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
        self.model.microseconds(&self.costs[variant], self.signature(), scalars)
    }

    fn compile(&self, variant: usize) -> Result<Candidate, String> {
        let (builder, choices) = (self.builder, &self.choices[variant]);
        let candidate = builder.with_choices(choices).and_then(|program| {
            Ok(Candidate { program, meaning: builder.instance.configure(choices)?.meaning()? })
        });
        candidate.map_err(|error| error.to_string().lines().next().unwrap_or_default().into())
    }
}

/// The fastest choices for each call. In a joined group all processes search together.
pub fn tune(
    builder: &Builder,
    group: &mut Group,
    terms: &Terms,
    listener: &mut dyn Listener,
) -> Result<Entry, Error> {
    let (instance, Terms { calls, budget, .. }) = (&builder.instance, terms);
    let failed = |error| Error::running(instance.source.name(), error);
    let default = instance.configure(&Settings::new())?;
    let free_blocks = !instance.fixed.contains_key("blocks");
    let most_blocks = if free_blocks { MAX_BLOCKS } else { default.config.blocks }
        .min(terms.most_blocks.unwrap_or(u32::MAX));
    let tunables: Vec<_> = instance.readings.iter().map(|reading| &reading.tunables).collect();
    let conditions = format!(
        "{} {:?} {tunables:?} {calls:?} {budget:?} {most_blocks} {} {}",
        instance.identity.kernel,
        instance.fixed,
        group.options().scratch_bytes,
        group.has_every_rank()
    );
    let blank = Entry {
        identity: instance.identity.clone(),
        compiler: VERSION.into(),
        platform: group.platform().clone(),
        points: vec![],
    };
    let mut session = Session::new(blank, conditions, listener);
    let earlier = session.recall(group, terms.fresh).map_err(failed)?;

    // A flaw of the source is an error, and not a reason to skip one variant after another.
    match builder.checker.check(&[default]) {
        Err(flaw) if flaw.kind() != "limit" => return Err(flaw),
        _ => {}
    }
    let space = Variants::new(builder, group, most_blocks)?;
    let search =
        Search { calls: calls.clone(), budget: *budget, most_blocks, free_blocks, earlier };
    session.run(&search, group, &space).map_err(failed)
}
