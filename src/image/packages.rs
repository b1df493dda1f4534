//! Installs one layer's packages with dpkg.
//!
//! Three steps run concurrently: packages are downloaded, downloaded packages are decompressed on this
//! machine and sent to the installer, and dpkg installs each stage that has arrived in full. A stage
//! here is a batch of packages that dpkg installs together, and not an image's build stage.

use std::fs::File;
use std::io::Write;
use std::sync::Arc;

use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use tokio::sync::{Semaphore, mpsc};

use super::dpkg::Dpkg;
use super::execution::explain_probe;
use super::installer::{BUSYBOX, Installer};
use super::{Builder, Lock};
use crate::apt::{Package, Suite, deb};
use crate::archive::Writer;
use crate::config::{Arch, Distro};
use crate::error::{Doing, Error, Result};
use crate::fetcher::Fetcher;
use crate::tasks::{blocking, cores};
use crate::ui;

/// The limit on packages that are being downloaded, decompressed or queued. Each holds a file open.
const MAX_IN_FLIGHT: usize = 200;

/// Creates the files that an engine mounts by default, so that a package's script finds them on every
/// engine.
const NETWORK_FILES: &str = "[ -e /etc/hosts ] || echo '127.0.0.1 localhost' >/etc/hosts; [ -e /etc/resolv.conf ] || : >/etc/resolv.conf";

/// A package with its members decompressed.
pub(super) struct DecompressedPackage {
    package: Package,
    file: File,
    built: u64,
}

impl Builder<'_> {
    /// Installs the packages stage by stage, and returns the timestamp for the layer's files.
    pub(super) async fn install(
        &self,
        installer: &Installer,
        lock: &Lock,
        packages: &[Package],
        decompressed: impl Stream<Item = Result<DecompressedPackage>> + Unpin,
    ) -> Result<u64> {
        let doing = format!("Installing {}", ui::count(packages.len(), "package"));
        let bar = ui::counted_activity(doing, 2 * packages.len());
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
                // The layer's timestamp is the build time of the newest package in the first stage.
                let task = ["stage", &stage.to_string()];
                let script = installer.script(*epoch.get_or_insert(built), &task);
                dpkg.run(script).await?;
                if stage == 0 {
                    dpkg.prepare().await?;
                }
            }
            Ok::<u64, Error>(epoch.unwrap_or_default())
        };
        let ((), epoch) =
            tokio::try_join!(send_stages(installer, lock, packages, decompressed, ready), install)?;
        Ok(epoch)
    }
}

/// Downloads and decompresses the packages in the background, and yields them in the order given.
pub(super) fn prepare(
    fetcher: &Fetcher,
    lock: &Lock,
    packages: &[Package],
) -> impl Stream<Item = Result<DecompressedPackage>> + Unpin + use<> {
    // dpkg is the slowest step, so decompression leaves one core free after stage 0.
    let slots = Arc::new(Semaphore::new((cores() - 1).max(1)));
    let (fetcher, packages, signer) = (fetcher.clone(), packages.to_vec(), lock.signer());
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
    packages: &[Package],
    mut decompressed: impl Stream<Item = Result<DecompressedPackage>> + Unpin,
    ready: mpsc::UnboundedSender<(u32, u64)>,
) -> Result<()> {
    for members in packages.chunk_by(|left, right| left.stage == right.stage) {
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
            let mut members = decompressed.by_ref().take(members.len());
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
    use crate::store::Digest;

    /// If this test fails, the distribution layer of a released lock has changed. Make the change depend
    /// on `LockVersion`, so that version 1 is installed as before.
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
