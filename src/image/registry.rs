//! Pushes and pulls built images. An image's lock is pushed to the same repository, as a second image
//! that contains only the lock file.

use super::build::tag;
use super::oci::{self, Manifest};
use super::{Builder, Built, Lock};
use crate::archive::Writer;
use crate::config::{Name, Reference, Registry};
use crate::error::{Error, Result};
use crate::store::{Digest, NoteKind};
use crate::ui;

#[derive(Clone)]
pub struct Pushed {
    pub reference: Reference,
    pub config_digest: Digest,
}

impl Builder<'_> {
    /// Pushes the image and its lock. Also returns the number of the image's layers that were uploaded.
    pub async fn push(
        &self,
        name: &Name,
        lock: &Lock,
        registry: &Registry,
    ) -> Result<(Pushed, usize)> {
        lock.refuse_credentials()?;
        let Built { tag, config_digest, .. } = self.build(name, lock).await?;
        let (repository, version) = (format!("{registry}/{name}"), lock.digest().short());
        let _bar = ui::activity(format_args!("Pushing {repository}:{version}"));
        let (reference, sent) = self.engine.push(&tag, &repository, &version).await?;

        let mut layer = Writer::new(self.store().draft()?, 0);
        layer.file(format!("{name}.lock"), 0o644, lock.text().as_bytes())?;
        let lock_tag = format!("{tag}.lock");
        self.load(Manifest::of_files(&lock_tag, "lock", lock.arch(), layer.finish()?.keep()?))
            .await?;
        let pushed = self.engine.push(&lock_tag, &repository, &format!("{version}.lock")).await;
        self.engine.remove_image(&lock_tag).await.and(pushed)?;
        Ok((Pushed { reference, config_digest }, sent))
    }

    /// Pulls `reference` and checks its labels against the lock. The image is not tagged, so that no
    /// other command mistakes it for the lock's image.
    pub async fn pull(&self, lock: &Lock, reference: &Reference) -> Result<Built> {
        if self.engine.image(reference).await?.is_none() {
            ui::say(format_args!("Pulling {reference}"));
            self.engine.pull(reference).await?;
        }
        let image = self.engine.image(reference).await?.filter(|it| it.labels == oci::labels(lock));
        let image = image.ok_or_else(|| {
            Error::environment(format!("{reference} was not built from this lock"))
        })?;
        Ok(Built {
            reference: Some(reference.clone()),
            ..Built::of(reference.to_string(), lock, image.diff_ids)
        })
    }

    /// Pulls the image if it has been pushed, and builds it otherwise.
    pub async fn obtain(&self, name: &Name, lock: &Lock, pushed: Option<Pushed>) -> Result<Built> {
        let (Some(Pushed { reference, config_digest }), tag) = (pushed, tag(name, lock)) else {
            return self.build(name, lock).await;
        };
        if self.loaded(&tag, lock).await?.is_none() {
            if self.pull(lock, &reference).await?.config_digest != config_digest {
                return Err(Error::input(format!(
                    "{reference} is not the image that was pushed, {config_digest}"
                ))
                .hint(
                    "restore the lock's `.pushed` file in deployed/, or run `botyard push` again",
                ));
            }
            self.store().note(NoteKind::Images, &tag)?;
            self.engine.tag(&reference, &tag).await?;
        }
        Ok(Built { reference: Some(reference), ..self.build(name, lock).await? })
    }
}
