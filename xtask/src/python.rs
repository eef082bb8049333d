//! The Python package: its tools, its tests and its wheel.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::nccl::Nccl;
use crate::toolchain::{self, Toolchain};
use crate::{manylinux, shell};

const NCCL_LIBRARY: &str = "libtutti_nccl.so";
/// The dependency groups with other releases of PyTorch, and the tests of what differs most in those.
const OTHER_PYTORCHES: [(&str, &[&str]); 2] = [
    ("oldest-pytorch", &["tests/test_tensors.py"]),
    ("newest-pytorch", &["tests/test_backend.py", "tests/test_fusion.py::test_patterns"]),
];

fn package() -> PathBuf {
    shell::root().join("crates/tutti-py")
}

/// A virtual environment of our own.
pub struct Python(PathBuf);

impl Python {
    /// With this dependency group of `pyproject.toml` installed.
    pub fn with(group: &str) -> Result<Self> {
        Self::at(shell::workplace("tools/venv"), group)
    }

    fn at(environment: PathBuf, group: &str) -> Result<Self> {
        let uv = toolchain::from_pip("uv==0.13.*", "uv", "bin/uv")?;
        if !environment.join("bin/python").exists() {
            shell::run(
                Command::new(&uv)
                    .args(["venv", "--quiet", "--python", "python3"])
                    .arg(&environment),
            )?;
        }
        let mut install = Command::new(uv);
        install
            .args(["pip", "install", "--quiet", "--system-certs", "--group", group, "--python"])
            .arg(&environment);
        shell::run(install.current_dir(package()))?;
        Ok(Self(environment))
    }

    fn tool(&self, name: &str) -> Command {
        let mut command = Command::new(self.0.join("bin").join(name));
        command.current_dir(package());
        command.env("PYTHONPYCACHEPREFIX", shell::workplace("python/bytecode"));
        command
    }

    pub fn lint(&self) -> Result<()> {
        let everything = ["--no-cache", "--config", "pyproject.toml", ".", "../../xtask"];
        shell::run(self.tool("ruff").arg("check").args(everything))?;
        shell::run(self.tool("ruff").args(["format", "--check"]).args(everything))?;
        shell::run(self.tool("mypy").arg("--cache-dir").arg(shell::workplace("python/mypy")))
    }

    /// Tests the package as the wheel lays it out, and the NCCL library with kernels for the CPU.
    pub fn test(&self, toolchain: &Toolchain, filter: Option<&str>) -> Result<()> {
        let build = || toolchain.cargo(&["build", "--workspace", "--exclude", "xtask"]);
        let tutti = toolchain.artefact(&mut build(), "tutti")?;
        let archives = Nccl { target: vec!["host".into()], world: vec![1, 2, 3], tuning: None }
            .archives(&tutti)?;
        let native = toolchain.artefact(build().env("TUTTI_NCCL_KERNELS", archives), "_native")?;
        let site = shell::fresh("python/site")?;
        shell::copy(&package().join("python/."), &site)?;
        // It gives the package its entry points.
        shell::run(self.tool("python").arg("tests/metadata.py").arg(&site))?;
        fs::hard_link(&native, site.join("tutti/_native.abi3.so"))?;
        let nccl = native.with_file_name(NCCL_LIBRARY);
        fs::hard_link(&nccl, site.join("tutti").join(NCCL_LIBRARY))?;
        shell::run(self.pytest(&site, filter).env("TUTTI_NCCL", nccl))?;
        for (group, tests) in OTHER_PYTORCHES.into_iter().filter(|_| filter.is_none()) {
            let other = Self::at(shell::workplace(&format!("tools/{group}")), group)?;
            shell::run(other.pytest(&site, None).args(tests))?;
        }
        Ok(())
    }

    fn pytest(&self, site: &Path, filter: Option<&str>) -> Command {
        let mut pytest = self.tool("pytest");
        pytest
            .args(["-p", "no:cacheprovider", "-rs", "--durations=8"])
            .args(["--numprocesses=2", "--dist=worksteal"])
            .args(filter.iter().flat_map(|filter| ["-k", filter]))
            .env("PYTHONPATH", site);
        pytest
    }

    /// With the NCCL library at `nccl` in it, if one is given.
    pub fn wheel(&self, toolchain: &Toolchain, nccl: Option<&Path>) -> Result<PathBuf> {
        let (mut maturin, folder) = (self.tool("maturin"), shell::fresh("wheel")?);
        maturin.args(["build", "--release", "--out"]).arg(&folder);
        if toolchain.links_hip() {
            // ROCm stays the machine's own.
            maturin.args(["--auditwheel", "skip"]);
        }
        if toolchain.is_portable() {
            maturin.args(["--compatibility", manylinux::TAG, "--auditwheel", "check"]);
        }
        // Maturin takes files only from the package's own folder.
        let copy = package().join("python/tutti").join(NCCL_LIBRARY);
        nccl.map(|library| fs::copy(library, &copy)).transpose()?;
        let built = shell::run(toolchain.configure(&mut maturin).args(toolchain.shipping()));
        drop(fs::remove_file(copy));
        built?;
        Ok(fs::read_dir(folder)?.next().context("maturin wrote no wheel")??.path())
    }
}
