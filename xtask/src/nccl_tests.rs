//! The archive that runs NVIDIA's nccl-tests against the NCCL library, with all ranks on one GPU.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use clap::Args;

use crate::bench::{self, edit};
use crate::nccl::Nccl;
use crate::toolchain::Toolchain;
use crate::{package, shell};

/// What gives each rank a GPU of its own, and the files that have it.
const PLACEMENT: &str = "(gpu0 != -1 ? gpu0 : localRank*nThreads*nGpus) + i";
const PLACING: [&str; 2] = ["src/common.cu", "src/util.cu"];

#[derive(Args)]
pub struct NcclTests {
    /// A checkout of github.com/NVIDIA/nccl-tests, which stays as it is
    source: PathBuf,
    /// The GPU that they will run on
    #[arg(long, default_value = "sm_90")]
    target: String,
    /// The number of ranks
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u32).range(2..=8))]
    world: u32,
}

impl NcclTests {
    pub fn pack(&self, toolchain: &Toolchain) -> Result<()> {
        let (source, folder) =
            (shell::fresh("nccl-tests/source")?, shell::fresh("nccl-tests/tutti-nccl-tests")?);
        shell::copy(&self.source.join("."), &source)?;
        PLACING.iter().try_for_each(|name| edit(&source.join(name), PLACEMENT, "0"))?;

        // They link against the real NCCL, whose package lacks the name that a linker looks for.
        let (real, nvcc, names) = (bench::nccl()?, bench::nvcc()?, source.join("lib"));
        fs::create_dir(&names)?;
        symlink(&real, names.join("libnccl.so"))?;
        let mut make = Command::new("make");
        make.current_dir(&source).args(["-j2", "CUDARTLIB=cudart_static"]);
        make.env("LIBRARY_PATH", names);
        for (name, path) in [
            ("CUDA_HOME", nvcc.with_file_name("..")),
            ("CUDA_LIB", nvcc.with_file_name("../lib")),
            ("NCCL_HOME", real.with_file_name("..")),
        ] {
            make.arg(format!("{name}={}", path.display()));
        }
        shell::run(make.arg(format!("NVCC_GENCODE=-arch={}", self.target)))?;
        let take = "strip build/*_perf && cp build/*_perf \"$0\"";
        shell::run(Command::new("sh").current_dir(&source).args(["-c", take]).arg(&folder))?;

        let mut world = vec![1, 2, self.world];
        world.dedup();
        let library = Nccl { target: vec![self.target.clone()], world, tuning: None };
        fs::copy(library.build(toolchain)?, folder.join("libnccl.so.2"))?;
        let runner = include_str!("../benchmarks/nccl_tests.sh");
        package::write_script(
            &folder.join("run"),
            &runner.replace("WORLD", &self.world.to_string()),
        )?;
        package::pack(&folder, &["docs/nccl.md"])
    }
}
