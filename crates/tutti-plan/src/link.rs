//! What lies between two ranks' memories, as the cost model and the keys of plans know it.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantArray};

/// The slower ones come later.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    Display,
    EnumString,
    VariantArray,
)]
#[strum(ascii_case_insensitive)]
pub enum LinkKind {
    #[strum(to_string = "NVSwitch")]
    NvSwitch,
    /// With no switch.
    #[strum(to_string = "NVLink")]
    NvLink,
    #[strum(to_string = "xGMI")]
    Xgmi,
    #[strum(to_string = "PCIe")]
    Pcie,
    /// All ranks' messages lie in the host's memory, beyond one link that they share.
    #[strum(to_string = "the host link")]
    Host,
}

/// The device in the key of an untuned plan for one kind of link.
pub const ANY_GPU: &str = "any GPU";
const OVER: &str = " over ";

impl LinkKind {
    /// The name of a platform's `device`, where its ranks are linked so.
    pub fn name(self, device: &str) -> String {
        format!("{device}{OVER}{self}")
    }

    /// The inverse of [`LinkKind::name`].
    pub fn split(name: &str) -> Option<(&str, Self)> {
        let (device, kind) = name.rsplit_once(OVER)?;
        Some((device, kind.parse().ok()?))
    }

    /// The part of a GPU's bandwidth that its peers in a `world` can use. Without a switch each has links of its own.
    fn share(self, world: u32) -> f64 {
        let peers = match self {
            Self::NvLink => 3.0,
            Self::Xgmi => 7.0,
            Self::NvSwitch | Self::Pcie | Self::Host => 1.0,
        };
        (f64::from(world.max(2) - 1) / peers).min(1.0)
    }
}

/// Times are in microseconds, and rates in GB/s for each GPU and direction.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Link {
    pub kind: LinkKind,
    /// What one way adds to that through a GPU's own cache.
    pub crossing: f64,
    /// What a fence adds, since it waits until its stores have arrived.
    pub fence: f64,
    /// What kernels reach by storing to their peers, and by loading from them.
    pub stores: f64,
    pub loads: f64,
}

impl Link {
    // As `cargo xtask fit-links` prints them.
    pub const H100: Link =
        Link { kind: LinkKind::NvSwitch, crossing: 0.09, fence: 0.21, stores: 300.0, loads: 282.0 };
    pub const B200: Link =
        Link { kind: LinkKind::NvSwitch, crossing: 0.46, fence: 0.08, stores: 569.0, loads: 189.0 };
    pub const PCIE: Link =
        Link { kind: LinkKind::Pcie, crossing: 0.26, fence: 0.45, stores: 20.0, loads: 19.0 };
    pub const HOST: Link =
        Link { kind: LinkKind::Host, crossing: 0.32, fence: 1.69, stores: 49.6, loads: 56.4 };

    /// Where nothing is published: an H100's times, and the same part of the `stated` bandwidth.
    pub const fn assumed(kind: LinkKind, stated: f64) -> Link {
        let (own, times) = (Self::H100, stated / 450.0);
        Link { kind, stores: times * own.stores, loads: times * own.loads, ..own }
    }

    /// What a `world` of GPUs that usually have this link is taken to get of one of that `kind`.
    pub fn between(self, kind: LinkKind, world: u32) -> Link {
        let share = kind.share(world);
        match kind {
            LinkKind::Pcie => Self::PCIE,
            LinkKind::Host => Self::HOST,
            _ => Link { kind, stores: share * self.stores, loads: share * self.loads, ..self },
        }
    }

    /// What plans assume of a link that has not been measured here. Published times can hardly tell the cost of a crossing
    /// from a launch's, and one crossing too many would slow the smallest calls, which matter most.
    pub fn cautious(self) -> Link {
        const LEAST_CROSSING: f64 = 0.6;
        Link { crossing: self.crossing.max(LEAST_CROSSING), ..self }
    }

    /// What a fit can change.
    pub fn constants(self) -> [f64; 4] {
        [self.crossing, self.fence, self.stores, self.loads]
    }

    /// The inverse, for the first four of `constants`.
    pub fn with(self, constants: &[f64]) -> Link {
        Link {
            crossing: constants[0],
            fence: constants[1],
            stores: constants[2],
            loads: constants[3],
            ..self
        }
    }

    /// The time for which it is busy with so many bytes.
    pub fn microseconds(self, stored: f64, loaded: f64) -> f64 {
        let (storing, loading) = (stored / self.stores / 1e3, loaded / self.loads / 1e3);
        // A GPU's stores go the same way as its answers to the peers' loads. The host makes no loads, so
        // over its link the two directions partly overlap.
        if self.kind == LinkKind::Host { storing.hypot(loading) } else { storing + loading }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stores_and_loads_overlap_only_over_the_host_link() {
        let time =
            |kind| Link { kind, stores: 1.0, loads: 1.0, ..Link::PCIE }.microseconds(3e3, 4e3);
        assert_eq!([LinkKind::Pcie, LinkKind::Host].map(time), [7.0, 5.0]);
    }
}
