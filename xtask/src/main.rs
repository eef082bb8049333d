//! The project's chores. Run them as `cargo xtask NAME`.

mod bench;
mod book;
mod check_time;
mod demo;
mod header;
mod manual;
mod manylinux;
mod nccl;
mod nccl_tests;
mod package;
mod python;
mod shell;
mod toolchain;

use std::fs;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::Result;
use clap::{Args, Parser, Subcommand};

use crate::python::Python;
use crate::toolchain::Toolchain;

#[derive(Parser)]
#[command(name = "cargo xtask")]
struct Cli {
    /// Where LLVM 22 and its MLIR are installed
    #[arg(long, global = true, value_name = "PREFIX")]
    llvm: Option<PathBuf>,
    #[command(subcommand)]
    task: Task,
}

#[derive(Subcommand)]
enum Task {
    /// Install what the build and the tests need
    Setup,
    /// Compile an all-reduce for the GPU targets, then tune and run it on the best device here
    Demo,
    /// Run every test; those that need a GPU are skipped if there is none
    Test {
        /// Run only the tests whose names contain this
        filter: Option<String>,
    },
    /// Lint what a plain `cargo clippy` leaves out
    Lint,
    /// Write `tutti.h` from the C library's source
    Header,
    /// Serve mdBook as its preprocessor; `mdbook build` runs this
    #[command(hide = true)]
    Book {
        /// With these, mdBook only asks whether a renderer is supported
        question: Vec<String>,
    },
    /// Time `tutti check` on each library kernel
    CheckTime,
    /// Fit the cost model to the trials that the benchmark of models' kernels or of products has left in a folder
    FitModel {
        folder: PathBuf,
        /// The constants to fit, if not all
        constants: Vec<String>,
    },
    /// Fit the links' constants to published times, and compare the modelled plans with those
    FitLinks,
    /// Pack a `tutti` binary that needs neither LLVM nor Rust
    Dist(Export),
    /// Build the Python package's wheel, which needs neither, with the NCCL library in it
    Wheel {
        #[command(flatten)]
        export: Export,
        /// Build for any Linux with glibc 2.28, with a toolchain that micromamba fetches
        #[arg(long, conflicts_with = "hip")]
        manylinux: bool,
        #[command(flatten)]
        nccl: nccl::Nccl,
    },
    /// Build `libtutti_nccl.so`, with its kernels
    Nccl(nccl::Nccl),
    /// Pack NVIDIA's nccl-tests with that library, to run with all ranks on one GPU
    NcclTests(nccl_tests::NcclTests),
    /// Pack the binary and the tests, to run on a GPU machine that has neither LLVM nor Rust
    Gpu(Export),
    /// Pack one command that times Tutti beside its peers on a GPU machine
    Bench(bench::Bench),
}

#[derive(Args)]
struct Export {
    /// Link HIP, which that machine must then have, in place of loading it when it is needed
    #[arg(long)]
    hip: bool,
}

fn main() -> ExitCode {
    perform(Cli::parse())
        .inspect_err(|error| eprintln!("error: {error:#}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn perform(Cli { llvm, task }: Cli) -> Result<()> {
    if let Task::Book { question } = &task {
        return if question.is_empty() { book::preprocess() } else { Ok(()) };
    }
    let toolchain = Toolchain::ensure(llvm)?;
    match task {
        Task::Book { .. } => unreachable!("it needs no toolchain"),
        Task::Setup => toolchain.with_hip_for_tests().and(toolchain::ptxas()).map(drop),
        Task::Demo => demo::run(&toolchain.release_binary()?),
        Task::Test { filter } => test(&toolchain.with_hip_for_tests()?, filter.as_deref()),
        Task::Lint => lint(&toolchain.with_hip_for_tests()?),
        Task::Header => header::write(),
        Task::CheckTime => check_time::run(&toolchain),
        Task::FitModel { folder, constants } => {
            let example = ["run", "--package", "tutti-driver", "--example", "fit_model"];
            shell::run(toolchain.cargo(&example).arg(std::path::absolute(folder)?).args(constants))
        }
        Task::FitLinks => fit_links(&toolchain),
        Task::Dist(Export { hip }) => package::dist(&toolchain.linking_hip(hip)?),
        Task::Wheel { export, manylinux, nccl } => {
            let toolchain = toolchain.linking_hip(export.hip)?.portable(manylinux)?;
            Python::with("build")?.wheel(&toolchain, Some(&nccl.build(&toolchain)?)).map(drop)
        }
        Task::Bench(bench) => bench.pack(&toolchain),
        Task::Nccl(nccl) => nccl.build(&toolchain).map(drop),
        Task::NcclTests(tests) => tests.pack(&toolchain),
        Task::Gpu(Export { hip }) => package::gpu(&toolchain.linking_hip(hip)?),
    }
}

fn test(toolchain: &Toolchain, filter: Option<&str>) -> Result<()> {
    let mut cargo = toolchain.cargo(&["test", "--workspace", "--exclude", "xtask"]);
    cargo.env("CUDA_HEADERS", toolchain::cuda_headers()?);
    shell::run(
        cargo.args(filter).env("PTXAS", toolchain::ptxas()?).env("LLVM_BIN", toolchain.tools()),
    )?;
    if filter.is_none() {
        demo::run(&toolchain.build(&["build", "--workspace", "--exclude", "xtask"], "tutti")?)?;
    }
    // A filter picks Python's tests only if it starts with `python`.
    let Some(rest) = filter.map_or(Some(""), |filter| filter.strip_prefix("python")) else {
        return Ok(());
    };
    Python::with("test")?
        .test(toolchain, Some(rest.trim_start_matches(':')).filter(|rest| !rest.is_empty()))
}

fn fit_links(toolchain: &Toolchain) -> Result<()> {
    let packages = "aiconfigurator-core==0.12.0 pyarrow";
    let data = toolchain::from_pip(packages, "published", "aiconfigurator_core/systems/data")?;
    let mut python = Command::new("python3");
    python.arg(shell::root().join("xtask/benchmarks/links/published.py")).arg(data);
    let rows = shell::fresh("links")?.join("published.json");
    fs::write(&rows, shell::read(python.env("PYTHONPATH", shell::workplace("tools/published")))?)?;
    let example = ["run", "--package", "tutti-driver", "--example", "fit_links"];
    shell::run(toolchain.cargo(&example).stdin(fs::File::open(rows)?))
}

fn lint(toolchain: &Toolchain) -> Result<()> {
    header::check()?;
    manual::check()?;
    // Python's tools download while clippy works.
    let python = std::thread::spawn(|| Python::with("test")?.lint());
    // The feature checks our declarations of HIP, and changes no other crate.
    let feature = ["--package", "tutti-runtime", "--features", "hip"];
    let mut clippy = toolchain.cargo(&["clippy"]);
    clippy.args(&feature[..if toolchain.has_hip() { 4 } else { 2 }]);
    let rust = shell::run(clippy.args(["--", "-D", "warnings"]));
    rust.and(python.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
}
