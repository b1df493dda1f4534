//! Finds the first commit at which a case's failures appear.

use std::collections::BTreeMap;
use std::io;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::sources::LARGEST_PATCH;
use super::{Original, Replay, ReplayFinding, ReplayOptions, ReplayVerdict};
use crate::config::{self, Directory, LLVM, Name, Setting, SingleLine};
use crate::error::{Doing, Error, Result};
use crate::fetcher::Fetcher;
use crate::files::{self, replace_file};
use crate::format::Stored;
use crate::pipeline::{Test, failed_steps};
use crate::record::{self, Ending};
use crate::run::{FinishedRun, Session};
use crate::store::Digest;
use crate::ui;

const MAX_STATE_BYTES: u64 = 64 << 20;
/// lit's message for a commit at which the failed tests do not exist yet.
const NO_SUCH_TEST: &str = "filter did not match any tests";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Mark {
    Good,
    /// The run at this commit did not reach the failing step or test.
    Skip,
    Bad,
}

#[derive(Clone, Serialize)]
pub struct CommitResult {
    pub mark: Mark,
    pub record: PathBuf,
}

/// The results that are saved so that a later command can resume the search.
#[derive(Default)]
pub(super) struct BisectState {
    /// The results by commit hash.
    pub trials: BTreeMap<String, CommitResult>,
}

impl BisectState {
    /// Reads the saved state. A missing file yields an empty state. Any other failure is an error,
    /// because the search would otherwise overwrite the saved results.
    fn read(path: &Path) -> Result<Self> {
        let state = match files::read(path, MAX_STATE_BYTES) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Self::default()),
            json => json.map_err(Error::from).and_then(|json| Self::parse(&json)),
        };
        state.doing(format_args!("read {}", path.display()))
    }
}

#[derive(Debug, PartialEq)]
enum NextAction {
    Try(usize),
    /// The first bad commit is in this range.
    Stop(RangeInclusive<usize>),
    /// The commit at this end of the range contradicts `--good` or `--bad`.
    Refuse(usize),
}

/// Verifies that the last commit is bad and the first is good, and then bisects between them.
fn next(marks: &[Option<Mark>]) -> NextAction {
    for (end, wanted) in [(marks.len() - 1, Mark::Bad), (0, Mark::Good)] {
        match marks[end] {
            None => return NextAction::Try(end),
            Some(mark) if mark != wanted => return NextAction::Refuse(end),
            Some(_) => {}
        }
    }
    let bad = marks.iter().position(|it| *it == Some(Mark::Bad)).unwrap_or_default();
    let good = marks[..bad].iter().rposition(|it| *it == Some(Mark::Good)).unwrap_or_default();
    let untried = (good..bad).filter(|index| marks[*index].is_none());
    untried
        .min_by_key(|index| index.abs_diff(good.midpoint(bad)))
        .map_or(NextAction::Stop(good + 1..=bad), NextAction::Try)
}

pub struct Bisection<'a> {
    pub replay: Replay<'a>,
    pub options: ReplayOptions,
    pub directory: &'a Directory,
    pub fetcher: &'a Fetcher,
    /// The hash and subject of each commit, from the good commit to the bad commit.
    pub commits: &'a [(String, String)],
    /// The number of runs that a commit must pass to count as good.
    pub repeat: usize,
    pub home: &'a Path,
    pub session: Session,
}

pub struct BisectResult {
    pub suspects: RangeInclusive<usize>,
    pub trials: BTreeMap<String, CommitResult>,
}

