//! Reads and writes a host's journal. The journal is in a volume, which botyard reaches through a
//! container that never starts. That container also stops `docker volume prune` from deleting the volume.

use std::io::{self, Read};

use super::connection::{HostConnection, foreign_container};
use crate::archive::{Kind, read_tar};
use crate::engine::{Container, Label, Mount};
use crate::error::{Doing, Error, Result};
use crate::fleet::state::Journal;
use crate::{ui, worker};

const FOLDER: &str = "/journal";

impl HostConnection<'_> {
    /// Reads the journal. The caller need not hold the host mutex. If the host has no journal, the
    /// result is the local backup, the journal from before a rename, or an empty journal.
    pub async fn journal(&self) -> Result<Journal> {
        if let Some(journal) = self.stored_journal().await? {
            return Ok(journal);
        }
        let backup = self.backups.find(self.address, &self.lab.name);
        if backup.is_some() || !self.containers().await?.is_empty() {
            // Another botyard may have written the first journal since the read above.
            if let Some(journal) = self.stored_journal().await? {
                return Ok(journal);
            }
            let journal = backup.map_or_else(Journal::new, |backup| Ok(backup.journal))?;
            return Ok(Journal { was_lost: true, ..journal });
        }
        let Some(lab) = self.renamed_from else { return Journal::new() };
        let former = Box::pin(Self { lab, renamed_from: None, ..*self }.journal()).await?;
        Ok(Journal { serial: 0, last_up: None, ..former })
    }

    /// Returns the error with which a command refuses to start workers after the journal was lost.
    pub fn lost_journal(&self) -> Error {
        Error::environment(format!(
            "the volume {}{} was deleted, so botyard may not know each worker's device and image, or which workers are drained",
            self.journal_name(),
            self.engine.link.location_suffix()
        ))
        .hint(
            "`botyard status` shows what botyard has recovered; drain any worker that must stay down, \
             and then run `botyard up --accept-lost-journal`",
        )
    }

    /// The caller must hold the host mutex.
    pub async fn write_journal(&self, journal: &mut Journal) -> Result<()> {
        journal.serial += 1;
        tracing::debug!(host = %self.address, journal.serial, "writing the journal");
        let container = self.journal_container().await?;
        container.put(FOLDER, journal.file_name(), 0o600, journal.text()).await?;
        self.back_up(journal);
        Ok(())
    }

    /// Changes the journal under the host mutex.
    pub async fn update_journal(&self, change: impl FnOnce(&mut Journal)) -> Result<()> {
        let update = async {
            let stored = self.journal().await?;
            let mut journal = stored.clone();
            change(&mut journal);
            if journal == stored { Ok(()) } else { self.write_journal(&mut journal).await }
        };
        self.with_mutex(update).await
    }

    /// Saves a backup of the journal in the lab's directory. A failure is only a warning, because
    /// `drain` and `down` must work even if that directory is read-only or its disk is full.
    pub fn back_up(&self, journal: &Journal) {
        let saved = self.backups.save(self.address, &self.lab.name, journal);
        saved.doing("back up the journal").unwrap_or_else(ui::warn);
    }

    /// The caller must hold the host mutex.
    pub async fn remove_journal(&self) -> Result<()> {
        // A backup without a journal would look like a lost journal, so the backup is removed first.
        self.backups.remove(self.address, &self.lab.name)?;
        let name = self.journal_name();
        if self.engine.has_botyard_volume(&name).await? {
            self.journal_container().await?.remove().await?;
            self.engine.remove_volume(&name).await?;
        }
        Ok(())
    }

    async fn stored_journal(&self) -> Result<Option<Journal>> {
        let name = self.journal_name();
        if !self.engine.has_botyard_volume(&name).await? {
            return Ok(None);
        }
        // Without the dot, Podman begins the names of a volume's files with a slash.
        let folder = format!("{FOLDER}/.");
        let files = self.journal_container().await?.download(&folder, read_files).await?;
        Journal::parse_newest(&files.unwrap_or_default())
            .doing(format_args!("read the volume {name}"))
    }

    async fn journal_container(&self) -> Result<Container> {
        let name = self.journal_name();
        let holder = match self.engine.find(&name).await? {
            Some(holder) => holder,
            None => {
                let mut spec = self.placeholder("journal", name.clone()).await?;
                let (path, labels) = (FOLDER.to_owned(), spec.labels.clone());
                spec.mounts.push(Mount::Volume {
                    name,
                    path,
                    labels,
                    read_only: false,
                    parent: None,
                });
                match worker::try_claim(self.engine, spec).await? {
                    Ok(container) => return Ok(container),
                    Err(holder) => holder,
                }
            }
        };
        match holder.label(Label::Kind) {
            Some("journal") => Ok(self.engine.container(holder.id)),
            _ => Err(foreign_container(&holder.name)),
        }
    }

    /// The name of both the volume and its container.
    fn journal_name(&self) -> String {
        format!("botyard-journal-{}", self.lab.name)
    }
}

fn read_files(archive: &mut dyn Read) -> Result<Vec<String>> {
    let mut files = Vec::new();
    read_tar(archive, |entry, content| {
        if matches!(entry.kind, Kind::File { .. }) {
            // An interrupted write can leave invalid UTF-8. Such a file is read as empty.
            files.push(io::read_to_string(content).unwrap_or_default());
        }
        Ok(())
    })?;
    Ok(files)
}
