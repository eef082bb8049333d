//! A kernel's tuning space, and a search of it that the user's cache remembers.

use std::time::Duration;

use rayon::prelude::*;
use tutti_abi::Signature;
use tutti_abi::state::MAX_BLOCKS;
use tutti_bundle::{Entry, Settings};
use tutti_ir::Config;
use tutti_plan::{Cost, Model, ScratchLimit};
use tutti_runtime::Group;
use tutti_tune::{Cache, Candidate, Event, Scalars, Search, Space, TuneError};

use super::Compiler;
use crate::{Error, VERSION};

#[doc(hidden)]
pub struct Terms {
    /// The scalars of one call for each size, in rising order.
    pub calls: Vec<Scalars>,
    pub budget: Duration,
    pub most_blocks: Option<u32>,
    /// Whether to search again although the cache has an answer.
    pub fresh: bool,
}

/// Who hears of a search as it goes.
#[doc(hidden)]
pub trait Listener {
    fn warn(&mut self, warning: String);
    fn event(&mut self, event: &Event);
    /// Gets winners as they are found, and all of them in the end.
    fn store(&mut self, entry: &Entry) -> Result<(), tutti_bundle::FormatError>;
}

struct Variants<'a> {
    compiler: &'a Compiler,
    model: Model,
    choices: Vec<Settings>,
    /// With `blocks` at the most that the search allows.
    costs: Vec<Cost>,
}

impl Space for Variants<'_> {
    fn signature(&self) -> &Signature {
        &self.compiler.signature
    }

    fn variants(&self) -> &[Settings] {
        &self.choices
    }

    fn estimate(&self, variant: usize, scalars: &[u64]) -> f64 {
        self.model.microseconds(&self.costs[variant], self.signature(), scalars)
    }

    fn compile(&self, variant: usize) -> Result<Candidate, String> {
        let (compiler, choices) = (self.compiler, &self.choices[variant]);
        let candidate = || {
            Ok(Candidate {
                program: compiler.compile_with(choices)?,
                meaning: compiler.meaning(choices)?,
            })
        };
        candidate()
            .map_err(|error: Error| error.to_string().lines().next().unwrap_or_default().into())
    }
}

impl Compiler {
    /// The sets of choices but `blocks` that compile to different code, with the static default first.
    pub(crate) fn space(&self) -> Result<Vec<Settings>, Error> {
        let mut space = vec![];
        for reading in &self.readings {
            let mut seen = vec![];
            for config in Config::space(&reading.kernel, self.target, &self.fixed)? {
                // Where the source fixes a tile's size, several blocks come to the same.
                let key = (
                    tutti_lower::schedule(&reading.kernel, &config)?.axes.clone(),
                    Config { tile_size: 1, width: None, ..config },
                );
                if !seen.contains(&key) {
                    seen.push(key);
                    space.push(reading.choices(&config));
                }
            }
        }
        Ok(space)
    }

    /// The fastest choices for each call. In a joined group all processes search together.
    #[doc(hidden)]
    pub fn tune(
        &self,
        group: &mut Group,
        terms: &Terms,
        listener: &mut dyn Listener,
    ) -> Result<Entry, Error> {
        let (default, fixes_blocks) =
            (self.resolve(&Settings::new())?.1, self.fixed.contains_key("blocks"));
        let most_blocks = if fixes_blocks { default.blocks } else { MAX_BLOCKS }
            .min(terms.most_blocks.unwrap_or(u32::MAX));
        let tunables: Vec<_> = self.readings.iter().map(|reading| &reading.tunables).collect();
        let conditions = format!(
            "{} {:?} {tunables:?} {:?} {:?} {most_blocks} {} {}",
            self.identity.kernel,
            self.fixed,
            terms.calls,
            terms.budget,
            group.options().scratch_bytes,
            group.has_every_rank()
        );
        let blank = Entry {
            identity: self.identity.clone(),
            compiler: VERSION.into(),
            platform: group.platform().clone(),
            points: vec![],
        };
        let mut cache = Cache::new(&conditions);
        let earlier = Some(cache.points(&blank))
            .filter(|_| !terms.fresh)
            .and_then(|points| points.map_err(|warning| listener.warn(warning)).ok());
        // Rank 0's cache speaks for all.
        let told = serde_json::to_vec(&earlier.unwrap_or_default()).unwrap_or_default();
        let heard = group.agree(
            &format!(
                "tune {} under {}",
                self.identity,
                &tutti_bundle::digest(conditions.as_bytes())[..12]
            ),
            &told,
        )?;
        let earlier = serde_json::from_slice(&heard[0]).unwrap_or_default();

        // A flaw of the source is an error, and not a reason to skip one variant after another.
        self.check_choices(&Settings::new())
            .or_else(|error| if error.kind() == "limit" { Ok(()) } else { Err(error) })?;
        let choices = self.space()?;
        let cost = |choices: &Settings| {
            let (reading, config) = self.resolve(choices)?;
            Ok(Cost { blocks: most_blocks, ..self.cost(reading, &config) })
        };
        let costs = choices.par_iter().map(cost).collect::<Result<_, Error>>()?;
        let model = Model {
            side_by_side: group.options().side_by_side,
            scratch: ScratchLimit(group.options().scratch_bytes),
            ..self.model(group.platform().topology)
        };
        let space = Variants { compiler: self, model, choices, costs };
        let search = Search {
            calls: terms.calls.clone(),
            budget: terms.budget,
            most_blocks,
            free_blocks: !fixes_blocks,
            earlier,
        };

        let mut keep = |listener: &mut dyn Listener, points| {
            let entry = Entry { points, ..blank.clone() };
            cache.store(&entry).unwrap_or_else(|warning| listener.warn(warning));
            listener.store(&entry).map(|()| entry)
        };
        let mut observer = |event: Event| -> Result<(), TuneError> {
            if let Event::Found(point) = event {
                keep(listener, vec![point.clone()])?;
            }
            listener.event(&event);
            Ok(())
        };
        let points = search
            .run(group, &space, &mut observer)
            .map_err(|error| Error::running(self.source_name(), error))?;
        Ok(keep(listener, points)?)
    }
}
