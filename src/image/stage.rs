//! Builds an image's stages, and copies the chosen paths out of each.

use std::io::Read;
use std::path::Path;

use tokio::sync::OnceCell;

use super::layer::split;
use super::oci::Manifest;
use super::temporary::TemporaryImages;
use super::{Builder, Lock};
use crate::archive::{Writer, read_tar};
use crate::config::StageOutput;
use crate::engine::{self, ContainerSpec};
use crate::error::{Doing, Error, Result};
use crate::store::{Blob, Digest};
use crate::ui;

/// One output of a stage, as a tar archive to unpack in `directory`.
pub struct StageFiles {
    pub directory: String,
    pub tar: Blob,
}

impl Builder<'_> {
    pub(super) async fn stage_outputs(
        &self,
        lock: &Lock,
        temporary_images: &TemporaryImages,
    ) -> Result<Vec<StageFiles>> {
        let mut outputs = Vec::new();
        for (index, stage) in lock.image.stages.iter().enumerate() {
            let number = index + 1;
            let stage_lock = lock
                .stages
                .get(index)
                .ok_or_else(|| Lock::missing_pin_error(format!("stage {number}")))?;
            let tag = OnceCell::new();
            for StageOutput { from, to } in &stage.copy {
                let (directory, name) = match to.as_ref() {
                    Some(to) if to.ends_with('/') && !from.ends_with('/') => {
                        (to.to_string(), split(from).1)
                    }
                    to => split(to.unwrap_or(from)),
                };
                let inputs = Digest::of_value(&("stage output", stage_lock.digest(), from, &name));
                let copy = async {
                    let tag = tag
                        .get_or_try_init(|| self.load_stage(number, stage_lock, temporary_images))
                        .await?;
                    self.copy_out(tag, from, &name).await
                };
                let tar = self
                    .store()
                    .derive(inputs, copy)
                    .await
                    .doing(format_args!("build stage {number}"))?;
                outputs.push(StageFiles { directory, tar });
            }
        }
        Ok(outputs)
    }

    async fn load_stage(
        &self,
        number: usize,
        lock: &Lock,
        temporary_images: &TemporaryImages,
    ) -> Result<String> {
        ui::say(format_args!("Building stage {number}"));
        let layers = Box::pin(self.layers(lock, true, temporary_images)).await?;
        let tag = self.register_temporary_tag(temporary_images, lock.digest())?;
        self.load(Manifest::of_temporary_image(&tag, lock, layers)).await.map(|()| tag)
    }

    /// Stores the file or directory at `path` in the image as a tar archive, under the name `name`.
    async fn copy_out(&self, tag: &str, path: &str, name: &Path) -> Result<Blob> {
        let spec = ContainerSpec {
            image: tag.to_owned(),
            labels: engine::labels("install", &[]),
            ..Default::default()
        };
        let container = self.engine.create(&spec).await?;
        let (mut tar, name) = (Writer::new(self.store().draft()?, 0), name.to_owned());
        let read = move |files: &mut dyn Read| {
            let rename = |path: &Path| name.iter().chain(path.iter().skip(1)).collect();
            read_tar(files, |entry, content| tar.add(entry.moved(rename), content))?;
            tar.finish()?.keep()
        };
        let copied = container.download(path.trim_end_matches('/'), read).await;
        container.remove().await?;
        copied?.ok_or_else(|| {
            Error::input(format!("the stage has no {path} to copy"))
                .hint("`copy` takes whole paths, and no patterns")
        })
    }
}
