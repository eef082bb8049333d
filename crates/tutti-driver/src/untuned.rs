//! The choices for each message size where nothing has been measured.

use rayon::prelude::*;
use tutti_bundle::{Settings, Topology};
use tutti_ir::{Backend, Config, Shapes};
use tutti_plan::choose_by_size;

use crate::error::Error;
use crate::generator::Generator;
use crate::instance::{Configured, Instance};

/// Modelling a kernel of more values takes longer than finding out whether it is beyond a limit.
const LONG_KERNEL: usize = 2000;

/// Eighths of the threads and of the tile, in the order in which they are tried. Half the threads
/// can each have twice the registers.
const SCALES: [(u32, u32); 6] = [(8, 8), (16, 8), (8, 4), (4, 8), (8, 2), (32, 8)];

/// The choices from each message size up.
pub type Ranges = Vec<(u64, Settings)>;

pub fn ranges(
    instance: &Instance,
    generator: &Generator,
    topology: Topology,
) -> Result<Ranges, Error> {
    let (candidates, mut chosen) = (candidates(instance)?, vec![(0, 0)]);
    if candidates.len() > 1 {
        if candidates[0].kernel().types.len() > LONG_KERNEL {
            candidates[0].lower()?;
        }
        let costs: Vec<_> = candidates.par_iter().map(|candidate| candidate.cost()).collect();
        chosen = choose_by_size(&instance.model(topology), &instance.signature, &costs);
    }
    let fit = |(from, index): (u64, usize)| Ok((from, fitted(candidates[index], generator)?));
    chosen.into_par_iter().map(fit).collect()
}

/// What the model picks among: the static default under each algorithm and protocol, with and
/// without PDL, and for tiles of one axis with fewer threads or two vectors for each. More would not
/// fit every kernel's registers, unless the tile is reduced in memory.
fn candidates(instance: &Instance) -> Result<Vec<Configured<'_>>, Error> {
    let mut space: Vec<_> = instance.configurations(0)?.collect();
    let (kernel, usual) = (space[0].kernel(), space[0].config);
    if !instance.target.modelled || usual.protocol.is_none() {
        return Ok(vec![space[0]]);
    }
    let shapes = Shapes::of(kernel);
    let flat = kernel.values().all(|value| shapes.long_axes(kernel, value).count() <= 1);
    let vector = shapes.vector_width(kernel);
    space.retain_mut(|Configured { config, .. }| {
        config.lean = usual.lean;
        let Config { algorithm, protocol, pdl, threads, tile_size, .. } = *config;
        let vectors = tile_size.div_ceil(threads * vector);
        let most = if config.reduces_in_memory() && threads == usual.threads { 8 } else { 2 };
        let sized =
            flat && [usual.threads / 4, usual.threads].contains(&threads) && vectors <= most;
        let (threads, tile_size) =
            if sized { (threads, tile_size) } else { (usual.threads, usual.tile_size) };
        *config == Config { algorithm, protocol, pdl, threads, tile_size, ..usual }
    });
    Ok(space)
}

/// The choices of `candidate`, or if those spill, the nearest number of threads and tile size that
/// spill least. Only AMD's code says whether it does.
fn fitted(candidate: Configured, generator: &Generator) -> Result<Settings, Error> {
    let (instance, choices) = (candidate.instance, candidate.config.choices());
    if !matches!(instance.target.backend, Backend::Amdgpu { .. }) {
        return Ok(choices);
    }
    let config = instance.configure(&choices)?.config;
    let mut least = (u32::MAX, choices);
    for (threads, tile) in SCALES {
        let (threads, tile_size) = (config.threads * threads / 8, config.tile_size * tile / 8);
        let scaled = Config { threads, tile_size, ..candidate.config }.choices();
        // Sizes that cannot be had are passed over, and other faults show again in the end.
        let variant =
            instance.configure(&scaled).and_then(|own| generator.variant(own, own.lower()?));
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
