//! The base layer: the lock's packages. dpkg is one of these packages, and it installs them all.
//!
//! Three steps run concurrently: packages are downloaded, downloaded packages are decompressed on this
//! machine and sent to the installer, and dpkg installs each stage that has arrived in full.

use std::fs::File;
use std::io::{self, Read, Write};
use std::sync::Arc;

use futures_util::{Stream, StreamExt, TryFutureExt, TryStreamExt, stream};
use tokio::sync::{Semaphore, mpsc};

use super::dpkg::Dpkg;
use super::execution::explain_probe;
use super::installer::{BUSYBOX, Installer, SHELL};
use super::java::add_to_layer;
use super::lock::stages_and_hashes;
use super::oci::temporary_labels;
use super::temporary::TemporaryImages;
use super::{Builder, Lock};
use crate::apt::{Package, Suite, deb};
use crate::archive::{Entry, Writer, read_tar};
use crate::config::{Arch, Distro};
use crate::error::{Doing, Error, Result};
use crate::fetcher::Fetcher;
use crate::store::{Blob, Digest};
use crate::tasks::{blocking, cores};
use crate::ui;

/// The limit on packages that are being downloaded, decompressed or queued. Each holds a file open.
const MAX_IN_FLIGHT: usize = 200;

/// Creates the files that an engine mounts by default, so that a package's script finds them on every engine.
const NETWORK_FILES: &str = "[ -e /etc/hosts ] || echo '127.0.0.1 localhost' >/etc/hosts; [ -e /etc/resolv.conf ] || : >/etc/resolv.conf";

/// A package with its members decompressed.
struct DecompressedPackage {
    package: Package,
    file: File,
    built: u64,
}

