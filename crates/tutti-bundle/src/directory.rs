//! Putting a bundle's files into a directory, so that a reader or a crash sees one whole bundle.
//!
//! The manifest decides which bundle a directory holds, and it is replaced in one step. Code is named
//! by its contents, so two bundles' can lie side by side, and for that while so can their sources.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::fs::{CWD, RenameFlags, renameat_with};

use crate::contents::{FORMAT, MANIFEST, SOURCE};
use crate::files::{directory_of, failed};
use crate::{FormatError, digest};

/// Holds the new files until all are whole. If a writer has crashed, it shows whose the rest is.
const STAGING: &str = ".tutti-staging";

/// Contents by name.
pub type Files = BTreeMap<String, Vec<u8>>;

/// The name of the source of this manifest while a bundle is being replaced.
pub fn source_aside(manifest: &[u8]) -> String {
    format!("{}.source", &digest(manifest)[..16])
}

/// A turn at a directory, if its file system has locks.
pub struct Lock(File);

impl Lock {
    pub fn take(directory: &Path, lock: fn(&File) -> io::Result<()>) -> io::Result<Self> {
        // The dot keeps a pipe from being opened, which would wait.
        let file = File::open(directory.join("."))?;
        match lock(&file) {
            Err(error) if error.kind() != io::ErrorKind::Unsupported => Err(error),
            _ => Ok(Self(file)),
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough if the process has forked.
        drop(self.0.unlock());
    }
}

pub fn write(directory: &Path, files: &Files) -> Result<(), FormatError> {
    let created =
        !directory.exists() && create(directory, files).map_err(failed("write", directory))?;
    if created { Ok(()) } else { replace(directory, files) }
}

fn stage(staging: &Path, files: &Files) -> io::Result<()> {
    files.iter().try_for_each(|(name, bytes)| {
        let mut file = File::create(staging.join(name))?;
        file.write_all(bytes).and_then(|()| file.sync_all())
    })
}

/// Makes the directory with the files in it, or else empty. Returns whether they are in it.
fn create(directory: &Path, files: &Files) -> io::Result<bool> {
    fs::create_dir_all(directory_of(directory))?;
    let staging = tempfile::Builder::new()
        .permissions(Permissions::from_mode(0o777))
        .tempdir_in(directory_of(directory))?;
    stage(staging.path(), files)?;
    match renameat_with(CWD, staging.path(), CWD, directory, RenameFlags::NOREPLACE) {
        Ok(()) => Ok(true),
        // Another writer was first, or the file system cannot tell.
        Err(_) => fs::create_dir_all(directory).map(|()| false),
    }
}

fn is_part(name: &str) -> bool {
    let is_named_by_digest = |(stem, extension): (&str, &str)| {
        stem.len() == 16
            && stem.chars().all(|digit| digit.is_ascii_hexdigit())
            && ["ptx", "hsaco", "so", "source"].contains(&extension)
    };
    [MANIFEST, SOURCE].contains(&name) || name.split_once('.').is_some_and(is_named_by_digest)
}

/// The files of the older bundle, which may be damaged, and so are known by their names.
fn older_parts(directory: &Path, is_bundle: bool) -> Result<Vec<String>, FormatError> {
    let mut parts = vec![];
    for entry in fs::read_dir(directory).map_err(failed("write", directory))? {
        let entry = entry.map_err(failed("write", directory))?;
        let name = entry.file_name().to_string_lossy().into_owned();
        match entry.file_type().map_err(failed("write", directory))?.is_dir() {
            true if [STAGING, "lost+found"].contains(&&*name) => {}
            false if is_bundle && is_part(&name) => parts.push(name),
            _ => return Err(FormatError::Occupied { path: directory.into(), name }),
        }
    }
    Ok(parts)
}

/// The renames that lead from the older bundle to the staged one. After each, one of them is whole,
/// and no `source.tutti` lies beside the other's manifest.
fn renames(files: &Files, old_manifest: &[u8], parts: &[String]) -> Vec<(String, String)> {
    let (staged, aside) =
        (|name: &str| format!("{STAGING}/{name}"), source_aside(&files[MANIFEST]));
    let (had_source, has_source) =
        (parts.iter().any(|name| name == SOURCE), files.contains_key(SOURCE));
    let code = files.keys().filter(|name| ![MANIFEST, SOURCE].contains(&name.as_str()));
    code.map(|name| (staged(name), name.clone()))
        .chain(had_source.then(|| (SOURCE.into(), source_aside(old_manifest))))
        .chain(has_source.then(|| (staged(SOURCE), aside.clone())))
        .chain([(staged(MANIFEST), MANIFEST.into())])
        .chain(has_source.then(|| (aside, SOURCE.into())))
        .collect()
}

fn replace(directory: &Path, files: &Files) -> Result<(), FormatError> {
    let lock = Lock::take(directory, File::lock).map_err(failed("write", directory))?;
    let (staging, manifest) = (directory.join(STAGING), directory.join(MANIFEST));
    let old_manifest =
        manifest.is_file().then(|| fs::read(&manifest).ok()).flatten().unwrap_or_default();
    let is_bundle = match manifest.exists() {
        true => String::from_utf8_lossy(&old_manifest).contains(FORMAT.name),
        false => staging.is_dir(),
    };
    let parts = older_parts(directory, is_bundle)?;
    let write = || {
        let is_new = !staging.is_dir();
        fs::create_dir_all(&staging)?;
        stage(&staging, files)
            .inspect_err(|_| drop(is_new.then(|| fs::remove_dir_all(&staging))))?;
        for (from, to) in renames(files, &old_manifest, &parts) {
            // After a loss of power too, the manifest must follow the renames before it and precede
            // the rest. Not every file system can sync a directory.
            let settle = || drop((to == MANIFEST).then(|| lock.0.sync_all()));
            settle();
            fs::rename(directory.join(from), directory.join(&to))?;
            settle();
        }
        let aside = source_aside(&old_manifest);
        for name in parts.iter().chain([&aside]).filter(|name| !files.contains_key(*name)) {
            // The new bundle is whole by now, and the next writer removes what stays.
            drop(fs::remove_file(directory.join(name)));
        }
        drop(fs::remove_dir_all(&staging));
        Ok(())
    };
    write().map_err(failed("write", directory))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Bundle;

    #[test]
    fn a_writer_may_crash_after_any_rename() {
        let samples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tutti/tests/releases/c92a7f4");
        let [sum, mix] =
            ["all_reduce", "host"].map(|name| Bundle::read(&samples.join(name)).unwrap());
        let bare = Bundle { source: String::new(), ..mix.clone() };
        for (old, new) in [
            (None, &mix),
            (Some(&sum), &mix),
            (Some(&mix), &mix),
            (Some(&sum), &bare),
            (Some(&bare), &sum),
        ] {
            let (before, files) = (old.map(Bundle::files).unwrap_or_default(), new.files());
            let parts: Vec<String> = before.keys().cloned().collect();
            let renames = renames(&files, before.get(MANIFEST).map_or(&[], |text| text), &parts);
            for count in 0..=renames.len() {
                let folder = tempfile::tempdir().unwrap();
                let (path, done) = (folder.path(), &renames[..count]);
                fs::create_dir(path.join(STAGING)).unwrap();
                stage(path, &before).and_then(|()| stage(&path.join(STAGING), &files)).unwrap();
                done.iter()
                    .for_each(|(from, to)| fs::rename(path.join(from), path.join(to)).unwrap());

                let whole = if done.iter().any(|(_, to)| to == MANIFEST) { Some(new) } else { old };
                assert!(Bundle::read(path).ok().as_ref() == whole, "after {done:?}");
                sum.write(path).unwrap();
                assert!(Bundle::read(path).unwrap() == sum, "after {done:?}");
                assert_eq!(path.read_dir().unwrap().count(), sum.files().len(), "after {done:?}");
            }
        }
    }
}
