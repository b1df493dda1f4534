//! What a script leaves in its results directory: lit's reports as `STEP[@SDK].json`, ccache's log,
//! git's commits and the build's identity.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufRead, BufReader, Read};

use serde::{Deserialize, Serialize};

use super::{Test, lit};
use crate::archive::{Kind, read_tar};
use crate::error::Result;

#[derive(Default)]
pub struct Results {
    pub tests: Vec<Test>,
    pub ccache: Option<CacheUse>,
    /// By the name of the source.
    pub commits: BTreeMap<String, String>,
    /// Those that have a report, even one with no test in it.
    pub sdks: BTreeSet<String>,
    /// Of the installation that the script made or tested.
    pub build_id: Option<String>,
    /// Files that could not be understood.
    pub problems: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CacheUse {
    pub hits: u64,
    pub misses: u64,
}

impl Results {
    /// Reads a tar of the directory.
    pub fn read(directory: &mut dyn Read) -> Result<Self> {
        let mut results = Self::default();
        read_tar(directory, |entry, content| {
            let name = entry.path.file_name().unwrap_or_default().to_string_lossy();
            if matches!(entry.kind, Kind::File { .. })
                && let Err(error) = results.add(&name, content)
            {
                results.problems.push(format!("cannot read the results in {name}: {error}"));
            }
            Ok(())
        })?;
        Ok(results)
    }

    fn add(&mut self, name: &str, content: &mut dyn Read) -> io::Result<()> {
        if let Some(stem) = name.strip_suffix(".json") {
            let (step, sdk) =
                stem.split_once('@').map_or((stem, None), |(it, sdk)| (it, Some(sdk)));
            self.sdks.extend(sdk.map(str::to_owned));
            lit::read(step, sdk, content, &mut self.tests)?;
        } else if name == "build-id" {
            self.build_id = Some(io::read_to_string(content)?.trim().to_owned());
        } else if name == "ccache.log" {
            // Each compilation is a comment that names its file, then the counters that it moved.
            let used = self.ccache.get_or_insert_default();
            for line in BufReader::new(content).split(b'\n') {
                match &line?[..] {
                    b"direct_cache_hit" | b"preprocessed_cache_hit" => used.hits += 1,
                    b"cache_miss" => used.misses += 1,
                    _ => {}
                }
            }
        } else if name == "commits" {
            let text = io::read_to_string(content)?;
            let pairs = text.lines().filter_map(|line| line.split_once(' '));
            self.commits
                .extend(pairs.map(|(source, commit)| (source.to_owned(), commit.to_owned())));
        }
        Ok(())
    }
}
