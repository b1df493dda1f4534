//! The stored forms of a journal and of a journal's backup.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use jiff::Timestamp;
use serde_json::Value;

use super::{history, journal, rollout};
use crate::config::{self, Address, Name, SdkKind, SdkVersion, SingleLine, Timeout, WorkerName};
use crate::error::{Error, Result};
use crate::format::{self, Stored, stored_enum, stored_struct};
use crate::store::Digest;

const VERSION: u32 = 1;
const BACKUP_VERSION: u32 = 1;

stored_struct! {
    struct JournalBackup for journal::JournalBackup {
        const version: u32 = BACKUP_VERSION;
        "directory" => directory: String,
        "inode" => inode: u64,
        "lab" => lab: Name,
        "host" => host: Address,
        "journal" => journal: Journal,
    }
}

stored_struct! {
    #[serde(deny_unknown_fields)]
    struct Journal for journal::Journal {
        const version: u32 = VERSION;
        "serial" => serial: u64,
        "salt" => salt: String,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        "was_lost" => was_lost: bool,
        "goal" => last_up: Option<Digest>,
        "devices" => devices: BTreeMap<WorkerName, Binding>,
        "drained" => drained: BTreeSet<WorkerName>,
        "leaving" => leaving: BTreeSet<String>,
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        "images" => images: BTreeMap<WorkerName, Deployment>,
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        "files" => image_files: BTreeMap<Digest, Option<String>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        "rollout" => rollout: Option<Rollout>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        "history" => history: Vec<HistoryEntry>,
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
    struct Deployment for journal::Deployment {
        "image" => image: Name,
        "lock" => lock: Digest,
    }
}

stored_struct! {
    struct Rollout for rollout::Rollout {
        "image" => image: Name,
        "who" => who: String,
        "began" => began: Timestamp,
        "from" => from: ImageVersion,
        "to" => to: ImageVersion,
        "edit" => edit: Option<SdkEdit>,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        "update" => updates_packages: bool,
        "gate" => gate: Gate,
        "healthy_for" => healthy_for: Timeout,
        "members" => members: Vec<Member>,
        "gates" => gates: Vec<GateResult>,
        "retreat" => rollback: Option<RollbackCause>,
    }
}

stored_struct! {
    struct HistoryEntry for history::HistoryEntry {
        "image" => image: Name,
        "who" => who: String,
        "began" => began: Timestamp,
        "ended" => ended: Timestamp,
        "from" => from: ImageVersion,
        "to" => to: ImageVersion,
        "edit" => edit: Option<SdkEdit>,
        "ending" => result: RolloutResult,
        "why" => why: Option<String>,
        "gates" => gates: Vec<GateResult>,
    }
}

stored_struct! {
    struct ImageVersion for rollout::ImageVersion {
        "lock" => lock: Digest,
        "sdks" => sdks: Vec<String>,
    }
}

stored_struct! {
    struct SdkEdit for config::SdkEdit {
        "kind" => kind: SdkKind,
        "old" => old: Option<SdkVersion>,
        "new" => new: Option<SdkVersion>,
        "source" => source: Option<SingleLine>,
        #[serde(skip_serializing_if = "Option::is_none")]
        "family" => family: Option<SingleLine>,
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
    struct GateResult for rollout::GateResult {
        "old" => old: PathBuf,
        "new" => new: PathBuf,
        "difference" => difference: PathBuf,
        "failure" => failure: Option<String>,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        "inconclusive" => is_inconclusive: bool,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        "flakes" => flakes: Vec<String>,
    }
}

stored_enum! {
    #[serde(tag = "kind")]
    enum Gate for rollout::Gate {
        "smoke" => Smoke,
        "pipeline" => Pipeline { "revision" => revision: Option<SingleLine> },
        "script" => Script { "path" => path: SingleLine },
    }
}

stored_enum! {
    #[serde(tag = "cause")]
    enum RollbackCause for rollout::RollbackCause {
        "failure" => Failure { "why" => why: String },
        "abandoned" => Abandoned { "who" => who: String },
        "rollback" => Requested,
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
    enum RolloutResult for history::RolloutResult {
        "upgraded" => Upgraded,
        "reverted" => Reverted,
        "rolled-back" => RolledBack,
    }
}

pub(super) fn parse_backup(json: &[u8]) -> Result<journal::JournalBackup> {
    format::parse::<JournalBackup>(json, BACKUP_VERSION)
}

pub(super) fn backup_text(backup: &journal::JournalBackup) -> String {
    serde_json::to_string_pretty(&JournalBackup::store(backup)).expect("a backup is plain data")
}

impl journal::Journal {
    /// Returns the name of the journal's file. Successive writes alternate between two files, so an
    /// interrupted write leaves the previous journal intact.
    pub fn file_name(&self) -> String {
        format!("{}.json", self.serial % 2)
    }

    pub fn text(&self) -> String {
        serde_json::to_string_pretty(&Journal::store(self)).expect("a journal is plain data")
    }

    /// Parses the newest completely written journal. `files` has the text of each file in the journal's
    /// volume. Returns None if no write has ever finished.
    pub fn parse_newest(files: &[String]) -> Result<Option<Self>> {
        let whole = files.iter().flat_map(|text| serde_json::from_str::<Value>(text));
        match whole.max_by_key(|json| json["serial"].as_u64()) {
            Some(json) if json["version"] == VERSION => {
                let stored: Journal = serde_json::from_value(json).map_err(Error::environment)?;
                Ok(Some(stored.open()))
            }
            Some(json) => {
                Err(Error::environment(format!("the journal has format version {}", json["version"]))
                    .hint(format!("this botyard reads version {VERSION}; use a newer botyard")))
            }
            None if files.len() < 2 => Ok(None),
            None => Err(Error::environment("both files of the journal are damaged").hint(
                "remove the volume and the container of the same name, and then run `botyard status`",
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAIN: &str = include_str!("../../../tests/formats/journal-1.json");
    const WITH_ROLLOUT: &str = include_str!("../../../tests/formats/journal-1-rollout.json");

    fn newest(files: &[&str]) -> Result<Option<journal::Journal>> {
        journal::Journal::parse_newest(&Vec::from_iter(files.iter().map(ToString::to_string)))
    }

    #[test]
    fn a_journal_of_version_1_opens_whole() {
        for text in [PLAIN, WITH_ROLLOUT] {
            let written = newest(&[text]).unwrap().unwrap().text();
            let json = |text| serde_json::from_str::<Value>(text).unwrap();
            assert_eq!(json(&written), json(text));
        }
    }

    #[test]
    fn a_backup_of_version_1_opens_whole() {
        format::assert_round_trip::<JournalBackup>(include_str!(
            "../../../tests/formats/journal-backup-1.json"
        ));
    }

    #[test]
    fn a_write_that_is_cut_off_anywhere_leaves_the_previous_journal() {
        let serial = |files: &[&str]| newest(files).unwrap().map(|journal| journal.serial);
        let next = PLAIN.trim().replace("\"serial\": 7", "\"serial\": 8");
        assert_eq!(serial(&[&next, PLAIN]), Some(8));
        for length in 0..next.len() {
            assert_eq!(serial(&[&next[..length], PLAIN]), Some(7));
            assert_eq!(serial(&[&next[..length]]), None);
        }
    }

    #[test]
    fn a_newer_or_damaged_journal_is_not_taken_for_an_empty_one() {
        let newer = PLAIN.replace("\"version\": 1", "\"version\": 2");
        assert!(newest(&[&newer]).unwrap_err().report().contains("format version 2"));
        assert!(newest(&["", "{"]).unwrap_err().report().contains("damaged"));
    }
}
