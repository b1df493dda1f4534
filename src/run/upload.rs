//! Uploads a job's script, secrets and sources to a container that has not started yet.

use std::io::{self, Write};

use super::changes::SourceChanges;
use super::container::read_single_file;
use super::{Job, secrets, user};
use crate::archive::{Entry, Kind, Writer};
use crate::config::Name;
use crate::engine::Container;
use crate::error::Result;
use crate::image::{EXCHANGE, WORK};
use crate::store::Blob;
use crate::worker::{ARCHIVES, SCRIPT, Worker, extra_script};

/// How a source is sent to a work volume that has an older archive of it.
#[derive(Clone, Copy, PartialEq)]
pub enum SourceUpload {
    Whole,
    /// Sends only the difference from the older archive. The container's command must begin with
    /// `apply-changes.sh`, which applies the difference.
    Changes,
}

impl Job<'_> {
    /// Uploads each script as a file, for an interactive shell or a long-lived worker. A run receives its
    /// script on standard input instead.
    pub async fn send_scripts(&self, container: &Container) -> Result<()> {
        let extras = self.extras.iter().map(|job| (extra_script(&job.profile.name), job));
        for (path, job) in [(SCRIPT.to_owned(), self)].into_iter().chain(extras) {
            container
                .put(EXCHANGE, &path[EXCHANGE.len() + 1..], 0o755, job.script.text.clone())
                .await?;
        }
        Ok(())
    }

    /// Sends the secrets, and each source archive that the work volume does not have yet. This must be the
    /// container's first upload, because Podman sets a new volume's owner at its first use.
    pub async fn send_inputs(
        &self,
        container: &Container,
        worker: &Worker,
        how: SourceUpload,
    ) -> Result<()> {
        if worker.storage.needs_new_owner() {
            user::set_uid(container, &self.lock, worker.uid()).await?;
        }
        secrets::send(&self.secrets, container, worker.uid()).await?;
        for job in [self].into_iter().chain(&self.extras) {
            job.send_sources(container, how, worker.uid()).await?;
        }
        Ok(())
    }

    async fn send_sources(&self, container: &Container, how: SourceUpload, uid: u64) -> Result<()> {
        for (name, revision) in self.sources_to_send() {
            if let Some(archive) = revision.archive {
                self.send_archive(container, (name, archive), how, uid).await?;
            }
            if let Some(patch) = revision.patch {
                let path = format!("{}.patch", &self.archive_stem(name)[WORK.len() + 1..]);
                container.put(WORK, path, 0o644, self.store.read(patch.sha256)?).await?;
            }
        }
        Ok(())
    }

    /// A `.sha256` file beside the archive holds the archive's digest. That file is emptied first and
    /// written last, so that an interrupted upload is never mistaken for a complete upload.
    async fn send_archive(
        &self,
        container: &Container,
        (name, archive): (&Name, Blob),
        how: SourceUpload,
        uid: u64,
    ) -> Result<()> {
        let (digest, stem) = (archive.sha256.to_string(), self.archive_stem(name));
        let receipt = container.download(&format!("{stem}.sha256"), read_single_file).await?;
        if receipt.as_ref() == Some(&digest) {
            tracing::debug!(source = %name, "the work volume already has the source archive");
            return Ok(());
        }
        let old = receipt.and_then(|it| it.parse().ok()).filter(|_| how == SourceUpload::Changes);
        let (store, stem) = (self.store.clone(), stem[WORK.len() + 1..].to_owned());
        let write = move |output: &mut dyn Write| {
            let changes = old.map(|old| SourceChanges::between(&store, old, archive.sha256));
            let changes = changes.transpose()?.flatten();
            tracing::debug!(bytes = archive.size, is_whole = changes.is_none(), "uploading {stem}");
            let mut upload = Writer::new(output, 0);
            let directory = Entry::new(&ARCHIVES[WORK.len() + 1..], Kind::Directory);
            upload.add(Entry { owner: (uid, uid), ..directory }, &mut io::empty())?;
            for extension in ["sha256", "recipe", "changes"] {
                upload.file(format!("{stem}.{extension}"), 0o644, b"")?;
            }
            if let Some(changes) = changes {
                changes.write(&mut upload, &stem)?;
            } else {
                upload.copy(format!("{stem}.tar.gz"), &store.file(archive.sha256)?)?;
                upload.file(format!("{stem}.sha256"), 0o644, digest.as_bytes())?;
            }
            upload.finish().map(drop)
        };
        container.upload(WORK, write).await
    }
}
