//! Generating each variant's code once, however many plans and searches use it.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use tutti_bundle::{Variant, digest};
use tutti_codegen::Stage;
use tutti_ir::Config;
use tutti_lower::Lowered;

use crate::error::Error;
use crate::instance::Configured;

/// The variants of one instance so far, by their [`Configured::code_key`].
#[derive(Default)]
pub struct Generator(Mutex<HashMap<(usize, Config), Variant>>);

impl Generator {
    /// `lowered` is what `configured` lowers to.
    pub fn variant(&self, configured: Configured, lowered: Lowered) -> Result<Variant, Error> {
        let variants = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let known = variants().get(&configured.code_key()).cloned();
        let variant = known.map_or_else(|| generate(configured, lowered), Ok)?;
        Ok(variants().entry(configured.code_key()).or_insert(variant).clone())
    }
}

fn generate(configured: Configured, lowered: Lowered) -> Result<Variant, Error> {
    let Lowered { kernel, program, exchange_buffers, tiles } = lowered;
    let code = tutti_codegen::generate(&program, Stage::Code)?;
    let (tensors, parameters) =
        (&kernel.signature.tensors, configured.instance.signature.tensors.len());
    let scratch = &tensors[parameters..tensors.len() - usize::from(exchange_buffers.is_some())];
    Ok(Variant {
        choices: configured.choices(),
        digest: digest(&code),
        resources: tutti_codegen::resources(&code),
        code,
        threads: program.threads,
        wave: configured.instance.target.warp,
        shared_bytes: program.shared_bytes,
        overlap: configured.config.pdl,
        scratch: scratch.to_vec(),
        mailboxes: exchange_buffers,
        tiles,
    })
}
