//! Reads a script's results directory: lit's reports as `STEP[@SDK].json`, ccache's log, the git
//! commits, the build ID, and the launcher's receipt.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::io::{self, BufRead, BufReader, Read};

use serde::{Deserialize, Serialize};

use super::{Receipt, Test, lit};
use crate::archive::{Kind, read_tar};
use crate::error::Result;
use crate::store::{Digest, Hashing};

const MAX_METADATA_SIZE: u64 = 64 << 20;
/// Once a record holds this many bytes of test output, each further test keeps only `TRUNCATED_OUTPUT`
/// bytes.
const MAX_TOTAL_OUTPUT: usize = 128 << 20;
const TRUNCATED_OUTPUT: usize = 1 << 10;

#[derive(Default)]
pub struct Results {
    pub tests: Vec<Test>,
    pub ccache: Option<CacheUse>,
    /// The commit of each git source, by source name.
    pub commits: BTreeMap<String, String>,
    /// The SDKs that have a report, even a report with no tests.
    pub sdks: BTreeSet<String>,
    /// The ID of the installation that the script built or tested.
    pub build_id: Option<String>,
    pub unreadable: Vec<UnreadableReport>,
    pub receipt: Option<Receipt>,
    /// The digests of all files received, for comparison with the receipt.
    pub digests: BTreeSet<Digest>,
}

pub struct UnreadableReport {
    pub step: String,
    pub sdk: Option<String>,
    pub problem: String,
}

impl UnreadableReport {
    /// Returns `None` if `name` is not the name of a report.
    fn new(name: &str, cause: impl Display) -> Option<Self> {
        let (step, sdk) = report_of(name)?;
        let problem = format!("cannot read the report {name}: {cause}");
        Some(Self { step: step.to_owned(), sdk: sdk.map(str::to_owned), problem })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CacheUse {
    pub hits: u64,
    pub misses: u64,
}

impl Results {
    /// Reads a tar archive of the results directory.
    pub fn read(directory: &mut dyn Read) -> Result<Self> {
        let mut results = Self::default();
        read_tar(directory, |entry, content| {
            let name = entry.path.file_name().unwrap_or_default().to_string_lossy();
            let mut content = Hashing::new(content);
            let added = match entry.kind {
                Kind::File { .. } => results.add(&name, &mut content),
                Kind::Directory => Err(io::Error::other("it is a directory")),
                Kind::Symlink(_) | Kind::HardLink(_) => Err(io::Error::other("it is a link")),
            };
            io::copy(&mut content, &mut io::sink())?;
            results.digests.insert(content.finish().0.sha256);
            results.unreadable.extend(added.err().and_then(|it| UnreadableReport::new(&name, it)));
            Ok(())
        })?;
        for name in results.receipt.iter().flat_map(|receipt| &receipt.special_files) {
            results.unreadable.extend(UnreadableReport::new(name, "it is a pipe or a socket"));
        }
        results.tests = lit::worst_of_each(results.tests);
        tracing::debug!(
            tests = results.tests.len(),
            unreadable = results.unreadable.len(),
            has_receipt = results.receipt.is_some(),
            "read the results directory"
        );
        let mut kept = 0;
        for test in &mut results.tests {
            if kept > MAX_TOTAL_OUTPUT {
                test.truncate_output(TRUNCATED_OUTPUT);
            }
            kept += test.output.as_ref().map_or(0, String::len);
        }
        Ok(results)
    }

    fn add(&mut self, name: &str, content: &mut dyn Read) -> io::Result<()> {
        let text = |content: &mut dyn Read| io::read_to_string(content.take(MAX_METADATA_SIZE));
        if let Some((step, sdk)) = report_of(name) {
            self.sdks.extend(sdk.map(str::to_owned));
            lit::read(step, sdk, content, &mut self.tests)?;
        } else if name == Receipt::FILE {
            // The receipt has file names, which need not be UTF-8.
            let mut bytes = Vec::new();
            content.take(MAX_METADATA_SIZE).read_to_end(&mut bytes)?;
            self.receipt = Receipt::parse(&String::from_utf8_lossy(&bytes));
        } else if name == "build-id" {
            self.build_id = Some(text(content)?.trim().to_owned());
        } else if name == "ccache.log" {
            // For each compilation, the log has a comment that names the file, then the incremented
            // counters.
            let used = self.ccache.get_or_insert_default();
            for line in BufReader::new(content).split(b'\n') {
                match &line?[..] {
                    b"direct_cache_hit" | b"preprocessed_cache_hit" => used.hits += 1,
                    b"cache_miss" => used.misses += 1,
                    _ => {}
                }
            }
        } else if name == "commits" {
            let text = text(content)?;
            let pairs = text.lines().filter_map(|line| line.split_once(' '));
            self.commits
                .extend(pairs.map(|(source, commit)| (source.to_owned(), commit.to_owned())));
        }
        Ok(())
    }
}

/// Parses a report's file name, `STEP[@SDK].json`, into the step and the SDK.
fn report_of(name: &str) -> Option<(&str, Option<&str>)> {
    let (stem, _) =
        name.rsplit_once('.').filter(|(_, ending)| ending.eq_ignore_ascii_case("json"))?;
    Some(stem.split_once('@').map_or((stem, None), |(step, sdk)| (step, Some(sdk))))
}
