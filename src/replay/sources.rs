//! Fetches a case's sources, or the replacements that the user gave.

use std::collections::BTreeMap;
use std::io;

use super::Case;
use super::case::git_server;
use crate::config::{Name, SingleLine, Source};
use crate::error::{Doing, Error, Result};
use crate::git::is_commit_hash;
use crate::record::Revision;
use crate::run::SourceFetcher;
use crate::store::Blob;
use crate::{files, ui};

pub(super) const LARGEST_PATCH: u64 = 256 << 20;

/// The sources, revisions and patches from the command line. botyard opens only the paths given here,
/// and never a path from the case, which is untrusted.
#[derive(Clone, Default)]
pub struct Replacements {
    pub sources: Vec<(Name, Source)>,
    pub revisions: Vec<(Name, SingleLine)>,
    pub patches: Vec<(Name, SingleLine)>,
}

fn last_for<'a, T>(list: &'a [(Name, T)], name: &Name) -> Option<&'a T> {
    list.iter().rfind(|(it, _)| it == name).map(|(_, value)| value)
}

impl Replacements {
    pub(super) fn check(&self, case: &Case) -> Result<()> {
        let lines = self.revisions.iter().chain(&self.patches).map(|(name, _)| name);
        let mut names = self.sources.iter().map(|(name, _)| name).chain(lines);
        let Some(name) = names.find(|name| !case.sources.contains_key(name)) else { return Ok(()) };
        let used = Vec::from_iter(case.sources.keys().map(|name| &**name));
        Err(Error::input(format!("the run used no source called `{name}`"))
            .hint_if((!used.is_empty()).then(|| ui::choices(name, &used))))
    }

    pub(super) async fn fetch_all(
        &self,
        case: &Case,
        source_fetcher: &SourceFetcher<'_>,
    ) -> Result<BTreeMap<Name, Revision>> {
        let mut fetched = BTreeMap::new();
        for name in case.sources.keys() {
            let revision = self.fetch_one(case, name, source_fetcher).await;
            fetched.insert(name.clone(), revision.doing(format_args!("get the source `{name}`"))?);
        }
        Ok(fetched)
    }

    async fn fetch_one(
        &self,
        case: &Case,
        name: &Name,
        source_fetcher: &SourceFetcher<'_>,
    ) -> Result<Revision> {
        let recorded = &case.sources[name];
        let given = last_for(&self.sources, name);
        let mut revision = match (given, last_for(&self.revisions, name)) {
            (None, None) => as_recorded(case, name, recorded, source_fetcher).await?,
            (Some(source), None) => source_fetcher.fetch_source(source).await?,
            (_, Some(revision)) => {
                let git = match given {
                    Some(Source::Git { git, .. } | Source::Path { path: git }) => Some(git.clone()),
                    Some(_) => None,
                    None => git_server(&recorded.source).and_then(|url| url.parse().ok()),
                };
                let git = git.ok_or_else(|| {
                    Error::input(
                        "the source is on no git server, so no other revision can be fetched",
                    )
                    .hint("name a checkout with --source")
                })?;
                let mut found = source_fetcher
                    .fetch_source(&Source::Git { git, revision: revision.clone() })
                    .await?;
                found.commit =
                    found.commit.or(Some(revision.to_string()).filter(|it| is_commit_hash(it)));
                found
            }
        };
        let store = &source_fetcher.fetcher.store;
        if let Some(path) = last_for(&self.patches, name) {
            let file = files::open(&source_fetcher.directory.root.join(&**path), LARGEST_PATCH)
                .map_err(Error::input);
            let mut draft = store.draft()?;
            io::copy(&mut file.doing(format_args!("read {path}"))?, &mut draft)?;
            revision.patch = Some(draft.keep()?);
        } else if let Some(patch) = revision.patch {
            let hint = "give the patch with --patch, or ask for a bundle";
            if store.find(patch.sha256).is_none() {
                return Err(
                    Error::input("the original had a patch, which is not in the store").hint(hint)
                );
            }
            store.file(patch.sha256).map_err(|error| error.hint(hint))?;
        }
        Ok(revision)
    }
}

pub(super) async fn as_recorded(
    case: &Case,
    name: &Name,
    recorded: &Revision,
    source_fetcher: &SourceFetcher<'_>,
) -> Result<Revision> {
    // A public source is fetched from its origin unless the case included the archive. Otherwise a
    // forged hash could select any private file in the store.
    let is_public = matches!(recorded.source, Source::Debian { .. } | Source::Shipped { .. });
    let store = &source_fetcher.fetcher.store;
    let is_usable = |it: &Blob| {
        store.find(it.sha256).is_some() && (!is_public || case.included_files.contains(&it.sha256))
    };
    let damage = match recorded.archive.filter(is_usable).map(|it| store.file(it.sha256)) {
        Some(Ok(_)) => return Ok(recorded.clone()),
        stored => stored.and_then(Result::err),
    };
    let found = match (&recorded.source, &recorded.file) {
        (Source::Debian { .. }, Some(file)) => Revision {
            archive: Some(source_fetcher.source_package(file).await?),
            ..recorded.clone()
        },
        (source @ (Source::Debian { .. } | Source::Shipped { .. }), _) => {
            source_fetcher.fetch_source(source).await?
        }
        (source @ Source::Git { git, revision }, _) if git_server(source).is_some() => {
            let commit = recorded.commit.clone().filter(|it| is_commit_hash(it));
            let revision = commit.as_deref().unwrap_or(revision).parse().map_err(Error::input)?;
            if commit.is_none() && !is_commit_hash(&revision as &SingleLine) {
                ui::warn(format_args!(
                    "the commit of `{name}` is not known; using the current commit of {revision}"
                ));
            }
            Revision { commit, ..Revision::unknown(&Source::Git { git: git.clone(), revision }) }
        }
        (Source::Git { git: path, .. } | Source::Path { path }, _) => {
            let commit = recorded.commit.iter().map(|it| format!(", at {}", ui::sanitize_line(it)));
            let changes = if recorded.modified { " with changes" } else { "" };
            let commit = String::from_iter(commit);
            let elsewhere = Error::input(format!(
                "the source was {path} on the machine that made the record{commit}{changes}"
            ));
            let hint = format!("give your copy with --source {name}=PATH, or ask for a bundle");
            return Err(damage.unwrap_or(elsewhere).hint(hint));
        }
    };
    Ok(Revision { patch: recorded.patch, ..found })
}
