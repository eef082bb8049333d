//! NVIDIA GPUs, as PTX.

use tutti_abi::{DType, ENTRY};
use tutti_ir::thread::{Effect, Program, Pure, Reach, Ty};

use crate::ops::{Ops, Val};
use crate::vendor::{Machine, Vendor};

pub struct Nvptx {
    pub ptx: u32,
}

impl Vendor for Nvptx {
    fn machine(&self, program: &Program) -> Machine {
        Machine {
            triple: "nvptx64-nvidia-cuda",
            processor: program.target.name,
            features: format!("+ptx{}", self.ptx),
            linked: false,
        }
    }

    /// From sm_90, CUDA 13.0 fuses two signed minima or maxima into one instruction, and drops the
    /// negation of an operand. A permutation that changes nothing keeps them apart.
    fn mend(&self, assembly: String) -> String {
        let mut mended = String::with_capacity(assembly.len());
        for line in assembly.split_inclusive('\n') {
            mended += line;
            let mut words = line.split([' ', '\t', ',']).filter(|word| !word.is_empty());
            match (words.next(), words.next()) {
                (Some("min.s32" | "max.s32"), Some(result)) => {
                    mended += &format!("\tprmt.b32 \t{result}, {result}, 0, 0x3210;\n");
                }
                (Some("min.s16" | "max.s16"), Some(result)) => {
                    mended += &format!(
                        "\t{{ .reg .b32 word; cvt.u32.u16 word, {result}; \
                         prmt.b32 word, word, 0, 0x3210; cvt.u16.u32 {result}, word; }}\n"
                    );
                }
                _ => {}
            }
        }
        mended
    }

    fn skeleton(
        &self,
        &Program { words, threads, shared_bytes, avoids_spills, .. }: &Program,
    ) -> String {
        let shared = format!(
            "llvm.mlir.global internal @shared() {{addr_space = 3 : i32, alignment = 16 : i64}} : !llvm.array<{shared_bytes} x i8>"
        );
        // Without a stated minimum, the assembler spills a little to fit one block more.
        let occupancy = if avoids_spills { "nvvm.minctasm = 1 : i32," } else { "" };
        format!(
            "{}
            llvm.func @{ENTRY}(%arguments: !llvm.ptr {{llvm.byval = !llvm.array<{words} x i64>, llvm.align = 8 : i64, nvvm.grid_constant}})
                attributes {{nvvm.kernel, nvvm.reqntid = array<i32: {threads}, 1, 1>, {occupancy} convergent}} {{ llvm.return }}",
            if shared_bytes > 0 { &shared } else { "" },
        )
    }

