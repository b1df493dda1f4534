//! Chooses the packages of the base layer and of the installer.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::try_join_all;

use crate::apt::{self, Index, Package, Repository, Suite, Unresolved};
use crate::config::{Arch, Distro, ExtraRepository, Image, Request};
use crate::error::{Error, Result};
use crate::image::{ImageLocker, Lock, installer};
use crate::ui;

/// The name prefixes of Debian's and Ubuntu's packages of NVIDIA's driver library.
const DRIVERS: [&str; 2] = ["libcuda1", "libnvidia-compute-"];

/// The parts of a lock that make its base layer.
pub(super) struct BasePackages {
    pub suites: BTreeSet<String>,
    pub packages: Vec<Package>,
    pub installer: BTreeMap<Arch, Vec<Package>>,
}

impl ImageLocker<'_> {
    /// Resolves the base layer. `earlier` must be a lock for the same distribution and architecture.
    pub(super) async fn base_packages(
        &self,
        image: &Image,
        arch: Arch,
        earlier: Option<&Lock>,
    ) -> Result<BasePackages> {
        let package_settings =
            |it: &Image| (it.packages.clone(), it.components.clone(), it.repositories.clone());
        if let Some(lock) =
            earlier.filter(|lock| package_settings(&lock.image) == package_settings(image))
        {
            tracing::debug!("reusing the earlier lock's base packages");
            let Lock { suites, packages, installer, .. } = lock.clone();
            return Ok(BasePackages { suites, packages, installer });
        }
        let installer = async |host| self.installer_for(host, image.distro, arch).await;
        // The installer reuses the image's index, unless that index includes extra repositories.
        let is_shared = |host: &Arch| *host == arch && image.repositories.is_empty();
        let hosts = Arch::HOSTS.into_iter().filter(|host| earlier.is_none() && !is_shared(host));
        let (mut index, others) =
            tokio::try_join!(self.base_index(image, arch), try_join_all(hosts.map(installer)))?;

        let others = others.into_iter().flatten().collect();
        let mut installers = earlier.map_or(others, |lock| lock.installer.clone());
        if Arch::HOSTS.contains(&arch) && !installers.contains_key(&arch) {
            installers.insert(arch, installer::pin(&index, arch, arch)?);
        }
        if let Some(lock) = earlier {
            let kept = packages_to_keep(lock, image, &index);
            index.keep(kept);
        }
        Ok(BasePackages {
            packages: self.resolve(&index, image)?,
            suites: index.suites,
            installer: installers,
        })
    }

    /// Resolves the installer for one host architecture. Returns `None` if the mirror lacks that
    /// architecture, in which case such hosts cannot build from the lock.
    async fn installer_for(
        &self,
        host: Arch,
        distro: Distro,
        arch: Arch,
    ) -> Result<Option<(Arch, Vec<Package>)>> {
        let suites = self.distro_suites(distro, host, &[]).await?;
        if host != self.host && !self.fetcher.apt.has_package_list(&suites[0], host).await? {
            ui::warn(format_args!(
                "the mirror has no {host}, so no {host} host can build from this lock"
            ));
            return Ok(None);
        }
        Ok(Some((host, installer::pin(&self.fetcher.apt.index(&suites, host).await?, host, arch)?)))
    }

    async fn base_index(&self, image: &Image, arch: Arch) -> Result<Index> {
        let mut suites = self.distro_suites(image.distro, arch, &image.components).await?;
        for extra in &image.repositories {
            suites.push(Suite::of_extra(extra, self.keyring(&extra.key).await?));
        }
        self.fetcher.apt.index(&suites, arch).await
    }

    /// Checks the mirror that would serve the image's packages, and returns the URL of its main suite.
    pub async fn check_mirror(&self) -> Result<String> {
        let arch = self.image.arch.unwrap_or(self.host);
        self.fetcher
            .apt
            .suite_url(&self.distro_suites(self.image.distro, arch, &[]).await?[0], arch)
            .await
    }

    fn resolve(&self, index: &Index, image: &Image) -> Result<Vec<Package>> {
        // Debian 12 would otherwise install `usrmerge` and Perl, although `/usr` is already merged.
        let merged = (image.distro == Distro::Bookworm).then_some("usr-is-merged");
        let always = index.essential().into_iter().chain(["apt"]).chain(merged);
        let requests: Vec<Request> =
            image.packages.iter().cloned().chain(always.map(Request::any)).collect();
        let mut packages =
            apt::resolve(index, &requests).map_err(|unresolved| self.point_at(unresolved))?;

        let is_driver = |it: &&Package| DRIVERS.iter().any(|start| it.name.starts_with(start));
        if let Some(Package { name, .. }) = packages.iter().find(is_driver) {
            return Err(Error::input(format!(
                "these packages bring NVIDIA's driver with them: {name}"
            ))
            .at(self.image.place_of(&["packages"]))
            .hint("a worker gets the driver from its host; ask for a toolkit with `[[cuda]]`"));
        }
        apt::assign_stages(&mut packages)?;
        Ok(packages)
    }

    fn point_at(&self, Unresolved { request, error }: Unresolved) -> Error {
        let position = self.image.packages.iter().rposition(|typed| typed.name == request);
        let place = |position: usize| self.image.place_of(&["packages", &position.to_string()]);
        error.at(position.and_then(place))
    }
}

/// Returns the locked packages to keep. A package is dropped if its repository was removed or edited, or
/// if a new repository offers the package at a raised priority.
fn packages_to_keep<'a>(lock: &'a Lock, image: &Image, index: &Index) -> Vec<&'a Package> {
    fn only_in(these: &[ExtraRepository], others: &[ExtraRepository]) -> Vec<Repository> {
        these.iter().filter(|it| !others.contains(it)).map(Repository::of_extra).collect()
    }

    let gone = only_in(&lock.image.repositories, &image.repositories);
    let new = only_in(&image.repositories, &lock.image.repositories);
    let outranks =
        |it: &Package| it.priority > Suite::USUAL_PRIORITY && new.contains(&it.file.repository);
    let stays = |it: &&Package| {
        !gone.contains(&it.file.repository) && !index.candidate(&it.name).is_some_and(outranks)
    };
    lock.packages.iter().filter(stays).collect()
}
