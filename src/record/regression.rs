//! What a new image has made worse. Steps count as tests, since a script may have no others.

use std::collections::HashSet;

use super::compare::{successions, swap_version};
use super::{Comparison, Record, TestChange};
use crate::config::ScriptFile;
use crate::pipeline::{PREAMBLE, Step, Test, failed_steps};

/// The steps that a script has without asking.
const UNASKED: [&str; 3] = [PREAMBLE, "probe", "verdict"];

/// The tests that passed and now fail or are gone, and the new ones that fail. Steps come last.
pub fn regressions(old: &Record, new: &Record) -> Vec<TestChange> {
    let (before, images) = (old.outcomes(), [&old.lock.image, &new.lock.image]);
    let successions = successions(images[0], images[1]);
    let Comparison { broke, mut appeared, mut vanished, .. } =
        Comparison::of_tests(&before, &new.outcomes(), &successions);
    let [old_versions, new_versions] =
        images.map(|it| Vec::from_iter(it.sdks().map(|sdk| sdk.number())));

    // An SDK that is taken out takes its tests with it.
    let is_dropped =
        |it: &&String| !new_versions.contains(it) && successions.iter().all(|(old, _)| old != *it);
    vanished.retain(|test| {
        let mentions = |it: &String| {
            test.sdk.iter().chain([&test.name]).any(|text| swap_version(text, it, "").is_some())
        };
        !has_failed(&test.old) && !old_versions.iter().filter(is_dropped).any(mentions)
    });
    // One that is added may fail where the others did.
    let blank = |name: &str| blank(name, old, new);
    let known: HashSet<String> =
        before.iter().filter(|it| it.failed()).map(|it| blank(&it.name)).collect();
    appeared.retain(|test| has_failed(&test.new) && !known.contains(&blank(&test.name)));

    let mut all = [broke, appeared, vanished].concat();
    all.sort_by_key(TestChange::is_step);
    all
}

/// Of the regressions of an earlier run, those that `repeat` has shown to be flakes.
pub fn take_flakes(
    regressed: &mut Vec<TestChange>,
    old: &Record,
    repeat: &Record,
) -> Vec<TestChange> {
    let key = |it: &TestChange| (it.step.clone(), blank(&it.name, old, repeat));
    let again: HashSet<_> = regressions(old, repeat).iter().map(key).collect();
    let outcomes = repeat.outcomes();
    let passed: HashSet<_> =
        outcomes.iter().filter(|it| it.passed()).map(|it| (&it.step, &it.name)).collect();
    let is_flake = |it: &mut TestChange| {
        !again.contains(&key(it)) && (it.new.is_none() || passed.contains(&(&it.step, &it.name)))
    };
    let flakes = Vec::from_iter(regressed.extract_if(.., is_flake));
    // A step is red whichever of its tests fails.
    regressed.retain(|it| !it.is_step() || flakes.iter().all(|flake| flake.step != it.name));
    flakes
}

/// A name without the version of any SDK that either run had.
fn blank(name: &str, old: &Record, new: &Record) -> String {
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

/// In place of the step of a test that is itself one.
const STEPS: &str = "a step";

impl Record {
    pub(super) fn steps_as_tests(&self) -> Vec<Test> {
        let failed = failed_steps(&self.steps);
        let as_test = |step: &Step| {
            let code = match failed.iter().any(|it| std::ptr::eq(*it, step)) {
                true => "FAIL",
                false if UNASKED.contains(&&*step.name) => return None,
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

    fn outcomes(&self) -> Vec<Test> {
        [self.tests.clone(), self.steps_as_tests()].concat()
    }

    /// A generated script's steps are no tests, and nor is compiling.
    pub fn has_passed_a_test(&self) -> bool {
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
    use crate::record::format;

    /// Each test is `CODE NAME`, with the version of its ROCm after a dash.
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

    #[test]
    fn a_flake_is_a_test_that_passes_in_a_repeat_and_not_one_that_is_gone_from_it() {
        let old = record(&["6.4.3"], "PASS a-6.4.3, PASS b-6.4.3, PASS c-6.4.3");
        let mut regressed =
            regressions(&old, &record(&["7.1.1"], "FAIL a-7.1.1, FAIL b-7.1.1, FAIL d-7.1.1"));
        let flakes =
            take_flakes(&mut regressed, &old, &record(&["7.1.1"], "PASS a-7.1.1, FAIL c-7.1.1"));
        assert_eq!([names(&flakes), names(&regressed)], ["a-7.1.1", "b-7.1.1 d-7.1.1 c-6.4.3"]);
    }
}
