//! The [instructions of a product's pipeline](Async), as operations of `nvvm`.

use tutti_abi::DType;
use tutti_abi::asynchronous::Async;
use tutti_ir::thread::Ty;

use crate::ops::{HAS_RESULT, Ops, Val, struct_type, type_name};
use crate::vendor::Operands;

/// `shared` points to the block's shared memory. A wait that `suspends` its thread needs sm_90.
pub fn instruction<'c>(
    ops: &Ops<'c, '_>,
    shared: Val<'c>,
    suspends: bool,
    instruction: Async,
    operands: &Operands<'c>,
) -> Vec<Val<'c>> {
    let Operands { values, constants, results } = operands;
    let (at, known) = (
        |operand: usize| ops.offset(shared, "i8", values[operand]),
        |operand: usize| constant(operands, operand),
    );
    match instruction {
        Async::InitBarrier => ops.effect("nvvm.mbarrier.init", &[at(0), values[1]], &[]),
        Async::Arrive => ops.effect("nvvm.mbarrier.arrive", &[at(0)], &[]),
        Async::ArriveExpecting => {
            ops.effect("nvvm.mbarrier.arrive.expect_tx", &[at(0), values[1]], &[])
        }
        Async::TryWait => {
            let name = if suspends { "nvvm.mbarrier.try_wait" } else { "nvvm.mbarrier.test.wait" };
            return vec![ops.value(name, &[at(0), values[1]], "i1", &[])];
        }
        Async::Meet if constants[0] == Some(0) => {
            ops.call(Some("llvm.nvvm.barrier.cta.sync.aligned.count"), &values[1..], None);
            return vec![values[0]];
        }
        Async::Meet => {
            let name = Some("llvm.nvvm.barrier.cta.red.or.aligned.count");
            return vec![
                ops.call(name, &[values[1], values[2], values[0]], Some("i1")).expect(HAS_RESULT),
            ];
        }
        Async::CopyBox => {
            let (map, coordinates) =
                (ops.offset(ops.parameters[0], "i64", values[0]), &values[3..]);
            // A block's own shared memory has the same addresses within its cluster's.
            let destination = ops.value(
                "llvm.inttoptr",
                &[ops.value("llvm.ptrtoint", &[at(1)], "i32", &[])],
                "!llvm.ptr<7>",
                &[],
            );
            let segments = format!("array<i32: 1, 1, {}, 1, 0, 0, 0, 0>", coordinates.len());
            let all = [&[destination, map], coordinates, &[at(2)]].concat();
            ops.effect(
                "nvvm.cp.async.bulk.tensor.shared.cluster.global",
                &all,
                &[("operandSegmentSizes", &segments)],
            );
        }
        Async::Copy => {
            let source = ops.value("llvm.inttoptr", &[values[2]], "!llvm.ptr<1>", &[]);
            // Only a whole vector can pass the first cache by.
            let cache =
                format!("#nvvm<load_cache_modifier {}>", if known(0) == 16 { "cg" } else { "ca" });
            let attributes = [("size", &*format!("{} : i32", known(0))), ("modifier", &cache)];
            ops.effect("nvvm.cp.async.shared.global", &[at(1), source, values[3]], &attributes);
        }
        Async::ArriveAfterCopies => {
            ops.effect("nvvm.cp.async.mbarrier.arrive", &[at(0)], &[("noinc", "true")])
        }
        Async::AwaitCopies => {
            ops.effect("nvvm.cp.async.commit.group", &[], &[]);
            ops.effect("nvvm.cp.async.wait.group", &[], &[("n", "0 : i32")]);
        }
        Async::FenceProxy if known(0) != 0 => {
            ops.effect("nvvm.fence.proxy", &[], &[("kind", "#nvvm.proxy_kind<async.global>")])
        }
        Async::FenceProxy => ops.effect(
            "nvvm.fence.proxy",
            &[],
            &[("kind", "#nvvm.proxy_kind<async.shared>"), ("space", "#nvvm.shared_space<cta>")],
        ),
        Async::FenceAccumulators => ops.effect("nvvm.wgmma.fence.aligned", &[], &[]),
        Async::Multiply => return multiply(ops, operands),
        Async::Commit => ops.effect("nvvm.wgmma.commit.group.sync.aligned", &[], &[]),
        Async::AwaitProducts => ops.effect(
            "nvvm.wgmma.wait.group.sync.aligned",
            &[],
            &[("group", &format!("{} : i64", known(0)))],
        ),
        // LLVM does not know that a wait changes the accumulators, and would let their uses pass it.
        Async::Collect => {
            let hide = |(&value, &ty): (&Val<'c>, &Ty)| {
                let constraints = if ty.is_float() { "=f,0,~{memory}" } else { "=r,0,~{memory}" };
                ops.assembly("", constraints, &[value], Some(type_name(ty))).expect(HAS_RESULT)
            };
            return values.iter().zip(results).map(hide).collect();
        }
        Async::Elect => return vec![ops.value("nvvm.elect.sync", &[], "i1", &[])],
        Async::SetRegisters => {
            let action =
                format!("#nvvm<action {}>", if known(1) != 0 { "increase" } else { "decrease" });
            ops.effect(
                "nvvm.setmaxregister",
                &[],
                &[("regCount", &format!("{} : i32", known(0))), ("action", &action)],
            );
        }
    }
    vec![]
}

