//! Which programs this process has compiled or read.
//!
//! The runtime checks a call against a program's description and then trusts the code to keep to it,
//! but every field is public. So the record of what belongs together is kept here, out of reach.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use sha2::{Digest, Sha256};
use tutti_abi::Signature;

use crate::{Program, Variant, digest};

type Seal = [u8; 32];

fn seals() -> MutexGuard<'static, BTreeSet<Seal>> {
    static SEALS: Mutex<BTreeSet<Seal>> = Mutex::new(BTreeSet::new());
    SEALS.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Program {
    /// Each variant has its own seal and the plans have none, since any variant can serve any call.
    fn seal_of(&self, variant: &Variant) -> Seal {
        let Self {
            identity,
            signature,
            communicates,
            in_place,
            variants: _,
            plans: _,
            source_name: _,
        } = self;
        // The cuts belong to the plans.
        let Signature {
            scalars,
            tensors,
            assertions,
            peer_atomics,
            entry,
            prints,
            wait_free,
            cuts: _,
        } = signature;
        let described = serde_json::to_vec(&(
            identity,
            (scalars, tensors, assertions, peer_atomics, entry, prints, wait_free),
            communicates,
            in_place,
            variant,
        ));
        Sha256::digest(described.expect("the formats have only string keys")).into()
    }

    /// Lets this process load and write the program as it now is. Compiling and reading do so.
    ///
    /// # Safety
    /// Each variant's code keeps to what the rest of the program says of it.
    pub unsafe fn seal(&self) {
        let own: Vec<Seal> = self.variants.iter().map(|variant| self.seal_of(variant)).collect();
        seals().extend(own);
    }

    /// Checks that, but for its plans, its source's name and its selection of variants, the program
    /// is one that this process has compiled or read.
    pub fn check_seal(&self) -> Result<(), String> {
        let is_sealed = |variant: &Variant| {
            let seal = self.seal_of(variant);
            digest(&variant.code) == variant.digest && seals().contains(&seal)
        };
        if self.variants.iter().all(is_sealed) {
            return Ok(());
        }
        Err(format!(
            "{} has been changed since this process compiled or read it; only its plans may be",
            self.identity
        ))
    }
}
