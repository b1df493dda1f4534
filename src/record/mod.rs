//! A record (`record.json`) holds everything that one worker ran, and the results.

mod compare;
mod facts;
mod find;
pub mod format;
pub mod junit;
mod list;
pub mod page;
mod regression;
mod summary;
mod verdict;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};

pub use compare::{Comparison, TestChange, without_version};
pub use facts::{conditions, revisions};
pub use find::{record_at, records_at, runs_at};
use jiff::Timestamp;
pub use list::{FOLDER_TIME, PastRun, ROUND_INFIX};
pub use regression::{GateVerdict, regressions};

use crate::apt::RemoteFile;
use crate::config::{Arch, Name, Profile, Source};
use crate::host::Gpu;
use crate::image::{Built, Lock};
use crate::pipeline::{CacheUse, Step, Test, TestCounts};
use crate::redact;
use crate::store::{Blob, Digest};
use crate::worker::{Sandbox, Share};

#[derive(Clone)]
pub struct Record {
    /// The version of botyard that wrote the record.
    pub botyard: String,
    pub passed: bool,
    /// Whether the tests were only built, and not run.
    pub compile_only: bool,
    pub ending: Ending,
    /// Whether the kernel killed a process for lack of memory, even if the script then passed.
    pub out_of_memory: bool,
    pub started: Timestamp,
    pub seconds: f64,
    pub profile_name: Name,
    pub host: RecordedHost,
    pub gpu: Option<Gpu>,
    pub share: Share,
    /// `None` if the container had the engine's own defaults, as under the first release.
    pub sandbox: Option<Sandbox>,
    /// Whether the image ran under qemu.
    pub emulated: bool,
    /// The container's network. `None` means the engine's default network.
    pub network: Option<String>,
    pub sources: BTreeMap<Name, Revision>,
    pub steps: Vec<Step>,
    pub ccache: Option<CacheUse>,
    /// The LLVM that the run built or tested, if botyard built it.
    pub installation: Option<Installation>,
    /// The SDKs with which the run tried to run tests.
    pub sdks: BTreeSet<String>,
    pub tests: Vec<Test>,
    pub profile: Profile,
    pub script: String,
    pub arguments: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub image: Built,
    pub lock: Lock,
}

#[derive(Clone)]
pub struct RecordedHost {
    pub name: String,
    pub arch: Arch,
    pub kernel: String,
    /// The version of AMD's out-of-tree module. The in-tree module reports no version.
    pub amd_driver: Option<String>,
    pub nvidia_driver: Option<String>,
}

/// An LLVM that a run installed. The next build in the same volume overwrites the installation.
#[derive(Clone)]
pub struct Installation {
    pub id: String,
    pub volume: String,
}

/// The exact state of a source in one run.
#[derive(Clone)]
pub struct Revision {
    pub source: Source,
    pub commit: Option<String>,
    /// Whether the checkout had uncommitted changes.
    pub modified: bool,
    /// The version of a Debian source package. `file` is the package's upstream archive.
    pub version: Option<String>,
    pub file: Option<RemoteFile>,
    /// The archive in the store that was sent to the worker.
    pub archive: Option<Blob>,
    /// The patch in the store that was applied to the source.
    pub patch: Option<Blob>,
}

impl Revision {
    pub fn unknown(source: &Source) -> Self {
        Self {
            source: source.clone(),
            commit: None,
            modified: false,
            version: None,
            file: None,
            archive: None,
            patch: None,
        }
    }

    /// Replaces a git source's revision with its commit, because a branch can move between runs.
    pub fn pin(&mut self) {
        let commit = self.commit.as_ref().and_then(|commit| commit.parse().ok());
        if let (Source::Git { revision, .. }, Some(commit)) = (&mut self.source, commit) {
            *revision = commit;
        }
    }

    pub fn blobs(&self) -> impl Iterator<Item = Blob> {
        self.archive.into_iter().chain(self.patch)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Ending {
    Exited {
        status: i64,
    },
    /// The script's markers asked botyard to stop the run.
    Halted,
    Silent {
        seconds: u64,
    },
    OutOfMemory,
    Interrupted,
    /// botyard could not run the script to its end, or could not verify the results.
    Error {
        message: String,
    },
}

impl Ending {
    pub const CLEAN: Self = Self::Exited { status: 0 };
}

impl Display for Ending {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited { status } => write!(formatter, "the script's exit status was {status}"),
            Self::Halted => formatter.write_str("the script's markers halted it"),
            Self::Silent { seconds } => write!(
                formatter,
                "the run was stopped after {seconds} s of silence (`limits.silence-timeout`)"
            ),
            Self::OutOfMemory => {
                formatter.write_str("the run ran out of memory (`limits.memory`, `limits.jobs`)")
            }
            Self::Interrupted => formatter.write_str("the run was interrupted"),
            Self::Error { message } => formatter.write_str(message),
        }
    }
}

impl Record {
    /// Returns the GPU's id and architecture, or "no GPU".
    pub fn device(&self) -> String {
        match &self.gpu {
            Some(Gpu { id, arch: Some(arch), .. }) => format!("{id} {arch}"),
            Some(gpu) => gpu.id.clone(),
            None => "no GPU".to_owned(),
        }
    }

    pub fn tallies_by_sdk(&self) -> BTreeMap<&str, TestCounts> {
        let with = |sdk| self.tests.iter().filter(move |test| test.sdk.as_ref() == Some(sdk));
        self.sdks.iter().map(|sdk| (&**sdk, TestCounts::of(with(sdk)))).collect()
    }

    /// Masks credentials in all text that came out of the container. The run's inputs are not masked,
    /// because a reproduction needs their exact values, and they have already been checked for
    /// credentials.
    fn with_masked_results(mut self) -> Self {
        let mut texts: Vec<&mut String> = Vec::new();
        for Step { name, text, summary, links, .. } in &mut self.steps {
            texts.extend([name].into_iter().chain(text).chain(summary.iter_mut().flatten()));
            texts.extend(links.iter_mut().flat_map(|link| [&mut link.label, &mut link.url]));
        }
        for Test { step, sdk, name, code, output, metrics, .. } in &mut self.tests {
            texts.extend([step, name, code].into_iter().chain(sdk).chain(output));
            metrics.iter_mut().for_each(redact::mask_json);
        }
        texts.extend(self.sources.values_mut().flat_map(|revision| &mut revision.commit));
        texts.extend(self.installation.iter_mut().map(|installation| &mut installation.id));
        if let Ending::Error { message } = &mut self.ending {
            texts.push(message);
        }
        texts.into_iter().for_each(|text| *text = redact::masked(&*text));
        self.sdks = self.sdks.iter().map(redact::masked).collect();
        self
    }

    /// Returns the digest of every store file that the run used.
    pub fn files(&self) -> impl Iterator<Item = Digest> {
        let archives = self.sources.values().flat_map(Revision::blobs).map(|blob| blob.sha256);
        archives.chain(self.lock.files())
    }
}
