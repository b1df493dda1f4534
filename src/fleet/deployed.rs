//! `deployed/`: every lock and profile that a worker has had, named by digest. A build's log names
//! both, so whoever can read this directory can make that build's environment again.

use serde_json::json;

use crate::config::Directory;
use crate::error::Result;
use crate::run::Job;
use crate::store::{Digest, replace_file};

const VERSION: u32 = 1;

pub fn keep(directory: &Directory, job: &Job) -> Result<()> {
    let path =
        |digest: Digest, ending| directory.root.join(format!("deployed/{}.{ending}", digest.hex()));
    let lock = path(job.lock.digest(), "lock");
    if !lock.exists() {
        job.lock.write(&lock)?;
    }
    let profile = path(profile_digest(job), "json");
    if !profile.exists() {
        replace_file(&profile, profile_text(job).as_bytes())?;
    }
    Ok(())
}

pub fn profile_digest(job: &Job) -> Digest {
    Digest::of(profile_text(job).as_bytes())
}

/// With its parents and its group's edits merged in, so that it stands alone.
fn profile_text(Job { profile, script, .. }: &Job) -> String {
    let whole = json!({"version": VERSION, "name": profile.name, "profile": profile.value, "script": script.text});
    format!("{whole:#}\n")
}
