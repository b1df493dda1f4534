//! Git repositories on this machine, read with this machine's git.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::sources::Visit;
use crate::archive::read_tar;
use crate::error::{Doing, Error, Result};

pub fn commit(repository: &Path, revision: &str) -> Result<String> {
    let found = git(repository, &["rev-parse", "--verify", &format!("{revision}^{{commit}}")]);
    Ok(String::from_utf8_lossy(&found.doing(format_args!("find the revision {revision}"))?)
        .trim()
        .to_owned())
}

/// Makes a bare repository with `revision` from a server. `option` says how little of it will do.
pub fn fetch(repository: &Path, url: &str, revision: &str, option: &str) -> Result<()> {
    git(repository, &["init", "--quiet", "--bare"])?;
    git(repository, &["config", "remote.origin.url", url])?;
    let fetched = git(repository, &["fetch", "--quiet", option, "--", "origin", revision]);
    fetched.map(drop).map_err(Error::environment).doing(format_args!("fetch {revision} of {url}"))
}

/// Each commit with its subject: `first`, and those after it up to `last`, by first parents.
pub fn history(repository: &Path, first: &str, last: &str) -> Result<Vec<(String, String)>> {
    let log = |which: &[&str]| {
        let options =
            ["log", "--first-parent", "--reverse", "--no-show-signature", "--format=%H %s"];
        let lines = git(repository, &[&options, which, &["--"]].concat())?;
        let lines = String::from_utf8_lossy(&lines);
        let pairs = lines.lines().flat_map(|line| line.split_once(' '));
        Ok::<_, Error>(Vec::from_iter(pairs.map(|(id, subject)| (id.into(), subject.into()))))
    };
    let later = log(&[&format!("{first}..{last}")])?;
    if later.is_empty() || !log(&["-1", &format!("{last}..{first}")])?.is_empty() {
        return Err(Error::input(format!("{first} is not an ancestor of {last}")));
    }
    Ok([log(&["-1", first])?, later].concat())
}

pub fn is_modified(checkout: &Path) -> Result<bool> {
    Ok(!git(checkout, &["--no-optional-locks", "status", "--porcelain"])?.is_empty())
}

/// The tracked files that still exist, and the new ones that are not ignored; submodules' too.
pub fn files(checkout: &Path) -> Result<Vec<PathBuf>> {
    let listed = git(checkout, &["ls-files", "-z", "--cached", "--others", "--exclude-standard"])?;
    let mut found = Vec::new();
    for name in listed.split(|byte| *byte == 0).filter(|name| !name.is_empty()) {
        let name = Path::new(OsStr::from_bytes(name));
        let path = checkout.join(name);
        if !path.is_symlink() && path.join(".git").exists() {
            found.extend(files(&path)?.iter().map(|inner| name.join(inner)));
        } else if path.symlink_metadata().is_ok() {
            found.push(name.to_owned());
        }
    }
    found.sort();
    found.dedup();
    Ok(found)
}

pub fn read_commit(repository: &Path, commit: &str, visit: Visit) -> Result<()> {
    let mut child = command(repository, &["archive", commit])
        .stdout(Stdio::piped())
        .spawn()
        .doing("run git")?;
    let read = read_tar(std::io::BufReader::new(child.stdout.take().expect("it is piped")), visit);
    let status = child.wait()?;
    read?;
    if status.success() {
        Ok(())
    } else {
        Err(Error::input(format!("git archive ended with {status}")))
    }
}

fn git(repository: &Path, arguments: &[&str]) -> Result<Vec<u8>> {
    let output = command(repository, arguments).output().doing("run git")?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    let complaint = String::from_utf8_lossy(&output.stderr);
    Err(Error::input(format!("in {}, git says: {}", repository.display(), complaint.trim())))
}

fn command(repository: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new("git");
    command.current_dir(repository).args(arguments).stdin(Stdio::null());
    // An address may come from someone else's record.
    command.env("GIT_ALLOW_PROTOCOL", "git:http:https:ssh");
    command
}
