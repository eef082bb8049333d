//! What can go wrong, before a launch and within one.

use std::fmt;
use std::time::Duration;

use tutti_abi::SignatureError;
use tutti_abi::state::FaultKind;
use tutti_plan::OverLimit;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The machine lacks the driver, the device or the links between devices.
    #[error("{0}")]
    Unavailable(String),
    #[error("{call} failed: {reason}")]
    Device { call: &'static str, reason: String },
    #[error("cannot allocate {0} bytes on the device")]
    OutOfMemory(u64),
    /// The program was not made for this group, or is damaged.
    #[error("{0}")]
    Program(String),
    #[error(transparent)]
    Signature(#[from] SignatureError),
    #[error("the argument `{name}` {problem}")]
    Argument { name: String, problem: String },
    #[error("{0}")]
    Call(String),
    /// The call fails one of the kernel's assertions, and was not launched.
    #[error("{0}")]
    Refused(String),
    #[error("the kernel needs {needed} bytes of scratch on each rank, over the limit of {limit}")]
    Scratch { needed: u64, limit: u64 },
    #[error(
        "{ranks} ranks on one device cannot each keep a block of {threads} threads resident; use fewer threads or ranks"
    )]
    NotResident { ranks: u32, threads: u32 },
    /// Another process of the group is at fault.
    #[error("rank {rank} {problem}")]
    Peer { rank: u32, problem: String },
    #[error("the ranks disagree:{0}")]
    Disagreement(String),
    /// A kernel has failed. The group runs no more until it is reset, and that call's results are undefined.
    #[error("{}", .0.iter().map(Fault::to_string).collect::<Vec<_>>().join("\n"))]
    Faults(Vec<Fault>),
}

impl Error {
    /// For what the operating system refuses.
    pub(crate) fn system<E: ToString>(call: &'static str) -> impl Fn(E) -> Self {
        move |error| Self::Device { call, reason: error.to_string() }
    }

    pub(crate) fn foreign_memory() -> Self {
        Self::Call(
            "another rank's memory did not arrive; this process may be out of file descriptors"
                .into(),
        )
    }
}

impl From<OverLimit> for Error {
    fn from(OverLimit { needed, limit }: OverLimit) -> Self {
        Self::Scratch { needed, limit }
    }
}

/// What a rank's kernel recorded as it failed.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Fault {
    pub kind: FaultKind,
    pub rank: u32,
    pub block: u32,
    /// The rank that was awaited, or named.
    pub peer: i64,
    pub kernel: String,
    pub source: String,
    pub line: u32,
    /// That of the assertion, if one failed.
    pub message: Option<String>,
    pub deadline: Duration,
    /// The ranks whose processes have left the group.
    pub departed: Vec<u32>,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rank, block, peer, kernel, source, line, deadline, .. } = self;
        write!(f, "{source}:{line}: in `{kernel}`, block {block} of rank {rank} ")?;
        match self.kind {
            FaultKind::Barrier => {
                write!(f, "waited {deadline:?} for rank {peer} to reach the barrier")
            }
            FaultKind::Wait => write!(f, "waited {deadline:?} for a signal from rank {peer}"),
            FaultKind::Collective => {
                write!(f, "waited {deadline:?} for rank {peer} to join the collective")
            }
            FaultKind::Grid => {
                write!(f, "waited {:?} for that rank's other blocks", deadline.saturating_mul(2))
            }
            FaultKind::RankOutOfRange => write!(f, "named rank {peer}, which does not exist"),
            FaultKind::Assertion => write!(f, "failed an assertion"),
        }?;
        self.message.iter().try_for_each(|message| write!(f, ": {message}"))?;
        self.departed.iter().try_for_each(|rank| write!(f, "; rank {rank} has left the group"))
    }
}