impl Bisection<'_> {
    pub async fn run(&mut self, restart: bool) -> Result<BisectResult> {
        self.replay.remove_old_volumes().await?;
        let path = self.state_path();
        tracing::debug!(path = %path.display(), restart, "opening the saved bisection");
        let mut state = if restart { BisectState::default() } else { BisectState::read(&path)? };
        let known = self.commits.iter().filter(|(id, _)| state.trials.contains_key(id)).count();
        if known > 0 {
            ui::say(format_args!("Resuming, with {} tried before", ui::count(known, "commit")));
        }
        loop {
            let mark = |(id, _): &(String, String)| state.trials.get(id).map(|trial| trial.mark);
            match next(&Vec::from_iter(self.commits.iter().map(mark))) {
                NextAction::Stop(suspects) => {
                    return Ok(BisectResult { suspects, trials: state.trials });
                }
                NextAction::Refuse(end) => {
                    return Err(self.endpoint_error(end, &state.trials[&self.commits[end].0]));
                }
                NextAction::Try(index) => {
                    let (id, subject) = &self.commits[index];
                    ui::say(format_args!("Trying {id:.12} {}", ui::sanitize_line(subject)));
                    let trial = self.try_commit(id).await?;
                    ui::say(format_args!("{id:.12} {}", trial.mark.words()));
                    state.trials.insert(id.clone(), trial);
                    replace_file(&path, state.text().as_bytes())?;
                }
            }
        }
    }

    /// Returns the path of the saved state. The path does not depend on the range of commits, so
    /// searches over other ranges reuse the results.
    fn state_path(&self) -> PathBuf {
        let (Replay { case, job, worker, .. }, given) = (&self.replay, &self.options.replacements);
        let others = given.sources.iter().filter(|(name, _)| &**name != LLVM);
        let patches = given.patches.iter().map(|(name, path)| {
            (name, files::read(&self.directory.root.join(&**path), LARGEST_PATCH).ok())
        });
        // The key is part of the stored format, so it is computed from the stored types.
        let sources = BTreeMap::<_, record::format::Revision>::store(&case.sources);
        let others = others.map(|(name, source)| (name, config::format::Source::store(source)));
        let inputs = (sources, Vec::from_iter(others), &given.revisions, Vec::from_iter(patches));
        let failed_tests = Vec::<record::format::Test>::store(&case.original.failed_tests);
        let failures = (failed_tests, &case.original.failed_steps);
        let setting =
            (job.lock.digest(), &job.script.text, &job.profile.env, worker.arch(&job.profile));
        let key = Digest::of_value(&(setting, inputs, failures, self.repeat));
        self.home.join(format!("bisections/{}.json", key.short()))
    }

    async fn try_commit(&mut self, commit: &str) -> Result<CommitResult> {
        let (llvm, revision): (Name, SingleLine) =
            (LLVM.parse().map_err(Error::input)?, commit.parse().map_err(Error::input)?);
        let mut options = self.options.clone();
        if self.replay.case.sources.contains_key(&llvm) {
            options.replacements.revisions.push((llvm, revision));
        } else {
            let name = "BUILDBOT_REVISION".parse().map_err(Error::input)?;
            self.replay.job.profile.value.env.insert(name, Setting::Text(commit.to_owned()));
        }
        self.session
            .unless_interrupted(self.replay.prepare(&options, self.directory, self.fetcher))
            .await?;

        let (replay, mut range) = (&self.replay, self.replay.range.clone());
        let mut round = 1;
        loop {
            let run = replay
                .run(&range, &self.session.subfolder(&format!("{commit:.12}-{round}")))
                .await?;
            match mark(&self.replay.case.original, &run)? {
                Mark::Good if round < self.repeat => {
                    (range, round) = (replay.tests_again(), round + 1)
                }
                mark => return Ok(CommitResult { mark, record: run.record_path }),
            }
        }
    }

    fn endpoint_error(&self, end: usize, CommitResult { mark, record }: &CommitResult) -> Error {
        let (flag, hint) = match end {
            0 => ("--good", "choose an earlier revision"),
            _ => ("--bad", "a test that fails intermittently needs --repeat"),
        };
        let (commit, mark, record) = (&self.commits[end].0, mark.words(), record.display());
        Error::work(format!("the revision of {flag}, {commit:.12}, {mark}; see {record}")).hint(
            format!("{hint}; --restart discards the saved result and tests the revision again"),
        )
    }
}

