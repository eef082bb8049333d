//! Tile IR to the program that one thread runs, one pass a file. Nothing here knows a vendor's
//! instructions: passes ask the [`Target`] what it can do.

mod aliasing;
mod batching;
mod collectives;
mod converge;
mod copier;
mod edges;
mod editor;
mod emit;
mod fences;
mod layout;
mod peers;
mod preconditions;
mod profile;
mod protocols;
mod ranges;
mod schedule;
mod split;
mod unfence;

use tutti_abi::{ExchangeBuffers, Size};
use tutti_ir::{Config, Kernel, Target, Verified, VerifyError, thread};

pub use crate::aliasing::in_place_pairs;
use crate::layout::Layouts;
pub use crate::profile::Profile;

/// What the user, and not the tuner, decides about lowering.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Options {
    /// Keeps every fence that the target's memory model asks for.
    pub strict: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum LowerError {
    #[error("{0}")]
    Limit(String),
    #[error("the pass `{pass}` made {error}; this is a fault in Tutti")]
    Malformed { pass: &'static str, error: VerifyError },
}

pub struct Lowered {
    /// The sync IR.
    pub kernel: Verified,
    pub program: thread::Program,
    /// If there are any, they are the last of the kernel's tensors.
    pub mailboxes: Option<ExchangeBuffers>,
    /// For each parallel loop, the most tiles that it has on any rank. `None` if some loop has no
    /// such bound in the scalars that ranks agree on.
    pub tiles: Option<Vec<Size>>,
}

/// `kernel` with the tile sizes that `config` gives it, and nothing else changed.
pub fn schedule(kernel: &Verified, config: &Config) -> Result<Verified, LowerError> {
    pass("schedule", kernel.clone(), |kernel| schedule::run(kernel, config))
}

/// Sync IR with every fence that the memory models ask for, which is what the checker takes, and
/// its [tile bounds](Lowered::tiles).
pub fn synchronise(
    kernel: &Verified,
    config: &Config,
    target: &Target,
) -> Result<(Verified, Option<Vec<Size>>), LowerError> {
    let (kernel, _) = to_sync_ir(kernel, config, target)?;
    let tiles = ranges::tile_bounds(&kernel);
    Ok((kernel, tiles))
}

/// What the kernel moves and waits for under `config`, with no loop split.
pub fn profile(kernel: &Verified, config: &Config) -> Profile {
    let mut kernel = kernel.clone().into_inner();
    schedule::run(&mut kernel, config);
    collectives::run(&mut kernel, config);
    fences::run(&mut kernel);
    profile::run(&kernel)
}

fn to_sync_ir(
    kernel: &Verified,
    config: &Config,
    target: &Target,
) -> Result<(Verified, Layouts), LowerError> {
    let kernel = schedule(kernel, config)?;
    let in_place = in_place_pairs(&kernel);
    let kernel = pass("preconditions", kernel, preconditions::run)?;
    let kernel = pass("peers", kernel, peers::run)?;
    let kernel = pass("split", kernel, |kernel| split::run(kernel, config))?;
    let kernel = pass("collectives", kernel, |kernel| collectives::run(kernel, config))?;
    let kernel = pass("edges", kernel, edges::run)?;
    let kernel = pass("fences", kernel, fences::run)?;
    let layouts = Layouts::assign(&kernel, config.threads)?;
    let kernel = pass("batching", kernel, |kernel| {
        batching::run(kernel, &layouts, target.registers(config.threads), config.loads)
    })?;
    Ok((pass("converge", kernel, |kernel| converge::run(kernel, &layouts, in_place))?, layouts))
}

pub fn lower(
    kernel: &Verified,
    config: &Config,
    target: &'static Target,
    options: Options,
) -> Result<Lowered, LowerError> {
    let (mut kernel, layouts) = to_sync_ir(kernel, config, target)?;
    if target.unfenced_edges && !options.strict {
        kernel = pass("unfence", kernel, unfence::run)?;
    }
    let (program, mailboxes) = emit::run(&kernel, &layouts, config, target)?;
    Ok(Lowered { tiles: ranges::tile_bounds(&kernel), kernel, program, mailboxes })
}

fn pass(
    pass: &'static str,
    kernel: Verified,
    run: impl FnOnce(&mut Kernel),
) -> Result<Verified, LowerError> {
    let mut kernel = kernel.into_inner();
    run(&mut kernel);
    Verified::new(kernel).map_err(|error| LowerError::Malformed { pass, error })
}
