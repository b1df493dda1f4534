//! Turns an image file into a lock, moving no more of an earlier lock than it must.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;

use super::{Lock, installer};
use crate::apt::{self, Apt, Index, Package, Suite, Unresolved};
use crate::config::{Arch, Directory, Distro, Image, Loaded, Request};
use crate::error::{Error, Result};
use crate::ui;

/// What may be done to the lock file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Policy {
    /// Write it if it is missing or stale, keeping the versions that still fit.
    Keep,
    /// Take the newest of everything.
    Update,
    /// As `Keep`, and write nothing.
    Preview,
}

pub struct Locking<'a> {
    pub apt: &'a Apt,
    pub directory: &'a Directory,
    pub image: &'a Loaded<Image>,
    pub host: Arch,
}

impl Locking<'_> {
    pub async fn lock(&self, policy: Policy) -> Result<Lock> {
        let path = self.directory.lock_path(&self.image.name);
        let shown = self.directory.shown(&path);
        let wanted = self.image.settled(self.host);
        let earlier = Lock::read(&path, &shown)?.filter(|_| policy != Policy::Update);
        if let Some(lock) = earlier.as_ref().filter(|lock| lock.image == wanted) {
            return Ok(lock.clone());
        }
        let lock = self.pin(wanted, earlier).await?;
        if policy != Policy::Preview {
            lock.write(&path)?;
            ui::say(format_args!(
                "Locked {} in {shown}",
                ui::count(lock.packages.len(), "package")
            ));
        }
        Ok(lock)
    }

    async fn pin(&self, image: Image, earlier: Option<Lock>) -> Result<Lock> {
        let _bar = ui::bar("Reading the indexes {elapsed}");
        let arch = image.arch.unwrap_or(self.host);
        let earlier =
            earlier.filter(|lock| (lock.image.distro, lock.arch()) == (image.distro, arch));

        let mut arches = vec![arch];
        arches.extend(Arch::HOSTS.iter().filter(|host| **host != arch && earlier.is_none()));
        let read = async |arch: &Arch| {
            let index = self.apt.index(&Suite::of_distro(image.distro, *arch, &[]), *arch).await?;
            Ok::<_, Error>((*arch, index))
        };
        let mut indexes: BTreeMap<Arch, Index> =
            try_join_all(arches.iter().map(read)).await?.into_iter().collect();

        let installer = match &earlier {
            Some(lock) => lock.installer.clone(),
            None => {
                let pin =
                    |host| Ok((host, installer::pin(&indexes[&host]).map_err(|it| it.error)?));
                Arch::HOSTS.into_iter().map(pin).collect::<Result<_>>()?
            }
        };
        let mut index = indexes.remove(&arch).expect("it was read above");
        index.keep(earlier.iter().flat_map(|lock| &lock.packages));
        let packages = self.base_packages(&index, &image)?;
        Ok(Lock { version: Lock::VERSION, image, packages, installer })
    }

    fn base_packages(&self, index: &Index, image: &Image) -> Result<Vec<Package>> {
        // Debian 12 would otherwise take `usrmerge`, and Perl with it, to merge what is merged.
        let merged = (image.distro == Distro::Bookworm).then_some("usr-is-merged");
        let always = index.essential().into_iter().chain(["apt"]).chain(merged);
        let requests: Vec<Request> =
            image.packages.iter().cloned().chain(always.map(Request::any)).collect();
        let mut packages =
            apt::resolve(index, &requests).map_err(|unresolved| self.point_at(unresolved))?;
        apt::assign_stages(&mut packages)?;
        Ok(packages)
    }

    fn point_at(&self, Unresolved { request, error }: Unresolved) -> Error {
        let position = self.image.packages.iter().rposition(|typed| typed.name == request);
        error
            .at(position
                .and_then(|position| self.image.place_of(&["packages", &position.to_string()])))
    }
}
