//! The state that every command uses: the working directory, botyard's home, the host, and the output.

use std::path::{self, Path, PathBuf};

use tokio::sync::OnceCell;

use super::output::Output;
use crate::config::{Address, Arch, Directory};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::fetcher::Fetcher;
use crate::host::Host;
use crate::link::Link;
use crate::store::{Downloader, Store};

pub struct Context {
    pub directory: Directory,
    pub output: Output,
    /// The value of `--host`.
    pub address: Option<Address>,
    pub host_root: PathBuf,
    link: OnceCell<Link>,
}

impl Context {
    /// As with `git -C`, the command line's other paths are relative to `directory`.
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

    pub async fn link(&self) -> Result<&Link> {
        self.link
            .get_or_try_init(|| Link::open(self.address.as_ref().unwrap_or(&Address::Local)))
            .await
    }

    pub async fn host(&self) -> Result<Host> {
        Host::read(self.link().await?, &self.host_root).await
    }

    /// Reads the host's hardware for a command that starts workers. `is_dry` is true in a dry run.
    pub async fn host_for_workers(&self, is_dry: bool) -> Result<Host> {
        Host::read_for_workers(self.link().await?, &self.host_root, is_dry).await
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

    pub fn fetcher(&self) -> Result<Fetcher> {
        Fetcher::new(Downloader::new(self.store()?))
    }

    pub fn store(&self) -> Result<Store> {
        Store::open(self.home()?.join("store"))
    }

    pub fn records(&self) -> Result<PathBuf> {
        Ok(self.home()?.join("records"))
    }

    /// Returns the directory that holds one state file for each remote run. A run's file stays there
    /// until the run's results have been fetched.
    pub fn pending_runs_dir(&self) -> Result<PathBuf> {
        Ok(self.home()?.join("underway"))
    }

    /// Returns botyard's home. The default is under the user's data directory and not the cache
    /// directory, because the store may hold the last copy of a vendor's file.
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
