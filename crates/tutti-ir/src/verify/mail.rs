//! The rules that hold between the sends and takes of one mailbox.

use std::collections::HashMap;

use tutti_abi::Access;

use super::{Check, MAX_SLOTS, require};
use crate::{Counter, Kernel, Op, OpKind, Protocol, Route, Type};

const MAX_COUNTERS: u32 = 1 << 16;

/// The protocol, the slots and the tile types of each mailbox so far.
#[derive(Default)]
pub struct Mailboxes<'a>(HashMap<u32, (Protocol, u32, Vec<&'a Type>)>);

impl<'a> Mailboxes<'a> {
    /// For an operation that is well typed.
    pub fn admit(&mut self, kernel: &'a Kernel, op: &Op) -> Check {
        let mails = match op.kind {
            OpKind::Step(Counter { number, round }) => {
                require(
                    number < MAX_COUNTERS && round <= Some(MAX_SLOTS),
                    "a step's number or round is out of range",
                )?;
                vec![]
            }
            OpKind::Send(mail) | OpKind::Take(mail, _) => vec![mail],
            OpKind::Relay(mail, _) => vec![mail, mail.relayed()],
            _ => return Ok(()),
        };
        let last = kernel.signature.tensors.last();
        let has_rows =
            last.is_some_and(|last| last.access == Access::Scratch && last.shape.len() == 2);
        require(has_rows, "there is mail, but the last tensor is no mailboxes")?;
        for mail in mails {
            let tiles = &op.operands[mail.header()..];
            let for_each_rank = matches!(op.kind, OpKind::Send(_)) && mail.route == Route::Each;
            let count = tiles.len() / if for_each_rank { kernel.world as usize } else { 1 };
            let types = tiles[..count].iter().map(|&tile| kernel.ty(tile)).collect();
            let own = (mail.protocol, mail.slots, types);
            let first = self.0.entry(mail.mailbox).or_insert_with(|| own.clone());
            require(*first == own, "a mailbox holds mail of two kinds")?;
        }
        Ok(())
    }
}
