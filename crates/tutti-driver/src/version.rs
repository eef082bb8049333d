//! The release, as bundles and tables record it.

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