    fn global_pointer(&self) -> &'static str {
        "!llvm.ptr<1>"
    }

    fn stream<'c>(
        &self,
        ops: &Ops<'c, '_>,
        address: Val<'c>,
        stored: &[Val<'c>],
    ) -> Option<Vec<Val<'c>>> {
        let (text, constraints, result) = match stored {
            [] => (
                "ld.global.cs.v4.b32 {$0, $1, $2, $3}, [$4];",
                "=r,=r,=r,=r,l,~{memory}",
                Some("!llvm.struct<(i32, i32, i32, i32)>"),
            ),
            _ => ("st.global.cs.v4.b32 [$0], {$1, $2, $3, $4};", "l,r,r,r,r,~{memory}", None),
        };
        let word = |words, index| {
            ops.value(
                "llvm.extractvalue",
                &[words],
                "i32",
                &[("position", &format!("array<i64: {index}>"))],
            )
        };
        let loaded = ops.assembly(text, constraints, &[&[address], stored].concat(), result);
        Some(loaded.map_or(vec![], |words| (0..4).map(|index| word(words, index)).collect()))
    }

    fn shared_memory<'c>(&self, ops: &Ops<'c, '_>) -> Val<'c> {
        ops.value("llvm.mlir.addressof", &[], "!llvm.ptr<3>", &[("global_name", "@shared")])
    }

    fn scope(&self, reach: Reach) -> Option<&'static str> {
        (reach == Reach::Device).then_some("device")
    }

    fn pure<'c>(&self, ops: &Ops<'c, '_>, op: Pure, args: &[Val<'c>], _: Ty) -> Val<'c> {
        let convert = |text, constraints, args: &[Val<'c>], ty| {
            ops.assembly(text, constraints, args, Some(ty)).expect("it was given a result")
        };
        match op {
            Pure::Thread => ops.value("nvvm.read.ptx.sreg.tid.x", &[], "i32", &[]),
            Pure::Block => ops.value("nvvm.read.ptx.sreg.ctaid.x", &[], "i32", &[]),
            Pure::Rsqrt => convert("rsqrt.approx.f32 $0, $1;", "=f,f", args, "f32"),
            Pure::NarrowPair(DType::BF16) => {
                convert("cvt.rn.bf16x2.f32 $0, $2, $1;", "=r,f,f", args, "i32")
            }
            Pure::NarrowPair(DType::F16) => {
                convert("cvt.rn.f16x2.f32 $0, $2, $1;", "=r,f,f", args, "i32")
            }
            Pure::NarrowPair(DType::F8E4M3) => {
                convert("cvt.rn.satfinite.e4m3x2.f32 $0, $2, $1;", "=h,f,f", args, "i16")
            }
            Pure::NarrowPair(_) => {
                convert("cvt.rn.satfinite.e5m2x2.f32 $0, $2, $1;", "=h,f,f", args, "i16")
            }
            Pure::Widen(DType::F16) => {
                ops.value("arith.extf", &[ops.value("arith.bitcast", args, "f16", &[])], "f32", &[])
            }
            Pure::Widen(dtype) => {
                let text = if dtype == DType::F8E4M3 {
                    "cvt.rn.f16x2.e4m3x2 $0, $1;"
                } else {
                    "cvt.rn.f16x2.e5m2x2 $0, $1;"
                };
                let pair =
                    convert(text, "=r,h", &[ops.value("arith.extui", args, "i16", &[])], "i32");
                self.pure(
                    ops,
                    Pure::Widen(DType::F16),
                    &[ops.value("arith.trunci", &[pair], "i16", &[])],
                    Ty::F32,
                )
            }
            _ => unreachable!("{op:?} is the same for every vendor"),
        }
    }

    fn effect<'c>(&self, ops: &Ops<'c, '_>, op: Effect, args: &[Val<'c>]) -> Option<Val<'c>> {
        match op {
            // LLVM 22 drops the ordering and the scope of an `atomicrmw`.
            Effect::FetchAdd => ops.assembly(
                "atom.acq_rel.gpu.global.add.u32 $0, [$1], $2;",
                "=r,l,r,~{memory}",
                args,
                Some("i32"),
            ),
            Effect::BlockBarrier => ops.call(
                Some("llvm.nvvm.barrier.cta.sync.aligned.all"),
                &[ops.integer(Ty::I32, 0)],
                None,
            ),
            Effect::BlockBarrierAny => ops.call(
                Some("llvm.nvvm.barrier.cta.red.or.aligned.all"),
                &[ops.integer(Ty::I32, 0), args[0]],
                Some("i1"),
            ),
            Effect::Clock => {
                ops.assembly("mov.u64 $0, %globaltimer;", "=l,~{memory}", &[], Some("i64"))
            }
            Effect::Shuffle(bits) => {
                let [everyone, bits, last_lane] =
                    [u32::MAX, bits, 31].map(|value| ops.integer(Ty::I32, value.into()));
                ops.call(
                    Some("llvm.nvvm.shfl.sync.bfly.i32"),
                    &[everyone, args[0], bits, last_lane],
                    Some("i32"),
                )
            }
            Effect::Pause | Effect::DrainStores => None,
            Effect::Exit => ops.build("nvvm.exit", &[], None, &[], vec![]),
            Effect::DependencyWait => ops.assembly(
                "griddepcontrol.wait; griddepcontrol.launch_dependents;",
                "~{memory}",
                &[],
                None,
            ),
            _ => unreachable!("{op:?} is the same for every vendor"),
        }
    }
}
