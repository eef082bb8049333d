//! Archives for machines that have neither LLVM nor Rust.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::shell;
use crate::toolchain::Toolchain;

/// The shared libraries that every Linux with glibc has.
const EVERYWHERE: [&str; 8] =
    ["linux-vdso", "ld-linux", "libc.", "libm.", "libdl.", "librt.", "libpthread.", "libgcc_s."];

const RUNNER: &str = r#"#!/bin/sh
# Runs the GPU tests, or those that the arguments name. It fails if there is no GPU.
here=$(cd "$(dirname "$0")" && pwd)
[ $# -gt 0 ] || if [ -e /dev/kfd ]; then set -- hip::; else set -- cuda::; fi
TUTTI="$here/tutti" TUTTI_ROOT="$here" TUTTI_REQUIRE_GPU=1 exec "$here/suite" "$@"
"#;

pub fn dist(toolchain: &Toolchain) -> Result<()> {
    let name = format!("tutti-{}-{}-linux", env!("CARGO_PKG_VERSION"), std::env::consts::ARCH);
    let folder = shell::fresh(&format!("dist/{name}"))?;
    copy_executable(toolchain, &toolchain.release_binary()?, &folder.join("tutti"))?;
    let library = toolchain.build(&["build", "--release", "--package", "tutti-c"], "tutti_c")?;
    copy_executable(toolchain, &library, &folder.join("libtutti_c.so"))?;
    fs::copy(crate::header::path(), folder.join("tutti.h"))?;
    // With the examples that the manual links to.
    pack(
        &folder,
        &[
            "README.md",
            "docs",
            "dsl-examples",
            "codegen-tests/README.md",
            "crates/tutti-c/examples",
            "crates/tutti-c/include",
            "crates/tutti-py/examples",
            "crates/tutti-runtime/examples",
            "xtask/benchmarks",
        ],
    )
}

pub fn gpu(toolchain: &Toolchain) -> Result<()> {
    let folder = shell::fresh("gpu/tutti-gpu")?;
    let suite = toolchain
        .build(&["build", "--release", "--package", "tutti", "--test", "suite"], "suite")?;
    copy_executable(toolchain, &suite, &folder.join("suite"))?;
    copy_executable(toolchain, &suite.with_file_name("../tutti"), &folder.join("tutti"))?;
    copy_executable(
        toolchain,
        &suite.with_file_name("libtutti_c.so"),
        &folder.join("libtutti_c.so"),
    )?;
    write_script(&folder.join("run"), RUNNER)?;
    pack(
        &folder,
        &[
            "README.md",
            "docs",
            "dsl-examples",
            "codegen-tests",
            "crates/tutti-c",
            "crates/tutti-py/python/tutti/tables",
            "crates/tutti/tests/releases",
            "xtask/benchmarks",
        ],
    )
}

pub fn write_script(path: &Path, text: &str) -> Result<()> {
    fs::write(path, text)?;
    Ok(fs::set_permissions(path, fs::Permissions::from_mode(0o755))?)
}

fn copy_executable(toolchain: &Toolchain, from: &Path, to: &Path) -> Result<()> {
    fs::copy(from, to)?;
    let needed = shell::read(Command::new("ldd").arg(to))?;
    let foreign: Vec<&str> = needed
        .lines()
        .filter(|line| !EVERYWHERE.iter().any(|library| line.contains(library)))
        .collect();
    ensure!(
        foreign.is_empty() || toolchain.links_hip(),
        "{} is not portable; install the static form of:\n{}",
        from.display(),
        foreign.join("\n")
    );
    Ok(())
}

/// Adds these parts of the workspace to `folder`, and packs it beside itself.
pub fn pack(folder: &Path, parts: &[&str]) -> Result<()> {
    shell::run(
        Command::new("cp")
            .current_dir(shell::root())
            .args(["-R", "--parents"])
            .args(parts)
            .arg(folder),
    )?;
    let (name, archive) =
        (folder.file_name().unwrap_or_default(), folder.with_added_extension("tar.xz"));
    shell::run(
        Command::new("tar")
            .current_dir(folder.join(".."))
            .env("XZ_OPT", "-1 -T0")
            .arg("-cJf")
            .arg(&archive)
            .arg(name),
    )?;
    eprintln!("\nWrote {} ({} MiB).", archive.display(), archive.metadata()?.len() >> 20);
    Ok(())
}
