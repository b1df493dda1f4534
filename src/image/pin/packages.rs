//! Chooses the packages of the distribution layer and of the installer.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::try_join_all;

use super::layers::reuse_earlier_layers;
use crate::apt::{self, Index, Package, Repository, Suite, Unresolved};
use crate::config::{Arch, Distro, ExtraRepository, Image, Request};
use crate::error::{Error, Result};
use crate::image::from::BaseContents;
use crate::image::lock::DEFAULT_DISTRO;
use crate::image::{ImageLocker, Lock, installer};
use crate::ui;

/// The name prefixes of Debian's and Ubuntu's packages of NVIDIA's driver library.
const DRIVERS: [&str; 2] = ["libcuda1", "libnvidia-compute-"];

/// The parts of a lock from which the distribution layer and the added layers are built.
pub(super) struct PinnedPackages {
    pub suites: BTreeSet<String>,
    pub packages: Vec<Package>,
    pub installer: BTreeMap<Arch, Vec<Package>>,
}

impl ImageLocker<'_> {
    /// Resolves the packages of `lock`, which so far has only its image and its base.
    pub(super) async fn pin_packages(
        &self,
        lock: &Lock,
        base: Option<&BaseContents>,
        earlier: Option<&Lock>,
    ) -> Result<PinnedPackages> {
        let (image, arch) = (&lock.image, lock.arch());
        let earlier = earlier
            .filter(|it| it.distro() == lock.distro() && it.base.is_some() == lock.base.is_some());
        let settings = |Lock { image, base, .. }: &Lock| {
            let Image { packages, components, repositories, install, .. } = image.clone();
            (packages, components, repositories, install.debconf.is_empty(), base.clone())
        };
        if let Some(earlier) = earlier.filter(|earlier| settings(earlier) == settings(lock)) {
            tracing::debug!("reusing the earlier lock's packages");
            let Lock { suites, packages, installer, .. } = earlier.clone();
            return Ok(PinnedPackages { suites, packages, installer });
        }
        self.require_fitting_base(lock)?;
        let installers = async {
            match earlier {
                Some(earlier) => Ok(earlier.installer.clone()),
                None => {
                    // The installer for the image's own architecture is resolved below, from the image's
                    // index, unless the image has extra repositories or a base image.
                    let is_shared = |host: &Arch| {
                        *host == arch && image.repositories.is_empty() && base.is_none()
                    };
                    let hosts = Arch::HOSTS.into_iter().filter(|host| !is_shared(host));
                    let pinned =
                        try_join_all(hosts.map(|host| self.installer_for(host, lock))).await?;
                    Ok(pinned.into_iter().flatten().collect())
                }
            }
        };
        if base.is_some() && image.packages.is_empty() {
            return Ok(PinnedPackages {
                suites: BTreeSet::new(),
                packages: Vec::new(),
                installer: installers.await?,
            });
        }
        let foreign = image.packages.iter().filter_map(Request::arch);
        let foreign = BTreeSet::from_iter(foreign.filter(|it| *it != arch));
        let foreign = foreign
            .into_iter()
            .map(async |arch| Ok::<_, Error>((arch, self.image_index(lock, arch).await?)));
        let (mut index, foreign, mut installer) =
            tokio::try_join!(self.image_index(lock, arch), try_join_all(foreign), installers)?;

        if Arch::HOSTS.contains(&arch) && !installer.contains_key(&arch) {
            installer.insert(arch, installer::pin(&index, arch, image)?);
        }
        if let Some(earlier) = earlier {
            let kept = packages_to_keep(earlier, image, &index);
            index.keep(kept);
        }
        let installed = base.map(|base| &base.packages[..]);
        index.keep(installed.unwrap_or_default());
        let packages = self.resolve(&index, &foreign, lock, installed)?;
        let lower =
            earlier.filter(|it| has_same_install_settings(it, lock)).map(|it| &it.packages[..]);
        let packages = reuse_earlier_layers(lower.unwrap_or_default(), packages)?;
        Ok(PinnedPackages { packages, suites: index.suites, installer })
    }

    /// Resolves the packages of an image's first lock, so that the image shares its parent's layers if
    /// it can.
    pub(super) async fn packages_on_parent(
        &self,
        lock: &Lock,
        base: Option<&BaseContents>,
    ) -> Result<PinnedPackages> {
        let Some(parent) = self.lock_of_parent(lock)? else {
            return self.pin_packages(lock, base, None).await;
        };
        let sources =
            |Lock { image, .. }: &Lock| (image.components.clone(), image.repositories.clone());
        // Keep the parent's versions only if both images have the same components and repositories.
        // Otherwise the parent's versions would override the versions in an added repository.
        if sources(&parent) == sources(lock) {
            let inherited = self.pin_packages(lock, base, Some(&parent)).await?;
            let has = |it: &Package| inherited.packages.iter().any(|own| own.file == it.file);
            if parent.layers_of_packages().take(1).flatten().all(has) {
                return Ok(inherited);
            }
        }
        let newest = self.pin_packages(lock, base, None).await?;
        Ok(PinnedPackages {
            packages: reuse_earlier_layers(&parent.packages, newest.packages)?,
            ..newest
        })
    }

    /// Returns the lock of the nearest image that this image extends, if `lock` can share that lock's
    /// layers.
    fn lock_of_parent(&self, lock: &Lock) -> Result<Option<Lock>> {
        for name in self.image.parents() {
            let paths = [
                self.directory.lock_path(&name),
                self.directory.second_lock_path(&name, lock.arch()),
            ];
            for path in paths {
                let parent = Lock::read_complete(self.directory, &path)?;
                if let Some(parent) = parent.filter(|it| has_same_install_settings(it, lock)) {
                    return Ok(Some(parent));
                }
            }
        }
        Ok(None)
    }

    /// Fails if the image asks for packages that its base cannot take.
    fn require_fitting_base(&self, Lock { image, base, .. }: &Lock) -> Result<()> {
        let Some(base) = base else { return Ok(()) };
        match (base.distro, image.distro) {
            (Some(found), Some(named)) if found != named => {
                Err(Error::input(format!("the base is {found}, and `distro` says {named}"))
                    .at(self.image.place_of(&["distro"]))
                    .hint("leave `distro` out"))
            }
            (None, named) if !image.packages.is_empty() && (base.packages.is_empty() || named.is_none()) => {
                Err(Error::input("`packages` needs a Debian or Ubuntu base with dpkg, and this base is not one")
                    .at(self.image.place_of(&["packages"]))
                    .hint("take the programs from `pip`, from `[[file]]`, or from a `[[stage]]` that builds them"))
            }
            _ => Ok(()),
        }
    }

    /// Resolves the installer for one host architecture. Returns `None` if the mirror lacks that
    /// architecture, in which case such hosts cannot build from the lock.
    async fn installer_for(&self, host: Arch, lock: &Lock) -> Result<Option<(Arch, Vec<Package>)>> {
        // If the image adds no packages to its base, the installer comes from the default release. The
        // base's own release may have been retired from the mirrors.
        let suites = match lock.base {
            Some(_) if lock.image.mirror_key.is_none() && lock.image.packages.is_empty() => {
                Suite::of_distro(DEFAULT_DISTRO, host, &[])
            }
            _ => self.distro_suites(lock.distro_or_default(), host, &[]).await?,
        };
        if host != self.host && !self.fetcher.apt.has_package_list(&suites[0], host).await? {
            ui::warn(format_args!(
                "the mirror has no {host}, so no {host} host can build from this lock"
            ));
            return Ok(None);
        }
        Ok(Some((
            host,
            installer::pin(&self.fetcher.apt.index(&suites, host).await?, host, &lock.image)?,
        )))
    }

    async fn image_index(&self, lock: &Lock, arch: Arch) -> Result<Index> {
        let image = &lock.image;
        let mut suites =
            self.distro_suites(lock.distro_or_default(), arch, &image.components).await?;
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
            .suite_url(
                &self.distro_suites(self.image.distro.unwrap_or(DEFAULT_DISTRO), arch, &[]).await?
                    [0],
                arch,
            )
            .await
    }

    /// `installed` holds the packages of the base image, if there is a base.
    fn resolve(
        &self,
        index: &Index,
        foreign: &[(Arch, Index)],
        lock: &Lock,
        installed: Option<&[Package]>,
    ) -> Result<Vec<Package>> {
        let mut always = match installed {
            Some(installed) => Vec::from_iter(installed.iter().map(|package| &*package.name)),
            None => [index.essential(), vec!["apt"]].concat(),
        };
        // Debian 12 would otherwise install `usrmerge` and Perl, although `/usr` is already merged.
        always.extend(
            (installed.is_none() && lock.distro() == Some(Distro::Bookworm))
                .then_some("usr-is-merged"),
        );
        let has_answers = !lock.image.install.debconf.is_empty();
        always.extend(has_answers.then_some("debconf"));
        let own_suffix = format!(":{}", lock.arch());
        let unqualified = |it: &Request| Request {
            name: it.name.trim_end_matches(&own_suffix).to_owned(),
            ..it.clone()
        };
        let requests = Vec::from_iter(
            lock.image.packages.iter().map(unqualified).chain(always.into_iter().map(Request::any)),
        );
        let mut packages = apt::resolve_multiarch(index, foreign, &requests)
            .map_err(|unresolved| self.point_at(unresolved))?;
        packages.retain(|new| {
            !installed
                .unwrap_or_default()
                .iter()
                .any(|old| (&old.name, &old.version) == (&new.name, &new.version))
        });

        let is_driver = |it: &&Package| DRIVERS.iter().any(|start| it.name.starts_with(start));
        if let Some(Package { name, .. }) = packages.iter().find(is_driver) {
            return Err(Error::input(format!(
                "these packages bring NVIDIA's driver with them: {name}"
            ))
            .at(self.image.place_of(&["packages"]))
            .hint("a worker gets the driver from its host; ask for a toolkit with `[[cuda]]`"));
        }
        // `assign_stages` puts the packages marked `essential` in stage 0, so the marks are changed for
        // the call and restored afterwards. Stage 0 creates the root filesystem, so an image with a base
        // has no stage 0. Without a base, debconf must be in stage 0, because debconf gets the answers
        // in `install.debconf` right after that stage.
        let essential = BTreeSet::from_iter(
            packages.iter().filter(|it| it.essential).map(|it| it.name.clone()),
        );
        for package in &mut packages {
            package.layer = 0;
            package.essential = installed.is_none()
                && (package.essential || has_answers && package.name == "debconf");
        }
        apt::assign_stages(&mut packages)?;
        packages
            .iter_mut()
            .for_each(|package| package.essential = essential.contains(&package.name));
        Ok(packages)
    }

    fn point_at(&self, Unresolved { request, error }: Unresolved) -> Error {
        let position = self.image.packages.iter().rposition(|typed| typed.name == request);
        let place = |position: usize| self.image.place_of(&["packages", &position.to_string()]);
        error.at(position.and_then(place))
    }
}

/// Returns whether both locks would make the same distribution layer from the same packages.
fn has_same_install_settings(earlier: &Lock, new: &Lock) -> bool {
    let settings = |Lock { version, image, .. }: &Lock| {
        let Image { distro, arch, personality, mirror_key, install, .. } = image.clone();
        (*version, distro, arch, personality, mirror_key, install)
    };
    earlier.image.from.is_none() && new.image.from.is_none() && settings(earlier) == settings(new)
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
