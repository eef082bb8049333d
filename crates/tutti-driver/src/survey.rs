//! Checking a kernel across its tuning space, and not just the variants that a program needs.

use std::collections::BTreeSet;

use tutti_abi::Access;
use tutti_ir::{Config, EntityRef, TensorId};
use tutti_sim::check::{Coverage, Options};

use crate::checker::{Checker, check_turns};
use crate::error::Error;
use crate::instance::{Configured, Instance};

/// The elements and the width of the tiles that a survey tries. They are small so that a report's
/// shape is, and they share no boundary but a few. Single elements show what even a short range hides
/// within one tile, and are tried under one protocol.
const TILES: [(u32, u32); 3] = [(4, 2), (48, 6), (1, 1)];

/// What a survey went through.
pub struct Survey {
    pub variants: usize,
    pub coverage: Coverage,
    /// Each `In` and `Out` of one shape and width, and whether they may be the same memory.
    pub aliases: BTreeSet<(String, String, bool)>,
}

/// Checks every tunable, algorithm and protocol, each at several tile sizes.
pub fn survey(instance: &Instance, checker: &Checker, traced: bool) -> Result<Survey, Error> {
    let (subjects, coverage) = checker.check_all(&variants(instance)?, traced)?;
    let with = |access| {
        let tensors = instance.signature.tensors.iter().enumerate();
        tensors.filter(move |(_, tensor)| tensor.access == access)
    };
    let (allowed, mut aliases) = (instance.in_place(), BTreeSet::new());
    for ((input, a), (output, b)) in
        with(Access::In).flat_map(|input| with(Access::Out).map(move |output| (input, output)))
    {
        let may = allowed.contains(&(input, output));
        if may {
            let in_place = Some((TensorId::new(input), TensorId::new(output)));
            check_turns(&subjects, Options { traced, in_place, ..Options::default() })?;
        }
        if a.shape == b.shape && a.dtype.bytes() == b.dtype.bytes() {
            aliases.insert((a.name.clone(), b.name.clone(), may));
        }
    }
    Ok(Survey { variants: subjects.len(), coverage, aliases })
}

fn variants(instance: &Instance) -> Result<Vec<Configured<'_>>, Error> {
    let mut variants: Vec<Configured> = vec![];
    for (tile_size, width) in TILES {
        let sizes = [("block", tile_size), ("width", width)];
        let sizes = sizes.into_iter().map(|(name, size)| (name.to_string(), size.to_string()));
        let choices = sizes.chain(instance.fixed.clone()).collect();
        for (reading, own) in instance.readings.iter().enumerate() {
            let sized = Config::untuned(&own.kernel, instance.target, &choices)?;
            let usual = Config::untuned(&own.kernel, instance.target, &instance.fixed)?;
            let count = if tile_size == 1 { 1 } else { usize::MAX };
            for mut variant in instance.configurations(reading)?.take(count) {
                let Config { split, by_rank, algorithm, protocol, .. } = variant.config;
                // The checker cannot lengthen a split product's tiles, and a fixed axis would have too many small ones.
                let sized =
                    if split == Some(true) && usual.depth.is_some() { usual } else { sized };
                variant.config = Config { split, by_rank, algorithm, protocol, ..sized };
                if variants.iter().all(|known| known.code_key() != variant.code_key()) {
                    variants.push(variant);
                }
            }
        }
    }
    Ok(variants)
}
