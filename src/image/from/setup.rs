//! The layer directly above a base image. It has the image's packages, and the worker's user.

use std::io::Write;

use futures_util::future::try_join_all;

use crate::archive::Writer;
use crate::error::{Doing, Result};
use crate::image::dpkg::Dpkg;
use crate::image::installer::Installer;
use crate::image::layer::{list_files, unpack};
use crate::image::lock::stages_and_hashes;
use crate::image::temporary::TemporaryImages;
use crate::image::{Builder, Lock};
use crate::store::{Blob, Digest};
use crate::ui;

const SCRIPT: &str = include_str!("setup.sh");
const PACKAGES: &str = "/tmp/botyard-packages";

impl Builder<'_> {
    /// Returns the base's layers, followed by the set-up layer.
    pub(in crate::image) async fn layers_on_base_image(
        &self,
        lock: &Lock,
        base: Vec<Blob>,
        temporary_images: &TemporaryImages,
    ) -> Result<Vec<Blob>> {
        lock.fetch_base(self.fetcher, Some(self.engine)).await?;
        let names = Vec::from_iter(lock.packages.iter().map(|package| &package.name));
        let packages = (names, stages_and_hashes(&lock.packages), &lock.image.install);
        let tools = stages_and_hashes(lock.installer_for(self.engine.arch)?);
        let env = lock.base.as_ref().map(|base| &base.env);
        let inputs = Digest::of_value(&(
            "set-up",
            lock.version,
            lock.is_linux32(),
            &base,
            env,
            packages,
            tools,
        ));
        let work = async {
            // The image's own variables must not reach the packages' scripts, because the layer's cache
            // key (`inputs`) does not cover these variables.
            let mut plain = lock.clone();
            plain.image.env.clear();
            let installer =
                self.start_package_installer(&plain, &base, inputs, temporary_images).await?;
            let layer = self.set_up(&installer, lock).await;
            installer.finish(layer).await
        };
        let layer = self.store().derive(inputs, work).await?;
        Ok([base, vec![layer]].concat())
    }

    async fn set_up(&self, installer: &Installer, lock: &Lock) -> Result<Blob> {
        let before = list_files(installer).await?;
        let task = |words: &[&str]| {
            installer.command(&[&["/bin/sh", "-c", SCRIPT, "setup.sh"], words].concat())
        };
        if !lock.packages.is_empty() {
            let bar = ui::counted_activity(
                format_args!("Installing {}", ui::count(lock.packages.len(), "package")),
                2 * lock.packages.len(),
            );
            try_join_all(
                lock.packages
                    .iter()
                    .map(|it| self.fetcher.apt.fetch_package(&it.file, lock.signer())),
            )
            .await?;
            let dpkg = Dpkg { installer, lock, bar: &bar };
            dpkg.prepare().await?;
            for stage in lock.packages.chunk_by(|left, right| left.stage == right.stage) {
                let (store, stage) = (self.store().clone(), stage.to_vec());
                let fill = move |tree: &mut Writer<&mut dyn Write>| {
                    stage.iter().try_for_each(|it| {
                        tree.copy(format!("{}.deb", it.name), &store.file(it.file.sha256)?)
                    })
                };
                unpack(installer, PACKAGES, fill).await?;
                dpkg.run(task(&["packages", PACKAGES])).await?;
            }
        }
        installer.container.exec(&task(&["user"]), |_| {}).await.doing("add the worker's user")?;
        let changes = list_files(installer).await?.since(&before);
        self.layer_of(installer, lock, changes, false).await.doing("write the layer above the base")
    }
}
