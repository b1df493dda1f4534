//! Replaces, adds or removes an SDK in the text of an image's file, preserving the comments.

use serde::Serialize;
use toml_edit::{Array, DocumentMut, Item, Table, TableLike, Value};

use super::text_file::normalize_text;
use super::{Distro, Image, SdkKind, SdkVersion, SingleLine, web_url};
use crate::archive::Compression;
use crate::error::{Error, Result};
use crate::ui;

const SOURCE_KEYS: [&str; 6] = ["debian", "therock", "path", "url", "key", "packages"];

/// An idempotent edit: `old` alone removes a version, `new` alone adds a version, and both together
/// replace `old` with `new`.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct SdkEdit {
    pub kind: SdkKind,
    pub old: Option<SdkVersion>,
    pub new: Option<SdkVersion>,
    /// The source of the new version: `debian:RELEASE`, a URL or a path. Defaults to the old source.
    pub source: Option<SingleLine>,
    /// The GPU family to write as `therock`. The family is written only if the new version is a TheRock
    /// tarball, and the SDK's table has no `therock` key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub family: Option<SingleLine>,
}

impl SdkEdit {
    /// Sets `old` to the image's default version. If the image already has the new version, sets `old`
    /// to that version, so that no other SDK is replaced.
    pub fn replacing_default(self, image: &Image) -> Result<Self> {
        let same = image
            .sdks()
            .find(|sdk| sdk.kind == self.kind && is_same_version(&self.new, &sdk.keys.version));
        let old = same.or(image.default_sdk(self.kind)).ok_or_else(|| {
            Error::input(format!("the image has no {} to replace", self.kind.title()))
                .hint("use --add to add the first version")
        })?;
        Ok(Self { old: Some(old.keys.version), ..self })
    }

    /// Requires the image to have the old version, or the new version if the edit was already applied.
    pub fn check(&self, image: &Image) -> Result<()> {
        let versions = image.sdks().filter(|sdk| sdk.kind == self.kind).map(|sdk| sdk.keys.version);
        let versions = Vec::from_iter(versions);
        match &self.old {
            Some(old)
                if !versions
                    .iter()
                    .any(|it| is_same_version(&self.old, it) || is_same_version(&self.new, it)) =>
            {
                let has = (!versions.is_empty())
                    .then(|| format!("the image has {}", ui::list(&versions)));
                Err(Error::input(format!("the image has no {} {old}", self.kind.title()))
                    .hint_if(has))
            }
            _ => Ok(()),
        }
    }

    /// Returns whether the old version is gone from `image`. Editing the text cannot remove an SDK that
    /// the image inherits through `extends`.
    pub fn is_applied(&self, image: &Image) -> bool {
        let stays =
            |it: &SdkVersion| is_same_version(&self.old, it) && !is_same_version(&self.new, it);
        !image.sdks().any(|sdk| sdk.kind == self.kind && stays(&sdk.keys.version))
    }

    pub fn apply(&self, text: &str) -> Result<String> {
        let mut document: DocumentMut = normalize_text(text).parse().map_err(Error::input)?;
        let key = spelling(document.as_table(), &self.kind.to_string());
        let list = document.entry(&key).or_insert(Item::ArrayOfTables(Default::default()));
        self.edit_list(list)?;

        let (top, default) = (document.as_table_mut(), "default-rocm");
        if self.kind == SdkKind::Rocm && self.is_old(version(top, default)) {
            match &self.new {
                Some(new) => set(top, default, new),
                None => drop(top.remove(&spelling(top, default))),
            }
        }
        let edited = document.to_string();
        Ok(if text.contains("\r\n") { edited.replace('\n', "\r\n") } else { edited })
    }

    fn is_old(&self, version: Option<SdkVersion>) -> bool {
        version.is_some_and(|it| is_same_version(&self.old, &it))
    }

    /// Edits `list`, which is either an array of tables (`[[rocm]]`) or an array of inline tables.
    fn edit_list(&self, list: &mut Item) -> Result<()> {
        let tables = (0..).map_while(|index: usize| list.get(index)?.as_table_like());
        let versions = Vec::from_iter(tables.map(|table| version(table, "version")));
        let old = versions.iter().position(|it| self.is_old(it.clone()));
        let has_new = versions.iter().flatten().any(|it| is_same_version(&self.new, it));
        let index = match (old, &self.new, &mut *list) {
            (Some(index), Some(new), _) if !has_new || is_same_version(&self.old, new) => index,
            (Some(index), _, list) => {
                list.as_array_of_tables_mut().map(|tables| tables.remove(index));
                list.as_array_mut().map(|tables| tables.remove(index));
                return Ok(());
            }
            (None, Some(_), list) if self.old.is_none() && !has_new => {
                append_copy(list);
                versions.len()
            }
            _ => return Ok(()),
        };
        let table = list.get_mut(index).and_then(Item::as_table_like_mut);
        let Some((table, new)) = table.zip(self.new.as_ref()) else { return Ok(()) };
        let old = version(table, "version");
        self.rewrite(table, new)?;
        if self.kind == SdkKind::Rocm {
            self.adjust_rocm_keys(
                table,
                old.is_some_and(|it| it.is_therock_only()),
                new.is_therock_only(),
            );
        }
        Ok(())
    }

