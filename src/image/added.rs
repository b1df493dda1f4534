//! Builds the added layers, which hold the packages that were added after an earlier lock was made. For
//! each added layer, dpkg installs the packages in a container that runs the package layers below. The
//! new layer holds the files that changed.

use super::dpkg::Dpkg;
use super::installer::{Installer, add_busybox, image_for};
use super::layer::{list_by_mtime, unpack};
use super::lock::stages_and_hashes;
use super::packages::prepare;
use super::temporary::TemporaryImages;
use super::{Builder, Lock};
use crate::apt::Package;
use crate::error::{Doing, Result};
use crate::store::{Blob, Digest};

/// Writes a `policy-rc.d` that keeps packages from starting services. No layer includes that file.
const FORBID_SERVICES: &str =
    r"printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d && chmod 755 /usr/sbin/policy-rc.d";
/// Empties `/etc/machine-id`, to which systemd's installation script writes a random ID.
const CLEAR_MACHINE_ID: &str = "[ ! -s /etc/machine-id ] || : >/etc/machine-id";

impl Builder<'_> {
    /// Returns the distribution layer, followed by each added layer.
    pub(super) async fn layers_from_scratch(
        &self,
        lock: &Lock,
        temporary_images: &TemporaryImages,
    ) -> Result<Vec<Blob>> {
        let mut layers = vec![
            self.distribution_layer(&lock.with_layers_of_packages(1), temporary_images).await?,
        ];
        for packages in lock.layers_of_packages().skip(1) {
            // A layer must depend neither on the layers above it, nor on the image's own variables.
            let mut lock = lock.with_layers_of_packages(layers.len() + 1);
            lock.image.env.clear();
            layers.push(
                Box::pin(self.added_layer(&lock, packages, &layers, temporary_images)).await?,
            );
        }
        Ok(layers)
    }

    async fn added_layer(
        &self,
        lock: &Lock,
        packages: &[Package],
        below: &[Blob],
        temporary_images: &TemporaryImages,
    ) -> Result<Blob> {
        let inputs = Digest::of_value(&(
            "added",
            lock.version,
            (lock.arch(), lock.is_linux32(), &lock.image.install),
            below,
            Vec::from_iter(lock.packages.iter().map(|package| &package.name)),
            stages_and_hashes(packages),
            stages_and_hashes(lock.installer_for(self.engine.arch)?),
        ));
        let work = async {
            let installer =
                self.start_package_installer(lock, below, inputs, temporary_images).await?;
            let layer = self.add_packages(&installer, lock, packages).await;
            installer.finish(layer).await
        };
        self.store().derive(inputs, work).await
    }

    async fn add_packages(
        &self,
        installer: &Installer,
        lock: &Lock,
        packages: &[Package],
    ) -> Result<Blob> {
        let decompressed = prepare(self.fetcher, lock, packages);
        let sh = async |script: &str| {
            installer.container.exec(&["/bin/sh", "-c", script].map(String::from), |_| {}).await
        };
        let (store, busybox) = (self.store().clone(), image_for(lock, self.engine.arch)?.1.clone());
        self.fetcher.apt.fetch_package(&busybox.file, lock.signer()).await?;
        unpack(installer, "/", move |tree| add_busybox(tree, &store, &busybox)).await?;
        let before = list_by_mtime(installer).await?;
        sh(FORBID_SERVICES).await?;
        Dpkg { installer, lock, bar: &indicatif::ProgressBar::hidden() }.prepare().await?;
        self.install(installer, lock, packages, decompressed).await?;
        sh(CLEAR_MACHINE_ID).await?;
        let changes = list_by_mtime(installer).await?.since(&before);
        self.layer_of(installer, lock, changes, false)
            .await
            .doing("write the layer of added packages")
    }
}
