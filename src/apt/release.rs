//! A suite's signed `Release` file, and the indexes whose hashes it lists.

use std::collections::HashMap;
use std::io::Read;

use futures_util::future::try_join_all;
use jiff::Timestamp;
use url::Url;

use super::package::{IndexOrigin, checksums};
use super::{Apt, Repository, Suite};
use crate::archive::Compression;
use crate::config::Arch;
use crate::error::{Doing, Error, Result};
use crate::store::{Blob, join_url};
use crate::tasks::blocking;
use crate::ui;

const LARGEST_INDEX: u64 = 512 << 20;
const ENCODINGS: [(&str, Compression); 4] = [
    (".xz", Compression::Xz),
    (".zst", Compression::Zstd),
    (".gz", Compression::Gzip),
    ("", Compression::None),
];

struct Release {
    /// The directory of the `Release` file, to which the paths in `files` are relative.
    directory: Url,
    date: Option<Timestamp>,
    by_hash: bool,
    files: HashMap<String, Blob>,
}

impl Apt {
    /// Parses the index called `name` in each of the suite's components. Returns `None` if the suite is
    /// optional and the mirror lacks it.
    pub(super) async fn read_suite<T: Send + 'static>(
        &self,
        suite: &Suite,
        name: &str,
        parse: impl Fn(&str, &IndexOrigin) -> Result<Vec<T>> + Clone + Send + 'static,
    ) -> Result<Option<Vec<T>>> {
        let Some(release) = self.release(suite).await? else { return Ok(None) };
        let origin = IndexOrigin {
            repository: suite.repository.clone(),
            seen: release.date,
            priority: suite.priority,
        };
        let paths = match &suite.components[..] {
            [] => name.rsplit('/').take(1).map(str::to_owned).collect(),
            components => components.iter().map(|it| format!("{it}/{name}")).collect::<Vec<_>>(),
        };
        if suite.is_optional && paths.iter().all(|path| release.locate(path).is_none()) {
            ui::warn(format_args!(
                "going on without {}: the mirror has no {}",
                suite.name, paths[0]
            ));
            return Ok(None);
        }
        let read = async |path: &String| {
            let Some((blob, compression, urls)) = release.locate(path) else {
                if suite.is_optional {
                    return Ok(Vec::new());
                }
                let url = &release.directory;
                return Err(Error::input(format!("{url} has no {path}"))
                    .hint("check the component and the architecture"));
            };
            self.downloader.fetch(blob, &urls).await?;
            self.downloader.store.mark_replaceable(blob.sha256)?;
            let file = self.downloader.store.file(blob.sha256)?;
            let (origin, parse) = (origin.clone(), parse.clone());
            let parsed = blocking(move || {
                let mut text = Vec::new();
                compression.decode(file)?.take(LARGEST_INDEX).read_to_end(&mut text)?;
                if text.len() as u64 == LARGEST_INDEX {
                    return Err(Error::environment(
                        "the index is larger than the limit of 512 MiB",
                    ));
                }
                parse(&String::from_utf8_lossy(&text), &origin)
            });
            parsed.await.doing(format_args!("read {path} of {}", suite.name))
        };
        Ok(Some(try_join_all(paths.iter().map(read)).await?.into_iter().flatten().collect()))
    }

    /// Returns whether the mirror has the suite for this architecture. A partial mirror may serve the
    /// complete `Release` file, so the package list itself is downloaded.
    pub async fn has_package_list(&self, suite: &Suite, arch: Arch) -> Result<bool> {
        let suite = Suite { is_optional: true, ..suite.clone() };
        let release = self.release(&suite).await?;
        let index = release.and_then(|it| it.locate(&main_index(arch)));
        let Some((blob, _, urls)) = index else { return Ok(false) };
        self.downloader.try_fetch(blob, &urls).await
    }

    /// Returns the suite's URL, after checking that its `Release` file is signed and lists this
    /// architecture. Unlike `has_package_list`, this downloads no package list.
    pub async fn suite_url(&self, suite: &Suite, arch: Arch) -> Result<String> {
        let release = self.release(suite).await?;
        let release = release.filter(|it| it.locate(&main_index(arch)).is_some());
        release
            .map(|release| release.directory.to_string())
            .ok_or_else(|| Error::environment(format!("the mirror's {} has no {arch}", suite.name)))
    }

    async fn release(&self, suite: &Suite) -> Result<Option<Release>> {
        let path = match suite.components.is_empty() {
            true => suite.name.clone(),
            false => format!("dists/{}", suite.name),
        };
        let roots = self.mirrors.roots(&suite.repository);
        let directories: Vec<Url> = roots.iter().map(|root| join_url(root, &path)).collect();
        for directory in &directories {
            if let Some(text) = self.signed_text(suite, directory).await? {
                tracing::debug!("using {directory} for the suite {}", suite.name);
                return Release::parse(&text, suite, directory).map(Some);
            }
        }
        let absent = format!("there is no signed index at {}", ui::list(&directories));
        if suite.is_optional {
            ui::warn(format_args!("going on without {}: {absent}", suite.name));
            return Ok(None);
        }
        Err(Error::environment(absent).hint(match suite.repository {
            Repository::Other(_) => "check the repository's `url` and `suite`",
            _ => "set BOTYARD_MIRROR to a mirror of this distribution",
        }))
    }

    async fn signed_text(&self, suite: &Suite, directory: &Url) -> Result<Option<String>> {
        let get = async |name| self.downloader.read_current(&join_url(directory, name)).await;
        let text = if let Some(message) = get("InRelease").await? {
            suite.keys.verify_inline(&message)
        } else if let (Some(text), Some(signatures)) =
            (get("Release").await?, get("Release.gpg").await?)
        {
            let verified = suite.keys.verify_detached(&text, &signatures);
            verified.map(|()| String::from_utf8_lossy(&text).into_owned())
        } else {
            return Ok(None);
        };
        text.map(Some).doing(format_args!("trust the index at {}", directory))
    }
}

