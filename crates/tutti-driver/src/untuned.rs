//! The choices for each call where nothing has been measured.

use std::collections::{BTreeMap, BTreeSet};

use rayon::prelude::*;
use tutti_bundle::Settings;
use tutti_ir::{Backend, Config};
use tutti_plan::chart::Chart;
use tutti_plan::{Cost, Link, LinkKind, Model, ScratchLimit, choose, enough_blocks};

use crate::costs::{costs, model};
use crate::error::Error;
use crate::generator::Generator;
use crate::instance::{Configured, Instance};

/// The values of the kernel, times the candidates, that may be modelled. Beyond that only a sample is.
const MOST_WORK: usize = 400_000;

/// LLVM's AMD back end takes seconds over a longer thread, and mostly spills it.
const MOST_AMD_INSTRUCTIONS: f64 = 1500.0;

/// Eighths of the threads and of the tile, in the order in which they are tried. Half the threads
/// can each have twice the registers.
const SCALES: [(u32, u32); 6] = [(8, 8), (8, 4), (16, 8), (8, 2), (32, 8), (4, 8)];

/// A tunable keeps its first value unless the source vouches for the others, since only a search can see whether those give the same results.
pub fn chart(
    instance: &Instance,
    generator: &Generator,
    link: Option<Link>,
) -> Result<Chart<Settings>, Error> {
    let usual = instance.configure(&Settings::new())?;
    if !instance.target.modelled {
        return Ok(Chart::by_size(vec![(0, fitted(usual, generator)?)]));
    }
    let terms = (link, &instance.fixed, &instance.readings[0].tunables, &instance.signature);
    instance.cache.slot("plan", &terms).get_or(|| {
        // The variants for large calls share the scratch.
        let model =
            Model { scratch: ScratchLimit(ScratchLimit::DEFAULT.0 / 2), ..model(instance, link) };
        let (mut candidates, mut costs) = candidates(usual, &model)?;
        let choose = |costs: &[Cost]| match costs.len() {
            0 | 1 => Chart::by_size(vec![(0, 0)]),
            _ => choose(&model, &instance.signature, costs),
        };
        // Only lowering shows whether a team can hold the kernel's tiles.
        let mut chosen = choose(&costs);
        let is_refused = |own: &Configured| {
            own.config.team > usual.config.team && generator.prepare(*own).is_err()
        };
        if chosen
            .values()
            .collect::<BTreeSet<_>>()
            .into_iter()
            .filter_map(|&at| candidates.get(at))
            .any(is_refused)
        {
            (candidates, costs) = candidates
                .into_iter()
                .zip(costs)
                .filter(|(own, _)| own.config.team == usual.config.team)
                .unzip();
            chosen = choose(&costs);
        }
        let kept: BTreeSet<usize> = chosen.values().copied().collect();
        let fit = |index: usize| {
            let mut own = *candidates.get(index).unwrap_or(&usual);
            // Over the host link, more blocks cost a few percent at worst.
            let can_crowd = link.is_some_and(|own| own.kind != LinkKind::Host)
                && instance.communicates()
                && own.config.share().is_none();
            if let Some(cost) = costs.get(index).filter(|_| can_crowd) {
                own.config.blocks = enough_blocks(&model, &instance.signature, cost);
            }
            Ok((index, fitted(own, generator)?))
        };
        let choices: BTreeMap<usize, Settings> =
            kept.into_par_iter().map(fit).collect::<Result<_, Error>>()?;
        Ok(chosen.map(|index| choices[index].clone()))
    })
}

/// What the model picks among, with the cost of each.
fn candidates<'a>(
    usual: Configured<'a>,
    model: &Model,
) -> Result<(Vec<Configured<'a>>, Vec<Cost>), Error> {
    let readings =
        usual.instance.readings.iter().enumerate().filter(|(_, own)| own.is_interchangeable);
    let mut all = readings
        .map(|(at, _)| usual.instance.distinct(at))
        .collect::<Result<Vec<_>, _>>()?
        .concat();
    // What leaves the cache first may be missed by the next kernel, which the model does not see.
    all.retain(|own| own.config.streaming == usual.config.streaming);
    let stride = (all.len() * usual.kernel().types.len()).div_ceil(MOST_WORK);
    if stride > 1 {
        // Modelling a long kernel takes longer than finding out whether it is beyond a limit.
        if usual.kernel().types.len() > MOST_WORK / 200 {
            usual.lower()?;
        }
        let sizes = |own: &Configured| (own.config.threads, own.config.tile_size, own.config.width);
        all.sort_by_key(|own| sizes(own) != sizes(&usual));
        let alike = all.iter().take_while(|own| sizes(own) == sizes(&usual)).count();
        // An odd stride does not fall in step with the choices that have two values.
        let others: Vec<_> = all.drain(alike..).step_by(stride | 1).collect();
        all.extend(others);
    }
    let costs = costs(&all);
    let mut modelled: Vec<_> =
        all.into_iter().zip(costs).filter_map(|(own, cost)| Some((own, cost?))).collect();
    let mut keep_within = |limit: f64, measure: &dyn Fn(&Cost) -> f64| {
        let least = modelled.iter().map(|own| measure(&own.1)).fold(f64::INFINITY, f64::min);
        modelled.retain(|own| measure(&own.1) <= limit.max(1.5 * least));
    };
    // What spills cost is the least certain part of the model, so only a search takes that risk.
    keep_within(0.0, &|cost| model.spilled(cost));
    if matches!(usual.instance.target.backend, Backend::Amdgpu { .. }) {
        keep_within(MOST_AMD_INSTRUCTIONS, &|cost| cost.profile.length());
    }
    Ok(modelled.into_iter().unzip())
}

/// The choices of `candidate`, or if those spill, the nearest number of threads and tile sizes that
/// spill least. Only AMD's code says whether it does.
fn fitted(candidate: Configured, generator: &Generator) -> Result<Settings, Error> {
    let with_tunables = |config: &Config| {
        config.choices().into_iter().chain(candidate.tunables()).collect::<Settings>()
    };
    let (instance, choices) = (candidate.instance, with_tunables(&candidate.config));
    if !matches!(instance.target.backend, Backend::Amdgpu { .. }) {
        return Ok(choices);
    }
    let config = instance.configure(&choices)?.config;
    let mut least = (u32::MAX, choices);
    let scale = |(threads, tile): (u32, u32)| Config {
        threads: config.threads * threads / 8,
        tile_size: config.tile_size * tile / 8,
        ..candidate.config
    };
    let mut tried = SCALES.map(scale).to_vec();
    // A product's factors are loaded an iteration ahead, and fill fewer registers at half the depth.
    if let Some(depth) = config.depth {
        tried.insert(1, Config { depth: Some(depth / 2), ..tried[0] });
    }
    for scaled in tried.iter().map(with_tunables) {
        // Sizes that cannot be had are passed over, and other faults show again in the end.
        let variant = instance
            .configure(&scaled)
            .and_then(|own| generator.variant(own, generator.prepare(own)?));
        match variant.ok().and_then(|variant| variant.resources) {
            Some(resources) if resources.private_bytes == 0 => return Ok(scaled),
            Some(resources) if resources.private_bytes < least.0 => {
                least = (resources.private_bytes, scaled)
            }
            _ => {}
        }
    }
    Ok(least.1)
}
