//! Finds what a new image has made worse. Steps count as tests, since a script may have no other tests.

use std::collections::{HashMap, HashSet};

use super::compare::{swap_version, version_changes};
use super::{Comparison, Record, TestChange};
use crate::config::ScriptFile;
use crate::pipeline::{PREAMBLE, Step, Test, failed_steps};

/// The steps that botyard adds around a script's own steps. `steps_as_tests` includes such a step only
/// if the step failed.
const IMPLICIT_STEPS: [&str; 3] = [PREAMBLE, "probe", "verdict"];

/// Returns the tests that used to pass and now fail or are gone, and the new tests that fail. The
/// entries that stand for steps come last.
pub fn regressions(old: &Record, new: &Record) -> Vec<TestChange> {
    let (before, images) = (old.outcomes(), [&old.lock.image, &new.lock.image]);
    let version_changes = version_changes(images[0], images[1]);
    let Comparison { broke, mut appeared, mut vanished, .. } =
        Comparison::of_tests(&before, &new.outcomes(), &version_changes);
    let [old_versions, new_versions] =
        images.map(|it| Vec::from_iter(it.sdks().map(|sdk| sdk.number())));

    // The tests of a removed SDK are expected to vanish.
    let is_dropped = |it: &&String| {
        !new_versions.contains(it) && version_changes.iter().all(|(old, _)| old != *it)
    };
    vanished.retain(|test| {
        let mentions = |it: &String| {
            test.sdk.iter().chain([&test.name]).any(|text| swap_version(text, it, "").is_some())
        };
        !has_failed(&test.old) && !old_versions.iter().filter(is_dropped).any(mentions)
    });
    // A failure with an added SDK is not a regression if the test already failed with another version.
    let blank = |name: &str| without_version(name, old, new);
    let known: HashSet<String> =
        before.iter().filter(|it| it.failed()).map(|it| blank(&it.name)).collect();
    appeared.retain(|test| has_failed(&test.new) && !known.contains(&blank(&test.name)));

    let mut all = [broke, appeared, vanished].concat();
    all.sort_by_key(TestChange::is_step);
    all
}

/// The verdict of an upgrade's gate, which runs the tests in the new image before the image is
/// deployed.
#[derive(Debug)]
pub enum GateVerdict {
    /// The new image passed. `flakes` lists the tests that failed in some attempts, but passed in most.
    Passed {
        flakes: Vec<TestChange>,
    },
    /// These tests have failed so often that they cannot pass in a majority of the planned attempts.
    Regressed(Vec<TestChange>),
    /// These tests need another attempt.
    Undecided(Vec<TestChange>),
    /// This step fails in both the old and the new image, and no passed test shows that the step did
    /// its work.
    RedInBoth {
        step: String,
    },
    NoTest,
}

impl GateVerdict {
    /// Judges the new image against `old`, the run in the old image. `attempts` holds the runs in the
    /// new image so far: at least one, and at most `planned`.
    pub fn of(old: &Record, attempts: &[Record], planned: usize) -> Self {
        let last = attempts.last().expect("the gate has run once");
        let key = |test: &TestChange| (test.step.clone(), without_version(&test.name, old, last));
        let failures = Vec::from_iter(attempts.iter().map(|attempt| regressions(old, attempt)));
        let mut seen = HashSet::new();
        let mut suspects = Vec::from_iter(
            attempts
                .iter()
                .zip(&failures)
                .flat_map(|(attempt, failed)| without_explained_steps(attempt, failed)),
        );
        suspects.retain(|test| seen.insert((test.step.clone(), test.name.clone())));

        let mut passes = vec![0; suspects.len()];
        for (attempt, failed) in attempts.iter().zip(&failures) {
            let failed: HashSet<_> = failed.iter().map(key).collect();
            let outcomes = attempt.outcomes();
            let passed: HashSet<_> = outcomes
                .iter()
                .filter(|test| test.passed())
                .map(|test| (&test.step, &test.name))
                .collect();
            for (test, passes) in suspects.iter().zip(&mut passes) {
                // A test that vanished in some attempt is listed under its old name, which `passed` may
                // lack. Such a test counts as passed unless it is among this attempt's regressions.
                let has_passed = test.new.is_none() || passed.contains(&(&test.step, &test.name));
                *passes += usize::from(has_passed && !failed.contains(&key(test)));
            }
        }
        let with_passes = |is_wanted: &dyn Fn(usize) -> bool| {
            let tests = suspects.iter().zip(&passes).filter(|(_, passes)| is_wanted(**passes));
            Vec::from_iter(tests.map(|(test, _)| test.clone()))
        };
        let regressed = with_passes(&|passes| 2 * (attempts.len() - passes) >= planned);
        let undecided = with_passes(&|passes| 2 * passes <= planned);

        if !regressed.is_empty() {
            Self::Regressed(regressed)
        } else if !undecided.is_empty() {
            Self::Undecided(undecided)
        } else if let Some(step) = step_red_in_both(old, last) {
            Self::RedInBoth { step: step.name.clone() }
        } else if attempts.iter().any(Record::has_passed_a_test) {
            Self::Passed { flakes: suspects }
        } else {
            Self::NoTest
        }
    }
}

