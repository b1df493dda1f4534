//! The packages in dpkg's database of an existing root filesystem.

use super::package::{self, IndexOrigin};
use super::{Package, Repository, Suite};
use crate::config::Arch;
use crate::error::Result;
use crate::store::Digest;

/// Parses `/var/lib/dpkg/status`. An installed package has no file, so its `file` is a placeholder.
pub fn installed(status: &str, arch: Arch) -> Result<Vec<Package>> {
    let is_installed = |stanza: &&str| {
        stanza.lines().any(|line| line.starts_with("Status:") && line.ends_with(" installed"))
    };
    let placeholder = format!("Filename: installed\nSize: 0\nSHA256: {}\n", Digest::of(b"").hex());
    let stanzas = status.split("\n\n").filter(is_installed);
    let list =
        String::from_iter(stanzas.map(|stanza| format!("{placeholder}{}\n\n", stanza.trim())));
    let origin =
        IndexOrigin { repository: Repository::Debian, seen: None, priority: Suite::USUAL_PRIORITY };
    package::parse_all(&list, arch, &origin)
}

/// Returns an installed package of which only the name and the version are known.
pub fn installed_package(name: &str, version: &str) -> Option<Package> {
    let stanza = format!(
        "Package: {name}\nVersion: {version}\nArchitecture: all\nStatus: install ok installed"
    );
    installed(&stanza, Arch::Amd64).ok()?.pop()
}
