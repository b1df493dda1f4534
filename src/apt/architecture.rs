//! The fields of a package's stanza that describe its architecture.

use crate::config::Arch;

/// What an index says about a package's architecture. A lock does not store these fields, so a package
/// that is read from a lock has `Architecture::default()`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Architecture {
    /// The architecture for which the package's list was read.
    pub listed_for: Option<Arch>,
    /// Whether the package has `Architecture: all`. Such a package counts as native.
    pub is_all: bool,
    pub multi_arch: MultiArch,
}

/// The `Multi-Arch` field. See deb-control(5).
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum MultiArch {
    #[default]
    No,
    /// The package can be installed for several architectures at once, all at one version.
    Same,
    /// The package satisfies the dependencies of packages of any architecture.
    Foreign,
    /// The package satisfies a dependency on `NAME:any` from any architecture.
    Allowed,
}

impl MultiArch {
    pub fn of_field(value: Option<&str>) -> Self {
        match value {
            Some("same") => Self::Same,
            Some("foreign") => Self::Foreign,
            Some("allowed") => Self::Allowed,
            _ => Self::No,
        }
    }
}