/// Returns `failed` without the failed steps that contain a regressed test. A failed test always fails
/// its step too, so listing such a step would only repeat the test's failure. If the name of a regressed
/// test's report matches no step, the test may belong to any step, so all steps are removed.
fn without_explained_steps(attempt: &Record, failed: &[TestChange]) -> Vec<TestChange> {
    let reports = HashSet::<_>::from_iter(
        failed.iter().filter(|test| !test.is_step()).map(|test| &test.step),
    );
    let has_unnamed =
        reports.iter().any(|report| attempt.steps.iter().all(|step| step.name != **report));
    let is_explained =
        |step: &TestChange| step.is_step() && (has_unnamed || reports.contains(&step.name));
    failed.iter().filter(|test| !is_explained(test)).cloned().collect()
}

/// Finds a step that fails in both images, and for which no passed test shows that the step did its
/// work.
///
/// A step that has tests is ignored if one of those tests passed, because the step then fails only
/// through tests that were already known to fail. A step without tests, such as a compilation, is
/// ignored if a test passed that does not belong to an earlier step.
fn step_red_in_both<'a>(old: &Record, new: &'a Record) -> Option<&'a Step> {
    let name = |step: &Step| without_version(&step.name, old, new);
    let failed_before = HashSet::<_>::from_iter(failed_steps(&old.steps).into_iter().map(name));
    let is_excused = |step: &Step| {
        let has_tests = new.tests.iter().any(|test| test.step == step.name);
        let earlier = Vec::from_iter(
            new.steps.iter().map(|step| &step.name).take_while(|name| **name != step.name),
        );
        let mut passed = new.tests.iter().filter(|test| test.passed());
        passed.any(
            |test| if has_tests { test.step == step.name } else { !earlier.contains(&&test.step) },
        )
    };
    failed_steps(&new.steps)
        .into_iter()
        .find(|step| failed_before.contains(&name(step)) && !is_excused(step))
}

/// Replaces the version of any SDK that either run had with `*`.
fn without_version(name: &str, old: &Record, new: &Record) -> String {
    let mut sdks = old.lock.image.sdks().chain(new.lock.image.sdks());
    sdks.find_map(|sdk| swap_version(name, &sdk.number(), "*")).unwrap_or_else(|| name.to_owned())
}

fn has_failed(code: &Option<String>) -> bool {
    Test { code: code.clone().unwrap_or_default(), ..Test::default() }.failed()
}

impl TestChange {
    pub fn is_step(&self) -> bool {
        self.step == STEPS
    }
}

/// The value of `Test::step` in the pseudo-tests that `steps_as_tests` makes from steps.
const STEPS: &str = "a step";

