//! What a new image has made worse. Steps count as tests, since a script may have no others.

use std::collections::HashSet;

use super::compare::{successions, swap_version};
use super::{Comparison, Record, TestChange};
use crate::config::ScriptFile;
use crate::pipeline::{Step, Test, failed_steps};

/// The steps that a script has without asking.
const UNASKED: [&str; 3] = ["preamble", "probe", "verdict"];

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
    let blank = |name: &str| {
        let mut versions = old_versions.iter().chain(&new_versions);
        versions.find_map(|it| swap_version(name, it, "*")).unwrap_or_else(|| name.to_owned())
    };
    let known: HashSet<String> =
        before.iter().filter(|it| it.failed()).map(|it| blank(&it.name)).collect();
    appeared.retain(|test| has_failed(&test.new) && !known.contains(&blank(&test.name)));

    let mut all = [broke, appeared, vanished].concat();
    all.sort_by_key(TestChange::is_step);
    all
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