fn mark(original: &Original, FinishedRun { record, log, .. }: &FinishedRun) -> Result<Mark> {
    let has_failed = |name: &str| failed_steps(&record.steps).iter().any(|step| step.name == name);
    let is_generated =
        record.profile.script.is_none() && record.sources.values().all(|it| it.patch.is_none());
    match &record.ending {
        Ending::Interrupted => return Err(Session::interrupted()),
        Ending::Error { message } => return Err(Error::environment(message)),
        _ if is_generated && (has_failed("probe") || has_failed("sources")) => {
            return Err(Error::environment(format!(
                "the run could not begin; see {}",
                log.display()
            )));
        }
        Ending::Exited { .. } if record.out_of_memory && !record.passed => return Ok(Mark::Skip),
        ending @ (Ending::OutOfMemory | Ending::Silent { .. })
            if original.ending.as_ref() != Some(ending) =>
        {
            return Ok(Mark::Skip);
        }
        _ => {}
    }
    let log = std::fs::read(log)?;
    // A test that does not exist yet counts as good, because the bad commit may be the one that added it.
    let is_absent = |finding: &ReplayFinding| {
        let is_same_step = |step: &String| finding.step.is_empty() || finding.step == *step;
        let steps = record.steps.iter().filter(|step| is_same_step(&step.name));
        let mut logs =
            steps.flat_map(|step| log.get(step.log.start as usize..step.log.end as usize));
        record.passed
            || finding.test.is_some() && record.tests.iter().any(|test| is_same_step(&test.step))
            || logs.any(|log| String::from_utf8_lossy(log).contains(NO_SUCH_TEST))
    };
    let is_unbuilt = |finding: &ReplayFinding| {
        let has = |tests: &[Test]| {
            tests.iter().any(|it| it.code == "NOEXE" && Some(&it.name) == finding.test.as_ref())
        };
        has(&record.tests) && !has(&original.failed_tests)
    };
    let of = |finding: &ReplayFinding| match finding.verdict {
        ReplayVerdict::Different if is_unbuilt(finding) => Mark::Skip,
        ReplayVerdict::Same | ReplayVerdict::Different => Mark::Bad,
        ReplayVerdict::NotRun if !is_absent(finding) => Mark::Skip,
        _ => Mark::Good,
    };
    Ok(original.judge(record).iter().map(of).max().unwrap_or(Mark::Good))
}

impl Mark {
    fn words(self) -> &'static str {
        match self {
            Self::Good => "is good",
            Self::Bad => "is bad",
            Self::Skip => "does not get as far as the failure",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_saved_state_that_cannot_be_read_is_not_taken_for_an_empty_one() {
        let folder = tempfile::tempdir().unwrap();
        assert!(BisectState::read(&folder.path().join("absent.json")).is_ok());
        assert!(BisectState::read(folder.path()).is_err());
    }

    #[test]
    fn the_search_ends_on_the_culprit_and_only_the_unbuildable_commits_beside_it() {
        let mut random = fastrand::Rng::with_seed(6);
        for _ in 0..500 {
            let count = random.usize(2..70);
            let (culprit, broken) = (random.usize(1..count), random.usize(..4));
            let mut truth = Vec::from_iter(
                (0..count).map(|it| if it < culprit { Mark::Good } else { Mark::Bad }),
            );
            for _ in 0..broken.min(count - 2) {
                truth[random.usize(1..count - 1)] = Mark::Skip;
            }
            let mut marks = vec![None; count];
            while let NextAction::Try(index) = next(&marks) {
                assert_eq!(marks[index].replace(truth[index]), None);
            }
            let first = truth.iter().rposition(|it| *it == Mark::Good).unwrap() + 1;
            let last = truth.iter().position(|it| *it == Mark::Bad).unwrap();
            assert_eq!(next(&marks), NextAction::Stop(first..=last));
            assert!(marks.iter().flatten().count() <= 4 + count.ilog2() as usize + 2 * broken);
        }
    }
}
