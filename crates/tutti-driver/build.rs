//! Embeds every kernel of `dsl-examples`, so that a new library kernel is just a new file.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let folder = Path::new(&env::var_os("CARGO_MANIFEST_DIR").unwrap_or_default())
        .join("../../dsl-examples");
    println!("cargo:rerun-if-changed={}", folder.display());
    let mut paths =
        fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "tutti"));
    paths.sort();
    let entry = |path: &PathBuf| {
        format!("({:?}, include_str!({path:?})),", path.file_stem().unwrap_or_default())
    };
    let entries: String = paths.iter().map(entry).collect();
    fs::write(
        PathBuf::from(env::var_os("OUT_DIR").unwrap_or_default()).join("library.rs"),
        format!("&[{entries}]"),
    )
}
