//! A directory of compiled kernels: a manifest, the source, and one file for each variant's code.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::fs::{CWD, RenameFlags, renameat_with};
use serde::{Deserialize, Serialize};

use crate::files::{Format, directory_of, failed, read_whole};
use crate::{FormatError, Program, Settings, Variant, digest, source_digest};

const FORMAT: Format = Format { name: "tutti bundle", version: 1 };
/// The file that makes a directory a bundle.
pub const MANIFEST: &str = "manifest.json";
const SOURCE: &str = "source.tutti";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bundle {
    /// The version of Tutti that compiled it.
    pub compiler: String,
    /// The text that the programs came from, by which results can be checked. Empty if it was removed.
    #[serde(skip)]
    pub source: String,
    pub programs: Vec<Program>,
}

impl Variant {
    /// The name of its code's file. It holds nothing from a user's source, and cannot lead out of the bundle.
    pub fn file(&self, target: &str) -> String {
        let stem: String = self.digest.chars().filter(char::is_ascii_hexdigit).take(16).collect();
        let extension = match target {
            _ if target.starts_with("sm_") => "ptx",
            _ if target.starts_with("gfx") => "hsaco",
            _ => "so",
        };
        format!("{stem}.{extension}")
    }
}

fn is_part(name: &str) -> bool {
    let is_code = |(stem, extension): (&str, &str)| {
        stem.len() == 16
            && stem.chars().all(|digit| digit.is_ascii_hexdigit())
            && ["ptx", "hsaco", "so"].contains(&extension)
    };
    [MANIFEST, SOURCE].contains(&name) || name.split_once('.').is_some_and(is_code)
}

impl Bundle {
    /// Reads a bundle, and checks each code file against its digest.
    pub fn read(directory: &Path) -> Result<Self, FormatError> {
        Self::read_with(directory, read_whole)
    }

    /// The same from wherever `read` finds the files.
    pub fn read_with(
        directory: &Path,
        read: impl Fn(&Path) -> std::io::Result<Vec<u8>>,
    ) -> Result<Self, FormatError> {
        let manifest = directory.join(MANIFEST);
        let mut bundle: Bundle =
            FORMAT.parse(&manifest, read(&manifest).map_err(failed("read", &manifest))?)?;
        for program in &mut bundle.programs {
            program.validate().map_err(|rule| FORMAT.malformed(&manifest, rule))?;
            for variant in &mut program.variants {
                let path = directory.join(variant.file(&program.identity.target));
                variant.code = read(&path).map_err(failed("read", &path))?;
                if digest(&variant.code) != variant.digest {
                    return Err(FORMAT.malformed(
                        directory,
                        format!("{} has changed since it was compiled", path.display()),
                    ));
                }
            }
        }
        if let Ok(source) = read(&directory.join(SOURCE)) {
            bundle.source = String::from_utf8_lossy(&source).into();
            if bundle
                .programs
                .iter()
                .any(|program| program.identity.source != source_digest(&bundle.source))
            {
                return Err(FORMAT
                    .malformed(directory, format!("{SOURCE} has changed since it was compiled")));
            }
        }
        Ok(bundle)
    }

    /// The programs for `world` that one of `targets` runs, those of the earlier targets first.
    pub fn runnable(&self, targets: &[&str], world: u32) -> Vec<&Program> {
        let own = self.programs.iter().filter(|program| program.identity.world == world);
        targets
            .iter()
            .flat_map(|&target| {
                own.clone().filter(move |program| program.identity.target == target)
            })
            .collect()
    }

    /// The one runnable program that was compiled under `settings`, or else what the bundle holds instead.
    pub fn select(
        &self,
        targets: &[&str],
        world: u32,
        settings: &Settings,
    ) -> Result<&Program, String> {
        let mut fitting = self.runnable(targets, world);
        fitting.retain(|program| {
            settings.iter().all(|(name, value)| program.identity.has(name, value))
        });
        let count = match fitting[..] {
            [first, ref others @ ..]
                if others
                    .iter()
                    .all(|other| other.identity.settings == first.identity.settings) =>
            {
                return Ok(first);
            }
            [] => "no program",
            _ => "several programs",
        };
        let settings: String =
            settings.iter().map(|(name, value)| format!(", {name}={value}")).collect();
        Err(format!(
            "the bundle has {count} for {}, world {world}{settings}; it has{}",
            targets.join(" or "),
            self.contents()
        ))
    }

    /// What the bundle holds, a line each.
    pub fn contents(&self) -> String {
        self.programs.iter().map(|program| format!("\n  {}", program.identity)).collect()
    }

    fn files(&self) -> BTreeMap<String, Vec<u8>> {
        let mut files = BTreeMap::from([(MANIFEST.into(), FORMAT.text(self).into_bytes())]);
        files
            .extend((!self.source.is_empty()).then(|| (SOURCE.into(), self.source.clone().into())));
        for program in &self.programs {
            files.extend(
                program
                    .variants
                    .iter()
                    .map(|variant| (variant.file(&program.identity.target), variant.code.clone())),
            );
        }
        files
    }

    /// Writes the bundle whole or not at all. It replaces an older bundle, and nothing else.
    pub fn write(&self, directory: &Path) -> Result<(), FormatError> {
        let replaces = directory.exists();
        if replaces {
            // An older bundle may be damaged, so its parts are known by their names.
            let is_bundle = fs::read_to_string(directory.join(MANIFEST))
                .is_ok_and(|text| text.contains(FORMAT.name));
            for entry in fs::read_dir(directory).map_err(failed("replace", directory))? {
                let name = entry
                    .map_err(failed("replace", directory))?
                    .file_name()
                    .to_string_lossy()
                    .into_owned();
                if !(is_bundle && is_part(&name)) {
                    return Err(FormatError::Occupied { path: directory.into(), name });
                }
            }
        }
        let write = || {
            let directory = if replaces { fs::canonicalize(directory)? } else { directory.into() };
            fs::create_dir_all(directory_of(&directory))?;
            let staging = tempfile::Builder::new()
                .permissions(fs::Permissions::from_mode(0o777))
                .tempdir_in(directory_of(&directory))?;
            self.files()
                .iter()
                .try_for_each(|(name, bytes)| fs::write(staging.path().join(name), bytes))?;
            if replaces
                && renameat_with(CWD, staging.path(), CWD, &directory, RenameFlags::EXCHANGE)
                    .is_ok()
            {
                return Ok(());
            }
            // Where the file system cannot swap, the old bundle steps aside first.
            let aside = tempfile::tempdir_in(directory_of(&directory))?;
            if replaces {
                fs::rename(&directory, aside.path())?;
            }
            fs::rename(staging.path(), &directory)
        };
        write().map_err(failed("write", directory))
    }
}
