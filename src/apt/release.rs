//! A suite's signed `Release` file.

use std::collections::BTreeMap;

use jiff::Timestamp;
use url::Url;

use super::checksum::ListedFile;
use super::control::{self, Stanza};
use super::repository::file_url;
use super::{Apt, Keyring, Repository, Suite};
use crate::config::Distro;
use crate::error::{Doing, Error, Result};
use crate::store::join_url;
use crate::ui;

pub struct Release {
    /// The directory of the `Release` file, to which the paths in `files` are relative.
    pub directory: Url,
    pub date: Option<Timestamp>,
    pub by_hash: bool,
    pub files: BTreeMap<String, ListedFile>,
    /// The priority that apt gives the suite's packages.
    pub priority: i32,
    pub architectures: Vec<String>,
    pub components: Vec<String>,
    /// Whether the packages with `Architecture: all` may be in a separate `binary-all` list.
    pub may_have_binary_all: bool,
    valid_until: Option<Timestamp>,
    codename: String,
    suite: String,
}

/// A `Release` file whose signature has not been verified yet.
pub enum SignedRelease {
    Inline(Vec<u8>),
    Detached { text: Vec<u8>, signatures: Vec<u8> },
}

impl SignedRelease {
    pub fn verify(&self, keys: &Keyring) -> Result<String> {
        match self {
            Self::Inline(message) => keys.verify_inline(message),
            Self::Detached { text, signatures } => keys
                .verify_detached(text, signatures)
                .map(|()| String::from_utf8_lossy(text).into_owned()),
        }
    }
}

impl Apt {
    /// Downloads and verifies the suite's `Release` file. Returns `None` if the suite is optional and
    /// the mirror lacks it.
    pub(super) async fn release(&self, suite: &Suite) -> Result<Option<Release>> {
        let path = match suite.components.is_empty() {
            true => suite.name.clone(),
            false => format!("dists/{}", suite.name),
        };
        let mirror_urls = self.mirror_urls(suite).await;
        let directories: Vec<Url> =
            mirror_urls.iter().map(|mirror| file_url(mirror, &path)).collect();
        for directory in &directories {
            if let Some(signed) = self.signed_release(directory).await? {
                return Release::open(&signed, suite, directory).map(Some);
            }
        }
        if let Some(directory) =
            self.end_of_life_archive_url(suite).await.map(|it| file_url(&it, &path))
            && let Ok(Some(signed)) = self.signed_release(&directory).await
        {
            return Release::open(&signed, suite, &directory).map(Some);
        }

        let absent = format!("there is no signed Release file at {}", ui::list(&directories));
        if suite.is_optional {
            ui::warn(format_args!("going on without {}: {absent}", suite.name));
            return Ok(None);
        }
        let known = || Distro::known().map(|distro| distro.codename());
        Err(Error::environment(absent).hint(match suite.repository {
            Repository::Other(_) => "check the repository's `url` and `suite`".to_owned(),
            _ if known().any(|codename| codename == suite.name) => {
                "set BOTYARD_MIRROR to a mirror of this distribution".to_owned()
            }
            _ => ui::suggestion(&suite.name, known()).unwrap_or_else(|| {
                "check the codename, or set BOTYARD_MIRROR to a mirror that has it".to_owned()
            }),
        }))
    }

    /// Returns the URL of the end-of-life archive, if the mirror has dropped this version of the
    /// distribution. For `bookworm-updates`, for example, the test is whether the mirror lacks
    /// `bookworm`.
    async fn end_of_life_archive_url(&self, suite: &Suite) -> Option<Url> {
        let archive = self.mirrors.end_of_life_archive_url(&suite.repository)?;
        let repository = match &suite.repository {
            Repository::DebianSecurity => Repository::Debian,
            other => other.clone(),
        };
        let mirror_urls = self.mirror_urls(&Suite { repository, ..suite.clone() }).await;
        let directory = file_url(mirror_urls.first()?, &format!("dists/{}", suite.codename()));
        matches!(self.signed_release(&directory).await, Ok(None)).then_some(archive)
    }

