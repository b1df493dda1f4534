//! Checks that a lock is complete, and that a new lock has lost nothing that the old lock had.

use super::Lock;
use super::sdk::missing_package;
use crate::apt::{Index, Package, Repository, compare_versions};
use crate::config::{Distro, Request};
use crate::error::{Error, Result};
use crate::ui;

/// The packages that are Essential in every supported distribution. No package has to depend on them.
const ESSENTIAL: [&str; 20] = [
    "base-files",
    "base-passwd",
    "bash",
    "coreutils",
    "dash",
    "debianutils",
    "diffutils",
    "dpkg",
    "findutils",
    "grep",
    "gzip",
    "hostname",
    "init-system-helpers",
    "libc-bin",
    "ncurses-base",
    "ncurses-bin",
    "perl-base",
    "sed",
    "tar",
    "util-linux",
];
/// Further packages that are Essential in every supported distribution except the unreleased Forky.
const ESSENTIAL_IN_RELEASES: [&str; 2] = ["bsdutils", "sysvinit-utils"];

impl Lock {
    /// Returns the first item that the lock should pin and does not. A bad merge can drop entries, and
    /// in a lock without a checksum nothing else would detect the loss.
    pub(super) fn missing_part(&self) -> Option<String> {
        if self.version.has_checksum() {
            return None;
        }
        let image = &self.image;
        let of_release =
            ESSENTIAL_IN_RELEASES.into_iter().filter(|_| image.distro != Some(Distro::Forky));
        // A mirror with a custom key may have a different Essential set.
        let essential =
            ESSENTIAL.into_iter().chain(of_release).filter(|_| image.mirror_key.is_none());
        let asked =
            image.packages.iter().map(|request| &*request.name).chain(essential).chain(["apt"]);
        let mut inputs = image
            .named_inputs()
            .map(|it| it.location)
            .chain(self.roots.values().flat_map(|root| root.archives.clone()));
        let is_empty = |name: &String| {
            self.roots.get(name).is_none_or(|it| it.archives.is_empty() && it.packages.is_empty())
        };
        unmet(&self.packages, asked)
            .or_else(|| {
                self.installer.values().find_map(|packages| unmet(packages, ["busybox-static"]))
            })
            .or_else(|| inputs.find(|it| !self.inputs.contains_key(it)).map(|it| it.to_string()))
            .or_else(|| image.sdks().map(|sdk| sdk.name()).find(is_empty))
            .or_else(|| {
                image
                    .sdks()
                    .find_map(|sdk| Some(format!("`{}` for {sdk}", missing_package(self, &sdk)?)))
            })
    }

    /// Fails if this new lock drops a suite or an installer of `old`, or downgrades a package. Each of
    /// these is a sign of an incomplete or stale mirror.
    pub(super) fn require_no_loss_since(&self, old: &Self) -> Result<()> {
        if (self.image.distro, self.arch(), &self.base) != (old.image.distro, old.arch(), &old.base)
        {
            return Ok(());
        }
        let security = format!("{}-security", old.distro_or_default().codename());
        let had_security =
            old.packages.iter().any(|it| it.file.repository == Repository::DebianSecurity);
        let mut suites = old.suites.iter().chain(had_security.then_some(&security));
        let kept_packages =
            self.packages.is_empty() || self.packages == old.packages && self.suites == old.suites;
        let loss = if let Some(suite) =
            suites.find(|it| !kept_packages && !self.suites.contains(*it))
        {
            format!("drop the suite {suite}")
        } else if let Some(host) = old.installer.keys().find(|it| !self.installer.contains_key(it))
        {
            format!("drop the installer for {host} hosts")
        } else {
            match &self.downgrades_since(old)[..] {
                [] => return Ok(()),
                [only] => format!("downgrade {only}"),
                [first, rest @ ..] => {
                    format!("downgrade {first}, and {}", ui::count(rest.len(), "other package"))
                }
            }
        };
        Err(Error::environment(format!("the mirror is incomplete or out of date: the new lock would {loss}"))
            .hint("try again later, or set BOTYARD_MIRROR to another mirror; to accept the loss, remove the lock and run `botyard lock --update`"))
    }

    /// Lists the downgraded packages, except those that an edit of the image may have requested.
    fn downgrades_since(&self, old: &Self) -> Vec<String> {
        let (image, before) = (&self.image, &old.image);
        let is_new_pin =
            |request: &Request| request.version.is_some() && !before.packages.contains(request);
        let is_edited = image.repositories != before.repositories
            || image.components != before.components
            || image.packages.iter().any(is_new_pin);
        let base = (!is_edited).then_some((&old.packages, &self.packages));
        let unedited_sdks = image.sdks().filter(|sdk| before.sdks().any(|it| it.keys == sdk.keys));
        let roots = unedited_sdks.filter_map(|sdk| {
            Some((&old.roots.get(&sdk.name())?.packages, &self.roots.get(&sdk.name())?.packages))
        });
        let downgrade = |old: &Package, new: &[Package]| {
            let Package { name, version, .. } = new.iter().find(|it| it.name == old.name)?;
            compare_versions(version, &old.version)
                .is_lt()
                .then(|| format!("{name} from {} to {version}", old.version))
        };
        base.into_iter()
            .chain(roots)
            .flat_map(|(old, new)| old.iter().filter_map(|it| downgrade(it, new)))
            .collect()
    }
}

/// Returns the first of `names`, or of the packages' dependencies, that `packages` does not satisfy.
fn unmet<'a>(packages: &'a [Package], names: impl IntoIterator<Item = &'a str>) -> Option<String> {
    let index = Index::new(packages.to_vec());
    let mut needs = names.into_iter().chain(packages.iter().flat_map(Package::dependencies));
    needs.find(|need| index.satisfier(need).is_none()).map(|need| format!("`{need}`"))
}
