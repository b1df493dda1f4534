//! The local backups of the hosts' journals, in `.botyard/` of the lab's directory.
//!
//! The backups tell botyard on which hosts, and under which lab names, workers have been started from
//! this directory. If a host has a backup but no journal, botyard knows that the journal was deleted,
//! and uses the backup instead.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::format;
use super::journal::{Journal, JournalBackup};
use crate::config::{Address, Directory, Name};
use crate::error::{Doing, Error, Result};
use crate::files::{self, replace_file};
use crate::store::Digest;
use crate::ui;

const FOLDER: &str = ".botyard";
const LARGEST: u64 = 64 << 20;

pub struct JournalBackups {
    lab_directory: PathBuf,
}

impl JournalBackups {
    pub fn of(directory: &Directory) -> Self {
        Self { lab_directory: directory.root.clone() }
    }

    pub fn all(&self) -> Vec<JournalBackup> {
        let entries = std::fs::read_dir(self.lab_directory.join(FOLDER)).into_iter().flatten();
        let mut paths = Vec::from_iter(entries.flatten().map(|entry| entry.path()));
        paths.retain(|path| path.extension().is_some_and(|extension| extension == "json"));
        paths.sort();
        paths.iter().filter_map(|path| self.read(path)).collect()
    }

    pub fn find(&self, host: &Address, lab: &Name) -> Option<JournalBackup> {
        Some(self.path(host, lab)).filter(|path| path.exists()).and_then(|path| self.read(&path))
    }

    pub fn save(&self, host: &Address, lab: &Name, journal: &Journal) -> Result<()> {
        let (directory, inode) = self.identity()?;
        let backup = JournalBackup {
            directory,
            inode,
            lab: lab.clone(),
            host: host.clone(),
            journal: journal.clone(),
        };
        let text = format::backup_text(&backup);
        // Keep the backups out of git. In a clone of the lab's repository, the host `local` may be a
        // different machine.
        write_if_changed(&self.lab_directory.join(FOLDER).join(".gitignore"), "*\n")?;
        write_if_changed(&self.path(host, lab), &text)
    }

    /// Removes the backups of one host, under every lab name.
    pub fn forget_host(&self, host: &Address) -> Result<()> {
        let backups = self.all();
        if backups.iter().all(|backup| backup.host != *host) {
            let known = BTreeSet::from_iter(backups.iter().map(|backup| backup.host.to_string()));
            let hint =
                (!known.is_empty()).then(|| format!("the known hosts are {}", ui::list(known)));
            return Err(Error::input(format!("the lab has had no worker on {host}")).hint_if(hint));
        }
        backups.iter().try_for_each(|backup| self.remove(host, &backup.lab))
    }

    pub fn remove(&self, host: &Address, lab: &Name) -> Result<()> {
        let path = self.path(host, lab);
        if path.exists() {
            std::fs::remove_file(&path).doing(format_args!("remove {}", path.display()))?;
        }
        Ok(())
    }

    fn path(&self, host: &Address, lab: &Name) -> PathBuf {
        let host = Digest::of(host.to_string().as_bytes()).short();
        self.lab_directory.join(FOLDER).join(format!("{lab}.{host}.json"))
    }

    /// A damaged backup must not keep `down` from working at shutdown, so the backup is reported and skipped.
    fn read(&self, path: &Path) -> Option<JournalBackup> {
        let read = || format::parse_backup(&files::read(path, LARGEST)?);
        let backup =
            read().doing(format_args!("read {}", path.display())).map_err(ui::warn).ok()?;
        // Ignore a backup that was copied along with the lab's directory. Otherwise the copy would
        // treat the original's workers as its own former workers.
        let (directory, inode) = self.identity().ok()?;
        (backup.directory == directory || backup.inode == inode).then_some(backup)
    }

    fn identity(&self) -> Result<(String, u64)> {
        let machine = sysinfo::System::host_name().unwrap_or_default();
        Ok((
            format!("{machine}:{}", self.lab_directory.display()),
            self.lab_directory.metadata()?.ino(),
        ))
    }
}

fn write_if_changed(path: &Path, text: &str) -> Result<()> {
    if files::read(path, LARGEST).is_ok_and(|found| found == text.as_bytes()) {
        return Ok(());
    }
    replace_file(path, text.as_bytes())
}
