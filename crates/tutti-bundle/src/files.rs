//! Reading versioned JSON, and writing files whole or not at all.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

#[derive(Debug, thiserror::Error)]
pub enum FormatError {
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("{} is not a valid {format}: {reason}", path.display())]
    Malformed { path: PathBuf, format: &'static str, reason: String },
    #[error("{} has format version {found}, but this Tutti reads up to version {known}; upgrade Tutti", path.display())]
    Newer { path: PathBuf, found: u32, known: u32 },
    #[error("{} holds `{name}`, which is not part of a bundle; choose another directory", path.display())]
    Occupied { path: PathBuf, name: String },
}

pub(crate) fn failed(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> FormatError {
    move |cause| FormatError::Io { action, path: path.into(), cause }
}

/// The SHA-256 of `bytes`, in hexadecimal.
pub fn digest(bytes: &[u8]) -> String {
    format!("{:x}", Sha256::digest(bytes))
}

/// The digest of a source's lines that are not empty. Moving a kernel within its file keeps it.
pub fn source_digest(text: &str) -> String {
    digest(text.lines().filter(|line| !line.is_empty()).collect::<Vec<_>>().join("\n").as_bytes())
}

/// The version of a file that requires no feature, which every release reads.
const PLAIN_VERSION: u32 = 1;
/// The version of one that does. Readers of the plain version would pass over the list.
const VERSION: u32 = 2;

/// A kind of JSON file, whose first fields are its name, its version, a checksum of the rest, and the
/// features that a reader must have.
pub(crate) struct Format {
    pub name: &'static str,
    /// Those that this release has.
    pub features: &'static [&'static str],
}

#[derive(Serialize, Deserialize)]
struct Tagged<T> {
    format: String,
    version: u32,
    #[serde(default)]
    checksum: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    requires: Vec<String>,
    #[serde(flatten)]
    content: T,
}

/// The text of `value` in one form, whatever an editor has done to its spaces, escapes, numbers and order of keys.
fn canonical(value: &Value) -> String {
    match value {
        Value::Array(items) => {
            format!("[{}]", items.iter().map(canonical).collect::<Vec<_>>().join(","))
        }
        Value::Object(fields) => {
            let mut fields: Vec<String> = fields
                .iter()
                .map(|(key, value)| format!("{}:{}", Value::from(&**key), canonical(value)))
                .collect();
            fields.sort();
            format!("{{{}}}", fields.join(","))
        }
        Value::Number(number) if number.is_f64() => number.as_f64().unwrap_or_default().to_string(),
        _ => value.to_string(),
    }
}

fn checksum(text: &str) -> Result<String, serde_json::Error> {
    let mut fields: serde_json::Map<String, Value> = serde_json::from_str(text)?;
    fields.remove("checksum");
    Ok(digest(canonical(&fields.into()).as_bytes()))
}

impl Format {
    pub fn malformed(&self, path: &Path, reason: impl ToString) -> FormatError {
        FormatError::Malformed { path: path.into(), format: self.name, reason: reason.to_string() }
    }

    pub fn read<T: DeserializeOwned>(&self, path: &Path) -> Result<T, FormatError> {
        self.parse(path, read_whole(path).map_err(failed("read", path))?)
    }

    /// `path` names the bytes in messages.
    pub fn parse<T: DeserializeOwned>(
        &self,
        path: &Path,
        bytes: Vec<u8>,
    ) -> Result<T, FormatError> {
        #[derive(Deserialize)]
        struct Nothing {}

        let text = String::from_utf8(bytes).map_err(|error| self.malformed(path, error))?;
        let text = text.trim_start_matches('\u{feff}');
        let Tagged { format, version, checksum: stated, requires, content: Nothing {} } =
            serde_json::from_str(text).map_err(|error| self.malformed(path, error))?;
        if format != self.name {
            return Err(self.malformed(path, format!("it says that it is a {format:?}")));
        }
        let lacking = requires.iter().filter(|name| !self.features.contains(&name.as_str()));
        let lacking: Vec<String> =
            lacking.map(|name| format!("`{}`", name.escape_debug())).collect();
        if !lacking.is_empty() {
            let cause = format!(
                "of the features that it requires, this Tutti lacks {}; upgrade Tutti",
                lacking.join(" and ")
            );
            return Err(failed("read", path)(io::Error::new(io::ErrorKind::Unsupported, cause)));
        }
        if version > VERSION {
            return Err(FormatError::Newer { path: path.into(), found: version, known: VERSION });
        }
        if checksum(text).map_err(|error| self.malformed(path, error))? != stated {
            return Err(self.malformed(
                path,
                "it has been edited or damaged, since its checksum does not match",
            ));
        }
        serde_json::from_str(text).map_err(|error| self.malformed(path, error))
    }

    pub fn text(&self, content: &impl Serialize, requires: &[&str]) -> String {
        let version = if requires.is_empty() { PLAIN_VERSION } else { VERSION };
        let with = |checksum| {
            let requires = requires.iter().map(|&name| name.into()).collect();
            let tagged = Tagged { format: self.name.into(), version, checksum, requires, content };
            serde_json::to_string_pretty(&tagged).expect("the formats have only string keys") + "\n"
        };
        with(checksum(&with(String::new())).expect("the text is an object"))
    }
}

/// All of a file or a pipe. A device may have no end, and is refused.
pub fn read_whole(path: &Path) -> io::Result<Vec<u8>> {
    let kind = fs::metadata(path)?.file_type();
    if kind.is_char_device() || kind.is_block_device() {
        return Err(io::Error::other("it is a device"));
    }
    fs::read(path)
}

/// The directory that holds `path`.
pub(crate) fn directory_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Replaces the file at `path`, so that a reader or a crash sees the old contents or the new.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> Result<(), FormatError> {
    let write = || {
        let old = fs::metadata(path).ok();
        if old.as_ref().is_some_and(|old| !old.is_file()) {
            // A pipe or a device cannot be replaced.
            return fs::write(path, bytes);
        }
        let path = fs::canonicalize(path).unwrap_or_else(|_| path.into());
        let permissions = old.map_or(Permissions::from_mode(0o666), |old| old.permissions());
        fs::metadata(directory_of(&path))?;
        let mut file =
            tempfile::Builder::new().permissions(permissions).tempfile_in(directory_of(&path))?;
        file.write_all(bytes)?;
        file.as_file().sync_all()?;
        file.persist(path).map(drop).map_err(io::Error::from)
    };
    write().map_err(failed("write", path))
}
