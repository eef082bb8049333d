//! `tutti._native`, on which the package in `python` is built. `_native.pyi` there describes it.

mod call;
mod dlpack;
mod error;
mod group;
mod interpreter;
mod kernel;
mod memo;
mod origin;
mod parameters;
mod script;
mod shipped;
mod torch;
mod tuning;

#[pyo3::pymodule]
mod _native {
    use std::ffi::OsString;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::error::{Error, Unavailable, UndecidedWarning};
    #[pymodule_export]
    use crate::group::{Aborter, Buffer, Group};
    #[pymodule_export]
    use crate::interpreter::Interpreter;
    #[pymodule_export]
    use crate::kernel::Kernel;
    #[pymodule_export]
    use crate::parameters::Parameters;

    #[pymodule_export]
    const VERSION: &str = tutti::VERSION;

    #[pyfunction]
    fn unique_id() -> Result<Vec<u8>, crate::error::Failure> {
        Ok(tutti::runtime::UniqueId::random()?.0.into())
    }

    #[pyfunction]
    fn main(arguments: Vec<OsString>) -> u8 {
        // SAFETY: only the command calls this, before it has started any thread.
        unsafe { tutti::cli::main(arguments) }
    }
}
