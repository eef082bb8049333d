//! Refusing a command that would write over one of its own files.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::Error;

/// A file that an option names, if it was given.
pub type Named<'a> = (&'static str, Option<&'a Path>);

/// What tells a file from others, under any of its names.
#[derive(PartialEq)]
enum Identity {
    Existing { device: u64, inode: u64 },
    Future(PathBuf),
}

fn directory_of(path: &Path) -> Option<PathBuf> {
    let path = path.canonicalize().or_else(|_| std::path::absolute(path)).ok()?;
    path.parent()?.canonicalize().ok()
}

/// Pipes and devices have none, since nothing in them is lost.
fn identity(path: &Path) -> Option<Identity> {
    match path.metadata() {
        Ok(file) => (file.is_file() || file.is_dir())
            .then(|| Identity::Existing { device: file.dev(), inode: file.ino() }),
        Err(_) => Some(Identity::Future(directory_of(path)?.join(path.file_name()?))),
    }
}

fn are_one(a: &Path, b: &Path) -> bool {
    identity(a).is_some_and(|own| Some(own) == identity(b))
}

/// Whether `file` is an existing file of the bundle `directory`.
fn is_part(file: &Path, directory: &Path) -> bool {
    file.is_file() && directory_of(file).is_some_and(|own| are_one(&own, directory))
}

/// Fails if an output is an input or another output, or if one is a bundle that holds the other.
pub fn keep_apart(inputs: &[Named], outputs: &[Named]) -> Result<(), Error> {
    let given = |&(option, path): &Named<'_>| Some((option, path?.to_path_buf()));
    // The name of a library kernel is no file.
    let mut earlier: Vec<_> =
        inputs.iter().filter_map(given).filter(|(_, path)| path.exists()).collect();
    for (option, path) in outputs.iter().filter_map(given) {
        let clashes = |(_, other): &&(_, PathBuf)| {
            are_one(&path, other) || is_part(&path, other) || is_part(other, &path)
        };
        if let Some((role, other)) = earlier.iter().find(clashes) {
            return Err(Error::usage(format!(
                "`{option} {}` would overwrite {}, which is {role}; choose another name",
                path.display(),
                other.display()
            )));
        }
        earlier.push(("another output", path));
    }
    Ok(())
}
