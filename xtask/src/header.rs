//! The C library's header. It is kept in the repository, where users read it.

use std::fs;
use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};

use crate::shell;

pub fn path() -> PathBuf {
    shell::root().join("crates/tutti-c/include/tutti.h")
}

fn generate() -> Result<Vec<u8>> {
    let folder = shell::root().join("crates/tutti-c");
    let config = cbindgen::Config::from_file(folder.join("cbindgen.toml"))
        .map_err(|error| anyhow!(error))?;
    let builder = cbindgen::Builder::new().with_config(config).with_src(folder.join("src/lib.rs"));
    let mut text = Vec::new();
    builder.generate()?.write(&mut text);
    Ok(text)
}

pub fn write() -> Result<()> {
    Ok(fs::write(path(), generate()?)?)
}

pub fn check() -> Result<()> {
    ensure!(fs::read(path())? == generate()?, "tutti.h is stale; run `cargo xtask header`");
    Ok(())
}
