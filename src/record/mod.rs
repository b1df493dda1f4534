//! `record.json`: all that one worker ran, and how it went.

mod compare;
mod facts;
pub mod junit;
pub mod page;
mod regression;
mod summary;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};
use std::path::Path;

pub use compare::{Comparison, TestChange, without_version};
pub use facts::{conditions, revisions};
use jiff::Timestamp;
pub use regression::{regressions, take_flakes};
use serde::{Deserialize, Serialize};

use crate::apt::RemoteFile;
use crate::config::{Arch, Name, Profile, Source};
use crate::error::{Doing, Error, Result};
use crate::format;
use crate::host::Gpu;
use crate::image::{Built, Lock};
use crate::pipeline::{CacheUse, Step, Tally, Test};
use crate::store::{Blob, Digest, replace_file};
use crate::worker::Share;

const LARGEST: u64 = 1 << 30;

#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    pub version: u32,
    /// The release that wrote it.
    pub botyard: String,
    pub passed: bool,
    /// No test was run, though some may have been built.
    pub compile_only: bool,
    pub ending: Ending,
    pub started: Timestamp,
    pub seconds: f64,
    pub profile_name: Name,
    pub host: Machine,
    pub gpu: Option<Gpu>,
    pub share: Share,
    /// The image ran under qemu.
    pub emulated: bool,
    /// The engine's default, when absent.
    pub network: Option<String>,
    pub sources: BTreeMap<Name, Revision>,
    pub steps: Vec<Step>,
    pub ccache: Option<CacheUse>,
    /// The LLVM that the run built or tested, if botyard built it.
    pub installation: Option<Installation>,
    /// Those with which it tried to run tests.
    #[serde(default)]
    pub sdks: BTreeSet<String>,
    pub tests: Vec<Test>,
    pub profile: Profile,
    pub script: String,
    pub arguments: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub image: Built,
    pub lock: Lock,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Machine {
    pub name: String,
    pub arch: Arch,
    pub kernel: String,
    /// The version of AMD's own module. The kernel's has none.
    pub amd_driver: Option<String>,
    pub nvidia_driver: Option<String>,
}

/// An LLVM that a run installed. It lasts until the next build in its volume.
#[derive(Clone, Serialize, Deserialize)]
pub struct Installation {
    pub id: String,
    pub volume: String,
}

/// Exactly what a source was.
#[derive(Clone, Serialize, Deserialize)]
pub struct Revision {
    pub source: Source,
    pub commit: Option<String>,
    /// A checkout had changes beyond `commit`.
    pub modified: bool,
    /// A source package's version, and its upstream archive.
    pub version: Option<String>,
    pub file: Option<RemoteFile>,
    /// In the store: the files that the worker was sent.
    pub archive: Option<Blob>,
    /// In the store: what was applied to those files.
    #[serde(skip_serializing_if = "Option::is_none")]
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

    /// A branch may move on, and the commit that it was at does not.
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "cause", rename_all = "kebab-case")]
pub enum Ending {
    Exited {
        status: i64,
    },
    /// By the script's own markers.
    Halted,
    Silent {
        seconds: u64,
    },
    OutOfMemory,
    Interrupted,
    /// botyard could not see the run through.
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
                "it was stopped after {seconds} s of silence (`limits.silence-timeout`)"
            ),
            Self::OutOfMemory => {
                formatter.write_str("it ran out of memory (`limits.memory`, `limits.jobs`)")
            }
            Self::Interrupted => formatter.write_str("it was interrupted"),
            Self::Error { message } => formatter.write_str(message),
        }
    }
}

impl Record {
    pub const VERSION: u32 = 1;

    pub fn read(path: &Path) -> Result<Self> {
        let parse = || match std::fs::metadata(path).map_err(Error::input)?.len() {
            ..=LARGEST => format::parse(&std::fs::read(path)?, Self::VERSION),
            _ => Err(Error::input("it is larger than the limit of 1 GiB")),
        };
        parse().doing(format_args!("read {}", path.display()))
    }

    /// Where it ran, in a few words.
    pub fn device(&self) -> String {
        match &self.gpu {
            Some(Gpu { id, arch: Some(arch), .. }) => format!("{id} {arch}"),
            Some(gpu) => gpu.id.clone(),
            None => "no GPU".to_owned(),
        }
    }

    pub fn tallies_by_sdk(&self) -> BTreeMap<&str, Tally> {
        let with = |sdk| self.tests.iter().filter(move |test| test.sdk.as_ref() == Some(sdk));
        self.sdks.iter().map(|sdk| (&**sdk, Tally::of(with(sdk)))).collect()
    }

    /// Every file of the store that went into the run.
    pub fn files(&self) -> impl Iterator<Item = Digest> {
        let archives = self.sources.values().flat_map(Revision::blobs).map(|blob| blob.sha256);
        archives.chain(self.lock.files())
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        let json = serde_json::to_string_pretty(self).expect("a record is plain data");
        replace_file(path, (json + "\n").as_bytes())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Later releases may add keys.
    fn holds(read: &Value, stored: &Value) -> bool {
        match (read, stored) {
            (Value::Object(read), Value::Object(stored)) => {
                stored.iter().all(|(key, value)| read.get(key).is_some_and(|it| holds(it, value)))
            }
            (Value::Array(read), Value::Array(stored)) if read.len() == stored.len() => {
                std::iter::zip(read, stored).all(|(read, stored)| holds(read, stored))
            }
            _ => read == stored,
        }
    }

    #[test]
    fn a_record_of_version_1_opens_whole() {
        let path = Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/record-1.json"));
        let stored: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
        let read = json!(Record::read(path).unwrap());
        assert!(holds(&read, &stored), "{read:#}");
    }
}
