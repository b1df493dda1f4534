//! Compares the tests of two records. When one SDK version replaces another, their tests are matched,
//! even though the test names contain the version.

use std::collections::{HashMap, HashSet};
use std::fmt::{self, Display};

use serde::Serialize;

use super::Record;
use crate::config::{Image, Sdk};
use crate::pipeline::{Test, worst_of_each};
use crate::ui;

#[derive(Debug, Default, Serialize)]
pub struct Comparison {
    pub broke: Vec<TestChange>,
    pub fixed: Vec<TestChange>,
    /// The tests that ran only in the new record. `vanished` lists the tests that ran only in the old
    /// record.
    pub appeared: Vec<TestChange>,
    pub vanished: Vec<TestChange>,
}

/// A test whose result changed. If the test was renamed, `name` is the new name.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct TestChange {
    pub step: String,
    pub sdk: Option<String>,
    pub name: String,
    /// lit's result codes in the old and the new record.
    pub old: Option<String>,
    pub new: Option<String>,
}

impl Comparison {
    pub fn new(old: &Record, new: &Record) -> Self {
        Self::of_tests(&old.tests, &new.tests, &version_changes(&old.lock.image, &new.lock.image))
    }

    pub(super) fn of_tests(
        old: &[Test],
        new: &[Test],
        version_changes: &[(String, String)],
    ) -> Self {
        let as_before = |text: &str| {
            let renamed =
                version_changes.iter().find_map(|(old, new)| swap_version(text, new, old));
            renamed.unwrap_or_else(|| text.to_owned())
        };
        let key = |test: &Test, name: &dyn Fn(&str) -> String| {
            (name(&test.step), test.sdk.as_deref().map(name), name(&test.name))
        };
        let has_run = |test: &&Test| test.passed() || test.failed();
        let [old, new] = [old, new].map(|tests| worst_of_each(tests.to_vec()));
        let earlier: HashMap<_, _> =
            old.iter().enumerate().map(|(index, it)| (key(it, &str::to_owned), index)).collect();

        let (mut comparison, mut matched) = (Self::default(), HashSet::new());
        for test in new.iter().filter(has_run) {
            let same = earlier.get(&key(test, &str::to_owned));
            let index = same.or_else(|| earlier.get(&key(test, &as_before))).copied();
            matched.extend(index);
            let before = index.map(|index| &old[index]).filter(has_run);
            let list = match (before.map(Test::failed), test.failed()) {
                (None, _) => &mut comparison.appeared,
                (Some(false), true) => &mut comparison.broke,
                (Some(true), false) => &mut comparison.fixed,
                _ => continue,
            };
            list.push(TestChange::new(test, before, Some(test)));
        }
        let mut unmatched =
            Vec::from_iter(earlier.into_values().filter(|it| !matched.contains(it)));
        unmatched.sort();
        let gone = unmatched.into_iter().map(|index| &old[index]).filter(has_run);
        comparison.vanished = gone.map(|test| TestChange::new(test, Some(test), None)).collect();
        comparison
    }

    pub fn lines(&self) -> impl Iterator<Item = String> {
        let Self { broke, fixed, appeared, vanished } = self;
        [("broke", broke), ("fixed", fixed), ("appeared", appeared), ("vanished", vanished)]
            .into_iter()
            .flat_map(|(word, tests)| tests.iter().map(move |test| format!("{word:8}  {test}")))
    }
}

impl TestChange {
    fn new(Test { step, sdk, name, .. }: &Test, old: Option<&Test>, new: Option<&Test>) -> Self {
        let [old, new] = [old, new].map(|side| side.map(|test| test.code.clone()));
        Self { step: step.clone(), sdk: sdk.clone(), name: name.clone(), old, new }
    }
}

impl Display for TestChange {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let codes = Vec::from_iter([&self.old, &self.new].into_iter().flatten().cloned());
        let place = Vec::from_iter([&self.step].into_iter().chain(&self.sdk).cloned());
        let details = format!("{}: {}", place.join(", "), codes.join(" -> "));
        write!(formatter, "{} ({})", ui::sanitize_line(&self.name), ui::sanitize_line(&details))
    }
}

/// Replaces the SDK's version in a test's name with `*`, so that the name is the same for every version.
pub fn without_version(name: &str, sdk: Option<&str>) -> String {
    let version = sdk.and_then(|sdk| sdk.split_once('-')).map(|(_, version)| version);
    version.and_then(|it| swap_version(name, it, "*")).unwrap_or_else(|| name.to_owned())
}

/// Pairs each removed SDK version with the added version of the same kind that replaces it.
pub(super) fn version_changes(old: &Image, new: &Image) -> Vec<(String, String)> {
    let only_in = |image: &Image, other: &Image| {
        Vec::from_iter(image.sdks().filter(|sdk| other.sdks().all(|it| it.name() != sdk.name())))
    };
    let mut gone = only_in(old, new);
    let pair = |added: Sdk| {
        let removed = gone.remove(gone.iter().position(|it| it.kind == added.kind)?);
        Some((removed.number(), added.number()))
    };
    only_in(new, old).into_iter().filter_map(pair).collect()
}

/// Replaces the last occurrence of `version` in `text` with `other`. An occurrence is skipped if a digit
/// or a dot precedes it, or if a digit follows it. Returns `None` if there is no match.
pub(super) fn swap_version(text: &str, version: &str, other: &str) -> Option<String> {
    let is_whole = |(start, _): &(usize, &str)| {
        !text[..*start].ends_with(|c: char| c.is_ascii_digit() || c == '.')
            && !text[start + version.len()..].starts_with(|c: char| c.is_ascii_digit())
    };
    let (start, _) = text.rmatch_indices(version).find(is_whole)?;
    Some(format!("{}{other}{}", &text[..start], &text[start + version.len()..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tests(list: &str) -> Vec<Test> {
        let pairs = list.split(", ").flat_map(|it| it.split_once(' '));
        pairs
            .map(|(code, name)| Test { code: code.into(), name: name.into(), ..Test::default() })
            .collect()
    }

    #[test]
    fn tests_are_matched_across_a_change_of_sdk_version() {
        let old = tests("PASS a-6.4.3.test, FAIL b-6.4.3, PASS c, FAIL d, PASS e, PASS f-17.1.1");
        let new = tests(
            "FAIL a-7.1.1.test, PASS b-7.1.1, UNSUPPORTED c, TIMEOUT d, PASS f-17.1.1, PASS g",
        );
        let found = Comparison::of_tests(&old, &new, &[("6.4.3".into(), "7.1.1".into())]);
        let names = |list: Vec<TestChange>| Vec::from_iter(list.into_iter().map(|it| it.name));
        assert_eq!(
            [found.broke, found.fixed, found.appeared, found.vanished].map(names),
            [&["a-7.1.1.test"][..], &["b-7.1.1"], &["g"], &["c", "e"]]
        );
    }
}
