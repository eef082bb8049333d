//! The link that untuned plans are modelled for: the one that `tutti doctor` has measured, or else the usual one of its kind.

use std::fs;
use std::path::{Path, PathBuf};

use tutti_bundle::{Platform, Topology, digest, write_atomically};
use tutti_plan::{Link, LinkKind};

use crate::error::Error;
use crate::instance::Instance;

fn path(cache: &Path, platform: &Platform, world: u32) -> PathBuf {
    let key = digest(format!("{platform} {world}").as_bytes());
    cache.join("links").join(format!("{}.json", &key[..16]))
}

/// `None` if ranks that are placed so share a GPU's memory. The CPU stands in for separate GPUs.
pub fn usual(instance: &Instance, topology: Topology, kind: Option<LinkKind>) -> Option<Link> {
    let (own, world) = (instance.target.hardware.link, instance.identity.world);
    let is_shared = topology == Topology::Loopback && kind != Some(LinkKind::Host);
    (world > 1 && !is_shared).then(|| own.between(kind.unwrap_or(own.kind), world).cautious())
}

/// As [`usual`], unless the instance's cache has a measurement.
pub fn on(instance: &Instance, platform: &Platform) -> Option<Link> {
    let measured = || {
        let text =
            fs::read(path(instance.cache.folder()?, platform, instance.identity.world)).ok()?;
        serde_json::from_slice(&text)
            .ok()
            .filter(|link: &Link| link.constants().iter().all(|&own| own > 0.0))
    };
    usual(instance, platform.topology, platform.link()).map(|usual| measured().unwrap_or(usual))
}

/// Keeps `link` for later plans of the instance's world on `platform`, and says where, unless there is no cache.
pub fn store(
    instance: &Instance,
    platform: &Platform,
    link: Link,
) -> Result<Option<PathBuf>, Error> {
    let Some(cache) = instance.cache.folder() else { return Ok(None) };
    let path = path(cache, platform, instance.identity.world);
    drop(path.parent().map(fs::create_dir_all));
    write_atomically(&path, &serde_json::to_vec_pretty(&link).expect("a link is plain numbers"))?;
    Ok(Some(path))
}
