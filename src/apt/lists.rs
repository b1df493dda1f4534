//! Chooses, downloads and decompresses the package lists that a `Release` file names.

use std::io::Read;

use futures_util::future::try_join_all;
use url::Url;

use super::checksum::ListedFile;
use super::package::IndexOrigin;
use super::release::Release;
use super::repository::file_url;
use super::{Apt, Suite, compression};
use crate::config::Arch;
use crate::error::{Doing, Error, Result};
use crate::store::Blob;
use crate::tasks::blocking;
use crate::ui;

const LARGEST_INDEX: u64 = 512 << 20;

#[derive(Clone, Copy)]
pub enum ListKind {
    Packages(Arch),
    Sources,
}

/// A list that the `Release` file names.
struct List {
    /// The path of the uncompressed form, relative to the `Release` file.
    path: String,
    /// Whether the server may lack the list. A partial mirror often leaves out `binary-all`.
    is_optional: bool,
}

/// A compressed or uncompressed form of a list, such as `Packages.xz`.
struct Form {
    ending: &'static str,
    file: ListedFile,
    urls: Vec<Url>,
}

impl Apt {
    /// Parses the list of this kind in each of the suite's components. Returns `None` if the suite is
    /// optional and the mirror lacks it.
    pub(super) async fn read_suite<T: Send + 'static>(
        &self,
        suite: &Suite,
        kind: ListKind,
        parse: impl Fn(&str, &IndexOrigin) -> Result<Vec<T>> + Clone + Send + 'static,
    ) -> Result<Option<Vec<T>>> {
        let mut suite = suite.clone();
        if let ListKind::Packages(arch) = kind {
            suite.name = suite.name.replace("$(ARCH)", &arch.to_string());
        }
        let Some(release) = self.release(&suite).await? else { return Ok(None) };
        let Some(lists) = release.lists(&suite, kind)? else { return Ok(None) };
        let origin = IndexOrigin {
            repository: suite.repository.clone(),
            seen: release.date,
            priority: suite.priority.unwrap_or(release.priority),
        };
        let read = async |List { path, is_optional }: &List| {
            if release.files.get(path).is_some_and(|file| file.size == 0) {
                return Ok(Vec::new());
            }
            let forms = release.forms(path);
            let (blob, ending) = match self.fetch_any(&forms).await? {
                Some(found) => found,
                None if *is_optional => {
                    ui::warn(format_args!(
                        "going on without {path}: {} lacks it",
                        release.directory
                    ));
                    return Ok(Vec::new());
                }
                None => {
                    let places = ui::list(forms.iter().filter_map(|form| form.urls.last()));
                    let absent = format!("the file is not in the store, nor at {places}");
                    return Err(Error::environment(absent));
                }
            };
            self.downloader.store.mark_replaceable(blob.sha256)?;
            let file = self.downloader.store.file(blob.sha256)?;
            let (origin, parse) = (origin.clone(), parse.clone());
            let parsed = blocking(move || {
                let mut text = Vec::new();
                compression::decode(ending, file)?.take(LARGEST_INDEX).read_to_end(&mut text)?;
                if text.len() as u64 == LARGEST_INDEX {
                    return Err(Error::environment(
                        "the index is larger than the limit of 512 MiB",
                    ));
                }
                parse(&String::from_utf8_lossy(&text), &origin)
            });
            parsed.await.doing(format_args!("read {path} of {}", suite.name))
        };
        Ok(Some(try_join_all(lists.iter().map(read)).await?.into_iter().flatten().collect()))
    }

    /// Downloads the first form that the server has. A `Release` file often names forms that the server
    /// lacks, and a private bucket answers 403 for those, so an error does not end the search.
    async fn fetch_any(&self, forms: &[Form]) -> Result<Option<(Blob, &'static str)>> {
        let mut first_error = None;
        for form in forms {
            match self.try_fetch_listed(form.file, &form.urls).await {
                Ok(Some(blob)) => return Ok(Some((blob, form.ending))),
                outcome => first_error = first_error.or(outcome.err()),
            }
        }
        first_error.map_or(Ok(None), Err)
    }

    /// Returns whether the mirror has the suite for this architecture. A partial mirror may serve the
    /// complete `Release` file, so the package list itself is downloaded.
    pub async fn has_package_list(&self, suite: &Suite, arch: Arch) -> Result<bool> {
        let suite = Suite { is_optional: true, ..suite.clone() };
        let Some(release) = self.release(&suite).await? else { return Ok(false) };
        Ok(self.fetch_any(&release.forms(&main_list(arch))).await?.is_some())
    }

    /// Returns the suite's URL, after checking that its `Release` file is signed and lists this
    /// architecture. Unlike `has_package_list`, this downloads no package list.
    pub async fn suite_url(&self, suite: &Suite, arch: Arch) -> Result<String> {
        let release = self.release(suite).await?;
        let release = release.filter(|it| it.has_list(&main_list(arch)));
        release
            .map(|release| release.directory.to_string())
            .ok_or_else(|| Error::environment(format!("the mirror's {} has no {arch}", suite.name)))
    }
}

