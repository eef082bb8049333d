//! NCCL's LL: each word travels with its epoch, in one atomic 8-byte part. That needs no fence and no
//! clearing, and takes twice the bytes.
//!
//! Every exchange rewrites every packet that its receiver reads, masked lanes included. So an old packet
//! is exactly two exchanges old, and cannot be mistaken however far the count has wrapped.

use tutti_ir::Compare;
use tutti_ir::thread::{Reg, Ty};

use super::wire::Wire;
use crate::builder::Builder;

pub struct Ll;

impl Wire for Ll {
    fn part(&self) -> Ty {
        Ty::I64
    }

    fn encode(&self, code: &mut Builder, word: Reg, epoch: Reg) -> Reg {
        code.concatenate(&[word, epoch], Ty::I64)
    }

    fn decode(&self, code: &mut Builder, part: Reg) -> Reg {
        code.cut(part, 0, Ty::I32)
    }

    fn arrived(&self, code: &mut Builder, parts: &[Reg], epoch: Reg) -> Reg {
        let all = code.bool(true);
        parts.iter().fold(all, |all, &part| {
            let flag = code.cut(part, 32, Ty::I32);
            let fresh = code.is(flag, Compare::Eq, epoch);
            code.and(all, fresh)
        })
    }
}
