//! The CPU. Where a GPU has an instruction, the code calls the runtime's [scheduler](tutti_abi::state::host).

use tutti_abi::ENTRY;
use tutti_abi::state::host::{self, Service};
use tutti_ir::thread::{Effect, Program, Pure, Reach, Ty};

use crate::mlir::ACQUIRE_RELEASE;
use crate::ops::{Ops, Val};
use crate::vendor::{Machine, Vendor};

pub struct Host;

/// A word of the thread's description.
fn about_thread<'c>(ops: &Ops<'c, '_>, word: u32) -> Val<'c> {
    ops.word(ops.parameters[1], ops.integer(Ty::I32, word.into()))
}

fn pointer<'c>(ops: &Ops<'c, '_>, address: Val<'c>) -> Val<'c> {
    ops.value("llvm.inttoptr", &[address], "!llvm.ptr", &[])
}

fn request<'c>(ops: &Ops<'c, '_>, service: Service, value: Option<Val<'c>>) -> Option<Val<'c>> {
    let (scheduler, value) = (
        pointer(ops, about_thread(ops, host::CALL)),
        value.unwrap_or_else(|| ops.integer(Ty::I64, 0)),
    );
    ops.call(
        None,
        &[scheduler, ops.parameters[1], ops.integer(Ty::I64, service as u64), value],
        Some("i64"),
    )
}

impl Vendor for Host {
    fn machine(&self, _: &Program) -> Machine {
        // The second level has rounding instructions, so the code needs no C library.
        Machine {
            triple: "x86_64-unknown-linux-gnu",
            processor: "x86-64-v2",
            features: String::new(),
            linked: true,
        }
    }

    fn skeleton(&self, _: &Program) -> String {
        format!(
            "llvm.func @{ENTRY}(%arguments: !llvm.ptr, %thread: !llvm.ptr) attributes {{no_unwind}} {{ llvm.return }}"
        )
    }

    fn global_pointer(&self) -> &'static str {
        "!llvm.ptr"
    }

    fn pins_vectors(&self) -> bool {
        true
    }

    fn shared_memory<'c>(&self, ops: &Ops<'c, '_>) -> Val<'c> {
        pointer(ops, about_thread(ops, host::SHARED))
    }

    fn scope(&self, _: Reach) -> Option<&'static str> {
        None
    }

    fn pure<'c>(&self, ops: &Ops<'c, '_>, op: Pure, _: &[Val<'c>], _: Ty) -> Val<'c> {
        let word = match op {
            Pure::Thread => host::THREAD,
            Pure::Block => host::BLOCK,

            _ => unreachable!("the host has no native narrow floats"),
        };
        ops.value("arith.trunci", &[about_thread(ops, word)], "i32", &[])
    }

    fn effect<'c>(&self, ops: &Ops<'c, '_>, op: Effect, args: &[Val<'c>]) -> Option<Val<'c>> {
        match op {
            Effect::FetchAdd => Some(ops.value(
                "llvm.atomicrmw",
                &[pointer(ops, args[0]), args[1]],
                "i32",
                &[("bin_op", "1 : i64"), ("ordering", ACQUIRE_RELEASE)],
            )),
            Effect::BlockBarrier => request(ops, Service::Converge, None),
            Effect::BlockBarrierAny => {
                let any = request(
                    ops,
                    Service::Converge,
                    Some(ops.value("arith.extui", args, "i64", &[])),
                )?;
                Some(ops.value("arith.trunci", &[any], "i1", &[]))
            }
            Effect::Shuffle(bits) => {
                let halves = [
                    ops.value("arith.extui", args, "i64", &[]),
                    ops.integer(Ty::I64, u64::from(bits) << 32),
                ];
                let other = request(
                    ops,
                    Service::Shuffle,
                    Some(ops.value("arith.ori", &halves, "i64", &[])),
                )?;
                Some(ops.value("arith.trunci", &[other], "i32", &[]))
            }
            Effect::DrainStores => None,
            Effect::Clock => request(ops, Service::Clock, None),
            Effect::Pause => request(ops, Service::Pause, None),
            Effect::Exit => request(ops, Service::Exit, None),
            _ => unreachable!(
                "the host cannot overlap launches, and {op:?} is otherwise the same for every vendor"
            ),
        }
    }
}
