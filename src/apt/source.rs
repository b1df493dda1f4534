//! The upstream archive of a source package.

use futures_util::future::try_join_all;

use super::checksum::ListedFile;
use super::control::{self, Stanza};
use super::lists::ListKind;
use super::package::IndexOrigin;
use super::relation::compare_versions;
use super::{Apt, RemoteFile, Suite};
use crate::error::{Error, Result};
use crate::store::Sha512;
use crate::ui;

pub struct SourcePackage {
    name: String,
    pub version: String,
    pub archive: RemoteFile,
    /// The archive's hash, if the index gives no SHA-256.
    sha512: Option<Sha512>,
}

impl Apt {
    /// Returns the newest version of the source package `name` in `suites`.
    pub async fn source_package(&self, suites: &[Suite], name: &str) -> Result<SourcePackage> {
        let lists = suites.iter().map(|suite| self.read_suite(suite, ListKind::Sources, parse_all));
        let all = try_join_all(lists).await?.into_iter().flatten().flatten();
        let (versions, others): (Vec<_>, Vec<_>) = all.partition(|package| package.name == name);
        let newest = versions
            .into_iter()
            .max_by(|left, right| compare_versions(&left.version, &right.version));
        let mut newest = newest.ok_or_else(|| {
            Error::input(format!("{} has no source package `{name}`", suites[0].name))
                .hint_if(ui::suggestion(name, others.iter().map(|package| &*package.name)))
        })?;
        if let Some(sha512) = newest.sha512.take() {
            self.complete_hash(&mut newest.archive, sha512).await?;
        }
        self.note_if_archived(&newest.archive, suites[0].signer).map(|()| newest)
    }
}

fn parse_all(text: &str, origin: &IndexOrigin) -> Result<Vec<SourcePackage>> {
    control::parse(text, |stanza: Stanza| {
        // Find the upstream archive by excluding the other files. A search for `.orig.tar` would miss a
        // Debian-native package, whose only archive has no `.orig` in its name.
        let mut files = ListedFile::all(&stanza, "Checksums-").into_iter();
        let (name, listed) = files.find(|(name, _)| {
            let Some((stem, ending)) = name.rsplit_once(".tar.") else { return false };
            !stem.ends_with(".debian") && !stem.contains(".orig-") && !ending.contains('.')
        })?;
        let path = format!("{}/{name}", stanza.value("Directory")?);
        Some(SourcePackage {
            name: stanza.value("Package")?.to_owned(),
            version: stanza.value("Version")?.to_owned(),
            archive: origin.file(path, listed.provisional_blob()),
            sha512: listed.only_sha512(),
        })
    })
}
