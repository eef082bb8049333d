//! Tutti's side of one communicator: its group, and the kernels that it has loaded so far.

use std::collections::HashMap;

use tutti_abi::Number;
use tutti_bundle::{Program, digest};
use tutti_runtime::{DeviceKind, Group, Kernel, Pointer, Stream, UniqueId};

use crate::kernels::{self, Key};
use crate::log::log;
use crate::settings;
use crate::status::{Outcome, usage};

pub struct Ranks {
    /// It is dropped first, and waits for the calls that use the kernels.
    pub group: Group,
    kind: DeviceKind,
    rank: u32,
    programs: Vec<Program>,
    loaded: HashMap<Key, Kernel>,
}

/// A call of a library kernel. All have the parameters `x` and `out`, the dimension `N`, and perhaps a `root`.
#[derive(Clone, Copy)]
pub struct Call {
    pub key: Key,
    pub length: u64,
    pub root: i32,
    pub addresses: [u64; 2],
    pub stream: usize,
}

impl Ranks {
    /// It fails on all ranks unless all have the same kernels, table and `terms`.
    pub fn join(id: &UniqueId, ordinal: u32, rank: u32, world: u32, terms: &str) -> Outcome<Self> {
        let kind = settings::device()?;
        let group = Group::join(kind, ordinal, id, rank, world, settings::options()?)?;
        let programs = kernels::programs(&group);
        let task = programs.as_ref().map_or("give up, for want of kernels".into(), |programs| {
            let mut plans: Vec<String> = programs
                .iter()
                .map(|program| format!("{}{:?}", program.identity, program.plan(group.platform())))
                .collect();
            plans.sort();
            format!(
                "start {terms}, with kernels and tuning {}",
                &digest(plans.concat().as_bytes())[..12]
            )
        });
        let agreed = group.agree(&task, &[]);
        let programs = programs.and_then(|programs| Ok(agreed.map(|_| programs)?))?;
        log!("rank {rank} of {world} has joined on {}, {terms}", group.platform());
        Ok(Self { group, kind, rank, programs, loaded: HashMap::new() })
    }

    pub fn has_loaded(&self, key: Key) -> bool {
        self.loaded.contains_key(&key)
    }

    /// The ranks wait for each other here.
    pub fn load(&mut self, key: Key) -> Outcome {
        self.group.faults()?;
        let program = self.programs.iter().find(|program| kernels::is(program, key));
        let program =
            program.ok_or_else(|| usage(format!("this library has no kernel for {key:?}")))?;
        let kernel = self.group.load(program)?;
        self.group.reserve(&kernel)?;
        // SAFETY: the caller of `launch` vouches for each call's overlap.
        self.loaded.insert(key, unsafe { kernel.allowing_overlap() });
        Ok(())
    }

    /// Whether they may also wait for each other in a launch, to compare arguments or to allocate.
    pub fn meets_to_launch(&self, key: Key) -> bool {
        let mut variants =
            self.loaded.get(&key).into_iter().flat_map(|kernel| &kernel.program().variants);
        self.group.options().debug || variants.any(|variant| !variant.scratch.is_empty())
    }

    /// The first call of each kernel loads it.
    ///
    /// # Safety
    /// As for [`Group::launch_rank`]. If the tensors overlap, each element of one lies on the same
    /// thread's element of the other.
    pub unsafe fn launch(
        &mut self,
        Call { key, length, root, addresses, stream }: Call,
    ) -> Outcome {
        let kernel = match self.loaded.get(&key) {
            Some(kernel) => kernel,
            None => self.load(key).map(|()| &self.loaded[&key])?,
        };
        let scalars = kernel.program().signature.scalars.iter();
        let scalars = scalars.map(|scalar| {
            Some(Number::Int(if scalar.is_dimension() { length.into() } else { root.into() }))
        });
        let pointers =
            addresses.into_iter().map(|address| Pointer { address, strides: None, peers: None });
        // SAFETY: the caller's promise is the same.
        unsafe {
            self.group.launch_rank(kernel, self.rank, scalars, pointers, Stream::Foreign(stream))?
        };
        log!("rank {} ran Tutti's {} on {length} elements of {}", self.rank, key.0, key.1);
        Ok(())
    }

    /// Waits for the launches on the CPU, which has no stream on which the caller could.
    pub fn settle(&mut self) -> Outcome {
        Ok(if self.kind == DeviceKind::Cpu { self.group.synchronize() } else { Ok(()) }?)
    }
}
