//! What every command starts from: the working directory, botyard's home, and the way to report.

use std::path::{self, Path, PathBuf};

use super::output::Output;
use crate::apt::{Apt, Mirrors};
use crate::config::Directory;
use crate::error::{Error, Result};
use crate::host::Host;
use crate::store::{Downloader, Store};

pub struct Context {
    pub directory: Directory,
    pub output: Output,
    pub host_root: PathBuf,
}

impl Context {
    /// As with git and make, the command line's other paths start from `directory`.
    pub fn new(directory: &Path, host_root: PathBuf, json: bool) -> Result<Self> {
        let directory = Directory::open(directory)?;
        Ok(Self { host_root: directory.root.join(host_root), directory, output: Output { json } })
    }

    /// A file that is to be written. It takes its name by a rename, which would replace a device or a link.
    pub fn output_file(&self, path: PathBuf) -> Result<PathBuf> {
        let path = self.directory.root.join(path);
        if path.symlink_metadata().is_ok_and(|status| !status.is_file()) {
            return Err(Error::input(format!(
                "the output needs a plain file, and {} is not one",
                path.display()
            )));
        }
        Ok(path)
    }

    pub fn host(&self) -> Result<Host> {
        Host::local(&self.host_root)
    }

    pub fn apt(&self) -> Result<Apt> {
        Ok(Apt { downloader: Downloader::new(self.store()?), mirrors: Mirrors::find()? })
    }

    pub fn store(&self) -> Result<Store> {
        Store::open(self.home()?.join("store"))
    }

    pub fn records(&self) -> Result<PathBuf> {
        Ok(self.home()?.join("records"))
    }

    /// The store is data, not a cache: it may hold the last copy of a vendor's file.
    pub fn home(&self) -> Result<PathBuf> {
        match std::env::var_os("BOTYARD_HOME").filter(|home| !home.is_empty()) {
            Some(home) => Ok(path::absolute(home)?),
            None => dirs::data_dir().map(|data| data.join("botyard")).ok_or_else(|| {
                Error::environment("there is no home directory for the store")
                    .hint("set BOTYARD_HOME")
            }),
        }
    }
}
