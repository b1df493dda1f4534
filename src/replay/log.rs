//! Parses a step's log from a Buildbot master for the worker's variables, the commits and the failures.

use std::collections::BTreeMap;

use crate::git::is_commit_hash;
use crate::pipeline::{Reader, Status, Test, failed_steps};

/// Failed tests beyond this number are ignored.
const MAX_FAILED_TESTS: usize = 10_000;

/// The parsed log of one step on the master.
pub struct StepLog {
    /// The step's command, which is the header's first line.
    pub command: Option<String>,
    pub variables: BTreeMap<String, String>,
    /// The commit of each source, by the source's name.
    pub commits: BTreeMap<String, String>,
    pub failed_tests: Vec<Test>,
    markers: Reader,
}

impl StepLog {
    pub fn new() -> Self {
        let (command, variables, commits, failed_tests) = Default::default();
        Self { command, variables, commits, failed_tests, markers: Reader::new() }
    }

    pub fn add(&mut self, is_header: bool, line: &str) {
        if is_header {
            self.command.get_or_insert_with(|| line.to_owned());
            if let Some((name, value)) = line.strip_prefix("  ").and_then(|it| it.split_once('=')) {
                self.variables.insert(name.to_owned(), value.to_owned());
            }
            return;
        }
        self.markers.feed(format!("{line}\n").as_bytes(), 0.0);
        let step = self.markers.opened().last().map_or("", |step| &step.name);
        match line.split_once(' ') {
            Some((name, commit)) if step == "sources" && is_commit_hash(commit) => {
                self.commits.insert(name.to_owned(), commit.to_owned());
            }
            _ if self.failed_tests.len() < MAX_FAILED_TESTS => {
                // A test runs once for each SDK, and the line does not name the SDK, so duplicates
                // are dropped.
                let is_new = |new: &Test| {
                    self.failed_tests
                        .iter()
                        .all(|it| (&it.step, &it.name) != (&new.step, &new.name))
                };
                let test = failed_test(line, step).filter(is_new);
                self.failed_tests.extend(test);
            }
            _ => {}
        }
    }

    /// Returns the names of the failed steps among the steps that the log's markers opened. If no marker
    /// reports a failure, the last of those steps counts as failed. So call this method only if the
    /// master reports that the Buildbot step with this log failed.
    pub fn failed_steps(self) -> Vec<String> {
        let has_marked = self.markers.opened().iter().any(|step| step.status > Status::Warnings);
        let steps = self.markers.finish(!has_marked, 0.0);
        failed_steps(&steps).into_iter().map(|step| step.name.clone()).collect()
    }
}

/// Parses lit's `FAIL: SUITE :: PATH (3 of 75)`.
fn failed_test(line: &str, step: &str) -> Option<Test> {
    let (code, rest) = line.split_once(": ")?;
    let (name, count) = rest.rsplit_once(" (")?;
    let test = Test { step: step.into(), name: name.into(), code: code.into(), ..Test::default() };
    let is_code = code.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_');
    (is_code && test.failed() && name.contains(" :: ") && count.contains(" of ")).then_some(test)
}
