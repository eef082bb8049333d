//! The threads on which the compiler runs.

use crate::error::Error;

/// The front end and LLVM both recurse, to depths that the language's limits bound.
const STACK_BYTES: usize = 256 << 20;

/// Runs `work`, and all that it compiles side by side, on threads whose stacks suffice for any source.
pub fn on_deep_stacks<T: Send>(work: impl FnOnce() -> Result<T, Error> + Send) -> Result<T, Error> {
    let pool = rayon::ThreadPoolBuilder::new().stack_size(STACK_BYTES).build();
    pool.map_err(|error| Error::new("limit", format!("cannot start threads: {error}")))?
        .install(work)
}
