//! The tuner's choices: how a kernel runs, never what it computes.

mod space;
pub mod spelling;
mod traits;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;

use strum::VariantArray;
use tutti_abi::Share;
use tutti_abi::asynchronous::LINE_BYTES;
use tutti_abi::state::{MAX_BLOCKS, MAX_TEAM};

use self::traits::{Reduction, Traits};
use crate::staging::CONSUMERS;
use crate::{Algorithm, Backend, Kernel, MAX_LENGTH, Op, OpKind, Pattern, Protocol, Target};

/// Choices by name, as the command line and the stored formats hold them.
pub type Choices = BTreeMap<String, String>;

/// A choice that cannot matter to a kernel is `None`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Config {
    /// Elements in a tile.
    pub tile_size: u32,
    /// Of a tile with several tuned axes, the elements along the one in which memory is dense.
    pub width: Option<u32>,
    /// The elements of a tile along the axis that a product contracts.
    pub depth: Option<u32>,
    /// The most stages of a product's pipeline. With none, factors go through registers.
    pub stages: Option<u32>,
    /// The 32nds of the grid that run the exchange before or after a product, while the other blocks multiply.
    pub side_blocks: Option<u8>,
    /// Threads in a block, without those that feed a pipeline.
    pub threads: u32,
    /// The blocks that hold one tile together, as if they were one. `blocks` counts such teams.
    pub team: Option<u32>,
    /// The most blocks in a grid. A launch takes fewer if it has fewer tiles, or if no more fit.
    pub blocks: u32,
    /// The most 16-byte loads that a thread keeps in flight, if its registers have room.
    pub loads: u32,
    /// Whether to use programmatic dependent launch, so that a launch may start before the previous one ends.
    pub pdl: bool,
    /// Whether the assembler may spill a little, so that more blocks are resident.
    pub lean: Option<bool>,
    /// Whether tiles of tensors are the first to leave the cache, so that messages stay there.
    pub streaming: Option<bool>,
    /// Whether blocks that have no tile help with the others' accumulating loops.
    pub split: Option<bool>,
    /// Whether a tile that is scattered or gathered is moved one rank's row at a time.
    pub by_rank: Option<bool>,
    /// Whether the choices that decide the order of a float sum stay as they usually are.
    pub batch_invariant: bool,
    /// Whether what goes to all ranks goes through the switch, as one store.
    pub multicast: bool,
    pub algorithm: Option<Algorithm>,
    pub protocol: Option<Protocol>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("`{name}` cannot be {value}: it takes {expected}")]
pub struct ConfigError {
    pub name: String,
    pub value: String,
    pub expected: String,
}

const MAX_LOADS: u32 = 32;
const USUAL_DEPTH: u32 = 32;
const USUAL_STAGES: u32 = 4;
const MAX_STAGES: u32 = 16;
/// The elements of a product that a thread holds untuned.
const USUAL_PRODUCTS: u32 = 32;

impl Config {
    /// As they are stored; see [`spelling`]. No tunable may have one of these names, so those that came
    /// after the first release have a hyphen.
    pub const NAMES: &[&str] = &[
        "algorithm",
        "batch-invariant",
        "block",
        "blocks",
        "by-rank",
        "lean",
        "loads",
        "overlap",
        "protocol",
        "side-blocks",
        "split",
        "streaming",
        "team-size",
        "threads",
        "tile-depth",
        "tile-stages",
        Self::MULTICAST,
        "width",
    ];
    pub const MULTICAST: &str = "use-multicast";

    /// The untuned configuration, with `fixed` in place of the defaults that it names.
    pub fn untuned(kernel: &Kernel, target: &Target, fixed: &Choices) -> Result<Self, ConfigError> {
        let traits = Traits::of(kernel);
        Self::with_defaults(&traits, target, fixed)?.with_fixed_sums(&traits, target)
    }

    /// Under `batch_invariant`, puts back whatever a result's bits could depend on.
    fn with_fixed_sums(self, traits: &Traits, target: &Target) -> Result<Self, ConfigError> {
        if !self.batch_invariant {
            return Ok(self);
        }
        let Self { tile_size, width, depth, stages, side_blocks, threads, team, by_rank, .. } =
            Self::with_defaults(traits, target, &Choices::new())?;
        let mut whole = Self { depth, split: self.split.and(Some(false)), ..self };
        // Staged products have instructions of their own.
        if stages.is_some() && !(self.stages > Some(0) && CONSUMERS.contains(&self.threads)) {
            (whole.stages, whole.threads) = (stages, threads);
        }
        Ok(if traits.sums_by_tiles {
            Self { tile_size, width, side_blocks, threads, team, by_rank, ..whole }
        } else {
            whole
        })
    }

