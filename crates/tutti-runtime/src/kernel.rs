//! A program loaded on a group, and the choice of a variant and a grid for each call.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use tutti_bundle::{Plan, Program, Settings, Step};
use tutti_plan::{DispatchKey, GridLimit, most_tiles, planned_blocks};

use crate::Error;
use crate::device::Resource;
use crate::scratch::Scratch;

/// Clones share the code and the scratch.
#[derive(Clone)]
pub struct Kernel {
    pub(crate) loaded: Arc<Loaded>,
    pub(crate) plan: Plan,
    pub(crate) allows_overlap: bool,
    pub(crate) scratch: Arc<Mutex<Scratch>>,
}

pub(crate) struct Loaded {
    pub group: u64,
    pub tag: u64,
    pub program: Program,
    pub key: DispatchKey,
    /// The variants that the plan uses, by their number.
    pub variants: BTreeMap<usize, Functions>,
}

pub(crate) struct Functions {
    /// For each of this process's ranks.
    pub functions: Vec<Arc<Resource>>,
    pub limit: GridLimit,
}

/// How a call is launched.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Dispatch {
    /// The number of the variant in the program.
    pub variant: usize,
    pub blocks: u32,
    /// The variant's tuning choices, with `blocks` as it is launched.
    pub choices: Settings,
}

impl Kernel {
    pub fn program(&self) -> &Program {
        &self.loaded.program
    }

    /// The same kernel, whose calls are not refused for tensors that overlap.
    ///
    /// # Safety
    /// No call's overlap makes one thread write what another touches.
    pub unsafe fn allowing_overlap(self) -> Self {
        Self { allows_overlap: true, ..self }
    }

    /// The same code with scratch of its own, and with `blocks` as the most that any call launches.
    pub fn with_blocks(&self, blocks: u32) -> Kernel {
        let mut kernel = Kernel { scratch: Arc::default(), ..self.clone() };
        kernel
            .plan
            .steps
            .iter_mut()
            .for_each(|step| step.blocks = blocks.clamp(1, tutti_abi::state::MAX_BLOCKS));
        kernel
    }

    /// The most blocks that any call of variant `number` launches.
    pub(crate) fn most_blocks(&self, number: usize) -> u32 {
        self.loaded.variants[&number].limit.largest_grid(planned_blocks(&self.plan, number))
    }

    /// The variant and the blocks for these scalars. They depend only on those that ranks agree on.
    pub(crate) fn select(&self, scalars: &[u64]) -> Result<(usize, u32), Error> {
        let Program { signature, variants, .. } = self.program();
        let step = self.loaded.key.select(&self.plan, signature, scalars)?;
        let Step { variant, blocks, .. } = step.expect("a valid plan starts at zero");
        let tiles = most_tiles(variants[variant].tiles.as_deref(), signature, scalars);
        Ok((variant, self.loaded.variants[&variant].limit.grid(blocks, tiles)))
    }

    /// The launch for these scalars.
    pub fn dispatch(&self, scalars: &[u64]) -> Result<Dispatch, Error> {
        let (variant, blocks) = self.select(scalars)?;
        let mut choices = self.program().variants[variant].choices.clone();
        choices.insert("blocks".into(), blocks.to_string());
        Ok(Dispatch { variant, blocks, choices })
    }
}
