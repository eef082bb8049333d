//! The configurations that are worth timing for a kernel.

use std::collections::HashSet;

use strum::VariantArray;
use tutti_abi::asynchronous::LINE_BYTES;
use tutti_abi::state::MAX_TEAM;

use super::traits::{Reduction, Traits};
use crate::{Algorithm, Choices, Config, ConfigError, Kernel, Protocol, Target};

/// Fewer loads in flight leave registers for more blocks.
const FEW_LOADS: u32 = 8;
/// The most vectors of a tile that are worth timing: more would not fit a block's registers.
const MAX_VECTORS: u32 = 2048;

/// For products: the threads, a tile's rows and columns, and its depth.
const PRODUCT_THREADS: std::ops::RangeInclusive<u32> = 64..=256;
const PRODUCT_TILES: [(u32, u32); 8] =
    [(16, 32), (16, 64), (32, 64), (64, 32), (64, 64), (64, 128), (128, 64), (128, 128)];
const PRODUCT_DEPTHS: [u32; 3] = [32, 64, 128];
/// For those that are staged: the threads, the rows and the columns, the lines of depth, and the stages. Tiles of
/// 128 threads with few stages leave room for two blocks. Few rows are bound by reading the other factor.
const STAGED_TILES: [[u32; 5]; 17] = [
    [256, 128, 256, 1, 4],
    [256, 256, 128, 1, 4],
    [256, 128, 128, 1, 6],
    [128, 128, 128, 1, 3],
    [256, 64, 128, 2, 4],
    [128, 64, 128, 1, 8],
    [128, 64, 128, 1, 4],
    [128, 64, 64, 1, 6],
    [128, 64, 64, 2, 6],
    [256, 32, 128, 2, 5],
    [128, 32, 64, 2, 4],
    [128, 32, 64, 2, 8],
    [256, 16, 128, 2, 5],
    [128, 16, 128, 1, 6],
    [128, 16, 64, 2, 5],
    [128, 16, 64, 4, 5],
    [128, 8, 64, 2, 6],
];
/// The most elements that a thread holds of a product whose depth is split.
const MOST_SPLIT: u32 = 32;
/// Blocks are set aside for the exchanges of tiles with at least so many elements, in these 32nds of the grid.
const LEAST_OVERLAPPED: u32 = 128 * 128;
const SIDE_BLOCKS: [u8; 5] = [0, 1, 2, 3, 4];

/// A configuration under each worthwhile value of one choice.
type Variation = fn(&Space, Config) -> Vec<Config>;

const VARIATIONS: [Variation; 11] = [
    Space::side_blocks,
    |space, config| {
        [space.pdl && config.share().is_none(), false].map(|pdl| Config { pdl, ..config }).into()
    },
    Space::splits,
    Space::widths,
    Space::algorithms,
    Space::protocols,
    Space::batches,
    Space::longer_tiles,
    Space::rank_rows,
    Space::cache_policies,
    Space::leanness,
];

impl Config {
    /// The configurations that compile to different code, with the untuned one first. Each has
    /// the default `blocks`, which a launch can change freely.
    pub fn space(
        kernel: &Kernel,
        target: &Target,
        fixed: &Choices,
    ) -> Result<Vec<Self>, ConfigError> {
        let untuned = Self::untuned(kernel, target, fixed)?;
        let space = Space {
            traits: Traits::of(kernel),
            thread_choices: target.thread_choices,
            pdl: target.pdl,
        };
        let all = VARIATIONS.iter().fold(space.sizes(untuned), |all, vary| {
            let (varied, mut seen) =
                (all.into_iter().flat_map(|config| vary(&space, config)), HashSet::new());
            varied.filter(|&config| seen.insert(config)).collect()
        });
        let (mut distinct, mut seen) = (vec![untuned], HashSet::from([untuned]));
        for mut config in all {
            config.apply(fixed, target)?;
            let config = config.with_fixed_sums(&space.traits, target)?;
            // A team has no barrier.
            let can_be = config.team <= Some(1) || config.protocol != Some(Protocol::Staged);
            if can_be && seen.insert(config) {
                distinct.push(config);
            }
        }
        Ok(distinct)
    }
}

struct Space {
    traits: Traits,
    thread_choices: &'static [u32],
    pdl: bool,
}

fn and_if(config: Config, matters: bool, other: Config) -> Vec<Config> {
    [config].into_iter().chain(matters.then_some(other)).collect()
}

impl Space {
    /// The vectors of a tile that each thread holds.
    fn held(&self, config: Config) -> u64 {
        u64::from(config.tile_size / self.traits.vector)
            .max(self.traits.fixed_vectors)
            .div_ceil(config.tile_threads().into())
    }

    /// What is left with the sender needs no registers, and has a fence to spread over a long tile.
    fn is_long_and_staged(&self, config: Config) -> bool {
        let long = self.held(config) >= 4 || config.tile_size >= MAX_VECTORS * self.traits.vector;
        long && config.protocol == Some(Protocol::Staged)
    }

    /// Few rows take a deep tile, since their product is bound by reading the other factor.
    fn product_sizes(&self, untuned: Config) -> Vec<Config> {
        let mut all = vec![];
        for &threads in
            self.thread_choices.iter().filter(|threads| PRODUCT_THREADS.contains(threads))
        {
            for (rows, columns) in PRODUCT_TILES {
                let (tile_size, width) = (rows * columns, untuned.width.and(Some(columns)));
                let is_shared_well = |depth: &u32| {
                    (4..=128).contains(&(tile_size / threads))
                        && (16..=80).contains(&((rows + columns) * depth / threads))
                };
                let depths = PRODUCT_DEPTHS.into_iter().filter(is_shared_well);
                all.extend(depths.map(|depth| Config {
                    threads,
                    tile_size,
                    width,
                    depth: untuned.depth.and(Some(depth)),
                    ..untuned
                }));
            }
        }
        all
    }

