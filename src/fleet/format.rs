//! The journal's file.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use jiff::Timestamp;
use serde_json::Value;

use super::{images, journal, rollout};
use crate::config::{self, Line, Name, SdkKind, SdkVersion, Timeout, WorkerName};
use crate::error::{Error, Result};
use crate::format::{Stored, stored_enum, stored_struct};
use crate::store::Digest;

const VERSION: u32 = 1;

stored_struct! {
    #[serde(deny_unknown_fields)]
    struct Journal for journal::Journal {
        const version: u32 = VERSION;
        "serial" => serial: u64,
        "salt" => salt: String,
        "goal" => goal: Option<Digest>,
        "devices" => devices: BTreeMap<WorkerName, Binding>,
        "drained" => drained: BTreeSet<WorkerName>,
        "leaving" => leaving: BTreeSet<String>,
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        "images" => images: BTreeMap<WorkerName, Deployment>,
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        "files" => files: BTreeMap<Digest, Option<String>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        "rollout" => rollout: Option<Rollout>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        "history" => history: Vec<Entry>,
    }
}

stored_struct! {
    #[serde(deny_unknown_fields)]
    struct Binding for journal::Binding {
        "gpu" => gpu: String,
        "numa_node" => numa_node: Option<u32>,
    }
}

stored_struct! {
    struct Deployment for images::Deployment {
        "image" => image: Name,
        "lock" => lock: Digest,
    }
}

stored_struct! {
    struct Rollout for rollout::Rollout {
        "image" => image: Name,
        "who" => who: String,
        "began" => began: Timestamp,
        "from" => from: Version,
        "to" => to: Version,
        "edit" => edit: Option<SdkEdit>,
        "gate" => gate: Gate,
        "healthy_for" => healthy_for: Timeout,
        "members" => members: Vec<Member>,
        "gates" => gates: Vec<Judgement>,
        "retreat" => retreat: Option<Retreat>,
    }
}

stored_struct! {
    struct Entry for rollout::Entry {
        "image" => image: Name,
        "who" => who: String,
        "began" => began: Timestamp,
        "ended" => ended: Timestamp,
        "from" => from: Version,
        "to" => to: Version,
        "edit" => edit: Option<SdkEdit>,
        "ending" => ending: Ending,
        "why" => why: Option<String>,
        "gates" => gates: Vec<Judgement>,
    }
}

stored_struct! {
    struct Version for rollout::Version {
        "lock" => lock: Digest,
        "sdks" => sdks: Vec<String>,
    }
}

stored_struct! {
    struct SdkEdit for config::SdkEdit {
        "kind" => kind: SdkKind,
        "old" => old: Option<SdkVersion>,
        "new" => new: Option<SdkVersion>,
        "source" => source: Option<Line>,
        #[serde(skip_serializing_if = "Option::is_none")]
        "family" => family: Option<Line>,
    }
}

stored_struct! {
    struct Member for rollout::Member {
        "name" => name: WorkerName,
        "from" => from: Digest,
        "is_canary" => is_canary: bool,
        "was_healthy" => was_healthy: bool,
        "progress" => progress: Progress,
    }
}

stored_struct! {
    struct Judgement for rollout::Judgement {
        "old" => old: PathBuf,
        "new" => new: PathBuf,
        "difference" => difference: PathBuf,
        "failure" => failure: Option<String>,
    }
}

stored_enum! {
    #[serde(tag = "kind")]
    enum Gate for rollout::Gate {
        "smoke" => Smoke,
        "pipeline" => Pipeline { "revision" => revision: Option<Line> },
        "script" => Script { "path" => path: Line },
    }
}

stored_enum! {
    #[serde(tag = "cause")]
    enum Retreat for rollout::Retreat {
        "failure" => Failure { "why" => why: String },
        "abandoned" => Abandoned { "who" => who: String },
        "rollback" => Rollback,
    }
}

stored_enum! {
    enum Progress for rollout::Progress {
        "old" => Old,
        "testing" => Testing,
        "moving" => Moving,
        "new" => New,
        "returning" => Returning,
    }
}

stored_enum! {
    enum Ending for rollout::Ending {
        "upgraded" => Upgraded,
        "reverted" => Reverted,
        "rolled-back" => RolledBack,
    }
}

impl journal::Journal {
    pub(super) fn from_json(json: Value) -> Result<Self> {
        if json["version"] != VERSION {
            return Err(Error::environment(format!("it has format version {}", json["version"]))
                .hint(format!("this botyard reads version {VERSION}; use a newer one")));
        }
        serde_json::from_value(json).map(Journal::open).map_err(Error::environment)
    }

    pub(super) fn text(&self) -> String {
        serde_json::to_string_pretty(&Journal::store(self)).expect("a journal is plain data")
    }
}
