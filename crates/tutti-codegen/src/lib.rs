//! Thread IR to machine code: MLIR through `melior`, then LLVM through `inkwell`.
//!
//! What differs between vendors is behind [`vendor::Vendor`]. Nothing here knows the runtime.

mod access;
mod amdgpu;
mod host;
mod linker;
mod llvm;
mod mlir;
mod nvptx;
mod ops;
mod vendor;

use std::fmt::Display;

use tutti_ir::Backend;
use tutti_ir::thread::Program;

pub use crate::amdgpu::resources;
use crate::vendor::Vendor;

/// How far to go. All but `Code` give text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Mlir,
    Llvm,
    Assembly,
    /// What the runtime loads: PTX, a code object, or a shared object.
    Code,
}

#[derive(Debug, thiserror::Error)]
pub enum CodegenError {
    #[error("{tool} refused the generated code, which is a fault in Tutti: {message}")]
    Internal { tool: &'static str, message: String },
    #[error("the linker needs a temporary directory: {0}")]
    Files(#[from] std::io::Error),
}

impl CodegenError {
    fn internal(tool: &'static str, message: impl Display) -> Self {
        Self::Internal { tool, message: message.to_string() }
    }
}

pub fn generate(program: &Program, stage: Stage) -> Result<Vec<u8>, CodegenError> {
    let vendor: &dyn Vendor = match program.target.backend {
        Backend::Nvptx { ptx } => &nvptx::Nvptx { ptx },
        Backend::Amdgpu { writes_back } => {
            &amdgpu::Amdgpu { writes_back, wave: program.target.warp, threads: program.threads }
        }
        Backend::Host => &host::Host,
    };
    mlir::with_module(program, vendor, |context, mut module| {
        if stage == Stage::Mlir {
            return Ok(module.as_operation().to_string().into_bytes());
        }
        mlir::lower_to_llvm_dialect(context, &mut module)?;
        llvm::compile(&module, vendor, program, stage)
    })
}
