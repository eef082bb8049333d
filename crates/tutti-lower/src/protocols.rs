//! How messages travel. A protocol is a file here that implements [`Wire`], and a name in [`Protocol`].

mod lamport;
mod ll;
mod staged;
mod wire;

use tutti_ir::Protocol;

use self::wire::Wire;

pub fn wire(protocol: Protocol) -> &'static dyn Wire {
    match protocol {
        Protocol::Lamport => &lamport::Lamport,
        Protocol::Ll => &ll::Ll,
        Protocol::Staged => &staged::Staged,
    }
}
