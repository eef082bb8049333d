//! Running commands, and saying so.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask lies in the workspace")
}

/// A folder for what the chores make.
pub fn workplace(name: &str) -> PathBuf {
    root().join("target").join(name)
}

/// As [`workplace`], emptied.
pub fn fresh(name: &str) -> Result<PathBuf> {
    let folder = workplace(name);
    if folder.exists() {
        std::fs::remove_dir_all(&folder)?;
    }
    std::fs::create_dir_all(&folder)?;
    Ok(folder)
}

fn announce(command: &Command) -> String {
    let program = Path::new(command.get_program()).file_name().unwrap_or_default();
    let words: Vec<_> = [program]
        .into_iter()
        .chain(command.get_args())
        .map(|word| word.to_string_lossy())
        .collect();
    eprintln!("\n$ {}", words.join(" "));
    words[0].to_string()
}

pub fn run(command: &mut Command) -> Result<()> {
    let program = announce(command);
    let status = command.status().with_context(|| format!("cannot run `{program}`"))?;
    ensure!(status.success(), "`{program}` failed with {status}");
    Ok(())
}

/// Runs `command`, and gives its standard output.
pub fn read(command: &mut Command) -> Result<String> {
    let program = announce(command);
    let output = command
        .stderr(Stdio::inherit())
        .output()
        .with_context(|| format!("cannot run `{program}`"))?;
    ensure!(output.status.success(), "`{program}` failed with {}", output.status);
    Ok(String::from_utf8_lossy(&output.stdout).into())
}

/// The standard output of a command that only asks, if it succeeds.
pub fn probe(program: impl AsRef<std::ffi::OsStr>, arguments: &[&str]) -> Option<String> {
    let output = Command::new(program)
        .args(arguments)
        .output()
        .ok()
        .filter(|output| output.status.success())?;
    Some(String::from_utf8_lossy(&output.stdout).trim().into())
}

/// A file or a whole folder.
pub fn copy(from: &Path, into: &Path) -> Result<()> {
    run(Command::new("cp").arg("-R").arg(from).arg(into))
}