    /// Merging the parts of a large product would take more registers than there are.
    fn splits(&self, config: Config) -> Vec<Config> {
        let may = !self.traits.multiplies || config.tile_size <= MOST_SPLIT * config.threads;
        [may, false].map(|split| Config { split: config.split.and(Some(split)), ..config }).into()
    }

    fn side_blocks(&self, config: Config) -> Vec<Config> {
        let shares = SIDE_BLOCKS
            .into_iter()
            .filter(|&share| share == 0 || config.tile_size >= LEAST_OVERLAPPED);
        shares
            .map(|share| Config { side_blocks: config.side_blocks.and(Some(share)), ..config })
            .collect()
    }

    fn sizes(&self, untuned: Config) -> Vec<Config> {
        if untuned.stages > Some(0) {
            let staged = |[threads, rows, columns, lines, stages]: [u32; 5]| Config {
                threads,
                tile_size: rows * columns,
                width: untuned.width.and(Some(columns)),
                depth: untuned.depth.and(Some(lines * LINE_BYTES / self.traits.factor_bytes)),
                stages: Some(stages),
                ..untuned
            };
            return STAGED_TILES.map(staged).into();
        }
        if self.traits.multiplies {
            return self.product_sizes(untuned);
        }
        let mut all = vec![];
        for &threads in self.thread_choices {
            // Where the source fixes a tile's size, few threads would each hold too much of it.
            if self.traits.fixed_vectors <= u64::from(8 * threads) || threads == untuned.threads {
                // What is exchanged comes back from every peer, so it takes more registers.
                let most = if self.traits.exchanges_bulk { MAX_VECTORS } else { 2 * MAX_VECTORS };
                let each = if self.traits.reduction.is_some() && !self.traits.exchanges_bulk {
                    0..4
                } else {
                    0..3
                };
                let vectors =
                    each.map(|doublings| threads << doublings).filter(|&vectors| vectors <= most);
                all.extend(vectors.map(|vectors| Config {
                    tile_size: vectors * self.traits.vector,
                    threads,
                    ..untuned
                }));
            }
        }
        // A team has one row, and one vector of it for each thread.
        let vectors = self.traits.fixed_vectors.next_power_of_two();
        for team in (1..=MAX_TEAM.ilog2())
            .map(|doublings| 1 << doublings)
            .filter(|_| untuned.team.is_some())
        {
            let threads = self
                .thread_choices
                .iter()
                .copied()
                .find(|&threads| u64::from(threads * team) == vectors);
            all.extend(threads.map(|threads| Config {
                tile_size: threads * team * self.traits.vector,
                threads,
                team: Some(team),
                ..untuned
            }));
        }
        all
    }

    fn widths(&self, config: Config) -> Vec<Config> {
        if self.traits.multiplies {
            return vec![config];
        }
        let widths = [8, 16, 32, config.threads].map(|lanes| lanes * self.traits.vector);
        let with = |width| Config { width: config.width.and(Some(width)), ..config };
        widths.into_iter().chain([config.tile_size]).map(with).collect()
    }

    fn algorithms(&self, config: Config) -> Vec<Config> {
        let with =
            |&algorithm| Config { algorithm: config.algorithm.and(Some(algorithm)), ..config };
        // Of a few numbers for each row, two shots only take longer.
        let is_few = !self.traits.exchanges_bulk && self.traits.reduction == Some(Reduction::Inner);
        let count = if is_few { 1 } else { Algorithm::VARIANTS.len() };
        Algorithm::VARIANTS.iter().take(count).map(with).collect()
    }

    fn protocols(&self, config: Config) -> Vec<Config> {
        let with = |&protocol| Config { protocol: Some(protocol), ..config };
        self.traits.protocols.iter().map(with).chain([config]).collect()
    }

    fn batches(&self, config: Config) -> Vec<Config> {
        let streams = self.traits.streams;
        let matters = !self.traits.multiplies
            && streams > 1
            && self.held(config) * streams > FEW_LOADS.into();
        and_if(config, matters, Config { loads: FEW_LOADS, ..config })
    }

    fn longer_tiles(&self, config: Config) -> Vec<Config> {
        let in_memory = config.reduces_in_memory() && config.threads >= self.thread_choices[0] / 2;
        and_if(
            config,
            in_memory && !self.traits.multiplies && self.is_long_and_staged(config),
            Config { tile_size: 2 * config.tile_size, ..config },
        )
    }

    fn rank_rows(&self, config: Config) -> Vec<Config> {
        let matters =
            config.by_rank.is_some() && self.held(config) * self.traits.streams >= FEW_LOADS.into();
        and_if(config, matters, Config { by_rank: Some(true), ..config })
    }

    /// Barriers and the loads of a long row are hidden by other blocks, and polls are not. A product must not spill.
    fn leanness(&self, config: Config) -> Vec<Config> {
        let with = |lean| Config { lean: config.lean.and(Some(lean)), ..config };
        if self.traits.multiplies {
            return vec![config];
        }
        let is_staged = config.protocol == Some(Protocol::Staged);
        and_if(with(is_staged), self.traits.splits && self.held(config) >= 4, with(true))
    }

    fn cache_policies(&self, config: Config) -> Vec<Config> {
        let matters = self.is_long_and_staged(config) && !config.pdl && self.traits.exchanges_bulk;
        and_if(config, matters, Config { streaming: Some(true), ..config })
    }
}