    fn with_defaults(
        traits: &Traits,
        target: &Target,
        fixed: &Choices,
    ) -> Result<Self, ConfigError> {
        let usual = target.thread_choices[0];
        // Reductions get much work for each thread, and inner ones few warps to combine.
        let (threads, vectors) = match traits.reduction {
            _ if traits.exchanges_bulk => (usual, 1),
            Some(Reduction::Inner) => ((usual / 2).max(target.warp), 4),
            Some(Reduction::Outer) => (usual, 4),
            None => (usual, 1),
        };
        let needed = traits
            .fixed_vectors
            .div_ceil(if traits.exchanges_bulk { 2 } else { 4 })
            .next_power_of_two();
        let (exchanges, is_staged) =
            (!traits.protocols.is_empty(), traits.loads_factors && target.feed.is_some());
        let threads = if is_staged {
            CONSUMERS[0]
        } else if traits.multiplies {
            usual
        } else {
            threads.max(needed.min(u64::from(target.max_threads) / 2) as u32)
        };
        let mut config = Self {
            tile_size: 1,
            width: traits.has_width.then_some(1),
            depth: traits.has_depth.then_some(if is_staged {
                LINE_BYTES / traits.factor_bytes
            } else {
                USUAL_DEPTH
            }),
            stages: is_staged.then_some(USUAL_STAGES),
            side_blocks: (exchanges && traits.multiplies).then_some(0),
            threads,
            team: traits.has_long_rows.then_some(1),
            blocks: target.default_blocks,
            loads: MAX_LOADS,
            pdl: target.pdl && !is_staged,
            split: traits.splits.then_some(true),
            by_rank: traits.moves_rank_axis.then_some(false),
            lean: ((exchanges || traits.multiplies)
                && matches!(target.backend, Backend::Nvptx { .. }))
            .then_some(false),
            streaming: exchanges.then_some(false),
            batch_invariant: false,
            multicast: false,
            algorithm: traits.all_reduces.then_some(Algorithm::OneShot),
            protocol: traits.protocols.first().copied(),
        };
        config.apply(fixed, target)?;
        if !fixed.contains_key("block") {
            config.tile_size = config.threads
                * if traits.multiplies { USUAL_PRODUCTS } else { vectors * traits.vector };
        }
        if !fixed.contains_key("width") {
            // Otherwise a warp spans the width, and each thread keeps its own columns.
            let lanes = if traits.reduction == Some(Reduction::Inner) {
                config.threads
            } else {
                target.warp
            };
            let square = config.tile_size.isqrt().next_power_of_two();
            config.width = config
                .width
                .map(|_| if traits.multiplies { square } else { lanes * traits.vector });
        }
        Ok(config)
    }

    /// The threads that share out one tile.
    pub fn tile_threads(&self) -> u32 {
        self.threads * self.team.unwrap_or(1)
    }

    /// The blocks that run a product's exchange, if some are set aside for it.
    pub fn share(&self) -> Option<Share> {
        self.side_blocks.filter(|&share| share > 0).map(Share)
    }

    /// Whether an all-reduce is reduced from slot to slot, and so holds no tile meanwhile.
    pub fn reduces_in_memory(&self) -> bool {
        (self.algorithm, self.protocol) == (Some(Algorithm::TwoShot), Some(Protocol::Staged))
    }

    /// The same with multicast, if that can be had and changes the code.
    pub fn with_multicast(self, kernel: &Kernel, target: &Target) -> Option<Self> {
        let gains = |op: &Op| match op.kind {
            OpKind::Collective(pattern, _) if self.protocol == Some(Protocol::Staged) => {
                pattern == Pattern::AllReduce && self.reduces_in_memory()
            }
            OpKind::Collective(pattern, _) => !pattern.scatters() && op.routing().is_none(),
            _ => false,
        };
        (target.multicast && kernel.world > 1 && kernel.body.walk().any(gains))
            .then_some(Self { multicast: true, ..self })
    }

