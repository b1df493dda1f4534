//! The output folder and the signal handling of one run.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use tokio_util::sync::CancellationToken;

use super::interrupt::listen_for_interrupt;
use crate::config::Name;
use crate::error::{Error, Result};
use crate::record::FOLDER_TIME;

/// The state that all the containers of one run share.
#[derive(Clone)]
pub struct Session {
    folder: PathBuf,
    /// Whether the logs are copied to standard error.
    pub(super) echo: bool,
    pub(super) interrupt: CancellationToken,
    pub(super) is_preflight: bool,
}

impl Session {
    pub fn begin(records: &Path, profile: &Name, echo: bool) -> Result<Self> {
        let stamp = format!("{}-{}", Timestamp::now().strftime(FOLDER_TIME), std::process::id());
        let folder = records.join(&**profile).join(stamp);
        Ok(Self { folder, ..Self::resume(echo)? })
    }

    /// Creates a session for pending runs, which already have their folders.
    pub fn resume(echo: bool) -> Result<Self> {
        Ok(Self {
            folder: PathBuf::new(),
            echo,
            interrupt: listen_for_interrupt()?,
            is_preflight: false,
        })
    }

    /// Returns a session for a preflight check. A preflight that passes writes no record, so the
    /// worker counts as unfinished until its tests have run.
    pub(super) fn for_preflight(&self) -> Self {
        Self { is_preflight: true, ..self.clone() }
    }

    /// Returns a session that writes to the subfolder `name`, for one of several related runs.
    pub fn subfolder(&self, name: &str) -> Self {
        Self { folder: self.folder.join(name), ..self.clone() }
    }

    /// Cancels `work` on a signal. A session replaces the default signal handling, and only the code
    /// that runs a container checks for signals itself. Any other work needs this wrapper, or it ignores
    /// signals.
    pub async fn unless_interrupted<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.interrupt.run_until_cancelled(work).await.unwrap_or_else(|| Err(Self::interrupted()))
    }

    /// Returns the error for an interrupted command that saves its progress.
    pub fn interrupted() -> Error {
        Error::work("interrupted").hint("run the same command again to resume")
    }

    /// Returns the run's folder, which has a subfolder for each container.
    pub fn folder(&self) -> &Path {
        &self.folder
    }
}
