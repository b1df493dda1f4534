//! `deployed/`: every lock and profile that a worker has had, named by digest. A build's log names
//! both, so whoever can read this directory can make that build's environment again.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Job;
use crate::config::{Directory, Name, Profile};
use crate::error::Result;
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
    let folder = directory.root.join(FOLDER);
    let lock = folder.join(lock_file(job.lock.digest()));
    if !lock.exists() {
        job.lock.write(&lock)?;
    }
    let profile = folder.join(profile_file(profile_digest(job)));
    if !profile.exists() {
        replace_file(&profile, profile_text(job).as_bytes())?;
    }
    Ok(())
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