fn main_index(arch: Arch) -> String {
    format!("main/binary-{arch}/Packages")
}

impl Release {
    fn parse(text: &str, suite: &Suite, directory: &Url) -> Result<Self> {
        let wrong =
            |problem: &str| Error::environment(format!("the index at {} {problem}", directory));
        let paragraph = deb822_fast::borrowed::iter_paragraphs_borrowed(text).next();
        let paragraph = paragraph.and_then(Result::ok).ok_or_else(|| wrong("cannot be read"))?;
        let field = |name| paragraph.get_single(name).unwrap_or_default().trim();
        let time = |name| time(field(name));

        // One key signs all of a distribution's suites, so the signature does not identify the suite.
        if suite.is_of_distro() && ![field("Codename"), field("Suite")].contains(&&*suite.name) {
            return Err(wrong(&format!("is for `{}`, not `{}`", field("Codename"), suite.name)));
        }
        if let Some(end) = time("Valid-Until").filter(|end| *end < Timestamp::now()) {
            let (name, day) = (&suite.name, end.strftime("%F"));
            ui::warn(format_args!(
                "the mirror's {name} expired on {day}, and may lack recent fixes"
            ));
        }
        Ok(Self {
            directory: directory.clone(),
            date: time("Date"),
            by_hash: field("Acquire-By-Hash") == "yes",
            files: checksums(&paragraph, "SHA256").collect(),
        })
    }

    /// Returns the best-compressed form of an index, and its URLs. The `by-hash` URL comes first,
    /// because it stays valid while a mirror is being updated.
    fn locate(&self, path: &str) -> Option<(Blob, Compression, Vec<Url>)> {
        ENCODINGS.iter().find_map(|(ending, compression)| {
            let named = format!("{path}{ending}");
            let blob = *self.files.get(&named)?;
            let folder = path.rsplit_once('/').map_or("", |(folder, _)| folder);
            let hashed = format!("{folder}/by-hash/SHA256/{}", blob.sha256.hex());
            let paths = self.by_hash.then_some(hashed).into_iter().chain([named]);
            Some((blob, *compression, paths.map(|path| join_url(&self.directory, &path)).collect()))
        })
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
