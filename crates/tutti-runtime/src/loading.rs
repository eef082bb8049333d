//! Loading a program on every rank, with grids that can all be resident and have exchange buffers.

use std::collections::BTreeMap;
use std::sync::Arc;

use tutti_abi::ExchangeBuffers;
use tutti_bundle::{Plan, Program, Variant, digest};
use tutti_plan::{
    Claim, DispatchKey, GridLimit, Occupancy, ScratchLimit, grids_may_differ, planned_blocks,
    planned_tiles,
};

use crate::device::{Parcel, Resource};
use crate::error::Error;
use crate::kernel::{Functions, Kernel, Loaded};
use crate::options::Options;
use crate::ranks::Ranks;

/// A program on its way to becoming a kernel.
pub struct Loader<'a> {
    ranks: &'a Ranks,
    options: &'a Options,
    program: &'a Program,
    plan: Plan,
    /// Those loaded so far, by their number.
    variants: BTreeMap<usize, Functions>,
}

impl<'a> Loader<'a> {
    /// A plan that needs `multicast` gives way to the next best where there is none.
    pub fn new(
        ranks: &'a Ranks,
        options: &'a Options,
        program: &'a Program,
        multicast: impl FnOnce() -> Result<(), Error>,
    ) -> Result<Self, Error> {
        let multicasts = |plan: &&Plan| {
            plan.steps
                .iter()
                .any(|step| program.variants.get(step.variant).is_some_and(Variant::multicasts))
        };
        let mut plan = program.plan(&ranks.platform);
        if plan.as_ref().is_some_and(multicasts) {
            match (multicast(), program.plans_for(&ranks.platform).find(|plan| !multicasts(plan))) {
                (Err(Error::Unavailable(_)), other @ Some(_)) => plan = other,
                (outcome, _) => outcome?,
            }
        }
        Ok(Self {
            ranks,
            options,
            program,
            plan: plan.cloned().unwrap_or_default(),
            variants: BTreeMap::new(),
        })
    }

    /// It asks for the `tag` of the kernel's launches only once nothing can fail.
    pub fn load(mut self, tag: impl FnOnce() -> u64) -> Result<Kernel, Error> {
        let own = self.ranks.devices[0].leave_capture().and_then(|_outside| self.load_variants());
        if self.ranks.is_joined() {
            self.load_jointly(own)?;
        } else {
            own?;
        }
        self.share_scratch()?;
        let Self { ranks, program, plan, variants, .. } = self;
        let key = DispatchKey::of(&program.signature);
        let loaded =
            Loaded { group: ranks.id, tag: tag(), program: program.clone(), key, variants };
        Ok(Kernel::new(loaded, plan))
    }

    fn load_variants(&mut self) -> Result<(), Error> {
        let (ranks, program) = (self.ranks, self.program);
        let identity = &program.identity;
        program.check_seal().map_err(Error::Program)?;
        program
            .validate()
            .map_err(|rule| Error::Program(format!("the program is damaged: {rule}")))?;
        let runs =
            ranks.devices.iter().all(|device| device.unit().targets.contains(&&*identity.target));
        if identity.world != ranks.world || !runs {
            return Err(Error::Program(format!(
                "{identity} cannot run on {} ranks of {}",
                ranks.world, ranks.platform
            )));
        }
        if let Some((from, to)) =
            ranks.links.find(|link| program.signature.peer_atomics && link.atomics == Some(false))
        {
            return Err(Error::Unavailable(format!(
                "`{}` makes atomics on other ranks' memory, which the link from rank {from} to rank {to} does not carry",
                identity.kernel
            )));
        }
        for step in &self.plan.steps {
            if !self.variants.contains_key(&step.variant) {
                let functions = self.load_variant(&program.variants[step.variant])?;
                self.variants.insert(step.variant, functions);
            }
        }
        Ok(())
    }