    /// Adjusts the table's keys when the edit crosses between the ROCm releases that AMD publishes as
    /// apt packages and the newer releases that are TheRock tarballs. The two kinds take different keys.
    fn adjust_rocm_keys(&self, table: &mut dyn TableLike, was_tarball: bool, is_tarball: bool) {
        let is_archive = text(table, "url").is_some_and(|url| Compression::of_tar(&url).is_ok());
        if is_archive || has(table, "debian") || has(table, "path") {
            return;
        }
        let outdated: &[&str] = match (was_tarball, is_tarball) {
            (false, true) => &["key", "packages"],
            (true, false) => &["therock"],
            _ => &[],
        };
        outdated.iter().for_each(|key| drop(table.remove(&spelling(table, key))));
        let lacks_family = is_tarball && !has(table, "therock") && !has(table, "key");
        if let Some(family) = self.family.as_ref().filter(|_| lacks_family) {
            set(table, "therock", family);
        }
    }

    fn rewrite(&self, table: &mut dyn TableLike, new: &SdkVersion) -> Result<()> {
        let old = text(table, "version").unwrap_or_default();
        if self.source.is_none() && old.parse().is_ok_and(|old| is_same_version(&Some(old), new)) {
            return Ok(());
        }
        set(table, "version", new);
        table.remove(&spelling(table, "sha256"));
        for key in ["path", "url", "link"] {
            let Some(before) = text(table, key).filter(|_| !old.is_empty()) else { continue };
            let is_one_version =
                key == "path" || key == "url" && Compression::of_tar(&before).is_ok();
            if let Some(after) = with_version(&before, &old, new) {
                set(table, key, &after);
            } else if is_one_version && self.source.is_none() {
                let title = self.kind.title();
                return Err(Error::input(format!(
                    "cannot derive the location of {title} {new} from {before}, which does not contain the old version {old}"
                ))
                .hint("give the location with --from PATH, --from URL or --from debian:RELEASE"));
            }
        }
        if let Some(source) = &self.source {
            let (key, value) = match source.strip_prefix("debian:") {
                Some(release) if release.parse::<Distro>().is_ok() => ("debian", release),
                // A number or an alias, as in `debian:13`, names a release only with its prefix.
                Some(_) => ("debian", &**source),
                None => (if web_url(source).is_ok() { "url" } else { "path" }, &**source),
            };
            if text(table, key).is_none() {
                SOURCE_KEYS.iter().for_each(|other| drop(table.remove(&spelling(table, other))));
            }
            set(table, key, value);
        }
        Ok(())
    }
}

fn is_same_version(wanted: &Option<SdkVersion>, version: &SdkVersion) -> bool {
    wanted.as_ref().is_some_and(|it| it.in_full() == version.in_full())
}

/// Replaces each occurrence of the version `old` in a path or URL, and returns `None` if there is no
/// occurrence. Matches in a URL's host or inside a longer number do not count.
fn with_version(location: &str, old: &str, new: &str) -> Option<String> {
    let host_end = location.find("://").map_or(0, |scheme| {
        location[scheme + 3..].find('/').map_or(location.len(), |slash| scheme + 3 + slash)
    });
    let (mut edited, mut rest) = (location[..host_end].to_owned(), &location[host_end..]);
    let mut is_mentioned = false;
    while let Some(start) = rest.find(|c: char| c.is_ascii_digit()) {
        let is_mention = rest[start..].strip_prefix(old).is_some_and(|after| {
            !after.strip_prefix('.').unwrap_or(after).starts_with(|c: char| c.is_ascii_digit())
        });
        let after_number =
            rest[start..].trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
        let end = if is_mention { start + old.len() } else { rest.len() - after_number.len() };
        edited += &rest[..start];
        edited += if is_mention { new } else { &rest[start..end] };
        (rest, is_mentioned) = (&rest[end..], is_mentioned || is_mention);
    }
    is_mentioned.then(|| edited + rest)
}

/// Appends a copy of the last table. The copy omits comments, and omits `link`, which two SDKs cannot
/// share.
fn append_copy(list: &mut Item) {
    let last = (0..).map_while(|index: usize| list.get(index)?.as_table_like()).last();
    let mut copy = Table::new();
    for (key, item) in last.iter().flat_map(|table| table.iter()) {
        if let (Ok(value), false) = (item.clone().into_value(), key.eq_ignore_ascii_case("link")) {
            copy.insert(key, value.decorated(" ", "").into());
        }
    }
    match list {
        Item::ArrayOfTables(tables) => tables.push(copy),
        list => list
            .as_array_mut()
            .into_iter()
            .for_each(|it: &mut Array| it.push(copy.clone().into_inline_table())),
    }
}

