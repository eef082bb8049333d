//! The tables that come with the package. They serve a kernel that has no table of the user's.

use std::path::PathBuf;

use tutti::bundle::{FormatError, Settings, Table, source_digest};
use tutti_ir::{Config, spelling};

use crate::origin::Origin;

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
    let mut entries = vec![];
    for path in tables {
        entries.extend(Table::read(path)?.entries);
    }
    let digest = source_digest(source.source().text());
    entries.retain(|own| own.identity.source == digest && own.identity.world == world);
    Ok(Table { entries })
}
