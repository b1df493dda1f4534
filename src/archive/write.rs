//! Writes tar whose bytes depend on the entries alone, and which cannot write outside its root.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::{Component, Path, PathBuf};

use tar::{EntryType, Header};

use super::read::XATTR_PREFIX;
use super::{Entry, Kind, leaves_root};
use crate::error::{Error, Result};

/// As many links as Linux follows in one path.
const MOST_LINKS: usize = 40;

pub struct Writer<W: Write> {
    builder: tar::Builder<W>,
    /// The time of every entry.
    epoch: u64,
    written: HashMap<PathBuf, Kind>,
}

impl<W: Write> Writer<W> {
    pub fn new(output: W, epoch: u64) -> Self {
        let written = HashMap::from([(PathBuf::new(), Kind::Directory)]);
        Self { builder: tar::Builder::new(output), epoch, written }
    }

    /// Adds an entry, after any parents that it lacks. An entry below a link lands where the link
    /// leads, so whoever unpacks the result never writes through one.
    pub fn add(&mut self, entry: Entry, content: &mut dyn Read) -> Result<()> {
        let path = self.locate(&entry.path)?;
        let kind = match (entry.kind, self.written.get(&path)) {
            (Kind::Directory, Some(Kind::Directory | Kind::Symlink(_))) => return Ok(()),
            (_, Some(Kind::Directory)) | (Kind::Directory, Some(_)) => {
                let path = entry.path.display();
                return Err(Error::input(format!("`{path}` is both a directory and a file")));
            }
            (Kind::HardLink(target), _) => {
                let target = self.locate(&target)?;
                match self.written.get(&target) {
                    Some(link @ Kind::Symlink(_)) => link.clone(),
                    Some(Kind::File { .. } | Kind::HardLink(_)) => Kind::HardLink(target),
                    _ => {
                        let path = entry.path.display();
                        return Err(Error::input(format!("the hard link `{path}` has no file")));
                    }
                }
            }
            (kind, _) => kind,
        };
        let parent = path.parent().unwrap_or(Path::new(""));
        if self.written.get(parent) != Some(&Kind::Directory) {
            self.directory(parent)?;
        }
        Ok(self.append(Entry { path, kind, ..entry }, content)?)
    }

    pub fn file(&mut self, path: impl Into<PathBuf>, mode: u32, content: &[u8]) -> Result<()> {
        let entry = Entry::new(path, Kind::File { size: content.len() as u64 });
        self.add(Entry { mode, ..entry }, &mut &*content)
    }

    /// Adds a file whose bytes are elsewhere on this machine.
    pub fn copy(&mut self, path: impl Into<PathBuf>, mut file: &File) -> Result<()> {
        file.rewind()?;
        let entry = Entry::new(path, Kind::File { size: file.metadata()?.len() });
        self.add(entry, &mut io::BufReader::with_capacity(1 << 18, file))
    }

    pub fn directory(&mut self, path: impl Into<PathBuf>) -> Result<()> {
        self.add(Entry::new(path, Kind::Directory), &mut io::empty())
    }

    pub fn symlink(&mut self, path: impl Into<PathBuf>, target: impl Into<PathBuf>) -> Result<()> {
        self.add(Entry::new(path, Kind::Symlink(target.into())), &mut io::empty())
    }

    pub fn finish(self) -> Result<W> {
        let mut output = self.builder.into_inner()?;
        output.flush()?;
        Ok(output)
    }

    /// Where `path` is once the links among its parents are followed.
    fn locate(&self, path: &Path) -> Result<PathBuf> {
        match (path.parent(), path.file_name()) {
            (Some(parent), Some(name)) if self.written.get(parent) != Some(&Kind::Directory) => {
                let parent = self.follow(PathBuf::new(), parent, &mut 0);
                Ok(parent.ok_or_else(|| leaves_root(path))?.join(name))
            }
            _ => Ok(path.to_owned()),
        }
    }

    /// Walks `route` from `here`. None if that leaves the root or never ends.
    fn follow(&self, mut here: PathBuf, route: &Path, links: &mut usize) -> Option<PathBuf> {
        for part in route.components() {
            match part {
                Component::CurDir => {}
                Component::ParentDir => here = here.parent()?.to_owned(),
                Component::Normal(name) => match self.written.get(&here.join(name)) {
                    Some(Kind::Symlink(_)) if *links == MOST_LINKS => return None,
                    Some(Kind::Symlink(target)) => {
                        *links += 1;
                        here = self.follow(here, target, links)?;
                    }
                    _ => here.push(name),
                },
                Component::RootDir | Component::Prefix(_) => return None,
            }
        }
        Some(here)
    }

    fn append(&mut self, entry: Entry, content: &mut dyn Read) -> io::Result<()> {
        let xattrs: Vec<_> = entry
            .xattrs
            .iter()
            .map(|(name, value)| (format!("{XATTR_PREFIX}{name}"), value.as_slice()))
            .collect();
        self.builder.append_pax_extensions(xattrs.iter().map(|(key, value)| (&**key, *value)))?;

        let mut header = Header::new_gnu();
        header.set_mode(entry.mode);
        header.set_uid(entry.owner.0);
        header.set_gid(entry.owner.1);
        header.set_mtime(self.epoch);
        header.set_size(0);
        match &entry.kind {
            Kind::File { size } => {
                header.set_entry_type(EntryType::Regular);
                header.set_size(*size);
                self.builder.append_data(&mut header, &entry.path, content)?;
            }
            Kind::Directory => {
                header.set_entry_type(EntryType::Directory);
                self.builder.append_data(&mut header, &entry.path, io::empty())?;
            }
            Kind::Symlink(target) => {
                header.set_entry_type(EntryType::Symlink);
                self.builder.append_link(&mut header, &entry.path, target)?;
            }
            Kind::HardLink(target) => {
                header.set_entry_type(EntryType::Link);
                self.builder.append_link(&mut header, &entry.path, target)?;
            }
        }
        self.written.insert(entry.path, entry.kind);
        Ok(())
    }
}
