//! Tells a distribution's mirror from a vendor's repository among this machine's apt sources.

use std::sync::{Arc, OnceLock};

use tokio::sync::OnceCell;
use url::Url;

use super::host_config::HOST_CONFIG;
use super::host_sources::{self, Candidate, Evidence};
use super::repository::file_url;
use super::{Apt, Keyring, Repository};
use crate::store::constant_url;

/// The candidates in this machine's sources, which are read when they are first needed.
#[derive(Clone, Default)]
pub struct HostMirrors(Arc<OnceLock<Vec<Entry>>>);

struct Entry {
    candidate: Candidate,
    /// The cached result of checking the entry's `Release` file against the distribution's own keys.
    verdict: OnceCell<Verdict>,
}

#[derive(Clone, Copy)]
enum Verdict {
    Mirror,
    Vendor,
    /// The server is unreachable, or has no signed index.
    Unknown,
}

impl HostMirrors {
    /// Returns the URL of the first entry whose `Release` file is signed by the distribution, or by
    /// `own_keys` if the image has a `mirror-key`. Without `own_keys`, an entry whose `Signed-By` is
    /// the distribution's keyring is accepted without a download. If no entry is accepted, the result
    /// is the first likely mirror that could not be checked, or else the repository's public URL.
    pub async fn choose(
        &self,
        apt: &Apt,
        repository: &Repository,
        own_keys: Option<&Keyring>,
    ) -> Url {
        let mut unreachable = None;
        for Entry { candidate, verdict } in self.entries(repository) {
            let official =
                async || examine(apt, candidate, &Keyring::official(repository.is_ubuntu())).await;
            let verdict = match own_keys {
                _ if candidate.evidence == Evidence::Keyring && own_keys.is_none() => {
                    Verdict::Mirror
                }
                Some(keys) => examine(apt, candidate, keys).await,
                None => *verdict.get_or_init(official).await,
            };
            match verdict {
                Verdict::Mirror => return candidate.url.clone(),
                // If this machine's usual mirror is down, the error should name that mirror and not the
                // public server.
                Verdict::Unknown if candidate.evidence != Evidence::None => {
                    unreachable.get_or_insert(&candidate.url);
                }
                _ => tracing::debug!("{} is not a mirror of {repository}", candidate.url),
            }
        }
        unreachable.cloned().unwrap_or_else(|| constant_url(repository.public_url()))
    }

    /// Returns the URLs of all candidates, or the repository's public URL if there is no candidate.
    pub fn all(&self, repository: &Repository) -> Vec<Url> {
        let urls = Vec::from_iter(self.entries(repository).map(|it| it.candidate.url.clone()));
        if urls.is_empty() { vec![constant_url(repository.public_url())] } else { urls }
    }

    fn entries<'a>(&'a self, repository: &'a Repository) -> impl Iterator<Item = &'a Entry> {
        let entries = self.0.get_or_init(|| {
            let candidates = host_sources::read(&HOST_CONFIG.directory()).into_iter();
            candidates.map(|candidate| Entry { candidate, verdict: OnceCell::new() }).collect()
        });
        entries.iter().filter(move |entry| entry.candidate.repository == *repository)
    }
}

/// Checks whether one of `keys` signed the `Release` file of the candidate's own suite.
async fn examine(apt: &Apt, candidate: &Candidate, keys: &Keyring) -> Verdict {
    let directory = file_url(&candidate.url, &format!("dists/{}", candidate.suite));
    match apt.signed_release(&directory).await {
        Ok(Some(signed)) if signed.verify(keys).is_ok() => Verdict::Mirror,
        Ok(Some(_)) => Verdict::Vendor,
        Ok(None) | Err(_) => Verdict::Unknown,
    }
}