impl Record {
    pub(super) fn steps_as_tests(&self) -> Vec<Test> {
        let failed = failed_steps(&self.steps);
        let as_test = |step: &Step| {
            let code = match failed.iter().any(|it| std::ptr::eq(*it, step)) {
                true => "FAIL",
                false if IMPLICIT_STEPS.contains(&&*step.name) => return None,
                false => "PASS",
            };
            Some(Test {
                step: STEPS.into(),
                name: step.name.clone(),
                code: code.into(),
                seconds: Some(step.seconds),
                ..Test::default()
            })
        };
        self.steps.iter().filter_map(as_test).collect()
    }

    /// Whether a lit test fails both in this run and in `new`.
    pub fn shares_a_failure_with(&self, new: &Self) -> bool {
        let failed = |record: &Self| {
            let tests = record.tests.iter().filter(|test| test.failed());
            HashSet::<_>::from_iter(tests.map(|test| without_version(&test.name, self, new)))
        };
        !failed(self).is_disjoint(&failed(new))
    }

    /// Replaces each failed test with its result in `repeat`, if the test passed there.
    pub fn add_passes_of_rerun(&mut self, repeat: &Self) {
        let key = |test: &Test| (test.step.clone(), test.sdk.clone(), test.name.clone());
        let passed: HashMap<_, _> = repeat
            .tests
            .iter()
            .filter(|test| test.passed())
            .map(|test| (key(test), test))
            .collect();
        for test in self.tests.iter_mut().filter(|test| test.failed()) {
            if let Some(&pass) = passed.get(&key(test)) {
                *test = pass.clone();
            }
        }
    }

    fn outcomes(&self) -> Vec<Test> {
        [self.tests.clone(), self.steps_as_tests()].concat()
    }

