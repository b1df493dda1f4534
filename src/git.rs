//! Git repositories on this machine, read with this machine's git.

use std::ffi::OsStr;
use std::fs;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use futures_util::TryStreamExt;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::runtime::Handle;
use tokio::task::block_in_place;
use tokio_util::io::ReaderStream;

use crate::archive::{Entry, Visit, read_tar};
use crate::error::{Doing, Error, Result};
use crate::wait::Wait;

const WARN_AFTER: Duration = Duration::from_secs(30);
/// The timeout is long because git reports no progress while it checks a large history.
const FETCH_TIMEOUT: Duration = Duration::from_secs(5 * 60);

pub fn commit(repository: &Path, revision: &str) -> Result<String> {
    let found = git(repository, &["rev-parse", "--verify", &format!("{revision}^{{commit}}")]);
    Ok(String::from_utf8_lossy(&found.doing(format_args!("find the revision {revision}"))?)
        .trim()
        .to_owned())
}

/// Fetches `revision` from a server into a bare repository. `option` is a flag for `git fetch`, such
/// as `--depth=1`.
pub fn fetch(repository: &Path, url: &str, revision: &str, option: &str) -> Result<()> {
    try_fetch(repository, url, revision, option)?
}

/// The inner error means that `git fetch` itself failed. The outer error is a timeout or a local
/// failure, after which another fetch would be pointless.
fn try_fetch(repository: &Path, url: &str, revision: &str, option: &str) -> Result<Result<()>> {
    git(repository, &["init", "--quiet", "--bare"])?;
    git(repository, &["config", "remote.origin.url", url])?;
    // Make git keep every download as a pack, because only then does git report the bytes that it
    // receives.
    git(repository, &["config", "fetch.unpackLimit", "1"])?;
    let fetch = command(repository, &["fetch", "--progress", option, "--", "origin", revision]);
    let wait = Wait::new(url, WARN_AFTER, FETCH_TIMEOUT);
    let outcome = block_in_place(|| Handle::current().block_on(run_watched(fetch, &wait)));
    let activity = format!("fetch {revision} of {url}");
    Ok(outcome.doing(&activity)?.doing(&activity))
}

/// Runs git, and counts whatever git writes to standard error as progress. The inner error is git's
/// own failure.
async fn run_watched(command: Command, wait: &Wait) -> Result<Result<()>> {
    let mut command = tokio::process::Command::from(command);
    let mut child =
        command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().doing("run git")?;
    let stderr = wait.track_progress(ReaderStream::new(child.stderr.take().expect("it is piped")));
    let finish = async { tokio::try_join!(stderr.map_ok(Vec::from).try_concat(), child.wait()) };
    let finished = wait.until(finish).await;
    if let Some(id) = child.id() {
        kill_tree(id as i32);
        child.wait().await?;
    }
    let (stderr, status) = finished??;
    if status.success() {
        return Ok(Ok(()));
    }
    let stderr = String::from_utf8_lossy(&stderr);
    let lines = stderr.lines().flat_map(|line| line.rsplit('\r').next());
    let said = Vec::from_iter(lines.filter(|line| !line.trim_end().ends_with(", done.")));
    Ok(Err(Error::environment(format!("git says: {}", said.join("\n").trim()))))
}

/// Kills a process and its descendants, such as git's ssh. git cannot have a process group of its own,
/// because ssh could then not ask for a passphrase.
fn kill_tree(id: i32) {
    let children = fs::read_to_string(format!("/proc/{id}/task/{id}/children")).unwrap_or_default();
    children.split_whitespace().flat_map(str::parse).for_each(kill_tree);
    if let Some(id) = Pid::from_raw(id) {
        kill_process(id, Signal::KILL).ok();
    }
}

