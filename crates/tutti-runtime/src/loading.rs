//! Loading a program on every rank, with grids that can all be resident and have mailboxes.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use tutti_bundle::{Plan, Program, Variant, digest};
use tutti_plan::{Claim, DispatchKey, GridLimit, Occupancy, ScratchLimit, planned_blocks};

use crate::Kernel;
use crate::device::{Parcel, Resource};
use crate::group::lock;
use crate::kernel::{Functions, Loaded};
use crate::{Error, Group};

impl Group {
    /// A program that was [changed](Program::check_seal) after it was compiled or read is refused.
    ///
    /// In a joined group, it fails on all ranks unless all load the same code under the same plan.
    pub fn load(&self, program: &Program) -> Result<Kernel, Error> {
        let _outside = self.devices[0].leave_capture()?;
        let plan = program.plan(self.platform()).cloned().unwrap_or_default();
        let mut variants = BTreeMap::new();
        let own = self.load_variants(program, &plan, &mut variants);
        if self.is_joined() {
            self.load_jointly(program, &plan, &mut variants, own)?;
        } else {
            own?;
        }
        self.share_scratch(program, &plan, &mut variants)?;
        let mut tags = lock(&self.tags);
        let names = crate::state::Tag::of(program);
        let tag = tags.iter().position(|known| *known == names).unwrap_or_else(|| {
            tags.push(names);
            tags.len() - 1
        });
        let key = DispatchKey::of(&program.signature);
        let loaded =
            Loaded { group: self.id, tag: tag as u64, program: program.clone(), key, variants };
        Ok(Kernel {
            loaded: Arc::new(loaded),
            plan,
            allows_overlap: false,
            scratch: Arc::default(),
        })
    }

    pub(crate) fn check_own(&self, kernel: &Kernel) -> Result<(), Error> {
        match kernel.loaded.group == self.id {
            true => Ok(()),
            false => Err(Error::Call("the kernel was loaded by another group".into())),
        }
    }

    fn load_variants(
        &self,
        program: &Program,
        plan: &Plan,
        variants: &mut BTreeMap<usize, Functions>,
    ) -> Result<(), Error> {
        let identity = &program.identity;
        program.check_seal().map_err(Error::Program)?;
        program
            .validate()
            .map_err(|rule| Error::Program(format!("the program is damaged: {rule}")))?;
        let runs =
            self.devices.iter().all(|device| device.unit().targets.contains(&&*identity.target));
        if identity.world != self.world() || !runs {
            return Err(Error::Program(format!(
                "{identity} cannot run on {} ranks of {}",
                self.world(),
                self.platform()
            )));
        }
        for step in &plan.steps {
            if let Entry::Vacant(entry) = variants.entry(step.variant) {
                entry.insert(self.load_variant(&program.variants[step.variant])?);
            }
        }
        Ok(())
    }

    fn load_variant(&self, variant: &Variant) -> Result<Functions, Error> {
        let grids = self.sharing.saturating_mul(self.options.side_by_side);
        let (mut functions, mut occupancies): (Vec<Arc<Resource>>, _) = (vec![], vec![]);
        for device in &self.devices {
            let beside = self
                .devices
                .iter()
                .zip(&functions)
                .find(|(other, _)| other.unit().place == device.unit().place);
            let function = match beside {
                Some((_, function)) => function.clone(),
                None => {
                    let function = device.load(&variant.code)?;
                    let blocks_each = device.occupancy(&function, variant.threads)?;
                    let multiprocessors = device.unit().multiprocessors;
                    occupancies.push(Occupancy { multiprocessors, blocks_each, grids });
                    Arc::new(function)
                }
            };
            functions.push(function);
        }
        let least = occupancies.into_iter().min_by_key(|own| own.multiprocessors * own.blocks_each);
        let limit = least
            .and_then(|occupancy| GridLimit::resident(occupancy, variant.overlap))
            .ok_or(Error::NotResident { ranks: grids, threads: variant.threads })?;
        Ok(Functions { functions, limit })
    }

    /// Checks that every process has loaded the same, and takes the grids that all have room for.
    fn load_jointly(
        &self,
        program: &Program,
        plan: &Plan,
        variants: &mut BTreeMap<usize, Functions>,
        own: Result<(), Error>,
    ) -> Result<(), Error> {
        let step = |step: &tutti_bundle::Step| {
            let code = program.variants.get(step.variant).map(|variant| &variant.digest);
            format!("{} {code:?} {} {}", step.variant, step.from_bytes, step.blocks)
        };
        let code = digest(plan.steps.iter().map(step).collect::<String>().as_bytes());
        let tuning = if plan.device.is_some() { "tuned" } else { "untuned" };
        let task =
            format!("load {}, {tuning}, with code and plan {}", program.identity, &code[..12]);
        let bytes =
            variants.values().flat_map(|functions| functions.limit.blocks.to_le_bytes()).collect();
        for theirs in self.trade(&task, own.map(|()| Parcel { bytes, file: None }))? {
            for (functions, most) in variants.values_mut().zip(theirs.bytes.as_chunks().0) {
                functions.limit.blocks = functions.limit.blocks.min(u32::from_le_bytes(*most));
            }
        }
        Ok(())
    }

    /// Limits the variants' grids so that their exchange buffers together fit the scratch limit.
    fn share_scratch(
        &self,
        program: &Program,
        plan: &Plan,
        variants: &mut BTreeMap<usize, Functions>,
    ) -> Result<(), Error> {
        let claims = variants.iter_mut().filter_map(|(&number, Functions { limit, .. })| {
            let block_bytes = program.variants[number].mailboxes?.block_bytes;
            Some(Claim { block_bytes, planned: planned_blocks(plan, number), limit })
        });
        Ok(ScratchLimit(self.options.scratch_bytes).share(&mut claims.collect::<Vec<_>>())?)
    }
}
