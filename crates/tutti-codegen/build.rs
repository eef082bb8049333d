//! Builds the shims around LLVM, and makes its own dependencies link statically.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

/// Libraries that LLVM needs and that a user's machine may lack.
const EMBEDDED: [&str; 4] = ["stdc++", "z", "zstd", "ffi"];

const SOURCES: [&str; 2] = ["src/linker.cpp", "src/options.cpp"];

fn main() -> io::Result<()> {
    for source in SOURCES {
        println!("cargo:rerun-if-changed={source}");
    }
    println!("cargo:rerun-if-env-changed=LLVM_SYS_221_PREFIX");
    let prefix = env::var_os("LLVM_SYS_221_PREFIX").map(PathBuf::from);
    let llvm_config = prefix.map_or("llvm-config".into(), |prefix| prefix.join("bin/llvm-config"));
    let include = output(Command::new(llvm_config).arg("--includedir"))?;

    let mut build = cc::Build::new();
    build
        .cpp(true)
        .std("c++17")
        .flag("-fno-rtti")
        .flag("-isystem")
        .flag(include)
        .files(SOURCES)
        .compile("tutti_linker");
    println!("cargo:rustc-link-lib=static:-bundle=lldELF");
    println!("cargo:rustc-link-lib=static:-bundle=lldCommon");

    // The linker takes the first directory that has a library, and this one has only archives.
    let archives = PathBuf::from(env::var_os("OUT_DIR").unwrap_or_default()).join("archives");
    fs::create_dir_all(&archives)?;
    for name in EMBEDDED.map(|library| format!("lib{library}.a")) {
        let found =
            output(build.get_compiler().to_command().arg(format!("-print-file-name={name}")))?;
        if Path::new(&found).is_absolute() {
            fs::copy(found, archives.join(name))?;
        }
    }
    println!("cargo:rustc-link-search=native={}", archives.display());
    Ok(())
}

fn output(command: &mut Command) -> io::Result<String> {
    Ok(String::from_utf8_lossy(&command.output()?.stdout).trim().into())
}
