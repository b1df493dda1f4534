//! Finds the first commit at which a case's failures appear.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::supply::LARGEST_PATCH;
use super::{Finding, Original, Replay, Variations, Verdict};
use crate::config::{self, Directory, LLVM, Line, Name, Setting};
use crate::error::{Doing, Error, Result};
use crate::fetcher::Fetcher;
use crate::files::{self, replace_file};
use crate::format::Stored;
use crate::pipeline::{Test, failed_steps};
use crate::record::{self, Ending};
use crate::run::{Finished, Session};
use crate::store::Digest;
use crate::ui;

const LARGEST_NOTES: u64 = 64 << 20;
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
pub struct Trial {
    pub mark: Mark,
    pub record: PathBuf,
}

/// The results that are saved so that a later command can resume the search.
#[derive(Default)]
pub(super) struct Notes {
    /// The results by commit hash.
    pub trials: BTreeMap<String, Trial>,
}

#[derive(Debug, PartialEq)]
enum Move {
    Try(usize),
    /// The first bad commit is in this range.
    Stop(RangeInclusive<usize>),
    /// The commit at this end of the range contradicts `--good` or `--bad`.
    Refuse(usize),
}

/// Verifies that the last commit is bad and the first is good, and then bisects between them.
fn next(marks: &[Option<Mark>]) -> Move {
    for (end, wanted) in [(marks.len() - 1, Mark::Bad), (0, Mark::Good)] {
        match marks[end] {
            None => return Move::Try(end),
            Some(mark) if mark != wanted => return Move::Refuse(end),
            Some(_) => {}
        }
    }
    let bad = marks.iter().position(|it| *it == Some(Mark::Bad)).unwrap_or_default();
    let good = marks[..bad].iter().rposition(|it| *it == Some(Mark::Good)).unwrap_or_default();
    let untried = (good..bad).filter(|index| marks[*index].is_none());
    untried
        .min_by_key(|index| index.abs_diff(good.midpoint(bad)))
        .map_or(Move::Stop(good + 1..=bad), Move::Try)
}

pub struct Bisection<'a> {
    pub replay: Replay<'a>,
    pub variations: Variations,
    pub directory: &'a Directory,
    pub fetcher: &'a Fetcher,
    /// The hash and subject of each commit, from the good commit to the bad commit.
    pub commits: &'a [(String, String)],
    /// The number of runs that a commit must pass to count as good.
    pub repeat: usize,
    pub home: &'a Path,
    pub session: Session,
}

pub struct Answer {
    pub suspects: RangeInclusive<usize>,
    pub trials: BTreeMap<String, Trial>,
}

impl Bisection<'_> {
    pub async fn run(&mut self, starts_afresh: bool) -> Result<Answer> {
        self.replay.clear().await?;
        let path = self.notes_path();
        let mut notes = match files::read(&path, LARGEST_NOTES) {
            Ok(json) if !starts_afresh => {
                Notes::parse(&json).doing(format_args!("read {}", path.display()))?
            }
            _ => Notes::default(),
        };
        let known = self.commits.iter().filter(|(id, _)| notes.trials.contains_key(id)).count();
        if known > 0 {
            ui::say(format_args!("Going on, with {} tried before", ui::count(known, "commit")));
        }
        loop {
            let mark = |(id, _): &(String, String)| notes.trials.get(id).map(|trial| trial.mark);
            match next(&Vec::from_iter(self.commits.iter().map(mark))) {
                Move::Stop(suspects) => return Ok(Answer { suspects, trials: notes.trials }),
                Move::Refuse(end) => {
                    return Err(self.refusal(end, &notes.trials[&self.commits[end].0]));
                }
                Move::Try(index) => {
                    let (id, subject) = &self.commits[index];
                    ui::say(format_args!("Trying {id:.12} {}", ui::harmless(subject)));
                    let trial = self.try_commit(id).await?;
                    ui::say(format_args!("{id:.12} {}", trial.mark.words()));
                    notes.trials.insert(id.clone(), trial);
                    replace_file(&path, notes.text().as_bytes())?;
                }
            }
        }
    }

    /// The path does not depend on the range of commits, so searches over other ranges reuse the results.
    fn notes_path(&self) -> PathBuf {
        let (Replay { case, job, worker, .. }, given) =
            (&self.replay, &self.variations.replacements);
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

    async fn try_commit(&mut self, commit: &str) -> Result<Trial> {
        let (llvm, revision): (Name, Line) =
            (LLVM.parse().map_err(Error::input)?, commit.parse().map_err(Error::input)?);
        let mut variations = self.variations.clone();
        if self.replay.case.sources.contains_key(&llvm) {
            variations.replacements.revisions.push((llvm, revision));
        } else {
            let name = "BUILDBOT_REVISION".parse().map_err(Error::input)?;
            self.replay.job.profile.value.env.insert(name, Setting::Text(commit.to_owned()));
        }
        self.session
            .unless_interrupted(self.replay.prepare(&variations, self.directory, self.fetcher))
            .await?;

        let (replay, mut range) = (&self.replay, self.replay.range.clone());
        let mut round = 1;
        loop {
            let run =
                replay.run(&range, &self.session.part(&format!("{commit:.12}-{round}"))).await?;
            match mark(&self.replay.case.original, &run)? {
                Mark::Good if round < self.repeat => {
                    (range, round) = (replay.tests_again(), round + 1)
                }
                mark => return Ok(Trial { mark, record: run.record_path }),
            }
        }
    }

    fn refusal(&self, end: usize, Trial { mark, record }: &Trial) -> Error {
        let (flag, hint) = match end {
            0 => ("--good", "take an earlier revision"),
            _ => ("--bad", "a test that fails only now and then needs --repeat"),
        };
        let (commit, mark, record) = (&self.commits[end].0, mark.words(), record.display());
        Error::work(format!("the revision of {flag}, {commit:.12}, {mark}; see {record}"))
            .hint(format!("{hint}; --restart tries it again"))
    }
}

fn mark(original: &Original, Finished { record, log, .. }: &Finished) -> Result<Mark> {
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
    let is_absent = |finding: &Finding| {
        let is_its = |step: &String| finding.step.is_empty() || finding.step == *step;
        let steps = record.steps.iter().filter(|step| is_its(&step.name));
        let mut logs =
            steps.flat_map(|step| log.get(step.log.start as usize..step.log.end as usize));
        record.passed
            || finding.test.is_some() && record.tests.iter().any(|test| is_its(&test.step))
            || logs.any(|log| String::from_utf8_lossy(log).contains(NO_SUCH_TEST))
    };
    let is_unbuilt = |finding: &Finding| {
        let has = |tests: &[Test]| {
            tests.iter().any(|it| it.code == "NOEXE" && Some(&it.name) == finding.test.as_ref())
        };
        has(&record.tests) && !has(&original.failed_tests)
    };
    let of = |finding: &Finding| match finding.verdict {
        Verdict::Different if is_unbuilt(finding) => Mark::Skip,
        Verdict::Same | Verdict::Different => Mark::Bad,
        Verdict::NotRun if !is_absent(finding) => Mark::Skip,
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
            while let Move::Try(index) = next(&marks) {
                assert_eq!(marks[index].replace(truth[index]), None);
            }
            let first = truth.iter().rposition(|it| *it == Mark::Good).unwrap() + 1;
            let last = truth.iter().position(|it| *it == Mark::Bad).unwrap();
            assert_eq!(next(&marks), Move::Stop(first..=last));
            assert!(marks.iter().flatten().count() <= 4 + count.ilog2() as usize + 2 * broken);
        }
    }
}