/// Returns `key` as the table spells it, or `key` unchanged if the table lacks the key.
fn spelling(table: &dyn TableLike, key: &str) -> String {
    let mut typed = table.iter().map(|(typed, _)| typed);
    typed
        .find(|it| it.trim().to_lowercase().replace(['_', ' '], "-") == key)
        .unwrap_or(key)
        .to_owned()
}

fn has(table: &dyn TableLike, key: &str) -> bool {
    table.contains_key(&spelling(table, key))
}

fn text(table: &dyn TableLike, key: &str) -> Option<String> {
    Some(table.get(&spelling(table, key))?.as_str()?.trim().to_owned())
}

fn version(table: &dyn TableLike, key: &str) -> Option<SdkVersion> {
    text(table, key)?.parse().ok()
}

fn set(table: &mut dyn TableLike, key: &str, text: &str) {
    let (key, mut value) = (spelling(table, key), Value::from(text));
    match table.get_mut(&key).and_then(Item::as_value_mut) {
        Some(old) => {
            *value.decor_mut() = old.decor().clone();
            *old = value;
        }
        None => drop(table.insert(&key, value.into())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Applies an edit. `words` holds the old version, the new version and the source; `-` means none.
    fn edit(words: &str, text: &str) -> Result<String> {
        let words = Vec::from_iter(words.split(' '));
        let (old, new, source) =
            (words[0].parse().ok(), words[1].parse().ok(), words[2].parse().ok());
        let edit = SdkEdit { kind: SdkKind::Rocm, old, new, source, family: "gfx90a".parse().ok() };
        let once = edit.apply(text)?;
        assert_eq!(edit.apply(&once)?, once);
        Ok(once)
    }

    #[test]
    fn an_edit_changes_its_sdk_and_nothing_else() {
        for (words, before, after) in [
            (
                "6.4 7.1.1 -",
                "Default_ROCm = '6.4.0'\r\n# Why\r\n[[ROCm]]\r\nVersion = '6.4' # old\r\npath = 'r-6.4'\r\nsha256 = 'f'\r\n",
                "Default_ROCm = \"7.1.1\"\r\n# Why\r\n[[ROCm]]\r\nVersion = \"7.1.1\" # old\r\npath = \"r-7.1.1\"\r\n",
            ),
            (
                "5.7.1 6.4.3 debian:forky",
                "[[rocm]]\nversion = '5.7.1'\npath = 'x'\n",
                "[[rocm]]\nversion = \"6.4.3\"\ndebian = \"forky\"\n",
            ),
            (
                "5.7.1 6.4.3 debian:14",
                "[[rocm]]\nversion = '5.7.1'\npath = 'x'\n",
                "[[rocm]]\nversion = \"6.4.3\"\ndebian = \"debian:14\"\n",
            ),
            (
                "- 7.0 -",
                "[[rocm]] # one\nversion = '6.4' # two\nlink = '/x'\n",
                "[[rocm]] # one\nversion = '6.4' # two\nlink = '/x'\n\n[[rocm]]\nversion = \"7.0\"\n",
            ),
            (
                "6.4 7.0 -",
                "[[rocm]]\nversion = '6.4'\nurl = 'http://10.6.4.7/6.4/16.4/r-6.4.1-6.4.tar'\n",
                "[[rocm]]\nversion = \"7.0\"\nurl = \"http://10.6.4.7/7.0/16.4/r-6.4.1-7.0.tar\"\n",
            ),
            (
                "7.2.4 10.1.0 -",
                "[[rocm]]\nversion = '7.2.4'\npackages = ['rocblas']\n",
                "[[rocm]]\nversion = \"10.1.0\"\ntherock = \"gfx90a\"\n",
            ),
            (
                "10.1.0 7.2.4 -",
                "[[rocm]]\nversion = '10.1.0'\ntherock = 'gfx1151'\n",
                "[[rocm]]\nversion = \"7.2.4\"\n",
            ),
            ("- 7.0 -", "extends = 'hip'\n", "extends = 'hip'\n\n[[rocm]]\nversion = \"7.0\"\n"),
            (
                "7.0 - -",
                "rocm = [{ version = '6.4' }, { version = '7.0' }]\n",
                "rocm = [{ version = '6.4' }]\n",
            ),
        ] {
            assert_eq!(edit(words, before).unwrap(), after);
        }
    }

    #[test]
    fn the_old_files_are_not_taken_for_the_new_version() {
        let error =
            edit("6.4 7.0 -", "[[rocm]]\nversion = '6.4'\npath = 'vendor/rocm'").unwrap_err();
        assert!(error.report().contains("--from PATH"));
    }
}
