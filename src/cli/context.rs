//! What every command starts from: the working directory, botyard's home, the host, and the way to report.

use std::path::{self, Path, PathBuf};

use tokio::sync::OnceCell;
use walkdir::WalkDir;

use super::output::Output;
use crate::apt::{Apt, Mirrors};
use crate::config::{Address, Arch, Directory};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::host::Host;
use crate::link::Link;
use crate::store::{Downloader, Store};

pub struct Context {
    pub directory: Directory,
    pub output: Output,
    /// The host that was named.
    pub address: Option<Address>,
    pub host_root: PathBuf,
    link: OnceCell<Link>,
}

impl Context {
    /// As with git and make, the command line's other paths start from `directory`.
    pub fn new(
        directory: &Path,
        address: Option<Address>,
        host_root: PathBuf,
        json: bool,
    ) -> Result<Self> {
        let directory = Directory::open(directory)?;
        let (host_root, link) = (directory.root.join(host_root), OnceCell::new());
        Ok(Self { directory, output: Output { json }, address, host_root, link })
    }

    /// A file that is to be written. It takes its name by a rename, which would replace a device or a link.
    pub fn output_file(&self, path: PathBuf, inputs: &[PathBuf]) -> Result<PathBuf> {
        let path = self.directory.root.join(path);
        if path.symlink_metadata().is_ok_and(|status| !status.is_file()) {
            return Err(Error::input(format!(
                "the output needs a plain file, and {} is not one",
                path.display()
            )));
        }
        if inputs.iter().any(|input| input.canonicalize().ok() == path.canonicalize().ok()) {
            return Err(Error::input(format!(
                "the output would replace {}, which is being read",
                path.display()
            )));
        }
        Ok(path)
    }

    /// The file that was typed, or the records in the folder that was.
    pub fn records_at(&self, typed: &str) -> Result<Vec<PathBuf>> {
        let path = self.directory.root.join(typed);
        if !path.exists() {
            let hint = (typed.contains("://") || typed.contains("/builds/")).then(|| {
                "only `reproduce` and `bisect` take a build's URL, which begins with http"
                    .to_owned()
            });
            return Err(Error::input(format!("there is no {typed}")).hint_if(hint));
        }
        let mut found = Vec::new();
        for entry in WalkDir::new(path).sort_by_file_name() {
            let entry = entry.map_err(Error::input)?;
            if entry.path().is_file() && (entry.depth() == 0 || entry.file_name() == "record.json")
            {
                found.push(entry.into_path());
            }
        }
        if found.is_empty() {
            Err(Error::input(format!("there is no record.json in {typed}")))
        } else {
            Ok(found)
        }
    }

    pub fn record_at(&self, typed: &str) -> Result<PathBuf> {
        match &self.records_at(typed)?[..] {
            [only] => Ok(only.clone()),
            all => Err(Error::input(format!("{typed} has {} records", all.len()))
                .hint(format!("name one, such as {}", self.directory.shown(&all[0])))),
        }
    }

    pub async fn link(&self) -> Result<&Link> {
        self.link
            .get_or_try_init(|| Link::open(self.address.as_ref().unwrap_or(&Address::Local)))
            .await
    }

    pub async fn host(&self) -> Result<Host> {
        Host::read(self.link().await?, &self.host_root).await
    }

    pub async fn arch(&self) -> Result<Arch> {
        self.link().await?.arch().await
    }

    pub async fn engine(&self) -> Result<Engine> {
        Engine::connect(self.link().await?).await
    }

    pub async fn explain(&self, error: Error) -> Error {
        match self.link.get() {
            Some(link) => link.explain(error).await,
            None => error,
        }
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

    /// Of the runs on other hosts whose results have not been fetched.
    pub fn notes(&self) -> Result<PathBuf> {
        Ok(self.home()?.join("underway"))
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
