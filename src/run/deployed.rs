//! `deployed/`: every lock and profile that a worker has had, named by digest. A build's log names
//! both, so whoever can read this directory can make that build's environment again.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Job;
use crate::config::{Directory, Name, Profile};
use crate::error::{Error, Result};
use crate::image::Lock;
use crate::store::{Digest, replace_file};

pub const FOLDER: &str = "deployed";

/// With its parents and its group's edits merged in, so that it stands alone.
#[derive(Serialize, Deserialize)]
pub struct DeployedProfile {
    version: u32,
    pub name: Name,
    pub profile: Profile,
    pub script: String,
}

impl DeployedProfile {
    pub const VERSION: u32 = 1;
}

pub fn lock_file(digest: Digest) -> String {
    format!("{}.lock", digest.hex())
}

pub fn profile_file(digest: Digest) -> String {
    format!("{}.json", digest.hex())
}

pub fn keep(directory: &Directory, job: &Job) -> Result<()> {
    keep_lock(directory, &job.lock)?;
    let profile = directory.root.join(FOLDER).join(profile_file(profile_digest(job)));
    if !profile.exists() {
        replace_file(&profile, profile_text(job).as_bytes())?;
    }
    Ok(())
}

pub fn keep_lock(directory: &Directory, lock: &Lock) -> Result<()> {
    let path = directory.root.join(FOLDER).join(lock_file(lock.digest()));
    if path.exists() { Ok(()) } else { lock.write(&path) }
}

pub fn find_lock(directory: &Directory, digest: Digest) -> Result<Option<Lock>> {
    let shown = format!("{FOLDER}/{}", lock_file(digest));
    Ok(Lock::read(&directory.root.join(&shown), &shown)?.filter(|lock| lock.digest() == digest))
}

pub fn lock(directory: &Directory, digest: Digest) -> Result<Lock> {
    find_lock(directory, digest)?.ok_or_else(|| {
        Error::input(format!("{FOLDER}/{} is missing or has been edited", lock_file(digest)))
            .hint("a worker needs that lock; restore it from version control")
    })
}

pub fn profile_digest(job: &Job) -> Digest {
    Digest::of(profile_text(job).as_bytes())
}

fn profile_text(Job { profile, script, .. }: &Job) -> String {
    let whole = DeployedProfile {
        version: DeployedProfile::VERSION,
        name: profile.name.clone(),
        profile: profile.value.clone(),
        script: script.text.clone(),
    };
    format!("{:#}\n", json!(whole))
}
