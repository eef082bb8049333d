//! The tables that come with the package. They serve a kernel that has no table of the user's.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use tutti::bundle::{FormatError, Settings, Table, source_digest};
use tutti_ir::{Config, spelling};

use crate::origin::Origin;

/// Each is read once, which takes far longer than opening a kernel.
static READ: Mutex<BTreeMap<PathBuf, Table>> = Mutex::new(BTreeMap::new());

/// Their entries for this kernel. A choice that `settings` fix would not suit the rest of a measured set, so then there are none.
pub fn entries(
    tables: &[PathBuf],
    origin: &Origin,
    settings: &Settings,
    world: u32,
) -> Result<Table, FormatError> {
    let is_free = settings.keys().all(|name| !Config::NAMES.contains(&spelling::stored_name(name)));
    let Some(source) = origin.source().filter(|_| is_free) else {
        return Ok(Table::default());
    };
    let (digest, mut entries) = (source_digest(source.source().text()), vec![]);
    let mut read = READ.lock().unwrap_or_else(PoisonError::into_inner);
    for path in tables {
        if !read.contains_key(path) {
            read.insert(path.clone(), Table::read(path)?);
        }
        let all = read[path].entries.iter();
        entries.extend(
            all.filter(|own| own.identity.source == digest && own.identity.world == world).cloned(),
        );
    }
    Ok(Table { entries })
}
