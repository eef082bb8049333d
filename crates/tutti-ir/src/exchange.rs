//! Collectives on tiles, and the mail that they are lowered to.
//!
//! Each thread trades its own elements with the same thread of the same block on each peer, through
//! a mailbox of a few slots. A block's step number picks the slot.

use strum::{Display, EnumString, VariantArray};

/// How a collective combines the ranks' values, in rank order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Fold {
    Sum,
    Prod,
    Max,
    Min,
    /// The sum divided by the world, which for integers rounds down.
    Avg,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Pattern {
    AllReduce,
    AllGather,
    AllToAll,
    ReduceScatter,
    Broadcast,
    Reduce,
}

impl Pattern {
    pub fn has_root(self) -> bool {
        matches!(self, Self::Broadcast | Self::Reduce)
    }

    pub fn folds(self) -> bool {
        matches!(self, Self::AllReduce | Self::ReduceScatter | Self::Reduce)
    }

    /// Whether the operands' first axis says to which rank each row goes.
    pub fn scatters(self) -> bool {
        matches!(self, Self::AllToAll | Self::ReduceScatter)
    }

    /// Whether the results' first axis says from which rank each row came.
    pub fn gathers(self) -> bool {
        matches!(self, Self::AllGather | Self::AllToAll)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Algorithm {
    /// Every rank folds everything.
    OneShot,
    /// Each part of a tile has an owner, which folds it and shares the result.
    TwoShot,
}

/// How a receiver learns that mail has come. The first is the default.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Protocol {
    /// Pushed over a NaN that marks the slot empty. Taking it marks the slot empty again.
    Sentinel,
    /// Pushed as 8-byte packets, half of each being the step number.
    Packets,
    /// Left in the sender's own slot, and pulled from there after a barrier.
    Staged,
}

/// A block's count of the steps through one collective, which outlives launches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Counter {
    pub number: u32,
    /// If given, steps come in rounds of this many, a power of two. A launch starts a new round,
    /// and each thread fences before it starts another within the launch.
    pub round: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Route {
    /// To every peer the same tiles, or from every peer.
    All,
    /// To every peer its own tiles, or this rank's from every peer.
    Each,
    /// To or from the peer that an operand names.
    One,
    /// From every rank, this one too, the share of the tiles that it has [relayed](crate::OpKind::Relay).
    Shares,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Mail {
    pub mailbox: u32,
    pub protocol: Protocol,
    /// A power of two.
    pub slots: u32,
    pub route: Route,
}

impl Mail {
    /// The mail in which a relay passes this on.
    pub fn relayed(self) -> Mail {
        Mail { mailbox: self.mailbox ^ 1, route: Route::Shares, ..self }
    }

    /// How many operands precede the tiles: the step, and perhaps the peer.
    pub fn header(self) -> usize {
        1 + usize::from(self.route == Route::One)
    }
}
