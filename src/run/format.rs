//! The stored format of a pending run: a run on another host whose results have not been collected.

use std::path::PathBuf;

use crate::config::Address;
use crate::error::Result;
use crate::format::{self, Stored, stored_struct};
use crate::record::format::Record;
use crate::store::Digest;

const VERSION: u32 = 1;

stored_struct! {
    struct PendingRun for super::PendingRun {
        const version: u32 = VERSION;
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

impl super::PendingRun {
    pub(super) fn parse(json: &[u8]) -> Result<Self> {
        format::parse::<PendingRun>(json, VERSION)
    }

    pub(super) fn text(&self) -> String {
        serde_json::to_string(&PendingRun::store(self)).expect("a pending run is plain data")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pending_run_of_version_1_opens_whole() {
        let text = include_str!("../../tests/formats/pending-run-1.json");
        format::assert_round_trip::<PendingRun>(text);
    }
}
