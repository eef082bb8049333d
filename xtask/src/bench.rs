//! The archive that times Tutti beside its peers on a GPU machine. The peers come from PyPI.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::Args;

use crate::python::Python;
use crate::shell::copy;
use crate::toolchain::{Toolchain, from_pip};
use crate::{package, shell};

const NVCC: &str = "nvidia-cuda-nvcc==13.0.* nvidia-nvvm==13.0.* nvidia-cuda-crt==13.0.* \
                    nvidia-cuda-runtime==13.0.* nvidia-cuda-cccl==13.0.* \
                    nvidia-cublas==13.0.* nvidia-curand==10.4.*";
const FLASHINFER: &str = "flashinfer-python==0.7.8";
const HELION: &str = "helion==1.0.0 filecheck==1.*";
const NCCL: &str = "nvidia-nccl-cu13==2.32.7";

/// In FlashInfer's sources, what keeps a sweep from choosing the grid or takes minutes to compile, and what stands there instead.
const EDITS: [(&str, &str, &str); 3] = [
    ("vllm_custom_all_reduce.cuh", "kMaxBlocks = 36;", "kMaxBlocks = 1024;"),
    ("trtllm_allreduce_fusion.cuh", "sm_count = get_sm_count();", "sm_count = allowed_blocks;"),
    (
        "moeAlltoAllKernels.cu",
        "#define SWITCH_TOP_K(",
        "#define SWITCH_TOP_K(top_k, TOP_K, ...) { constexpr int TOP_K = 8; __VA_ARGS__; }\n#define ANY_TOP_K(",
    ),
];
/// Where it has TensorRT-LLM's all-to-all, and the files that this needs.
const ALL_TO_ALL: &str = "tensorrt_llm/kernels/moe/communication/moeAlltoAllKernels.cu";
const SUPPORT: [&str; 4] = ["logger.cpp", "stringUtils.cpp", "tllmException.cpp", "envUtils.cpp"];

/// Each script, the package that it runs, and what that does.
const RUNNERS: [(&str, &str, &str); 6] = [
    ("run", "peers", "Times Tutti beside its peers"),
    ("models", "models", "Times kernels from real models"),
    ("products", "products", "Times matrix products, alone and fused"),
    ("experts", "experts", "Times routed collectives and low precision"),
    ("decode", "decode", "Times a tensor-parallel decode step"),
    ("tables", "tables", "Tunes the library for the tables that the package holds"),
];

#[derive(Args)]
pub struct Bench {
    /// The GPU that the peers' kernels are compiled for
    #[arg(long, default_value = "sm_90")]
    target: String,
}

/// Replaces `old` in a copy of a peer's source.
pub fn edit(path: &Path, old: &str, new: &str) -> Result<()> {
    let text =
        fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(text.contains(old), "{} has no `{old}`", path.display());
    Ok(fs::write(path, text.replace(old, new))?)
}

pub fn nvcc() -> Result<PathBuf> {
    from_pip(NVCC, "nvcc", "nvidia/cu13/bin/nvcc")
}

/// The real library.
pub fn nccl() -> Result<PathBuf> {
    from_pip(NCCL, "nccl", "nvidia/nccl/lib/libnccl.so.2")
}

/// What `nvcc` needs of FlashInfer: its folders of headers, with an edited copy of its own first, and then some sources.
fn flashinfer() -> Result<([PathBuf; 5], [PathBuf; 4])> {
    let (data, edited) =
        (from_pip(FLASHINFER, "flashinfer", "flashinfer/data")?, shell::fresh("bench/include")?);
    let internal = data.join("csrc/nv_internal");
    copy(&data.join("include/flashinfer"), &edited)?;
    copy(&internal.join(ALL_TO_ALL), &edited.join("flashinfer/comm"))?;
    for (name, old, new) in EDITS {
        edit(&edited.join("flashinfer/comm").join(name), old, new)?;
    }
    let sources = SUPPORT.map(|name| internal.join("cpp/common").join(name));
    let [logs, cutlass] = ["spdlog/include", "cutlass/include"].map(|own| data.join(own));
    Ok(([edited, logs, cutlass, internal.join("include"), internal], sources))
}

impl Bench {
    pub fn pack(&self, toolchain: &Toolchain) -> Result<()> {
        let folder = shell::fresh("bench/tutti-bench")?;
        let (site, peers) = (folder.join("site"), folder.join("site/peers"));
        let wheel = Python::with("build")?.wheel(toolchain, None)?;
        shell::run(Command::new("python3").args(["-m", "zipfile", "-e"]).arg(wheel).arg(&site))?;
        for (_, package, _) in RUNNERS {
            copy(&shell::root().join("xtask/benchmarks").join(package), &site)?;
        }
        copy(&shell::root().join("dsl-examples"), &site.join("models/kernels/library"))?;
        copy(&from_pip(HELION, "helion", "helion")?.join("../."), &site)?;
        fs::copy(nccl()?, peers.join("libnccl.so"))?;
        let library =
            toolchain.build(&["build", "--release", "--package", "tutti-c"], "tutti_c")?;
        fs::copy(library, peers.join("libtutti_c.so"))?;

        let program = nvcc()?;
        let mut nvcc = Command::new(&program);
        nvcc.args("-O3 -std=c++17 -shared -Xcompiler -fPIC --expt-relaxed-constexpr".split(' '));
        nvcc.args(["-arch", &self.target, "-L"]).arg(program.with_file_name("../lib"));
        let (headers, support) = flashinfer()?;
        for folder in headers {
            nvcc.arg("-I").arg(folder);
        }
        nvcc.args(["-DENABLE_BF16", "-DENABLE_FP8"]).args(support).current_dir(&peers);
        let sources = ["flashinfer.cu", "graphs.cpp", "../experts/all_to_all.cu"];
        shell::run(nvcc.args(sources).args(["-o", "libpeers.so"]))?;
        for (name, package, purpose) in RUNNERS {
            let script = format!(
                "#!/bin/sh\n# {purpose}. `{name} --help` lists the options.\n\
                 PYTHONPATH=$(cd \"$(dirname \"$0\")\" && pwd)/site exec python3 -m {package} \"$@\"\n"
            );
            package::write_script(&folder.join(name), &script)?;
        }
        package::pack(&folder, &["docs/performance.md"])
    }
}
