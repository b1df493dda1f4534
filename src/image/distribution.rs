//! The distribution layer, which is the bottom layer of an image that has no base image. The layer holds
//! the lock's first layer of packages. dpkg is one of these packages, and installs them all.

use std::io::{self, Read, Write};

use futures_util::TryFutureExt;

use super::installer::{Installer, SHELL};
use super::java::add_to_layer;
use super::lock::stages_and_hashes;
use super::oci::temporary_labels;
use super::packages::prepare;
use super::temporary::TemporaryImages;
use super::{Builder, Lock};
use crate::archive::{Entry, Writer, read_tar};
use crate::error::{Doing, Result};
use crate::store::{Blob, Digest};

impl Builder<'_> {
    pub(super) async fn distribution_layer(
        &self,
        lock: &Lock,
        temporary_images: &TemporaryImages,
    ) -> Result<Blob> {
        // A lock may be untrusted, so the cache key covers every part of it that can affect the layer.
        let names = Vec::from_iter(lock.packages.iter().map(|package| &package.name));
        let packages = (
            names,
            stages_and_hashes(&lock.packages),
            stages_and_hashes(lock.installer_for(self.engine.arch)?),
        );
        let platform = (lock.distro(), lock.arch(), lock.is_linux32());
        let inputs = Digest::of_value(&("base", lock.version, platform, packages));
        let inputs = match &lock.image.install {
            install if install.is_empty() => inputs,
            install => Digest::of_value(&(inputs, install)),
        };
        let work = async {
            let decompressed = prepare(self.fetcher, lock, &lock.packages);
            let temporary_tag = self.register_temporary_tag(temporary_images, inputs)?;
            let installer = self.start_distribution_installer(lock).await?;
            let installed = self.install(&installer, lock, &lock.packages, decompressed);
            let layer = installed
                .and_then(|epoch| self.export(&installer, lock, epoch, &temporary_tag))
                .await;
            installer.finish(layer).await
        };
        self.store().derive(inputs, work).await
    }

    /// Writes the layer to the store, and streams it to the engine as a temporary image
    /// at the same time.
    async fn export(
        &self,
        installer: &Installer,
        lock: &Lock,
        epoch: u64,
        temporary_tag: &str,
    ) -> Result<Blob> {
        let (listener, offer) =
            self.engine.preload_layer(temporary_tag, temporary_labels(temporary_tag));
        let output = Tee { output: self.store().draft()?, listener };
        let version = lock.version;
        let read = move |root: &mut dyn Read| {
            let mut layer = Writer::new(output, epoch);
            read_tar(root, |entry, content| {
                add_to_layer(&mut layer, version, reset_mount_point(entry), content)
            })?;
            Ok(layer.finish()?.output)
        };
        let script = installer.script(epoch, &["export"]);
        let (layer, ()) =
            tokio::join!(installer.container.exec_reading(SHELL, &script, read), offer);
        layer.doing("write the distribution layer")?.keep()
    }
}

/// Resets the owner and mode of `/dev`, `/proc` and `/sys`. The engine mounts file systems at these
/// paths, so tar reports the mounts' owner, which is `nobody` under a rootless engine.
fn reset_mount_point(entry: Entry) -> Entry {
    match entry.path.to_str() {
        Some("dev" | "proc") => Entry::new(entry.path, entry.kind),
        Some("sys") => Entry { mode: 0o555, ..Entry::new(entry.path, entry.kind) },
        _ => entry,
    }
}

/// A writer that copies to both `output` and `listener`, and ignores the errors of `listener`.
struct Tee<A, B> {
    output: A,
    listener: B,
}

impl<A: Write, B: Write> Write for Tee<A, B> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.listener.write_all(bytes).ok();
        self.output.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.listener.flush().ok();
        self.output.flush()
    }
}
