//! Reads an image's lock file for the lab. The file is created or updated only when its lock is about
//! to be deployed to a worker.

use crate::config::{Directory, Image, Loaded};
use crate::deployed;
use crate::error::{Error, Result};
use crate::fleet::host::Fleet;
use crate::fleet::state::{Journal, was_rejected};
use crate::image::{ImageLocker, Lock, Policy, WORKER_PACKAGE};
use crate::store::Digest;
use crate::ui;

/// The packages that upstream's builders use without installing them.
const ASSUMED_PACKAGES: [&str; 3] = ["ccache", "git", "python3-psutil"];

/// The purpose for which the desired state is loaded.
#[derive(Clone, Copy, PartialEq)]
pub enum LoadMode {
    /// Workers are to start, or a dry run shows which workers would start.
    Start { policy: Policy, skips_gate: bool },
    /// The desired state is only compared with the hosts. Loading needs no network, and writes nothing.
    Compare,
}

impl LoadMode {
    pub fn skips_gate(self) -> bool {
        matches!(self, Self::Start { skips_gate: true, .. })
    }
}

#[derive(Clone)]
pub struct LockFile {
    /// The lock in the file, or None if there is no file.
    pub lock: Option<Lock>,
    /// The image has changed since the lock was made.
    pub is_stale: bool,
}

impl LockFile {
    /// `journal` is the merged journal of the lab's hosts.
    pub async fn load(
        locker: ImageLocker<'_>,
        mode: LoadMode,
        fleet: &Fleet,
        journal: &Journal,
    ) -> Result<Self> {
        let ImageLocker { directory, image, host, .. } = locker;
        let LoadMode::Start { policy, skips_gate } = mode else {
            let lock = Lock::of(directory, image, host)?;
            let is_stale = lock.as_ref().is_some_and(|lock| !lock.matches_image(image, host));
            return Ok(Self { lock, is_stale });
        };
        let in_service = journal.lock_in_service(&fleet.lab, &image.name);
        let existing = Lock::of(directory, image, host)?;
        // The lock may already be deployed on a host that was not reached, and only that host's
        // journal would say so.
        let may_be_in_service = !fleet.absent_hosts().is_empty()
            && existing.as_ref().is_some_and(|lock| lock.deployed_path(directory).exists());
        let is_deploying = skips_gate || in_service.is_none() && !may_be_in_service;
        if !is_deploying && policy != Policy::Locked {
            return Ok(Self {
                lock: existing,
                is_stale: locker.lock_status().await?.fresh_lock().is_err(),
            });
        }
        let lock = locker.lock(policy).await?;
        require_buildbot_worker(image, &lock)?;
        let is_new = is_deploying && in_service != Some(lock.digest());
        if is_new && was_rejected(&journal.history, &image.name, lock.digest()) {
            return Err(Error::input(format!(
                "the last upgrade to this lock of `{}` was reverted, so `up` refuses to deploy the lock",
                image.name
            ))
            .hint("`botyard status` shows the reason; run `botyard upgrade` again to retest the lock"));
        }
        Ok(Self { lock: Some(lock), is_stale: false })
    }

    /// Returns the lock with this digest, from the lock file if possible and otherwise from `deployed/`.
    pub fn resolve(&self, directory: &Directory, digest: Digest) -> Result<Lock> {
        match &self.lock {
            Some(lock) if lock.digest() == digest => Ok(lock.clone()),
            _ => deployed::lock(directory, digest),
        }
    }
}

pub fn require_buildbot_worker(image: &Loaded<Image>, lock: &Lock) -> Result<()> {
    let name = &image.name;
    // The lock does not list a base image's files. `Job::require_programs` checks the built image.
    if lock.base.is_some() {
        return Ok(());
    }
    if !lock.has_package(WORKER_PACKAGE) && !lock.has_wheel(WORKER_PACKAGE) {
        return Err(Error::input(format!("the image `{name}` has no {WORKER_PACKAGE}"))
            .at(image.place_of(&["packages"]))
            .hint(format!("add \"{WORKER_PACKAGE}\" to the image's `packages` or `pip`")));
    }
    lock.require_supported_buildbot(name)
        .map_err(|error| error.at(image.place_of(&["packages"])))?;
    let missing = Vec::from_iter(ASSUMED_PACKAGES.iter().filter(|package| {
        !lock.has_package(package) && !lock.has_wheel(package.trim_start_matches("python3-"))
    }));
    if !missing.is_empty() {
        ui::warn(format_args!("LLVM's builders need {}, which `{name}` lacks", ui::list(missing)));
    }
    Ok(())
}
