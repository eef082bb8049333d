//! The fixed names in a bundle's directory, and its manifest's format.

use crate::files::Format;

/// A runtime without this feature would launch the calls that a kernel's assertions refuse.
pub const ASSERT: &str = "assert";
pub const FORMAT: Format = Format { name: "tutti bundle", features: &[ASSERT] };
/// The file that makes a directory a bundle.
pub const MANIFEST: &str = "manifest.json";
pub const SOURCE: &str = "source.tutti";
