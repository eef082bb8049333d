//! Tables, bundles and the maps of the Rust and Python interfaces keep the spellings that were
//! first released. People read the field's terms, and may type either.

use std::collections::BTreeMap;

use crate::exchange::Protocol;

/// The field's name for a choice, and the stored one.
pub const RENAMED: [(&str, &str); 2] = [("tile_size", "block"), ("pdl", "overlap")];

pub fn stored_name(name: &str) -> &str {
    RENAMED.iter().find(|(usual, _)| *usual == name).map_or(name, |(_, stored)| stored)
}

pub fn stored_protocol(protocol: Protocol) -> &'static str {
    match protocol {
        Protocol::Lamport => "sentinel",
        Protocol::Ll => "packets",
        Protocol::Staged => "staged",
    }
}

fn protocol(name: &str, value: &str) -> Option<Protocol> {
    value.parse().ok().filter(|_| name == "protocol")
}

pub fn stored_value<'a>(name: &str, value: &'a str) -> &'a str {
    protocol(name, value).map_or(value, |protocol| stored_protocol(protocol))
}

/// Stored `choices` as people read them. A tunable that has one of the field's names keeps it.
pub fn shown(choices: &BTreeMap<String, String>) -> BTreeMap<&str, String> {
    let mut shown = BTreeMap::new();
    for (name, value) in choices {
        let renamed =
            RENAMED.iter().find(|(usual, stored)| stored == name && !choices.contains_key(*usual));
        let text = protocol(name, value).map_or_else(|| value.clone(), |known| known.to_string());
        shown.insert(renamed.map_or(name.as_str(), |(usual, _)| usual), text);
    }
    shown
}
