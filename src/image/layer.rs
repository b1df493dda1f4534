//! Makes a layer from the changes in an installer's container: lists the files, unpacks into the
//! container, and exports the changed paths.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::changes::{Changes, FileListing};
use super::installer::{Installer, SHELL};
use super::java::add_to_layer;
use super::{Builder, Lock, lost_changes};
use crate::archive::{EPOCH, Writer, read_tar};
use crate::error::{Doing, Result};
use crate::store::Blob;

impl Builder<'_> {
    /// Exports the changed paths as a layer. With `is_strict`, a change that a layer
    /// cannot hold is an error.
    pub(super) async fn layer_of(
        &self,
        installer: &Installer,
        lock: &Lock,
        changes: Changes,
        is_strict: bool,
    ) -> Result<Blob> {
        let Changes { written, removed } = changes;
        let name = |path: &PathBuf| [b"./", path.as_os_str().as_bytes(), b"\0"].concat();
        let names = Vec::from_iter(written.iter().flat_map(name));
        let list = move |output: &mut dyn Write| Ok(output.write_all(&names)?);
        installer
            .container
            .exec_writing(SHELL, &installer.script(EPOCH, &["select"]), list)
            .await?;

        let (mut layer, version) = (Writer::new(self.store().draft()?, EPOCH), lock.version);
        let read = move |tar: &mut dyn Read| {
            let mut left_out = BTreeSet::from_iter(written);
            read_tar(tar, |entry, content| {
                left_out.remove(&entry.path);
                if is_strict {
                    lost_changes::require_storable(&entry)?;
                }
                add_to_layer(&mut layer, version, entry, content)
            })?;
            for path in removed {
                let name =
                    OsString::from_iter([".wh.".as_ref(), path.file_name().unwrap_or_default()]);
                layer.file(path.with_file_name(name), 0o644, b"")?;
            }
            Ok((layer.finish()?, left_out))
        };
        let mut export = installer.script(EPOCH, &["export-selected"]);
        if is_strict {
            export.splice(..0, lost_changes::WITH_ALL_ATTRIBUTES.map(String::from));
        }
        let (layer, left_out) = installer.container.exec_reading(SHELL, &export, read).await?;
        if is_strict {
            lost_changes::require_discardable(&left_out)?;
        }
        layer.keep()
    }
}

pub(super) async fn list_files(installer: &Installer) -> Result<FileListing> {
    read_listing(installer, installer.script(EPOCH, &["census"])).await
}

/// Like `list_files`, but a file's stamp is its mtime, size, mode and owner, and not its inode and
/// ctime. On some storage drivers, the inode and the ctime change when a file is only opened for
/// writing. For example, `adduser` opens its lock file in that way.
pub(super) async fn list_by_mtime(installer: &Installer) -> Result<FileListing> {
    let find = r"cd / && find . -xdev -mindepth 1 \( -type d -printf d -o -type f,l -printf %T@:%s: \) -printf '%m:%U:%G\0%P\0'";
    read_listing(installer, installer.with_tools(find)).await
}

async fn read_listing(installer: &Installer, command: Vec<String>) -> Result<FileListing> {
    let read = |output: &mut dyn Read| {
        let mut listing = Vec::new();
        output.read_to_end(&mut listing)?;
        Ok(FileListing::parse(&listing))
    };
    installer.container.exec_reading(SHELL, &command, read).await.doing("list the image's files")
}

/// Splits an absolute path into its directory and its file name.
pub(super) fn split(path: &str) -> (String, PathBuf) {
    let (directory, name) = path.trim_end_matches('/').rsplit_once('/').unwrap_or_default();
    (format!("{directory}/"), name.into())
}

pub(super) async fn unpack(
    installer: &Installer,
    directory: &str,
    fill: impl FnOnce(&mut Writer<&mut dyn Write>) -> Result<()> + Send + 'static,
) -> Result<()> {
    installer.pipe_tar(SHELL, &installer.script(EPOCH, &["unpack", directory]), EPOCH, fill).await
}