fn main_list(arch: Arch) -> String {
    format!("main/binary-{arch}/Packages")
}

impl Release {
    /// Returns the lists to read, or `None` if the suite is optional and has none of them.
    fn lists(&self, suite: &Suite, kind: ListKind) -> Result<Option<Vec<List>>> {
        let (folder, name) = match kind {
            ListKind::Packages(arch) => (format!("binary-{arch}"), "Packages"),
            ListKind::Sources => ("source".to_owned(), "Sources"),
        };
        let components = suite.components.iter().map(|it| (&**it, format!("{it}/{folder}/{name}")));
        let flat = suite.components.is_empty().then(|| ("", name.to_owned()));
        let (named, unnamed): (Vec<_>, Vec<_>) =
            components.chain(flat).partition(|(_, path)| self.has_list(path));
        if suite.is_optional && named.is_empty() {
            let (name, path) = (&suite.name, &unnamed[0].1);
            ui::warn(format_args!("going on without {name}: the mirror has no {path}"));
            return Ok(None);
        }

        let mut lists =
            Vec::from_iter(named.into_iter().map(|(_, path)| List { path, is_optional: false }));
        let all = |component: &str| format!("{component}/binary-all/{name}");
        let has_all = |component: &str| self.may_have_binary_all && self.has_list(&all(component));
        let with_all = suite.components.iter().filter(|it| has_all(it));
        lists.extend(with_all.map(|it| List { path: all(it), is_optional: true }));

        for (component, path) in unnamed.iter().filter(|_| !suite.is_optional) {
            const HINT: &str = "check the component and the architecture";
            let absent = format!("{} has no {path}", self.directory);
            // apt skips any list that the `Release` file does not name. For a distribution's own suite,
            // a missing list is an error, because no image can be built without that list.
            if suite.is_official() {
                return Err(Error::input(absent).hint(HINT));
            }
            if !has_all(component) && !self.declares(component, kind) {
                ui::warn(format_args!("{absent}; {HINT}"));
            }
        }
        Ok(Some(lists))
    }

    /// Returns whether the `Release` file declares the component and the architecture. If it declares
    /// both, a missing list only means that the repository has no such packages yet.
    fn declares(&self, component: &str, kind: ListKind) -> bool {
        let ListKind::Packages(arch) = kind else { return false };
        self.architectures.contains(&arch.to_string())
            && self.components.iter().any(|it| it == component)
    }

    fn has_list(&self, path: &str) -> bool {
        !self.forms(path).is_empty()
    }

    /// Returns the forms of a list, the best-compressed first. The `by-hash` URLs come first, because
    /// they stay valid while a mirror is being updated.
    fn forms(&self, path: &str) -> Vec<Form> {
        let folder = path.rsplit_once('/').map_or("", |(folder, _)| folder);
        let form = |ending| {
            let named = format!("{path}{ending}");
            let file = *self.files.get(&named)?;
            let hashed = [
                file.sha256.map(|it| format!("{folder}/by-hash/SHA256/{}", it.hex())),
                file.sha512.map(|it| format!("{folder}/by-hash/SHA512/{}", it.hex())),
            ];
            let paths = hashed.into_iter().flatten().filter(|_| self.by_hash).chain([named]);
            let urls = paths.map(|path| file_url(&self.directory, &path)).collect();
            Some(Form { ending, file, urls })
        };
        compression::ENDINGS.into_iter().filter_map(form).collect()
    }
}
