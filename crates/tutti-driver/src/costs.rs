//! An instance's variants, as the cost model sees them.

use std::collections::HashMap;
use std::sync::Arc;

use rayon::prelude::*;
use tutti_ir::Config;
use tutti_plan::{Cost, Fit, Link, LinkKind, Model, ScratchLimit, Timed};
use tutti_runtime::Options;

use crate::instance::{Configured, Instance};

/// The target's usual GPUs with this `link` between them, in a group with the default options. Separate GPUs usually have a process each.
pub fn model(instance: &Instance, link: Option<Link>) -> Model {
    Model {
        fit: Fit::HOPPER,
        hardware: instance.target.hardware,
        warp: instance.target.warp,
        block_registers: instance.target.block_registers,
        link,
        world: instance.identity.world,
        side_by_side: if link.is_some_and(|own| own.kind != LinkKind::Host) {
            Options::for_processes().side_by_side
        } else {
            1
        },
        scratch: ScratchLimit::DEFAULT,
    }
}

/// That of each of `variants`, unless its tiles are beyond a limit.
pub fn costs(variants: &[Configured]) -> Vec<Option<Cost>> {
    // The other choices do not show in a profile.
    let key = |own: &Configured| {
        let Config {
            tile_size,
            width,
            depth,
            stages,
            side_blocks,
            threads,
            team,
            by_rank,
            algorithm,
            protocol,
            multicast,
            ..
        } = own.config;
        (
            own.reading,
            tile_size,
            width,
            depth,
            stages,
            side_blocks,
            threads,
            team,
            by_rank,
            algorithm,
            protocol,
            multicast,
        )
    };
    let distinct: HashMap<_, &Configured> = variants.iter().map(|own| (key(own), own)).collect();
    let profile = |(key, own): (_, &Configured)| {
        let counted = tutti_lower::profile(own.kernel(), &own.config, own.instance.target);
        (
            key,
            counted.ok().map(|own| {
                (Arc::new(own.profile), own.live_words, own.thread_registers, own.pipeline)
            }),
        )
    };
    let profiles: HashMap<_, _> = distinct.into_par_iter().map(profile).collect();
    // Of the other choices, only `split` can make blocks wait.
    let waiting = |own: &Configured| (key(own), own.config.split);
    let distinct: HashMap<_, &Configured> =
        variants.iter().map(|own| (waiting(own), own)).collect();
    let wait_free: HashMap<_, _> =
        distinct.into_par_iter().map(|(key, own)| (key, own.is_wait_free())).collect();
    let cost = |own: &Configured| {
        let ((profile, live_words, thread_registers, pipeline), target) =
            (profiles[&key(own)].clone()?, own.instance.target);
        let Config { threads, blocks, loads, pdl, lean, streaming, split, .. } = own.config;
        let [lean, streaming, split] = [lean, streaming, split].map(|choice| choice == Some(true));
        Some(Cost {
            profile,
            live_words,
            threads,
            team: own.config.team.unwrap_or(1),
            thread_registers,
            residents: pipeline.map(|own| own.residents(target, threads)),
            batch_words: tutti_lower::batch_words(target, threads, loads),
            poll_words: tutti_lower::poll_words(target, threads, loads),
            blocks,
            pdl,
            lean,
            streaming,
            split,
            is_wait_free: wait_free[&waiting(own)],
        })
    };
    variants.iter().map(cost).collect()
}

/// A call of `variant` with these launch `words`, which took so long over `link`.
pub fn timed(variant: Configured, link: Link, words: Vec<u64>, microseconds: f64) -> Option<Timed> {
    let (model, signature) =
        (model(variant.instance, Some(link)), variant.instance.signature.clone());
    Some(Timed { model, cost: costs(&[variant]).pop()??, signature, words, microseconds })
}
