//! The stored formats of a bundle's `bundle.json` and of a bisection's saved state.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde_json::json;

use super::{bisect, bundle};
use crate::error::Result;
use crate::format::{self, Stored, stored_enum, stored_struct};
use crate::store::format::Blob;

const BUNDLE_VERSION: u32 = 1;
const BISECTION_VERSION: u32 = 1;

stored_struct! {
    struct BundleIndex for bundle::BundleIndex {
        const version: u32 = BUNDLE_VERSION;
        "files" => files: BTreeMap<PathBuf, Blob>,
    }
}

stored_struct! {
    struct BisectState for bisect::BisectState {
        const version: u32 = BISECTION_VERSION;
        "trials" => trials: BTreeMap<String, CommitResult>,
    }
}

stored_struct! {
    struct CommitResult for bisect::CommitResult {
        "mark" => mark: Mark,
        "record" => record: PathBuf,
    }
}

stored_enum! {
    enum Mark for bisect::Mark {
        "good" => Good,
        "skip" => Skip,
        "bad" => Bad,
    }
}

impl bundle::BundleIndex {
    pub(super) fn parse(json: &[u8]) -> Result<Self> {
        format::parse::<BundleIndex>(json, BUNDLE_VERSION)
    }

    pub(super) fn text(&self) -> String {
        json!(BundleIndex::store(self)).to_string()
    }
}

impl bisect::BisectState {
    pub(super) fn parse(json: &[u8]) -> Result<Self> {
        format::parse::<BisectState>(json, BISECTION_VERSION)
    }

    pub(super) fn text(&self) -> String {
        json!(BisectState::store(self)).to_string()
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::store::Store;

    #[test]
    fn a_bisection_of_version_1_opens_whole() {
        format::assert_round_trip::<BisectState>(include_str!(
            "../../tests/formats/bisection-1.json"
        ));
    }

    #[test]
    fn a_bundle_of_version_1_opens_with_its_record_and_all_of_its_inputs() {
        let home = tempfile::tempdir().unwrap();
        let store = Store::open(home.path().to_owned()).unwrap();
        let path = Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/1.bundle"));
        let (record, case) = bundle::open(path, &store, home.path()).unwrap();
        assert_eq!(case.original.failed_steps, ["test"]);
        assert!(record.files().count() > 0);
        assert!(
            record.files().all(|it| case.included_files.contains(&it) && store.find(it).is_some())
        );
    }
}
