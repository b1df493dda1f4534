//! The files of one `[[workers]]` group.

use std::collections::BTreeMap;

use super::lock_file::LockFile;
use crate::config::{
    Address, Arch, Directory, Group, Image, Lab, Loaded, Password, Profile, Secret, Toolchain,
    WorkerName,
};
use crate::error::{Error, Result};
use crate::pipeline::Script;

pub struct WorkerGroup<'a> {
    /// The group's index among the groups of the same host.
    pub index: usize,
    pub config: &'a Group,
    /// The profile, with the group's overrides applied.
    pub profile: Loaded<Profile>,
    pub script: Script,
    /// The profiles in the group's `also`, with their scripts.
    pub extras: Vec<(Loaded<Profile>, Script)>,
    pub image: Loaded<Image>,
    pub lock_file: LockFile,
    pub passwords: BTreeMap<WorkerName, Password>,
    pub secrets: Vec<Secret>,
    pub network: Option<String>,
    /// The webhook's URL, which may be a secret.
    pub webhook: Option<String>,
}

impl<'a> WorkerGroup<'a> {
    /// Iterates over the group's own profile and those in `also`.
    pub fn profiles(&self) -> impl Iterator<Item = &Loaded<Profile>> {
        [&self.profile].into_iter().chain(self.extras.iter().map(|(profile, _)| profile))
    }

    /// Reads the group's files, except the lock file. All groups with the same image share one lock
    /// file, so the caller loads it.
    pub(super) fn read(
        directory: &Directory,
        lab: &'a Loaded<Lab>,
        index: usize,
        host: Arch,
    ) -> Result<Self> {
        let config = &lab.workers[index];
        let GroupFiles { profile, script, extras, image } =
            read_group_files(directory, lab, index)?;
        for profile in [&profile].into_iter().chain(extras.iter().map(|(profile, _)| profile)) {
            profile.fits(&image, host)?;
        }
        let read_password = |name: &WorkerName| match Password::read(directory, config, name) {
            Ok(password) => Ok((name.clone(), password)),
            Err(error) => Err(lab.error_at_group(index, "password-file", error)),
        };
        let webhook = lab.notify.as_ref().map(|notify| notify.url(&directory.root)).transpose();
        Ok(Self {
            index,
            webhook: webhook.map_err(|error| error.at(lab.place_of(&["notify"])))?,
            config,
            passwords: config.names.iter().map(read_password).collect::<Result<_>>()?,
            secrets: Secret::read_all(directory, &profile)?,
            network: lab.network_of(config),
            lock_file: LockFile { lock: None, is_stale: false },
            profile,
            script,
            extras,
            image,
        })
    }
}

pub struct GroupFiles {
    pub profile: Loaded<Profile>,
    pub script: Script,
    pub extras: Vec<(Loaded<Profile>, Script)>,
    pub image: Loaded<Image>,
}

/// Reads the files of the group with this index, and runs the checks that are possible without
/// contacting the host.
pub fn read_group_files(
    directory: &Directory,
    lab: &Loaded<Lab>,
    index: usize,
) -> Result<GroupFiles> {
    let profile = directory.profile_of(lab, index)?;
    let image = directory.image_of(&profile)?;
    image.require_shareable()?;
    require_free_mount_points(lab, index, &image)?;
    let with_script = |profile: Loaded<Profile>| {
        if profile.toolchain.as_ref().is_some_and(Toolchain::is_of_earlier_run) {
            let error = Error::input("a long-lived worker cannot take an earlier run's toolchain");
            return Err(error.at(profile.place_of(&["toolchain"])));
        }
        match lab.workers[index].address() {
            Ok(Address::Local) => profile.fits(&image, Arch::local()?)?,
            _ => {
                profile.fits(&image, Arch::Arm64).or_else(|_| profile.fits(&image, Arch::Amd64))?
            }
        }
        Script::of(directory, &profile, &image).map(|script| (profile, script))
    };
    let extras = directory.extra_profiles_of(lab, index, &profile)?;
    let (profile, script) = with_script(profile)?;
    let extras = extras.into_iter().map(with_script).collect::<Result<_>>()?;
    Ok(GroupFiles { profile, script, extras, image })
}

fn require_free_mount_points(lab: &Loaded<Lab>, index: usize, image: &Image) -> Result<()> {
    let mounts = &lab.workers[index].mounts;
    for (position, mount) in mounts.iter().enumerate() {
        let error = match mount.conflict(image) {
            Some(path) => Error::input(format!("a mount at {} would interfere with {path}, which a worker needs", mount.to))
                .hint("mount it elsewhere, such as under /mnt; `work-directory` and `ccache-directory` move the volumes"),
            None if mounts[..position].iter().any(|other| other.to == mount.to) => {
                Error::input(format!("two mounts are at {}", mount.to))
            }
            None => continue,
        };
        return Err(lab.error_at_group(index, "mounts", error));
    }
    Ok(())
}
