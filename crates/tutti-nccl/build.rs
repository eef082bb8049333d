//! Embeds the archives of bundles that `cargo xtask nccl` has left in `TUTTI_NCCL_KERNELS`.

use std::path::PathBuf;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo:rerun-if-env-changed=TUTTI_NCCL_KERNELS");
    // Its threads outlive a `dlclose`.
    println!("cargo:rustc-cdylib-link-arg=-Wl,-z,nodelete");
    let mut entries = vec![];
    if let Some(folder) = env::var_os("TUTTI_NCCL_KERNELS").map(PathBuf::from) {
        println!("cargo:rerun-if-changed={}", folder.display());
        for entry in fs::read_dir(folder)? {
            let path = entry?.path();
            let name = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".tar.xz"));
            entries.extend(name.map(|name| format!("({name:?}, include_bytes!({path:?})),")));
        }
    }
    entries.sort();
    fs::write(
        PathBuf::from(env::var_os("OUT_DIR").unwrap_or_default()).join("kernels.rs"),
        format!("&[{}]", entries.concat()),
    )
}
