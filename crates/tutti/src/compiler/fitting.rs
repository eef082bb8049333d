//! Keeping untuned variants in registers, on targets whose code says whether it is.

use tutti_bundle::Settings;
use tutti_ir::{Backend, Config};

use super::Compiler;
use crate::Error;

/// Eighths of the threads and of the tile, in the order in which they are tried. Half the threads
/// can each have twice the registers.
const SCALES: [(u32, u32); 6] = [(8, 8), (16, 8), (8, 4), (4, 8), (8, 2), (32, 8)];

impl Compiler {
    /// `choices`, or if those spill, the nearest number of threads and size of tile that spill least.
    pub(crate) fn fitted(&self, choices: Settings) -> Result<Settings, Error> {
        if !matches!(self.target.backend, Backend::Amdgpu { .. }) {
            return Ok(choices);
        }
        let (_, Config { threads, tile_size: block, .. }) = self.resolve(&choices)?;
        let mut least = (u32::MAX, choices.clone());
        for (more_threads, more_block) in SCALES {
            let sizes =
                [("threads", threads * more_threads / 8), ("block", block * more_block / 8)];
            let mut scaled = choices.clone();
            scaled.extend(sizes.map(|(name, size)| (name.to_string(), size.to_string())));
            // Sizes that cannot be had are passed over, and other faults show again in the end.
            let variant = self.resolve(&scaled).and_then(|(reading, config)| {
                self.variant(reading, &config, self.lower_resolved(reading, &config)?)
            });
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
}
