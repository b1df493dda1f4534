//! apt repositories, read without apt: signed indexes, resolution and `.deb` files.

mod architecture;
mod certificate;
mod checksum;
mod compression;
mod control;
pub mod deb;
mod host_config;
mod host_mirror;
mod host_sources;
mod index;
mod installed;
mod keys;
mod listed;
mod lists;
mod mirrors;
mod multiarch;
mod order;
mod package;
mod proxy;
mod relation;
mod release;
mod repository;
mod resolve;
mod source;
#[cfg(test)]
mod tests;

use futures_util::future::try_join_all;
pub use index::Index;
pub use installed::{installed, installed_package};
pub use keys::Keyring;
pub use mirrors::Mirrors;
pub use multiarch::resolve_multiarch;
pub use order::assign_stages;
pub use package::{Package, RemoteFile};
pub use relation::{alternative_names, compare_versions};
pub use repository::{Repository, Signer, Suite};
pub use resolve::{Unresolved, resolve};

use self::lists::ListKind;
use crate::config::Arch;
use crate::error::{Doing, Result};
use crate::store::Downloader;

#[derive(Clone)]
pub struct Apt {
    downloader: Downloader,
    mirrors: Mirrors,
}

impl Apt {
    pub fn new(downloader: Downloader, mirrors: Mirrors) -> Self {
        Self { downloader: downloader.with_proxy_rule(proxy::rule), mirrors }
    }

    /// Downloads the package lists of `suites` for one architecture, and merges them.
    pub async fn index(&self, suites: &[Suite], arch: Arch) -> Result<Index> {
        let kind = ListKind::Packages(arch);
        let read = move |text: &str, origin: &_| package::parse_all(text, arch, origin);
        let lists = try_join_all(suites.iter().map(|suite| self.read_suite(suite, kind, read)));
        let lists = lists.await?;
        let served =
            suites.iter().zip(&lists).filter(|(suite, list)| suite.is_official() && list.is_some());
        let served = served.map(|(suite, _)| suite.name.clone()).collect();
        let mut index = Index::new(lists.into_iter().flatten().flatten().collect());
        index.suites = served;
        Ok(index)
    }

    /// Makes sure that the store has the file.
    pub async fn fetch(&self, file: &RemoteFile) -> Result<()> {
        self.fetch_signed_by(file, Signer::Distribution).await
    }

    /// Works like `fetch`, and lets `prune` remove the file if the file can be downloaded again.
    pub async fn fetch_package(&self, file: &RemoteFile, signer: Signer) -> Result<()> {
        self.fetch_signed_by(file, signer).await?;
        self.note_if_archived(file, signer)
    }

    async fn fetch_signed_by(&self, file: &RemoteFile, signer: Signer) -> Result<()> {
        // Choosing a mirror may need the network, so check the store first. A file that is already in
        // the store must be usable offline.
        if tokio::task::block_in_place(|| self.downloader.store.has_intact(file.sha256)) {
            return Ok(());
        }
        let urls = self.urls_of(file, signer).await;
        self.downloader.fetch(file.blob(), &urls).await.doing(format_args!("get {}", file.name()))
    }

    /// Marks the file as replaceable if a snapshot service archives it. No such service archives a
    /// third-party repository, or a mirror that signs its own indexes. For a file from either, the
    /// store may have the last copy.
    fn note_if_archived(&self, file: &RemoteFile, signer: Signer) -> Result<()> {
        match (&file.repository, signer) {
            (Repository::Other(_), _) | (_, Signer::Other) => Ok(()),
            _ => self.downloader.store.mark_replaceable(file.sha256),
        }
    }
}
