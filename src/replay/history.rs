//! Finds the LLVM commits that a bisection searches.

use super::{Case, ReplayOptions};
use crate::config::{ConfigKind, Directory, LLVM, SingleLine, Source, local_path};
use crate::error::{Error, Result};
use crate::{git, ui};

/// Returns the hash and subject of each commit from `good` to `bad`. `bad` defaults to the original's
/// revision.
pub fn commits_between(
    directory: &Directory,
    case: &Case,
    options: &ReplayOptions,
    good: &SingleLine,
    bad: Option<SingleLine>,
) -> Result<Vec<(String, String)>> {
    let recorded = case.sources.iter().find(|(name, _)| &***name == LLVM).map(|(_, it)| it);
    let built = case.original.build.as_ref().and_then(|build| build.revision.as_ref());
    let original =
        recorded.and_then(|it| it.commit.as_ref()).or(built).and_then(|it| it.parse().ok());
    let bad = bad.or(original).ok_or_else(|| {
        Error::input("the original's revision of LLVM is not known").hint("give one with --bad")
    })?;
    let given =
        options.replacements.sources.iter().rfind(|(name, _)| &**name == LLVM).map(|(_, it)| it);
    let clone = tempfile::tempdir()?;
    let repository = match (given, recorded.map(|it| &it.source)) {
        (Some(Source::Path { path }), _) => directory.locate(ConfigKind::Profile, path)?,
        (Some(Source::Git { git, .. }), _) | (None, Some(Source::Git { git, .. }))
            if local_path(git).is_none() =>
        {
            ui::say(format_args!("Fetching the history of {git}"));
            git::fetch(clone.path(), git, "+refs/heads/*:refs/heads/*", "--filter=tree:0")?;
            clone.path().to_owned()
        }
        _ => {
            return Err(Error::input("the original's LLVM is on no git server")
                .hint("name a checkout that has both revisions with --source"));
        }
    };
    let find = |flag: &str, revision: &SingleLine| {
        git::commit(&repository, revision).map_err(|error| {
            Error::input(format!(
                "LLVM's history has no {revision}, the revision of {flag}: {error}"
            ))
            .hint("give a commit's hash; a shallow clone needs `git fetch --unshallow`")
        })
    };
    let history = git::history(&repository, &find("--good", good)?, &find("--bad", &bad)?);
    history.map_err(|error| error.hint("--good is the older revision, and --bad the newer"))
}
