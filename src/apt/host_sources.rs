//! Finds the distribution mirrors in this machine's apt sources, if the machine has apt.

use std::fs;
use std::path::{Path, PathBuf};

use url::Url;

use super::Repository;
use crate::files;

const LARGEST_LIST: u64 = 1 << 20;

const DEBIAN: [&str; 10] = [
    "bullseye",
    "bookworm",
    "trixie",
    "forky",
    "duke",
    "sid",
    "oldstable",
    "stable",
    "testing",
    "unstable",
];
const UBUNTU: [&str; 7] = ["focal", "jammy", "noble", "oracular", "plucky", "questing", "resolute"];

/// One URI and suite of a sources list.
struct SourceEntry<'a> {
    uri: &'a str,
    suite: &'a str,
    components: Vec<&'a str>,
    signed_by: &'a str,
}

/// Returns the mirrors in the order in which apt reads them. Unreadable files are skipped.
pub fn read(apt: &Path) -> Vec<(Repository, Url)> {
    let parts = fs::read_dir(apt.join("sources.list.d")).into_iter().flatten().flatten();
    let mut files: Vec<PathBuf> = parts.map(|entry| entry.path()).collect();
    files.sort();
    files.insert(0, apt.join("sources.list"));

    let mut mirrors = Vec::new();
    for file in files {
        let text = files::read_to_string(&file, LARGEST_LIST).unwrap_or_default();
        match file.extension().and_then(|extension| extension.to_str()) {
            Some("list") => mirrors.extend(text.lines().flat_map(one_line).flat_map(mirror)),
            Some("sources") => mirrors.extend(paragraphs(&text)),
            _ => {}
        }
    }
    mirrors
}

/// Parses a line of the form `deb [OPTIONS] URI SUITE COMPONENT…`.
fn one_line(line: &str) -> Option<SourceEntry<'_>> {
    let line = line.split('#').next()?.trim().strip_prefix("deb")?;
    let line = line.strip_prefix(char::is_whitespace)?.trim_start();
    let (options, rest) =
        line.strip_prefix('[').map_or(Some(("", line)), |it| it.split_once(']'))?;
    let signed_by = options.split_whitespace().find_map(|option| option.strip_prefix("signed-by="));
    let mut words = rest.split_whitespace();
    let (uri, suite) = (words.next()?, words.next()?);
    Some(SourceEntry {
        uri,
        suite,
        components: words.collect(),
        signed_by: signed_by.unwrap_or_default(),
    })
}

fn paragraphs(text: &str) -> Vec<(Repository, Url)> {
    let mut mirrors = Vec::new();
    for paragraph in deb822_fast::borrowed::iter_paragraphs_borrowed(text).map_while(Result::ok) {
        let field = |name| paragraph.get_field(name).map(|field| field.join()).unwrap_or_default();
        let [types, uris, suites, components, signed_by, enabled] =
            ["Types", "URIs", "Suites", "Components", "Signed-By", "Enabled"].map(field);
        if !types.split_whitespace().any(|kind| kind == "deb") || enabled.eq_ignore_ascii_case("no")
        {
            continue;
        }
        for uri in uris.split_whitespace() {
            mirrors.extend(suites.split_whitespace().flat_map(|suite| {
                let components = components.split_whitespace().collect();
                mirror(SourceEntry { uri, suite, components, signed_by: &signed_by })
            }));
        }
    }
    mirrors
}

/// Returns the repository that the entry mirrors, if any. Vendors reuse the distributions' suite names,
/// so an entry that is signed by a vendor's key is excluded.
fn mirror(entry: SourceEntry) -> Option<(Repository, Url)> {
    let is_official = entry.signed_by.is_empty()
        || ["debian-archive", "ubuntu-archive"].iter().any(|name| entry.signed_by.contains(name));
    if !is_official || !entry.components.contains(&"main") {
        return None;
    }
    let uri = match entry.uri.strip_prefix("mirror+file:") {
        Some(list) => {
            let list = files::read_to_string(list.as_ref(), LARGEST_LIST).ok()?;
            list.lines()
                .find(|line| line.starts_with("http"))?
                .split_whitespace()
                .next()?
                .to_owned()
        }
        None => entry.uri.to_owned(),
    };
    let url = crate::config::web_url(&uri).ok()?;
    let is_stable_vendor = entry.suite == "stable" && !uri.contains("debian");
    let repository = match entry.suite.strip_suffix("-security") {
        Some(release) if DEBIAN.contains(&release) => Repository::DebianSecurity,
        None if DEBIAN.contains(&entry.suite) && !is_stable_vendor => Repository::Debian,
        None if UBUNTU.contains(&entry.suite) && uri.contains("ports") => Repository::UbuntuPorts,
        None if UBUNTU.contains(&entry.suite) && !uri.contains("launchpad") => Repository::Ubuntu,
        _ => return None,
    };
    Some((repository, url))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mirrors(files: &[(&str, &str)]) -> Vec<String> {
        let apt = tempfile::tempdir().unwrap();
        for (name, text) in files {
            crate::files::replace_file(&apt.path().join(name), text.as_bytes()).unwrap();
        }
        read(apt.path()).iter().map(|(repository, url)| format!("{repository} {url}")).collect()
    }

    #[test]
    fn both_formats_give_the_distributions_mirrors() {
        let found = mirrors(&[
            (
                "sources.list",
                "#deb http://old.test/d trixie main\ndeb [arch=amd64] http://a.test/d trixie main\n",
            ),
            (
                "sources.list.d/b.sources",
                "Types: deb\n# a note\nURIs: http://b.test/s\nSuites: trixie-security\nComponents: main\n\n\
                 Types: deb-src deb\nURIs: http://c.test/ubuntu-ports\nSuites: noble noble-updates\nComponents: main\n",
            ),
        ]);
        let wanted = [
            "debian http://a.test/d",
            "debian-security http://b.test/s",
            "ubuntu-ports http://c.test/ubuntu-ports",
        ];
        assert_eq!(found, wanted);
    }

    #[test]
    fn vendors_and_disabled_entries_are_not_mirrors() {
        let found = mirrors(&[
            (
                "sources.list.d/vendors.list",
                "deb [signed-by=/etc/apt/keyrings/rocm.gpg] https://a.test/rocm jammy main\n\
                 deb https://b.test/linux/debian bookworm stable\n\
                 deb https://c.test/chrome stable main\n\
                 deb-src http://d.test/debian trixie main\n",
            ),
            (
                "sources.list.d/off.sources",
                "Types: deb\nEnabled: no\nURIs: http://e.test/debian\nSuites: trixie\nComponents: main\n",
            ),
        ]);
        assert_eq!(found, [""; 0]);
    }
}
