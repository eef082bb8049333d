//! What a search knows of one size.

use std::collections::BTreeMap;

use tutti_bundle::{Point, Settings};
use tutti_plan::DispatchKey;

use crate::moves::family;
use crate::pool::Space;
use crate::{Scalars, TuneError};

/// A variant, and the most blocks to launch it with.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Entrant {
    pub variant: usize,
    pub blocks: u32,
}

struct Trial {
    limit: u32,
    microseconds: f64,
    /// Whether the steps from it have been taken.
    expanded: bool,
}

pub struct Size {
    pub bytes: u64,
    /// The launch words of the call's scalars.
    pub words: Vec<u64>,
    /// The cost model's time for each variant, and the variants in that order.
    pub estimates: Vec<f64>,
    pub by_estimate: Vec<usize>,
    /// By variant and grid.
    trials: BTreeMap<(usize, u32), Trial>,
    /// Those that could not run at this size, and why.
    pub refusals: BTreeMap<(usize, u32), String>,
    /// Those that met in the latest final.
    pub finalists: Vec<Entrant>,
    pub winner: Option<Entrant>,
    pub point: Option<Point>,
}

pub fn with_blocks(choices: &Settings, blocks: u32) -> Settings {
    choices.clone().into_iter().chain([("blocks".into(), blocks.to_string())]).collect()
}

impl Size {
    pub fn new(space: &dyn Space, scalars: &Scalars, earlier: &[Point]) -> Result<Self, TuneError> {
        let (signature, variants) = (space.signature(), space.variants());
        let words = signature.words(scalars)?;
        let bytes = DispatchKey::of(signature).bytes(signature, &words)?;
        let estimates: Vec<f64> =
            (0..variants.len()).map(|variant| space.estimate(variant, &words)).collect();
        let mut by_estimate: Vec<usize> = (0..variants.len()).collect();
        by_estimate.sort_by(|&a, &b| estimates[a].total_cmp(&estimates[b]));
        let point = earlier.iter().find(|point| point.bytes == bytes);
        let winner = point.and_then(|point| {
            let blocks = point.choices.get("blocks")?.parse().ok()?;
            Some(Entrant {
                variant: variants
                    .iter()
                    .position(|choices| with_blocks(choices, blocks) == point.choices)?,
                blocks,
            })
        });
        let point = winner.and(point).cloned();
        Ok(Self {
            bytes,
            words,
            estimates,
            by_estimate,
            trials: BTreeMap::new(),
            refusals: BTreeMap::new(),
            finalists: vec![],
            winner,
            point,
        })
    }

    pub fn has_tried(&self, variant: usize, grid: u32) -> bool {
        self.trials.contains_key(&(variant, grid)) || self.refusals.contains_key(&(variant, grid))
    }

    pub fn note(&mut self, variant: usize, grid: u32, limit: u32, microseconds: f64) {
        self.trials.insert((variant, grid), Trial { limit, microseconds, expanded: false });
    }

    pub fn refuse(&mut self, variant: usize, grid: u32, reason: String) {
        self.refusals.insert((variant, grid), reason);
    }

    pub fn forget(&mut self, variant: usize) {
        self.trials.retain(|&(own, _), _| own != variant);
        if self.winner.take_if(|winner| winner.variant == variant).is_some() {
            self.point = None;
        }
    }

    /// Each trial's entrant, grid and time, fastest first.
    pub fn ranking(&self) -> Vec<(Entrant, u32, f64)> {
        let row = |(&(variant, grid), trial): (&(usize, u32), &Trial)| {
            (Entrant { variant, blocks: trial.limit }, grid, trial.microseconds)
        };
        let mut ranking: Vec<_> = self.trials.iter().map(row).collect();
        ranking.sort_by(|a, b| a.2.total_cmp(&b.2));
        ranking
    }

    pub fn best(&self) -> Option<f64> {
        self.trials.values().map(|trial| trial.microseconds).reduce(f64::min)
    }

    pub fn leaders(&self, count: usize) -> impl Iterator<Item = Entrant> + use<> {
        self.ranking().into_iter().take(count).map(|(entrant, ..)| entrant)
    }

    /// The variant, grid and limit of the fastest trial from which no steps have been taken, among
    /// the first `count` that are within `margin` times the best.
    pub fn next_to_expand(&self, count: usize, margin: f64) -> Option<(usize, u32, u32)> {
        let bound = self.best()? * margin;
        let mut near = self.ranking().into_iter().take(count).filter(|&(.., time)| time <= bound);
        near.find(|(entrant, grid, _)| !self.trials[&(entrant.variant, *grid)].expanded)
            .map(|(entrant, grid, _)| (entrant.variant, grid, entrant.blocks))
    }

    pub fn mark_expanded(&mut self, (variant, grid, _): (usize, u32, u32), expanded: bool) {
        self.trials.entry((variant, grid)).and_modify(|trial| trial.expanded = expanded);
    }

    /// Of each family, the variant with the best estimate; the best family first.
    pub fn family_favourites(&self, variants: &[Settings]) -> Vec<usize> {
        let mut seen = std::collections::BTreeSet::new();
        self.by_estimate
            .iter()
            .copied()
            .filter(|&variant| seen.insert(family(&variants[variant])))
            .collect()
    }

    /// Each family's best brief time.
    pub fn families(&self, variants: &[Settings]) -> BTreeMap<String, f64> {
        self.ranking()
            .into_iter()
            .rev()
            .map(|(entrant, _, time)| (family(&variants[entrant.variant]), time))
            .collect()
    }
}