    fn load_variant(&self, variant: &Variant) -> Result<Functions, Error> {
        let grids = self.ranks.sharing.saturating_mul(self.options.side_by_side);
        let (mut functions, mut occupancies): (Vec<Arc<Resource>>, _) = (vec![], vec![]);
        for device in &self.ranks.devices {
            let beside = self
                .ranks
                .devices
                .iter()
                .zip(&functions)
                .find(|(other, _)| other.unit().place == device.unit().place);
            let function = match beside {
                Some((_, function)) => function.clone(),
                None => {
                    let function = device.load(&variant.code, self.program.signature.entry())?;
                    let blocks_each = device.occupancy(
                        &function,
                        variant.threads,
                        variant.dynamic_shared_bytes(),
                    )?;
                    let multiprocessors = device.unit().multiprocessors;
                    occupancies.push(Occupancy {
                        multiprocessors,
                        blocks_each,
                        warps: variant.threads.div_ceil(variant.wave),
                        grids,
                    });
                    Arc::new(function)
                }
            };
            functions.push(function);
        }
        let team = variant.team();
        let least = occupancies.into_iter().min_by_key(|own| own.multiprocessors * own.blocks_each);
        let limit = least
            .and_then(|occupancy| {
                match self.program.signature.wait_free.contains(&variant.digest) {
                    true => GridLimit::wait_free(occupancy, variant.overlap, self.ranks.sharing),
                    false => GridLimit::resident(occupancy, variant.overlap, team),
                }
            })
            .ok_or(Error::NotResident { ranks: grids, threads: variant.threads })?;
        let grids_may_differ = grids_may_differ(variant.tiles.as_deref(), &self.program.signature);
        let padding = least.map_or(0, |occupancy| occupancy.padding(variant.shared_bytes));
        let dynamic_shared_bytes = padding + variant.dynamic_shared_bytes();
        Ok(Functions { functions, limit, team, dynamic_shared_bytes, grids_may_differ })
    }

    /// Checks that every process has loaded the same, and takes the grids that all have room for.
    fn load_jointly(&mut self, own: Result<(), Error>) -> Result<(), Error> {
        let Self { ranks, program, plan, variants, .. } = self;
        let step = |step: &tutti_bundle::Step| {
            let code = program.variants.get(step.variant).map(|variant| &variant.digest);
            format!("{} {code:?} {} {}", step.variant, step.from_bytes, step.blocks)
        };
        let cuts = program.signature.cuts.iter().map(|cut| format!("{cut:?}"));
        let code = digest(plan.steps.iter().map(step).chain(cuts).collect::<String>().as_bytes());
        let tuning = if plan.is_tuned() { "tuned" } else { "untuned" };
        let task =
            format!("load {}, {tuning}, with code and plan {}", program.identity, &code[..12]);
        let bytes =
            variants.values().flat_map(|functions| functions.limit.blocks.to_le_bytes()).collect();
        for theirs in ranks.trade(&task, own.map(|()| Parcel { bytes, file: None }))? {
            for (functions, most) in variants.values_mut().zip(theirs.bytes.as_chunks().0) {
                functions.limit.blocks = functions.limit.blocks.min(u32::from_le_bytes(*most));
            }
        }
        Ok(())
    }

    /// Limits the variants' grids so that their exchange buffers together fit the scratch limit.
    fn share_scratch(&mut self) -> Result<(), Error> {
        let Self { options, program, plan, variants, .. } = self;
        let claims = variants.iter_mut().filter_map(|(&number, Functions { limit, team, .. })| {
            let Variant { mailboxes, tiles, .. } = &program.variants[number];
            let ExchangeBuffers { block_bytes, share, .. } = (*mailboxes)?;
            // A variant that only small calls get leaves its share to the others.
            limit.blocks = limit
                .grid(u32::MAX, planned_tiles(plan, number, tiles.as_deref(), &program.signature));
            let (block_bytes, planned) =
                (block_bytes * u64::from(*team), planned_blocks(plan, number));
            Some(Claim { block_bytes, share, planned, limit })
        });
        Ok(ScratchLimit(options.scratch_bytes).share(&mut claims.collect::<Vec<_>>())?)
    }
}