/// Fetches one revision from a server into a bare repository, and returns its commit hash.
pub fn fetch_commit(repository: &Path, url: &str, revision: &str) -> Result<String> {
    let Err(error) = try_fetch(repository, url, revision, "--depth=1")? else {
        return commit(repository, "FETCH_HEAD");
    };
    // A server cannot resolve an abbreviated hash, so such a hash needs the history of all branches.
    let is_abbreviation = revision.chars().all(|c| c.is_ascii_hexdigit());
    let depth = if repository.join("shallow").exists() { "--unshallow" } else { "--no-tags" };
    match is_abbreviation {
        true => fetch(repository, url, "+refs/heads/*:refs/heads/*", depth)
            .and_then(|()| commit(repository, revision)),
        false => Err(error),
    }
}

/// Returns the hash and subject of each commit from `first` to `last` inclusive, following first
/// parents.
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

/// Lists the tracked files that still exist and the untracked files that are not ignored, including
/// those in submodules.
pub fn files(checkout: &Path) -> Result<Vec<PathBuf>> {
    let listed = git(checkout, &["ls-files", "-z", "--cached", "--others", "--exclude-standard"])?;
    let mut found = Vec::new();
    for name in listed.split(|byte| *byte == 0).filter(|name| !name.is_empty()) {
        let name = Path::new(OsStr::from_bytes(name));
        let path = checkout.join(name);
        match path.symlink_metadata() {
            Ok(status) if status.is_dir() && path.join(".git").exists() => {
                found.extend(files(&path)?.iter().map(|inner| name.join(inner)));
            }
            Ok(_) => found.push(name.to_owned()),
            Err(_) => {}
        }
    }
    found.sort();
    // The index may still list the files of a directory that has been replaced with a link.
    found.dedup_by(|path, earlier| {
        path == earlier || path.starts_with(&earlier) && checkout.join(earlier).is_symlink()
    });
    Ok(found)
}

/// Visits the files that a checkout of the commit would have, including each initialized submodule's
/// files. The user's line endings and filters do not apply, so every machine gets the same bytes.
pub fn read_commit(repository: &Path, commit: &str, visit: Visit) -> Result<()> {
    let view = without_export_attributes(repository)?;
    let mut archive =
        command(repository, &["-c", "core.autocrlf=false", "-c", "core.eol=lf", "archive", commit]);
    archive.env("GIT_DIR", view.path()).env("GIT_WORK_TREE", view.path()).current_dir(view.path());
    let mut child = archive.stdout(Stdio::piped()).spawn().doing("run git")?;
    let read =
        read_tar(std::io::BufReader::new(child.stdout.take().expect("it is piped")), &mut *visit);
    let status = child.wait()?;
    read?;
    if !status.success() {
        return Err(Error::input(format!("git archive ended with {status}")));
    }
    for (path, commit) in submodules(repository, commit)? {
        if repository.join(&path).join(".git").exists() {
            let mut inside = |entry: Entry, content: &mut dyn Read| {
                visit(entry.moved(|it| path.join(it)), content)
            };
            read_commit(&repository.join(&path), &commit, &mut inside)
                .doing(format_args!("read the submodule {}", path.display()))?;
        }
    }
    Ok(())
}

/// Makes a temporary git directory whose `info/attributes` turns off `export-ignore`, `export-subst` and
/// `filter`. `git archive` obeys these attributes, and only `info/attributes` can override them.
/// Everything else in the temporary directory, except `HEAD`, is a link into the repository.
fn without_export_attributes(repository: &Path) -> Result<TempDir> {
    let common = git(repository, &["rev-parse", "--git-common-dir"])?;
    let common = repository.join(OsStr::from_bytes(common.trim_ascii_end()));
    let view = tempfile::tempdir()?;
    for entry in fs::read_dir(&common)? {
        let name = entry?.file_name();
        if name != "info" && name != "HEAD" {
            symlink(common.join(&name), view.path().join(&name))?;
        }
    }
    // HEAD is copied, because git reads a symbolic link there as the name of a branch.
    fs::copy(common.join("HEAD"), view.path().join("HEAD"))?;
    fs::create_dir(view.path().join("info"))?;
    fs::write(view.path().join("info/attributes"), "* -export-ignore -export-subst -filter\n")?;
    Ok(view)
}

