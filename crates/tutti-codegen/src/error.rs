//! Why no code was generated.

use std::fmt::Display;

#[derive(Debug, thiserror::Error)]
pub enum CodegenError {
    #[error("{tool} refused the generated code, which is a fault in Tutti: {message}")]
    Internal { tool: &'static str, message: String },
    #[error("the linker needs a temporary directory: {0}")]
    Files(#[from] std::io::Error),
}

impl CodegenError {
    pub(crate) fn internal(tool: &'static str, message: impl Display) -> Self {
        Self::Internal { tool, message: message.to_string() }
    }
}
