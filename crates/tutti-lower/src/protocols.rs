//! How messages travel. A protocol is a file here that implements [`Wire`], and a name in [`Protocol`].

mod lamport;
mod ll;
mod staged;
mod wire;

use std::collections::BTreeSet;

use tutti_ir::{Dialect, Op, OpKind, Protocol, Region};

use self::wire::Wire;

pub fn wire(protocol: Protocol) -> &'static dyn Wire {
    match protocol {
        Protocol::Lamport => &lamport::Lamport,
        Protocol::Ll => &ll::Ll,
        Protocol::Staged => &staged::Staged,
    }
}

/// The exchange buffers that hold each element once, however many threads have a copy of it. A barrier orders
/// every access to them, so any thread may read what another has stored. Shards are cut by threads, and keep the copies.
pub fn without_copies<K: Dialect>(body: &Region<K>) -> BTreeSet<u32> {
    let messages = body.walk().filter_map(Op::message);
    let mut buffers: BTreeSet<u32> =
        messages.filter(|own| wire(own.protocol).is_pulled()).map(|own| own.buffer).collect();
    let shards =
        body.walk().filter(|op| matches!(op.kind.as_tile(), Some(OpKind::ReduceShard(..))));
    for message in shards.flat_map(Op::messages) {
        buffers.remove(&message.buffer);
    }
    buffers
}
