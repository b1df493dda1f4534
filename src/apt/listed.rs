//! Fetches a file that an index lists, by whichever hash the index gives.

use futures_util::future::try_join_all;
use url::Url;

use super::checksum::ListedFile;
use super::{Apt, Package, RemoteFile, Signer};
use crate::error::{Doing, Error, Result};
use crate::store::{Blob, Sha512};
use crate::ui;

impl Apt {
    /// Makes sure that the store has the file. Returns `None` if no server has the file.
    pub(super) async fn try_fetch_listed(
        &self,
        file: ListedFile,
        urls: &[Url],
    ) -> Result<Option<Blob>> {
        if let Some(sha512) = file.only_sha512() {
            return self.downloader.try_fetch_by_sha512(sha512, file.size, urls).await;
        }
        let blob = file.provisional_blob();
        Ok(self.downloader.try_fetch(blob, urls).await?.then_some(blob))
    }

    /// Downloads the packages whose index gives only a SHA-512, to learn their SHA-256. Call this
    /// before the packages go into a lock.
    pub async fn complete_hashes(
        &self,
        packages: impl IntoIterator<Item = &mut Package>,
    ) -> Result<()> {
        let downloads = packages.into_iter().filter_map(|package| {
            let sha512 = package.sha512.take()?;
            Some(self.complete_hash(&mut package.file, sha512))
        });
        try_join_all(downloads).await.map(drop)
    }

    pub(super) async fn complete_hash(&self, file: &mut RemoteFile, sha512: Sha512) -> Result<()> {
        // The distributions' own indexes always give SHA-256.
        let urls = self.urls_of(file, Signer::Other).await;
        let absent = || Error::environment(format!("the file is not at {}", ui::list(&urls)));
        let found = self.downloader.try_fetch_by_sha512(sha512, file.size, &urls).await;
        let blob = found.and_then(|blob| blob.ok_or_else(absent));
        file.sha256 = blob.doing(format_args!("get {}", file.name()))?.sha256;
        Ok(())
    }
}