    pub fn choices(&self) -> Choices {
        fn text(choice: Option<impl Display>) -> Option<String> {
            choice.map(|choice| choice.to_string())
        }
        let Self {
            tile_size,
            width,
            depth,
            stages,
            side_blocks,
            threads,
            team,
            blocks,
            loads,
            pdl,
            lean,
            streaming,
            split,
            by_rank,
            batch_invariant,
            multicast,
            algorithm,
            protocol,
        } = *self;
        let values = [
            text(algorithm),
            text(batch_invariant.then_some(true)),
            text(Some(tile_size)),
            text(Some(blocks)),
            text(by_rank),
            text(lean),
            text(Some(loads)),
            text(Some(pdl)),
            text(protocol.map(spelling::stored_protocol)),
            text(side_blocks),
            text(split),
            text(streaming),
            text(team),
            text(Some(threads)),
            text(depth),
            text(stages),
            text(multicast.then_some(true)),
            text(width),
        ];
        Self::NAMES
            .iter()
            .zip(values)
            .filter_map(|(name, value)| Some((name.to_string(), value?)))
            .collect()
    }

    fn apply(&mut self, choices: &Choices, target: &Target) -> Result<(), ConfigError> {
        for (name, value) in choices {
            let refuse = |expected: String| ConfigError {
                name: name.clone(),
                value: value.clone(),
                expected,
            };
            let number = |least: u32, most: u32| {
                value.parse().ok().filter(|number| (least..=most).contains(number))
            };
            let count =
                |most| number(1, most).ok_or_else(|| refuse(format!("a number from 1 to {most}")));
            let flag = || match value.as_str() {
                "true" | "True" | "1" => Ok(true),
                "false" | "False" | "0" => Ok(false),
                _ => Err(refuse("true or false".into())),
            };
            match name.as_str() {
                "block" => self.tile_size = count(MAX_LENGTH)?,
                "width" => self.width = self.width.and(Some(count(MAX_LENGTH)?)),
                "tile-depth" => self.depth = self.depth.and(Some(count(MAX_LENGTH)?)),
                "tile-stages" => {
                    let stages = number(0, MAX_STAGES).filter(|&stages| stages != 1);
                    self.stages = self.stages.and(Some(stages.ok_or_else(|| {
                        refuse(format!("0, or a number from 2 to {MAX_STAGES}"))
                    })?));
                }
                "side-blocks" => {
                    let share = number(0, Share::MOST.into())
                        .ok_or_else(|| refuse(format!("a number from 0 to {}", Share::MOST)))?;
                    self.side_blocks = self.side_blocks.and(Some(share as u8));
                }
                "blocks" => self.blocks = count(MAX_BLOCKS)?,
                "loads" => self.loads = count(MAX_LOADS)?,
                "threads" => {
                    let (least, most) = (target.warp, target.max_threads);
                    let threads = number(least, most).filter(|threads| threads.is_power_of_two());
                    self.threads = threads
                        .ok_or_else(|| refuse(format!("a power of two from {least} to {most}")))?;
                }
                "team-size" => {
                    let team = number(1, MAX_TEAM).filter(|team| team.is_power_of_two());
                    self.team = self.team.and(Some(
                        team.ok_or_else(|| refuse(format!("a power of two up to {MAX_TEAM}")))?,
                    ));
                }
                "batch-invariant" => self.batch_invariant = flag()?,
                Self::MULTICAST if flag()? && !target.multicast => {
                    return Err(refuse(format!("false, since {} has no multicast", target.name)));
                }
                Self::MULTICAST => self.multicast = flag()?,
                "overlap" => self.pdl = flag()? && target.pdl,
                "split" => self.split = self.split.and(Some(flag()?)),
                "by-rank" => self.by_rank = self.by_rank.and(Some(flag()?)),
                "lean" => self.lean = self.lean.and(Some(flag()?)),
                "streaming" => self.streaming = self.streaming.and(Some(flag()?)),
                "algorithm" => {
                    self.algorithm = self.algorithm.and(Some(one_of(value).map_err(refuse)?))
                }
                "protocol" => {
                    self.protocol = self.protocol.and(Some(one_of(value).map_err(refuse)?))
                }
                _ => {
                    return Err(refuse(format!(
                        "nothing; the tuning choices are {}",
                        Self::NAMES.join(", ")
                    )));
                }
            }
        }
        Ok(())
    }
}

/// The variant that `text` names, or else the list of them.
fn one_of<T: FromStr + VariantArray + Display>(text: &str) -> Result<T, String> {
    text.parse().map_err(|_| T::VARIANTS.iter().map(T::to_string).collect::<Vec<_>>().join(" or "))
}