    pub(super) async fn signed_release(&self, directory: &Url) -> Result<Option<SignedRelease>> {
        let get = async |name| self.downloader.read_uncached(&join_url(directory, name)).await;
        if let Some(message) = get("InRelease").await? {
            return Ok(Some(SignedRelease::Inline(message)));
        }
        let both = get("Release").await?.zip(get("Release.gpg").await?);
        Ok(both.map(|(text, signatures)| SignedRelease::Detached { text, signatures }))
    }
}

impl Release {
    fn open(signed: &SignedRelease, suite: &Suite, directory: &Url) -> Result<Self> {
        let text = signed
            .verify(&suite.keys)
            .doing(format_args!("verify the Release file at {directory}"))?;
        tracing::debug!("using {directory} for the suite {}", suite.name);
        let wrong = |problem: &str| {
            Error::environment(format!("the Release file at {directory} {problem}"))
        };
        let parsed = control::parse(&text, |stanza| Some(Self::of_stanza(&stanza, directory)));
        let release = parsed.into_iter().flatten().next().ok_or_else(|| wrong("cannot be read"))?;

        // One key signs all of a distribution's suites, so the signature does not identify the suite.
        let name = suite.name.trim_end_matches("/updates");
        if suite.is_official() && release.codename != name && release.suite != name {
            return Err(wrong(&format!("is for `{}`, not `{}`", release.codename, suite.name)));
        }
        if release.files.is_empty() && !suite.is_optional {
            return Err(wrong("has no SHA-256 or SHA-512 hashes").hint(
                "MD5 and SHA-1 are too weak; ask the repository's owner for stronger hashes",
            ));
        }
        if let Some(end) = release.valid_until.filter(|end| *end < Timestamp::now()) {
            let (name, day) = (&suite.name, end.strftime("%F"));
            ui::warn(format_args!(
                "the Release file of {name} expired on {day}, so the mirror may lack recent fixes"
            ));
        }
        Ok(release)
    }

    fn of_stanza(stanza: &Stanza, directory: &Url) -> Self {
        let is_set = |name| stanza.flag(name) == Some(true);
        let words = |name| Vec::from_iter(stanza.words(name).map(str::to_owned));
        let architectures = words("Architectures");
        let has_all = architectures.is_empty() || architectures.iter().any(|it| it == "all");
        Self {
            directory: directory.clone(),
            date: stanza.value("Date").and_then(time),
            by_hash: is_set("Acquire-By-Hash"),
            files: ListedFile::all(stanza, ""),
            priority: match (is_set("NotAutomatic"), is_set("ButAutomaticUpgrades")) {
                (_, true) => 100,
                (true, false) => 1,
                (false, false) => Suite::USUAL_PRIORITY,
            },
            architectures,
            components: words("Components"),
            may_have_binary_all: has_all
                && !stanza.words("No-Support-for-Architecture-all").any(|it| it == "Packages"),
            valid_until: stanza.value("Valid-Until").and_then(time),
            codename: stanza.value("Codename").unwrap_or_default().to_owned(),
            suite: stanza.value("Suite").unwrap_or_default().to_owned(),
        }
    }
}

/// Parses a date in a `Release` file. Launchpad pads the hour with a space, which RFC
/// 2822 does not allow.
fn time(text: &str) -> Option<Timestamp> {
    let text = text.replace("UTC", "+0000").replace("  ", " 0");
    jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_date_may_have_its_hour_padded_with_a_space() {
        for text in [
            "Thu, 25 Apr 2024 05:10:33 UTC",
            "Thu, 25 Apr 2024  5:10:33 UTC",
            "Thu, 25 Apr 2024 07:10:33 +0200",
            "25 Apr 2024 00:10:33 EST",
        ] {
            assert_eq!(super::time(text), "2024-04-25T05:10:33Z".parse().ok(), "{text}");
        }
    }
}
