//! Why the interpreter gives no result.

use tutti_abi::SignatureError;
use tutti_ir::Location;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum SimError {
    #[error("rank {rank} waits for ever for rank {peer}")]
    Deadlock { rank: usize, peer: usize, location: Location },
    #[error(
        "rank {peer} never waits for this signal from rank {rank}, so it would end a wait of the next call"
    )]
    Unmatched { rank: usize, peer: usize, location: Location },
    #[error("rank {rank} names rank {peer}, which does not exist")]
    NoSuchRank { rank: usize, peer: i64, location: Location },
    #[error("an assertion fails on rank {rank}: {message}")]
    Assertion { rank: usize, message: String, location: Location },
    #[error(transparent)]
    Signature(#[from] SignatureError),
    #[error("the tensors need {0} bytes, more than this machine has free")]
    TooLarge(u64),
    #[error("the interpreter runs tile IR, and this has been lowered further")]
    Lowered,
}
