//! The stored format of `record.json`.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::Path;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::config::format::{Profile, Source};
use crate::config::{Arch, GpuArch, Grant, Name, Reference, Vendor};
use crate::error::{Doing, Error, Result};
use crate::files::{self, replace_file};
use crate::format::{self, Stored, stored_as_is, stored_enum, stored_struct};
use crate::host::{self, CpuSet, PciAddress};
use crate::image::format::{Lock, RemoteFile};
use crate::store::Digest;
use crate::store::format::Blob;
use crate::{image, pipeline, redact, worker};

const VERSION: u32 = 1;
pub const LARGEST: u64 = 1 << 30;

stored_as_is!(CpuSet, PciAddress);

stored_struct! {
    pub struct Record for super::Record {
        const version: u32 = VERSION;
        "botyard" => botyard: String,
        "passed" => passed: bool,
        "compile_only" => compile_only: bool,
        "ending" => ending: Ending,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        "out_of_memory" => out_of_memory: bool,
        "started" => started: Timestamp,
        "seconds" => seconds: f64,
        "profile_name" => profile_name: Name,
        "host" => host: RecordedHost,
        "gpu" => gpu: Option<Gpu>,
        "share" => share: Share,
        #[serde(skip_serializing_if = "Option::is_none")]
        "sandbox" => sandbox: Option<Sandbox>,
        "emulated" => emulated: bool,
        "network" => network: Option<String>,
        "sources" => sources: BTreeMap<Name, Revision>,
        "steps" => steps: Vec<Step>,
        "ccache" => ccache: Option<CacheUse>,
        "installation" => installation: Option<Installation>,
        #[serde(default)]
        "sdks" => sdks: BTreeSet<String>,
        "tests" => tests: Vec<Test>,
        "profile" => profile: Profile,
        "script" => script: String,
        "arguments" => arguments: Vec<String>,
        "env" => env: BTreeMap<String, String>,
        "image" => image: Built,
        "lock" => lock: Lock,
    }
}

stored_enum! {
    #[serde(tag = "cause")]
    pub enum Ending for super::Ending {
        "exited" => Exited { "status" => status: i64 },
        "halted" => Halted,
        "silent" => Silent { "seconds" => seconds: u64 },
        "out-of-memory" => OutOfMemory,
        "interrupted" => Interrupted,
        "error" => Error { "message" => message: String },
    }
}

stored_struct! {
    struct RecordedHost for super::RecordedHost {
        "name" => name: String,
        "arch" => arch: Arch,
        "kernel" => kernel: String,
        "amd_driver" => amd_driver: Option<String>,
        "nvidia_driver" => nvidia_driver: Option<String>,
    }
}

stored_struct! {
    struct Gpu for host::Gpu {
        const problem: Option<String> = None;
        "id" => id: String,
        "vendor" => vendor: Vendor,
        "arch" => arch: Option<GpuArch>,
        "model" => model: Option<String>,
        "pci" => pci: PciAddress,
        "partition" => partition: Option<u8>,
        #[serde(skip_serializing_if = "Option::is_none")]
        "mig" => mig: Option<MigInstance>,
        "numa_node" => numa_node: Option<u32>,
        "render_minor" => render_minor: Option<u32>,
        "minor" => minor: Option<u32>,
        "uuid" => uuid: Option<String>,
    } without { problem, nodes, graphics_nodes }
}

stored_struct! {
    struct MigInstance for host::MigInstance {
        "gpu_instance" => gpu_instance: u32,
        "compute_instance" => compute_instance: Option<u32>,
    }
}

stored_struct! {
    struct Sandbox for worker::Sandbox {
        "grants" => grants: BTreeSet<Grant>,
        "seccomp" => seccomp: Option<Digest>,
        "shm" => shm: u64,
        "open_files" => open_files: u64,
        "locked_memory" => locked_memory: u64,
        "core_dump" => core_dump: u64,
    }
}

stored_struct! {
    struct Share for worker::Share {
        "cpus" => cpus: CpuSet,
        "memory" => memory: u64,
        "jobs" => jobs: usize,
        "link_jobs" => link_jobs: usize,
    }
}

stored_struct! {
    pub struct Revision for super::Revision {
        "source" => source: Source,
        "commit" => commit: Option<String>,
        "modified" => modified: bool,
        "version" => version: Option<String>,
        "file" => file: Option<RemoteFile>,
        "archive" => archive: Option<Blob>,
        #[serde(skip_serializing_if = "Option::is_none")]
        "patch" => patch: Option<Blob>,
    }
}

stored_struct! {
    struct Step for pipeline::Step {
        "name" => name: String,
        "status" => status: Status,
        "started" => started: f64,
        "seconds" => seconds: f64,
        "log" => log: Range<u64>,
        "text" => text: Vec<String>,
        "summary" => summary: Option<Vec<String>>,
        "links" => links: Vec<Link>,
    }
}

stored_enum! {
    enum Status for pipeline::Status {
        "success" => Success,
        "warnings" => Warnings,
        "failure" => Failure,
        "exception" => Exception,
    }
}

stored_struct! {
    struct Link for pipeline::Link {
        "label" => label: String,
        "url" => url: String,
    }
}

stored_struct! {
    struct CacheUse for pipeline::CacheUse {
        "hits" => hits: u64,
        "misses" => misses: u64,
    }
}

stored_struct! {
    struct Installation for super::Installation {
        "id" => id: String,
        "volume" => volume: String,
    }
}

stored_struct! {
    pub struct Test for pipeline::Test {
        "step" => step: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        "sdk" => sdk: Option<String>,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        "compile_only" => compile_only: bool,
        "name" => name: String,
        "code" => code: String,
        "seconds" => seconds: Option<f64>,
        #[serde(skip_serializing_if = "Option::is_none")]
        "output" => output: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        "metrics" => metrics: Option<Value>,
    }
}

stored_struct! {
    struct Built for image::Built {
        "tag" => tag: String,
        "config_digest" => config_digest: Digest,
        "diff_ids" => diff_ids: Vec<Digest>,
        #[serde(skip_serializing_if = "Option::is_none")]
        "reference" => reference: Option<Reference>,
    }
}

impl super::Record {
    pub fn read(path: &Path) -> Result<Self> {
        let parse = || Self::parse(&files::read(path, LARGEST).map_err(Error::input)?);
        parse().doing(format_args!("read {}", path.display()))
    }

    pub fn parse(json: &[u8]) -> Result<Self> {
        format::parse::<Record>(json, VERSION)
    }

    /// Returns the dotted path of a key that holds a credential. Only earlier releases wrote such records.
    pub fn find_credential(&self) -> Option<String> {
        redact::find_in_json(json!(Record::store(self))).map(|keys| keys.join("."))
    }

    /// Masks any credential in the record. A reproduction can inherit a credential from a record that
    /// an earlier release wrote.
    pub fn without_credentials(self) -> Result<Self> {
        if self.find_credential().is_none() {
            return Ok(self);
        }
        let mut document = json!(Record::store(&self));
        redact::mask_json(&mut document);
        serde_json::from_value(document).map(Record::open).map_err(Error::input)
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        replace_file(path, self.text().as_bytes())
    }

    pub fn text(&self) -> String {
        let stored = Record::store(&self.clone().with_masked_results());
        serde_json::to_string_pretty(&stored).expect("a record is plain data") + "\n"
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns whether `read` contains all of `stored`. Later releases may add keys.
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
        let read = json!(Record::store(&crate::record::Record::read(path).unwrap()));
        assert!(holds(&read, &stored), "{read:#}");
    }
}
