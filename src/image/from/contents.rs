//! Checks a base image's layers, and finds the base's distribution, C library and packages.

use std::collections::BTreeMap;
use std::io::{BufReader, Read};
use std::path::{Component, Path, PathBuf};

use regex::bytes::Regex;

use crate::apt::{self, Package};
use crate::config::{Arch, Distro};
use crate::error::{Doing, Error, Result};
use crate::image::layer_format::hidden_by;
use crate::store::{Blob, Store};
use crate::ui;

const DPKG_STATUS: &str = "var/lib/dpkg/status";
const OS_RELEASE: [&str; 2] = ["etc/os-release", "usr/lib/os-release"];
const BASH: [&str; 2] = ["bin/bash", "usr/bin/bash"];
const LARGEST_FILE: u64 = 64 << 20;

#[derive(Default)]
pub struct BaseContents {
    pub distro: Option<Distro>,
    pub glibc: Option<String>,
    /// The packages that dpkg has installed.
    pub packages: Vec<Package>,
}

/// The content of each file that `BaseContents` needs, after applying the layers read so far. A link's
/// content is empty.
type Files = BTreeMap<PathBuf, Vec<u8>>;

impl BaseContents {
    pub fn read(store: &Store, layers: &[Blob], arch: Arch) -> Result<Self> {
        let mut files = Files::new();
        for (number, layer) in (1..).zip(layers) {
            apply_layer(&mut files, store.file(layer.sha256)?)
                .doing(format_args!("read layer {number}"))?;
        }
        if !BASH.iter().any(|path| files.contains_key(Path::new(path))) {
            return Err(Error::input(
                "the base has no /bin/bash, which every pipeline and command needs",
            )
            .hint("choose a base that has bash"));
        }
        let text = |path: &str| {
            files
                .get(Path::new(path))
                .filter(|it| !it.is_empty())
                .map(|it| String::from_utf8_lossy(it))
        };
        let status = text(DPKG_STATUS);
        Ok(Self {
            distro: OS_RELEASE
                .into_iter()
                .find_map(text)
                .filter(|_| status.is_some())
                .and_then(|it| release_of(&it)),
            glibc: glibc_version(
                files.iter().filter(|(path, _)| is_libc(path)).map(|(_, content)| content),
            ),
            packages: status.map_or(Ok(Vec::new()), |status| apt::installed(&status, arch))?,
        })
    }
}

fn apply_layer(files: &mut Files, layer: impl Read) -> Result<()> {
    let damaged = |error| {
        Error::input(format!("the layer is damaged: {}", ui::sanitize_line(&format!("{error}"))))
    };
    let mut added = Files::new();
    for member in
        tar::Archive::new(BufReader::with_capacity(1 << 16, layer)).entries().map_err(damaged)?
    {
        let mut member = member.map_err(damaged)?;
        let path = inside_root(&member.path()?)?;
        if member.header().entry_type().is_hard_link() {
            inside_root(&member.link_name()?.unwrap_or_default())?;
        }
        if let Some(hidden) = hidden_by(&path) {
            files.retain(|path, _| !path.starts_with(&hidden));
        } else if is_libc(&path)
            || [DPKG_STATUS].iter().chain(&OS_RELEASE).chain(&BASH).any(|it| path == Path::new(it))
        {
            let mut content = Vec::new();
            member.by_ref().take(LARGEST_FILE).read_to_end(&mut content).map_err(damaged)?;
            added.insert(path, content);
        }
    }
    files.extend(added);
    Ok(())
}

/// Some image builders write absolute names, which engines read as relative to the root.
fn inside_root(name: &Path) -> Result<PathBuf> {
    if name.components().any(|part| part == Component::ParentDir) {
        let name = ui::sanitize_line(&name.to_string_lossy());
        return Err(Error::input(format!("the entry `{name}` leaves the image's root")));
    }
    Ok(name.components().filter(|part| matches!(part, Component::Normal(_))).collect())
}

/// Before glibc 2.34, `libc.so.6` was a link to `libc-2.N.so`.
fn is_libc(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    (name == "libc.so.6" || name.starts_with("libc-2."))
        && ["lib", "lib64", "usr/lib", "usr/lib64"].iter().any(|it| path.starts_with(it))
}

fn glibc_version<'a>(libraries: impl Iterator<Item = &'a Vec<u8>>) -> Option<String> {
    let banner = Regex::new(r"release version 2\.([0-9]+)").expect("a constant");
    let minors = libraries.filter_map(|library| {
        str::from_utf8(&banner.captures(library)?[1]).ok()?.parse::<u32>().ok()
    });
    minors.max().map(|minor| format!("2.{minor}"))
}

fn release_of(os_release: &str) -> Option<Distro> {
    let value = |key: &str| {
        let value =
            os_release.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('='))?;
        Some(value.trim().trim_matches(['"', '\'']))
    };
    format!("{}:{}", value("ID")?, value("VERSION_CODENAME")?).parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn layer(names: &[&str]) -> Vec<u8> {
        let mut archive = tar::Builder::new(Vec::new());
        for name in names {
            let mut header = tar::Header::new_old();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.set_size(0);
            header.set_cksum();
            archive.append(&header, std::io::empty()).unwrap();
        }
        archive.into_inner().unwrap()
    }

    #[test]
    fn a_higher_layer_hides_what_it_deletes_and_no_entry_may_leave_the_root() {
        for (upper, has_bash) in [
            (&["usr/bin/other"][..], true),
            (&["usr/bin/.wh.bash"], false),
            (&["./.wh.usr"], false),
            (&["usr/.wh..wh..opq"], false),
            (&["/usr/bin/bash", "usr/.wh..wh..opq"], true),
        ] {
            let mut files = Files::new();
            apply_layer(&mut files, &layer(&["./usr/bin/bash"])[..]).unwrap();
            apply_layer(&mut files, &layer(upper)[..]).unwrap();
            assert_eq!(!files.is_empty(), has_bash, "{upper:?}");
        }
        let error = apply_layer(&mut Files::new(), &layer(&["usr/../../etc/x"])[..]).unwrap_err();
        assert!(error.to_string().contains("leaves the image's root"));
    }
}
