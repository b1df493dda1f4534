//! The upstream archive of a source package.

use futures_util::future::try_join_all;

use super::package::{IndexOrigin, checksums, paragraphs};
use super::relation::compare_versions;
use super::{Apt, RemoteFile, Suite};
use crate::error::{Error, Result};
use crate::ui;

pub struct SourcePackage {
    name: String,
    pub version: String,
    pub archive: RemoteFile,
}

impl Apt {
    /// Returns the newest version of the source package `name` in `suites`.
    pub async fn source_package(&self, suites: &[Suite], name: &str) -> Result<SourcePackage> {
        let lists = suites.iter().map(|suite| self.read_suite(suite, "source/Sources", parse_all));
        let all = try_join_all(lists).await?.into_iter().flatten().flatten();
        let (versions, others): (Vec<_>, Vec<_>) = all.partition(|package| package.name == name);
        let newest = versions
            .into_iter()
            .max_by(|left, right| compare_versions(&left.version, &right.version));
        let newest = newest.ok_or_else(|| {
            Error::input(format!("{} has no source package `{name}`", suites[0].name))
                .hint_if(ui::suggestion(name, others.iter().map(|package| &*package.name)))
        })?;
        self.note_if_archived(&newest.archive, suites[0].signer).map(|()| newest)
    }
}

fn parse_all(text: &str, origin: &IndexOrigin) -> Result<Vec<SourcePackage>> {
    let package = |paragraph: deb822_fast::borrowed::BorrowedParagraph| {
        // A native package has one archive, which is not called `orig`.
        let (name, blob) = checksums(&paragraph, "Checksums-Sha256").find(|(name, _)| {
            let Some((stem, ending)) = name.rsplit_once(".tar.") else { return false };
            !stem.ends_with(".debian") && !stem.contains(".orig-") && !ending.contains('.')
        })?;
        Some(SourcePackage {
            name: paragraph.get_single("Package")?.to_owned(),
            version: paragraph.get_single("Version")?.to_owned(),
            archive: origin.file(format!("{}/{name}", paragraph.get_single("Directory")?), blob),
        })
    };
    paragraphs(text).filter_map(|paragraph| paragraph.map(package).transpose()).collect()
}
