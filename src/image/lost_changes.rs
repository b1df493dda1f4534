//! Changes that an image's files and commands can make in a container, and that no layer can keep.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Path, PathBuf};

use regex::bytes::Regex;

use super::installer::{Installer, SHELL};
use super::{CCACHE, EXCHANGE, WORK};
use crate::archive::{Entry, Kind};
use crate::error::{Doing, Error, Result};

/// Prints `STAMP PATH` and a NUL for each file that a `FileListing` omits, except those in `/tmp`.
const LIST_NON_LAYER_STATE: &str = r"set -e
find / -maxdepth 0 -printf '%m:%U:%G %p\0'
find / -xdev -type b,c,p,s -printf 'special %p\0'
find /dev -mindepth 1 -path /dev/pts -prune -o -printf '%y %p\0'
find /etc -maxdepth 1 \( -name hosts -o -name hostname -o -name resolv.conf \) -printf '%C@ %p\0'";

/// A prefix for the export command. It makes tar include the extended attributes that a layer drops, so
/// that `require_storable` can report them.
pub const WITH_ALL_ATTRIBUTES: [&str; 2] =
    ["/usr/bin/env", "TAR_OPTIONS=--xattrs-include=user.* --xattrs-include=system.posix_acl_*"];

/// The logs, backups and caches that tools such as dpkg, useradd, ldconfig, mandb and fc-cache write as
/// a side effect. Their content varies between builds, and the tools work without them.
const BY_PRODUCTS: &str = r"(?x-u) ^ (?:
      etc/ (?: passwd | group | shadow | gshadow | subuid | subgid ) -
    | var/log/ (?: alternatives | dpkg | fontconfig ) \.log
    | var/lib/dpkg/ (?: arch | available | diversions | statoverride | status ) -old
    | var/lib/systemd/catalog/database
    | var/cache/debconf/ (?: config | passwords | templates ) \.dat-old
    | var/cache/ldconfig/aux-cache
    | var/cache/fontconfig/ (?: CACHEDIR\.TAG | [0-9a-f-]{32,36} - \w+ \.cache- \d+ )
    | var/cache/man/ (?: [^/]+ / )* (?: CACHEDIR\.TAG | index\.db | cat \w )
) $";

/// The state that no layer can hold: special files, `/` itself, and the files that the engine mounts.
pub struct NonLayerState(BTreeSet<String>);

impl NonLayerState {
    pub async fn of(installer: &Installer) -> Result<Self> {
        let read = |output: &mut dyn Read| {
            let mut listing = Vec::new();
            output.read_to_end(&mut listing)?;
            Ok(Self(String::from_utf8_lossy(&listing).split('\0').map(str::to_owned).collect()))
        };
        let command = installer.with_tools(LIST_NON_LAYER_STATE);
        installer
            .container
            .exec_reading(SHELL, &command, read)
            .await
            .doing("list the image's special files")
    }

    pub fn require_unchanged(&self, before: &Self) -> Result<()> {
        match self.0.symmetric_difference(&before.0).find_map(|line| line.split_once(' ')) {
            None => Ok(()),
            Some((_, "/")) => {
                Err(lost_change_error("/", "a layer has no entry for the root directory"))
            }
            Some(("special", path)) => {
                Err(lost_change_error(path, "a layer holds no pipe, socket or device"))
            }
            Some((_, path)) => {
                Err(lost_change_error(path, "the engine makes that file for each container"))
            }
        }
    }
}

/// Fails if the top layer cannot hold this entry as it is.
pub fn require_storable(Entry { path, kind, xattrs, .. }: &Entry) -> Result<()> {
    let path = Path::new("/").join(path);
    let is_in_volume = [WORK, CCACHE, EXCHANGE].iter().any(|volume| path.starts_with(volume));
    let reason = if let Some((name, _)) =
        xattrs.iter().find(|(name, _)| name != "security.capability")
    {
        format!("a layer does not hold the extended attribute {name}")
    } else if path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".wh.")) {
        "in a layer, `.wh.` marks a deletion".to_owned()
    } else if is_in_volume && *kind != Kind::Directory {
        "botyard puts each worker's own files in that directory".to_owned()
    } else {
        return Ok(());
    };
    Err(lost_change_error(&path.to_string_lossy(), &reason))
}

/// Fails unless the changed paths that `install.sh` has left out of the layer are safe to drop.
pub fn require_discardable(left_out: &BTreeSet<PathBuf>) -> Result<()> {
    let by_products = Regex::new(BY_PRODUCTS).expect("the pattern is valid");
    let mut paths = left_out.iter().peekable();
    while let Some(path) = paths.next() {
        // A directory with contents is skipped, because the loop checks each path inside it next.
        let has_contents = paths.peek().is_some_and(|next| next.starts_with(path));
        if !has_contents && !by_products.is_match(path.as_os_str().as_encoded_bytes()) {
            let reason = "every image leaves that path out, because it belongs to one machine, to a tool's cache or to the installer";
            return Err(lost_change_error(&format!("/{}", path.display()), reason));
        }
    }
    Ok(())
}

fn lost_change_error(path: &str, reason: &str) -> Error {
    Error::work(format!("the image cannot keep the change to {path}: {reason}"))
        .hint("take the change out of the image's `commands` or files; use /tmp for scratch files")
}
