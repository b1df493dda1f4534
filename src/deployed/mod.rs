//! `deployed/`: every lock and profile that a worker has used, each in a file named after its digest. A
//! build's log contains the digests of its lock and its profile, so anyone who can read this directory
//! can recreate that build's environment.

mod format;

use crate::config::{DEPLOYED, Directory, Loaded, Name, Profile};
use crate::error::{Doing, Error, Result};
use crate::files::{self, replace_file};
use crate::image::{Lock, Pushed};
use crate::pipeline::Script;
use crate::store::Digest;

/// The size limit for a file in `deployed/`.
pub const LARGEST: u64 = 64 << 20;

/// A self-contained profile, with its parents and its group's overrides merged in.
pub struct DeployedProfile {
    pub name: Name,
    pub profile: Profile,
    pub script: String,
}

/// The digests that name a lock's file and a profile's file.
#[derive(Clone, Copy)]
pub struct Digests {
    pub lock: Digest,
    pub profile: Digest,
}

impl Digests {
    pub fn of(lock: &Lock, profile: &Loaded<Profile>, script: &Script) -> Self {
        Self { lock: lock.digest(), profile: profile_digest(profile, script) }
    }
}

pub fn profile_file(digest: Digest) -> String {
    format!("{}.json", digest.hex())
}

pub fn keep(
    directory: &Directory,
    lock: &Lock,
    profile: &Loaded<Profile>,
    script: &Script,
) -> Result<()> {
    keep_lock(directory, lock)?;
    let path = directory.root.join(DEPLOYED).join(profile_file(profile_digest(profile, script)));
    let text = profile_text(profile, script);
    if !files::read(&path, LARGEST).is_ok_and(|found| found == text.as_bytes()) {
        replace_file(&path, text.as_bytes())?;
    }
    Ok(())
}

/// Writes the lock to `deployed/`, unless an intact copy is already there.
pub fn keep_lock(directory: &Directory, lock: &Lock) -> Result<()> {
    match find_lock(directory, lock.digest()) {
        Ok(Some(_)) => Ok(()),
        _ => lock.refuse_credentials().and_then(|()| lock.write(&lock.deployed_path(directory))),
    }
}

pub fn find_lock(directory: &Directory, digest: Digest) -> Result<Option<Lock>> {
    let shown = format!("{DEPLOYED}/{}", Lock::deployed_file(digest));
    Ok(Lock::read(&directory.root.join(&shown), &shown)?.filter(|lock| lock.digest() == digest))
}

pub fn lock(directory: &Directory, digest: Digest) -> Result<Lock> {
    find_lock(directory, digest)?.ok_or_else(|| {
        Error::input(format!(
            "{DEPLOYED}/{} is missing or has been edited",
            Lock::deployed_file(digest)
        ))
        .hint("a worker needs that lock; restore the file from version control")
    })
}

pub fn pushed_file(lock: Digest) -> String {
    format!("{}.pushed", lock.hex())
}

pub fn keep_pushed(directory: &Directory, lock: &Lock, pushed: &Pushed) -> Result<()> {
    keep_lock(directory, lock)?;
    let path = directory.root.join(DEPLOYED).join(pushed_file(lock.digest()));
    replace_file(&path, pushed.text().as_bytes())
}

/// Returns where `push` sent this lock's image, or `None` if the image has not been pushed.
pub fn pushed(directory: &Directory, lock: &Lock) -> Result<Option<Pushed>> {
    let path = directory.root.join(DEPLOYED).join(pushed_file(lock.digest()));
    let read = || Pushed::parse(&files::read(&path, LARGEST)?);
    path.exists().then(read).transpose().doing(format_args!("read {}", directory.shown(&path)))
}

fn profile_digest(profile: &Loaded<Profile>, script: &Script) -> Digest {
    Digest::of(profile_text(profile, script).as_bytes())
}

fn profile_text(profile: &Loaded<Profile>, script: &Script) -> String {
    let whole = DeployedProfile {
        name: profile.name.clone(),
        profile: profile.value.clone(),
        script: script.text.clone(),
    };
    whole.text()
}