    /// Returns whether any test passed. A passed step counts as a test only for a custom script that
    /// reported no tests. A test that was only compiled never counts.
    fn has_passed_a_test(&self) -> bool {
        let counts_steps =
            matches!(self.profile.script, Some(ScriptFile::Own(_))) && self.tests.is_empty();
        let counts = |test: &Test| !test.compile_only && (counts_steps || test.step != STEPS);
        self.outcomes().iter().any(|test| test.passed() && counts(test))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::format::Stored;
    use crate::pipeline::Status;
    use crate::record::format;

    /// Each test is `CODE NAME`, with the version of its ROCm after a dash. Each test is in the step `run`.
    fn record(versions: &[&str], tests: &str) -> Record {
        let mut record: Value =
            serde_json::from_str(include_str!("../../tests/formats/record-1.json")).unwrap();
        let test = |(code, name)| json!({"step": "run", "code": code, "name": name});
        record["tests"] = tests.split(", ").flat_map(|it| it.split_once(' ')).map(test).collect();
        record["lock"]["image"]["rocm"] =
            versions.iter().map(|it| json!({"version": it})).collect();
        serde_json::from_value::<format::Record>(record).unwrap().open()
    }

    fn names(changes: &[TestChange]) -> String {
        Vec::from_iter(changes.iter().map(|it| &*it.name)).join(" ")
    }

    #[test]
    fn only_what_an_upgrade_makes_worse_is_a_regression() {
        let old = record(&["6.4.3"], "PASS a-6.4.3, FAIL b-6.4.3");
        for (versions, tests, regressed) in [
            (&["7.1.1"][..], "PASS a-7.1.1, FAIL b-7.1.1", ""),
            (&["7.1.1"], "FAIL a-7.1.1, FAIL c-7.1.1", "a-7.1.1 c-7.1.1"),
            (&["7.1.1"], "UNSUPPORTED a-7.1.1", "a-6.4.3"),
            (&["6.4.3", "7.1.1"], "PASS a-6.4.3, FAIL a-7.1.1, FAIL b-7.1.1", "a-7.1.1"),
            (&[], "PASS c", ""),
        ] {
            assert_eq!(names(&regressions(&old, &record(versions, tests))), regressed, "{tests}");
        }
    }

    /// Builds the record of a custom script from `STEPS` or `STEPS: TESTS`. Each step is `NAME`, or
    /// `NAME!` if the step failed. The tests belong to the step `run`.
    fn run(text: &str) -> Record {
        let (steps, tests) = text.split_once(": ").unwrap_or((text, ""));
        let mut record = record(&["6.4.3"], tests);
        let step = |name: &str| Step {
            name: name.trim_end_matches('!').to_owned(),
            status: if name.ends_with('!') { Status::Failure } else { Status::Success },
            ..record.steps[0].clone()
        };
        record.steps = steps.split(' ').map(step).collect();
        record.profile.script = Some(ScriptFile::Own("gate.sh".parse().unwrap()));
        record
    }

    #[test]
    fn a_flake_in_the_old_image_does_not_hide_a_regression() {
        let failing = run("run!: FAIL a, FAIL b, PASS c");
        let mut old = failing.clone();
        assert!(
            old.shares_a_failure_with(&failing) && !old.shares_a_failure_with(&run("run!: FAIL c"))
        );
        old.add_passes_of_rerun(&run("run!: PASS a, FAIL b, FAIL c"));
        assert_eq!(names(&regressions(&old, &failing)), "a");
    }

    #[test]
    fn a_gate_passes_only_if_each_test_passes_in_most_attempts_and_some_test_proves_something() {
        const GREEN: &str = "run: PASS a, PASS b";
        const A_FAILS: &str = "run!: FAIL a, PASS b";
        const B_FAILS: &str = "run!: PASS a, FAIL b";
        for (old, attempts, planned, expected) in [
            (GREEN, &[GREEN][..], 3, "passed "),
            (GREEN, &[A_FAILS], 1, "regressed a"),
            (GREEN, &[A_FAILS], 3, "undecided a"),
            (GREEN, &[A_FAILS, A_FAILS], 3, "regressed a"),
            (GREEN, &[A_FAILS, GREEN], 3, "undecided a"),
            (GREEN, &[A_FAILS, GREEN, A_FAILS], 3, "regressed a"),
            (GREEN, &[A_FAILS, GREEN, GREEN], 3, "passed a"),
            (GREEN, &[A_FAILS, B_FAILS, B_FAILS], 3, "regressed b"),
            (GREEN, &[A_FAILS, B_FAILS, GREEN], 3, "passed a b"),
            (GREEN, &[A_FAILS, A_FAILS, GREEN, GREEN], 4, "regressed a"),
            (GREEN, &[A_FAILS, "run: PASS b"], 3, "regressed a"),
            (GREEN, &["run: PASS b", GREEN, GREEN], 3, "passed a"),
            (GREEN, &["run!: PASS a, PASS b, FAIL c", GREEN], 3, "regressed c"),
            (
                "link run: PASS a, PASS b",
                &["link! run!: FAIL a, PASS b", "link! run!: PASS a, FAIL b"],
                3,
                "regressed link",
            ),
            (A_FAILS, &[A_FAILS], 3, "passed "),
            ("build! run: PASS a", &["build! run: PASS a"], 3, "passed "),
            ("run build!: PASS a", &["run build!: PASS a"], 3, "red build"),
            ("setup run!: FAIL a", &["setup run!: FAIL a"], 3, "red run"),
            ("setup test!", &["setup test!"], 3, "red test"),
            ("setup test! cleanup", &["setup test! cleanup"], 3, "red test"),
            ("setup test!", &["setup test"], 3, "passed "),
            ("setup test", &["setup test!", "setup test", "setup test"], 3, "passed test"),
            ("run: UNSUPPORTED a", &["run: UNSUPPORTED a"], 3, "no test"),
        ] {
            let records = Vec::from_iter(attempts.iter().map(|text| run(text)));
            let found = match GateVerdict::of(&run(old), &records, planned) {
                GateVerdict::Passed { flakes } => format!("passed {}", names(&flakes)),
                GateVerdict::Regressed(tests) => format!("regressed {}", names(&tests)),
                GateVerdict::Undecided(tests) => format!("undecided {}", names(&tests)),
                GateVerdict::RedInBoth { step } => format!("red {step}"),
                GateVerdict::NoTest => "no test".to_owned(),
            };
            assert_eq!(found, expected, "{old} then {attempts:?}");
        }
    }
}
