//! Finds the entries in this machine's apt sources that may be mirrors of a distribution.

use std::fs;
use std::path::{Path, PathBuf};

use url::Url;

use super::Repository;
use super::control::{self, Stanza};
use crate::config::Distro;
use crate::files;

const LARGEST_LIST: u64 = 1 << 20;

/// The names of Debian's suites that move from one release to the next.
const DEBIAN_ALIASES: [&str; 5] = ["oldoldstable", "oldstable", "stable", "testing", "unstable"];

/// An entry that has the suite and the `main` component of a distribution. Vendors reuse those names,
/// so the entry need not be a mirror.
#[derive(Clone, Debug)]
pub struct Candidate {
    pub repository: Repository,
    pub url: Url,
    pub suite: String,
    pub evidence: Evidence,
}

/// The evidence in the sources files that an entry is a mirror. The variants are ordered from the
/// strongest evidence to the weakest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Evidence {
    /// The entry's `Signed-By` is the distribution's keyring.
    Keyring,
    /// The entry is in a file in which the distribution's installer puts the mirror.
    UsualFile,
    None,
}

/// One URI and suite of a sources list.
struct SourceEntry<'a> {
    uri: &'a str,
    suite: &'a str,
    components: Vec<&'a str>,
    signed_by: &'a str,
}

/// Returns the candidates, sorted with the strongest evidence first. Candidates with equal evidence are
/// in the order in which apt reads them. Unreadable files are skipped.
pub fn read(apt: &Path) -> Vec<Candidate> {
    let parts = fs::read_dir(apt.join("sources.list.d")).into_iter().flatten().flatten();
    let mut files: Vec<PathBuf> = parts.map(|entry| entry.path()).collect();
    files.sort();
    files.insert(0, apt.join("sources.list"));

    let mut candidates = Vec::new();
    for file in files {
        let text = files::read_to_string(&file, LARGEST_LIST).unwrap_or_default();
        let mut found = match file.extension().and_then(|extension| extension.to_str()) {
            Some("list") => text.lines().flat_map(one_line).flat_map(candidate).collect(),
            Some("sources") => control::parse(&text, of_stanza).unwrap_or_default().concat(),
            _ => continue,
        };
        if ["sources.list", "debian.sources", "ubuntu.sources"].iter().any(|it| file.ends_with(it))
        {
            found.iter_mut().for_each(|it| it.evidence = it.evidence.min(Evidence::UsualFile));
        }
        candidates.extend(found);
    }
    candidates.sort_by_key(|candidate| candidate.evidence);
    candidates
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

fn of_stanza(stanza: Stanza) -> Option<Vec<Candidate>> {
    if !stanza.words("Types").any(|kind| kind == "deb") || stanza.flag("Enabled") == Some(false) {
        return None;
    }
    let (signed_by, mut candidates) = (stanza.joined("Signed-By"), Vec::new());
    for uri in stanza.words("URIs") {
        candidates.extend(stanza.words("Suites").flat_map(|suite| {
            let components = stanza.words("Components").collect();
            candidate(SourceEntry { uri, suite, components, signed_by: &signed_by })
        }));
    }
    Some(candidates)
}

/// Returns the entry as a candidate, unless its key, suite or components show that it is no mirror.
fn candidate(entry: SourceEntry) -> Option<Candidate> {
    let (codename, pocket) = entry.suite.split_once('-').unwrap_or((entry.suite, ""));
    let (is_ubuntu, evidence) = match entry.signed_by {
        keyring if keyring.contains("debian-archive") => (false, Evidence::Keyring),
        keyring if keyring.contains("ubuntu-archive") => (true, Evidence::Keyring),
        "" if DEBIAN_ALIASES.contains(&codename) => (false, Evidence::None),
        "" => (codename.parse::<Distro>().ok()?.is_ubuntu(), Evidence::None),
        _ => return None,
    };
    if !entry.components.contains(&"main") {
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
    // Many vendors call their only suite `stable`, and Launchpad's archives are never mirrors.
    let is_vendor = (codename == "stable" && !uri.contains("debian")) || uri.contains("launchpad");
    let repository = match (is_ubuntu, pocket) {
        _ if is_vendor && evidence == Evidence::None => return None,
        (false, "security") => Repository::DebianSecurity,
        (false, "") if codename != "experimental" => Repository::Debian,
        (true, "") if uri.contains("ports") => Repository::UbuntuPorts,
        (true, "") => Repository::Ubuntu,
        _ => return None,
    };
    Some(Candidate { repository, url, suite: entry.suite.to_owned(), evidence })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mirrors(files: &[(&str, &str)]) -> Vec<String> {
        let apt = tempfile::tempdir().unwrap();
        for (name, text) in files {
            crate::files::replace_file(&apt.path().join(name), text.as_bytes()).unwrap();
        }
        read(apt.path()).iter().map(|it| format!("{} {}", it.repository, it.url)).collect()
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
    fn an_entry_with_the_distributions_keyring_comes_first_whatever_its_codename() {
        let found = mirrors(&[
            ("sources.list.d/amdgpu.list", "deb http://vendor.test/ubuntu noble main\n"),
            (
                "sources.list.d/z.list",
                "deb [signed-by=/k/ubuntu-archive-keyring.gpg] http://a.test/u unheard main\r\n",
            ),
        ]);
        assert_eq!(found, ["ubuntu http://a.test/u", "ubuntu http://vendor.test/ubuntu"]);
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