/// Returns the path and the commit of each submodule.
pub fn submodules(repository: &Path, commit: &str) -> Result<Vec<(PathBuf, String)>> {
    let listed = git(repository, &["ls-tree", "-r", "-z", "--full-tree", commit])?;
    let submodule = |line: &[u8]| {
        let rest = line.strip_prefix(b"160000 commit ")?;
        let (id, path) = rest.split_at(rest.iter().position(|byte| *byte == b'\t')?);
        Some((OsStr::from_bytes(&path[1..]).into(), String::from_utf8_lossy(id).into_owned()))
    };
    Ok(listed.split(|byte| *byte == 0).filter_map(submodule).collect())
}

fn git(repository: &Path, arguments: &[&str]) -> Result<Vec<u8>> {
    let output = command(repository, arguments).output().doing("run git")?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    let stderr = String::from_utf8_lossy(&output.stderr);
    Err(Error::input(format!("in {}, git says: {}", repository.display(), stderr.trim())))
}

fn command(repository: &Path, arguments: &[&str]) -> Command {
    tracing::debug!(repository = %repository.display(), ?arguments, "running git");
    let mut command = Command::new("git");
    command.current_dir(repository).args(arguments).stdin(Stdio::null());
    // A URL may come from an untrusted record, so protocols such as `ext` and `file` are excluded.
    command.env("GIT_ALLOW_PROTOCOL", "git:http:https:ssh");
    // git aborts a transfer that stays below this speed. The minimum is only 1 byte per second, because
    // a server sends only a few bytes while it prepares a pack.
    command.env("GIT_HTTP_LOW_SPEED_LIMIT", "1").env("GIT_HTTP_LOW_SPEED_TIME", "120");
    command
}

/// Returns whether `text` is a full commit hash, and not an abbreviation or a name.
pub fn is_commit_hash(text: &str) -> bool {
    text.len() >= 40 && text.chars().all(|c| c.is_ascii_hexdigit())
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;
    use std::os::fd::OwnedFd;

    use super::*;

    #[tokio::test(flavor = "multi_thread")]
    async fn a_fetch_gives_the_commit_or_gits_reason() {
        let [origin, clone] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        for line in ["init", "-c user.name=a -c user.email=a@b commit --allow-empty -m a"] {
            git(origin.path(), &Vec::from_iter(line.split(' '))).unwrap();
        }
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("git://{}{}", server.local_addr().unwrap(), origin.path().display());
        std::thread::spawn(move || {
            for socket in server.incoming().flatten().map(OwnedFd::from) {
                let mut daemon = command(Path::new("/"), &["daemon", "--inetd", "--export-all"]);
                daemon.stdin(socket.try_clone().unwrap()).stdout(socket).status().unwrap();
            }
        });

        let error = fetch_commit(clone.path(), &url, "absent").unwrap_err().to_string();
        assert!(error.contains("cannot fetch absent") && error.contains("git says: "), "{error}");
        let fetched = crate::tasks::blocking(move || fetch_commit(clone.path(), &url, "HEAD"));
        assert_eq!(fetched.await.unwrap(), commit(origin.path(), "HEAD").unwrap());
    }

    #[tokio::test]
    async fn a_fetch_from_a_silent_server_times_out_and_hangs_up() {
        let (folder, server) =
            (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
        let url = format!("git://{}/a", server.local_addr().unwrap());
        git(folder.path(), &["init", "--bare"]).unwrap();
        let wait = Wait::new("the server", Duration::from_secs(1), Duration::from_secs(3));
        let error = run_watched(command(folder.path(), &["fetch", &url]), &wait).await.unwrap_err();
        assert_eq!(error.to_string(), "no progress in 3.0s while waiting for the server");
        server.accept().unwrap().0.read_to_end(&mut Vec::new()).unwrap();
    }
}