impl Builder<'_> {
    pub(super) async fn base_layer(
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
            let packages = prepare(self.fetcher, lock);
            let temporary_tag = self.register_temporary_tag(temporary_images, inputs)?;
            let installer = self.start_base_installer(lock).await?;
            let installed = self.install(&installer, lock, packages);
            let layer = installed
                .and_then(|epoch| self.export(&installer, lock, epoch, &temporary_tag))
                .await;
            installer.finish(layer).await
        };
        self.store().derive(inputs, work).await
    }

    /// Installs the packages stage by stage, and returns the timestamp for the layer's files.
    async fn install(
        &self,
        installer: &Installer,
        lock: &Lock,
        packages: impl Stream<Item = Result<DecompressedPackage>> + Unpin,
    ) -> Result<u64> {
        let doing = format!("Installing {}", ui::count(lock.packages.len(), "package"));
        let bar = ui::counted_stage(doing, 2 * lock.packages.len());
        let (ready, mut stages) = mpsc::unbounded_channel::<(u32, u64)>();

        let install = async {
            self.send_native_tools(installer, lock).await?;
            let add_network_files = [BUSYBOX, "sh", "-c", NETWORK_FILES].map(String::from);
            installer.container.exec(&add_network_files, |_| {}).await?;
            let dpkg = Dpkg { installer, lock, bar: &bar };
            let mut epoch: Option<u64> = None;
            while let Some((stage, built)) = stages.recv().await {
                if stage == 0 && lock.arch() != self.engine.arch {
                    let probed = installer.container.exec(&["/bin/true".to_owned()], |_| {}).await;
                    probed.map_err(|error| explain_probe(error, lock.arch(), self.engine.arch))?;
                }
                // The layer's timestamp is the build time of the newest package in stage 0.
                let task = ["stage", &stage.to_string()];
                let script = installer.script(*epoch.get_or_insert(built), &task);
                dpkg.run(script).await?;
                if stage == 0 {
                    dpkg.prepare().await?;
                }
            }
            Ok::<u64, Error>(epoch.unwrap_or_default())
        };
        let ((), epoch) = tokio::try_join!(send_stages(installer, lock, packages, ready), install)?;
        Ok(epoch)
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
        layer.doing("write the base layer")?.keep()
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

/// Downloads and decompresses the packages in the background, and yields them in the order given.
fn prepare(
    fetcher: &Fetcher,
    lock: &Lock,
) -> impl Stream<Item = Result<DecompressedPackage>> + Unpin + use<> {
    // dpkg is the slowest step, so decompression leaves one core free after stage 0.
    let slots = Arc::new(Semaphore::new((cores() - 1).max(1)));
    let (fetcher, packages, signer) = (fetcher.clone(), lock.packages.clone(), lock.signer());
    let prepare_one = move |package: Package| {
        let (fetcher, slots) = (fetcher.clone(), slots.clone());
        async move {
            fetcher.apt.fetch_package(&package.file, signer).await?;
            let _slot = if package.stage > 0 { Some(slots.acquire().await) } else { None };
            let store = fetcher.store;
            let (packed, file) = (store.file(package.file.sha256)?, store.scratch()?);
            blocking(move || {
                let built = deb::decompress(&packed, &file)
                    .doing(format_args!("read {}", package.file.name()))?;
                Ok(DecompressedPackage { package, file, built })
            })
            .await
        }
    };
    let (sender, mut receiver) = mpsc::channel(MAX_IN_FLIGHT);
    tokio::spawn(async move {
        let mut decompressed = stream::iter(packages).map(prepare_one).buffered(MAX_IN_FLIGHT);
        let forward = async {
            while let Some(package) = decompressed.next().await {
                sender.send(package).await.ok();
            }
        };
        tokio::select! { () = forward => {}, () = sender.closed() => {} }
    });
    stream::poll_fn(move |context| receiver.poll_recv(context))
}

/// Sends the packages to the installer. After each stage, `ready` receives the stage's number and the
/// build time of its newest package.
async fn send_stages(
    installer: &Installer,
    lock: &Lock,
    mut packages: impl Stream<Item = Result<DecompressedPackage>> + Unpin,
    ready: mpsc::UnboundedSender<(u32, u64)>,
) -> Result<()> {
    for members in lock.packages.chunk_by(|left, right| left.stage == right.stage) {
        let (stage, distro, arch) = (members[0].stage, lock.distro_or_default(), lock.arch());
        let (sender, mut receiver) = mpsc::channel::<DecompressedPackage>(1);
        let send = installer.send(move |archive| {
            if stage == 0 {
                write_skeleton(archive, distro, arch)?;
            }
            while let Some(DecompressedPackage { package, file, .. }) = receiver.blocking_recv() {
                if stage == 0 {
                    deb::read_files(&file, |entry, content| archive.add(entry, content))?;
                }
                archive
                    .copy(format!(".botyard/files/stage-{stage}/{}.deb", package.name), &file)?;
            }
            Ok(())
        });
        let feed = async {
            let (sender, mut newest) = (sender, 0);
            let mut members = packages.by_ref().take(members.len());
            while let Some(package) = members.try_next().await? {
                newest = package.built.max(newest);
                sender.send(package).await.ok();
            }
            Ok(newest)
        };
        let ((), newest) = tokio::try_join!(send, feed)?;
        ready.send((stage, newest)).ok();
    }
    Ok(())
}

/// Writes what must exist before the first package: a merged `/usr` and an empty dpkg database.
fn write_skeleton(root: &mut Writer<&mut dyn Write>, distro: Distro, arch: Arch) -> Result<()> {
    for name in ["bin", "sbin", "lib"].into_iter().chain((arch == Arch::Amd64).then_some("lib64")) {
        root.directory(format!("usr/{name}"))?;
        root.symlink(name, format!("usr/{name}"))?;
    }
    root.file("var/lib/dpkg/status", 0o644, b"")?;
    root.file("usr/sbin/policy-rc.d", 0o755, b"#!/bin/sh\nexit 101\n")?;

    // `sources.list` lets a user install more packages from a shell. It names the public URLs, because
    // the image must not depend on the mirror in use.
    let line = |suite: Suite| {
        format!(
            "deb {} {} {}\n",
            suite.repository.public_url(),
            suite.name,
            suite.components.join(" ")
        )
    };
    let sources: String = Suite::of_distro(distro, arch, &[]).into_iter().map(line).collect();
    root.file("etc/apt/sources.list", 0o644, sources.as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// If this test fails, the base layer of a released lock has changed. Make the change depend on
    /// `LockVersion`, so that version 1 is installed as before.
    #[test]
    fn a_lock_of_version_1_is_installed_by_the_released_script_on_the_released_skeleton() {
        let mut skeletons = Vec::new();
        for (distro, arch) in [(Distro::Trixie, Arch::Amd64), (Distro::Noble, Arch::Armhf)] {
            let mut root = Writer::new(&mut skeletons as &mut dyn Write, 0);
            write_skeleton(&mut root, distro, arch).unwrap();
            root.finish().unwrap();
        }
        let script = include_bytes!("install.sh");
        assert_eq!(
            [&script[..], &skeletons].map(|it| Digest::of(it).short()),
            ["473b094d4540", "f94a2baff368"]
        );
    }
}
