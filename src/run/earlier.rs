//! Finds the earlier run whose installation a profile takes as its toolchain.

use std::path::Path;

use crate::config::{ConfigKind, Directory, LLVM, Loaded, Profile, Source, Toolchain};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::record::{Installation, Record};
use crate::worker::SharedBuild;

pub struct EarlierRun {
    installation: Installation,
    /// The LLVM source that the run built, if that source can be fetched again.
    pub source: Option<Source>,
}

impl EarlierRun {
    /// Returns `None` if the profile does not use an earlier run's toolchain.
    pub fn find(
        profile: &Loaded<Profile>,
        directory: &Directory,
        records: &Path,
    ) -> Result<Option<Self>> {
        match &profile.toolchain {
            Some(Toolchain::Record(path)) => {
                let record = Record::read(&directory.locate(ConfigKind::Profile, path)?)?;
                let nothing = || Error::input(format!("the run of {path} installed nothing"));
                Self::of(record).map(Some).ok_or_else(nothing)
            }
            Some(Toolchain::Last) => {
                Self::last(&records.join(&*profile.name))?.map(Some).ok_or_else(|| {
                    Error::input(format!("no run of `{}` has installed a toolchain", profile.name))
                        .hint("to use another profile's toolchain, give the path of that run's record.json")
                })
            }
            _ => Ok(None),
        }
    }

    /// Finds the newest run that built a toolchain. A run's folder is named after its start time.
    fn last(runs: &Path) -> Result<Option<Self>> {
        let newest_first =
            walkdir::WalkDir::new(runs).sort_by(|a, b| b.file_name().cmp(a.file_name()));
        for found in newest_first.into_iter().flatten().filter(|it| it.file_name() == "record.json")
        {
            let record = Record::read(found.path())?;
            if record.profile.toolchain.is_none() && record.installation.is_some() {
                tracing::debug!(record = %found.path().display(), "using the toolchain of this run");
                return Ok(Self::of(record));
            }
        }
        Ok(None)
    }

    fn of(record: Record) -> Option<Self> {
        let llvm = record.sources.into_iter().find(|(name, _)| &**name == LLVM);
        let source = llvm.and_then(|(_, revision)| match revision.source {
            Source::Git { git, .. } => {
                Some(Source::Git { git, revision: revision.commit?.parse().ok()? })
            }
            other => Some(other),
        });
        Some(Self { installation: record.installation?, source })
    }

    /// Accepts only botyard's own volumes, so that a record cannot make botyard mount any other volume.
    pub async fn shared_build(&self, engine: &Engine) -> Result<SharedBuild> {
        let Installation { id, volume } = self.installation.clone();
        if engine.volumes().await?.iter().all(|it| it.name != volume) {
            let gone = format!(
                "the earlier run's toolchain was in the volume {volume}, which the engine lacks"
            );
            return Err(Error::environment(gone).hint("run the profile's build again"));
        }
        Ok(SharedBuild { volume, earlier_id: Some(id) })
    }
}
