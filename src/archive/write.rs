//! Writes reproducible tar archives, in which no entry can escape the root.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::{Component, Path, PathBuf};

use tar::{EntryType, Header};

use super::read::XATTR_PREFIX;
use super::{Entry, Kind, leaves_root};
use crate::error::{Error, Result};

/// The number of symbolic links that Linux follows in one path.
const MAX_LINKS: usize = 40;

pub struct Writer<W: Write> {
    builder: tar::Builder<W>,
    /// The mtime of every entry.
    epoch: u64,
    /// The directory in the archive to which entries' paths are relative.
    prefix: PathBuf,
    written: HashMap<PathBuf, Kind>,
}

impl<W: Write> Writer<W> {
    pub fn new(output: W, epoch: u64) -> Self {
        let written = HashMap::from([(PathBuf::new(), Kind::Directory)]);
        Self { builder: tar::Builder::new(output), epoch, prefix: PathBuf::new(), written }
    }

    /// Adds the directory `root`, and makes all later paths relative to it.
    pub fn within(mut self, root: &str) -> Result<Self> {
        let root = root.trim_start_matches('/');
        self.directory(root)?;
        self.written.retain(|path, _| path == Path::new(""));
        Ok(Self { prefix: root.into(), ..self })
    }

    /// Undoes `within`, so that later paths are relative to the archive's root.
    pub fn outside(mut self) -> Self {
        self.written.retain(|path, _| path == Path::new(""));
        Self { prefix: PathBuf::new(), ..self }
    }

    /// Whether `path` leads to a file or a directory, without leaving the root.
    pub fn reaches(&self, path: impl AsRef<Path>) -> bool {
        let end = self.follow(PathBuf::new(), path.as_ref(), &mut 0);
        end.is_some_and(|end| self.written.contains_key(&end))
    }

    /// Returns whether there is an entry at `path`, even if the entry is a dangling link.
    pub fn has(&self, path: impl AsRef<Path>) -> bool {
        self.locate(path.as_ref()).is_ok_and(|path| self.written.contains_key(&path))
    }

    /// Returns the sorted paths of the entries written so far.
    pub fn paths(&self) -> BTreeSet<PathBuf> {
        self.written.keys().cloned().collect()
    }

    /// Adds an entry, after any missing parent directories. An entry below a symbolic link is written at
    /// the link's target, so that unpacking the archive never writes through a link.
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
                        return Err(Error::input(format!(
                            "the hard link `{path}` points to no earlier file in the archive"
                        )));
                    }
                }
            }
            (kind, _) => kind,
        };
        let is_missing = |parent: &&Path| self.written.get(*parent) != Some(&Kind::Directory);
        for parent in Vec::from_iter(path.ancestors().skip(1).take_while(is_missing)).iter().rev() {
            self.directory(parent)?;
        }
        Ok(self.append(Entry { path, kind, ..entry }, content)?)
    }

    pub fn file(&mut self, path: impl Into<PathBuf>, mode: u32, content: &[u8]) -> Result<()> {
        let entry = Entry::new(path, Kind::File { size: content.len() as u64 });
        self.add(Entry { mode, ..entry }, &mut &*content)
    }

    /// Adds a regular file with the content of `file`.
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

    /// Resolves the symbolic links among the parents of `path`.
    fn locate(&self, path: &Path) -> Result<PathBuf> {
        match (path.parent(), path.file_name()) {
            (Some(parent), Some(name)) if self.written.get(parent) != Some(&Kind::Directory) => {
                let parent = self.follow(PathBuf::new(), parent, &mut 0);
                Ok(parent.ok_or_else(|| leaves_root(path))?.join(name))
            }
            _ => Ok(path.to_owned()),
        }
    }

    /// Resolves `route` starting at `here`. Returns `None` if the route leaves the root
    /// or has too many links.
    fn follow(&self, mut here: PathBuf, route: &Path, links: &mut usize) -> Option<PathBuf> {
        for part in route.components() {
            match part {
                Component::CurDir => {}
                Component::ParentDir => here = here.parent()?.to_owned(),
                Component::Normal(name) => match self.written.get(&here.join(name)) {
                    Some(Kind::Symlink(_)) if *links == MAX_LINKS => return None,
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
        let path = self.prefix.join(&entry.path);
        match &entry.kind {
            Kind::File { size } => {
                header.set_entry_type(EntryType::Regular);
                header.set_size(*size);
                self.builder.append_data(&mut header, path, content)?;
            }
            Kind::Directory => {
                header.set_entry_type(EntryType::Directory);
                self.builder.append_data(&mut header, path, io::empty())?;
            }
            Kind::Symlink(target) => {
                header.set_entry_type(EntryType::Symlink);
                self.builder.append_link(&mut header, path, target)?;
            }
            Kind::HardLink(target) => {
                header.set_entry_type(EntryType::Link);
                self.builder.append_link(&mut header, path, self.prefix.join(target))?;
            }
        }
        self.written.insert(entry.path, entry.kind);
        Ok(())
    }
}

impl<W: Write> Writer<&mut W> {
    /// Ends without tar's end marker, so that another writer can continue the archive.
    pub fn leave_open(self) {
        // The builder holds only a reference, and would write the marker when dropped.
        std::mem::forget(self.builder);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::archive::read_tar;

    /// Entries are `DIRECTORY/`, `LINK -> TARGET`, `HARD LINK = TARGET` or `FILE`.
    fn written(entries: &[&str]) -> Result<Vec<String>> {
        let mut writer = Writer::new(Vec::new(), 0);
        for entry in entries {
            match entry.split(' ').collect::<Vec<_>>()[..] {
                [path, "->", target] => writer.symlink(path, target)?,
                [path, "=", target] => {
                    writer.add(Entry::new(path, Kind::HardLink(target.into())), &mut io::empty())?
                }
                _ if entry.ends_with('/') => writer.directory(entry)?,
                _ => writer.file(entry, 0o644, b"text")?,
            }
        }
        let mut paths = Vec::new();
        read_tar(&*writer.finish()?, |entry, _| {
            paths.push(entry.path.display().to_string());
            Ok(())
        })?;
        Ok(paths)
    }

    #[test]
    fn an_entry_gets_its_parents_and_lands_where_a_link_leads() {
        let paths = written(&["usr/lib/a", "lib -> usr/lib", "lib/b", "c = lib/b"]).unwrap();
        assert_eq!(paths, ["usr", "usr/lib", "usr/lib/a", "lib", "usr/lib/b", "c"]);
    }

    #[test]
    fn no_link_leads_an_entry_out_of_the_root() {
        for entries in [
            &["a -> /etc", "a/passwd"][..],
            &["a -> ..", "a/b"],
            &["d/", "d/a -> ..", "b -> d/a/..", "b/c"],
            &["a -> a", "a/b"],
            &["a -> /etc", "b = a/passwd"],
            &["a -> /etc", "b = a", "b/passwd"],
        ] {
            let error = written(entries).unwrap_err().to_string();
            assert!(error.contains("leaves the archive's root"), "{entries:?}: {error}");
        }
    }

    #[test]
    fn an_entry_cannot_contradict_an_earlier_one() {
        for entries in [&["a", "a/b"][..], &["a/", "a -> /etc"], &["a = nowhere"]] {
            assert!(written(entries).is_err(), "{entries:?}");
        }
    }
}