fn constant(operands: &Operands, operand: usize) -> u64 {
    operands.constants[operand].expect("lowering gives a constant where the instruction needs one")
}

fn multiply<'c>(ops: &Ops<'c, '_>, operands: &Operands<'c>) -> Vec<Val<'c>> {
    let [a, b] = [0, 1].map(|factor| DType::ALL[constant(operands, factor) as usize]);
    let (descriptors, totals) = operands.values[5..].split_at(2);
    let (element, count) = (type_name(operands.results[0]), totals.len());
    let ty = struct_type(element, count);
    let insert = |whole, (at, &own): (usize, &Val<'c>)| {
        ops.value(
            "llvm.insertvalue",
            &[whole, own],
            &ty,
            &[("position", &format!("array<i64: {at}>"))],
        )
    };
    let before =
        totals.iter().enumerate().fold(ops.value("llvm.mlir.poison", &[], &ty, &[]), insert);
    let name = |dtype| match dtype {
        DType::F8E4M3 => "#nvvm.wgmma_type<e4m3>".into(),
        DType::F8E5M2 => "#nvvm.wgmma_type<e5m2>".into(),
        DType::I8 => "#nvvm.wgmma_type<s8>".into(),
        DType::I32 => "#nvvm.wgmma_type<s32>".into(),
        _ => format!("#nvvm.wgmma_type<{dtype}>"),
    };
    let layout =
        |by_rows: bool| if by_rows { "#nvvm.mma_layout<row>" } else { "#nvvm.mma_layout<col>" };
    let attributes = [
        ("shape", &*format!("#nvvm.shape<m = 64, n = {}, k = {}>", 2 * count, 32 / a.bytes())),
        ("typeA", &name(a)),
        ("typeB", &name(b)),
        ("typeD", &name(if a.is_float() { DType::F32 } else { DType::I32 })),
        ("layoutA", layout(constant(operands, 2) == 0)),
        ("layoutB", layout(constant(operands, 3) != 0)),
        ("scaleA", "#nvvm.wgmma_scale_in<one>"),
        ("scaleB", "#nvvm.wgmma_scale_in<one>"),
        (
            "scaleD",
            if constant(operands, 4) != 0 {
                "#nvvm.wgmma_scale_out<one>"
            } else {
                "#nvvm.wgmma_scale_out<zero>"
            },
        ),
    ];
    ops.fields(
        ops.value("nvvm.wgmma.mma_async", &[&[before], descriptors].concat(), &ty, &attributes),
        element,
        count,
    )
}
