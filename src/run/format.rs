//! A profile in `deployed/`, and the note of a run on another host that has not been collected.

use std::path::PathBuf;

use crate::config::format::Profile;
use crate::config::{Address, Name};
use crate::error::Result;
use crate::format::{self, Stored, stored_struct};
use crate::record::format::Record;
use crate::store::Digest;

const DEPLOYED_PROFILE_VERSION: u32 = 1;
const PENDING_RUN_VERSION: u32 = 1;

stored_struct! {
    struct DeployedProfile for super::deployed::DeployedProfile {
        const version: u32 = DEPLOYED_PROFILE_VERSION;
        "name" => name: Name,
        "profile" => profile: Profile,
        "script" => script: String,
    }
}

stored_struct! {
    struct PendingRun for super::Underway {
        const version: u32 = PENDING_RUN_VERSION;
        "host" => host: Address,
        "container" => container: String,
        "title" => title: String,
        "slot" => slot: usize,
        "folder" => folder: PathBuf,
        "toolchain_volume" => toolchain_volume: Option<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        "input" => input: Option<Digest>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        "secret_files" => secret_files: Vec<PathBuf>,
        "record" => record: Record,
    }
}

impl super::deployed::DeployedProfile {
    pub fn parse(json: &[u8]) -> Result<Self> {
        format::parse::<DeployedProfile>(json, DEPLOYED_PROFILE_VERSION)
    }

    /// The file is named after the digest of this text.
    pub fn text(&self) -> String {
        format!("{:#}\n", serde_json::json!(DeployedProfile::store(self)))
    }
}

impl super::Underway {
    pub(super) fn parse(json: &[u8]) -> Result<Self> {
        format::parse::<PendingRun>(json, PENDING_RUN_VERSION)
    }

    pub(super) fn text(&self) -> String {
        serde_json::to_string(&PendingRun::store(self)).expect("a note is plain data")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deployed_profile_of_version_1_is_written_back_byte_for_byte() {
        let text = include_str!("../../tests/formats/deployed-profile-1.json");
        let profile = crate::run::deployed::DeployedProfile::parse(text.as_bytes()).unwrap();
        assert_eq!(profile.text(), text);
    }

    #[test]
    fn a_pending_run_of_version_1_opens_whole() {
        let text = include_str!("../../tests/formats/pending-run-1.json");
        format::assert_round_trip::<PendingRun>(text);
    }
}
