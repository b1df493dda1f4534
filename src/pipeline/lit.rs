//! lit's JSON reports (`lit -o`).

use std::collections::{HashMap, HashSet};
use std::io::{BufRead, BufReader, Read};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::python_json::PythonJson;
use crate::redact;

/// The number of bytes kept from the end of a failed test's output.
const MAX_TEST_OUTPUT: usize = 1 << 16;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Test {
    pub step: String,
    /// The SDK that the test was built with, such as `rocm-6.4.3`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sdk: Option<String>,
    /// Whether the test was only compiled. If so, `PASS` means that the test compiled.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub compile_only: bool,
    /// The name in lit's format: `SUITE :: PATH`.
    pub name: String,
    /// lit's result code, such as `PASS`, `XFAIL` or `TIMEOUT`.
    pub code: String,
    pub seconds: Option<f64>,
    /// The test's output, which is kept only for a failed test.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metrics: Option<Value>,
}

impl Test {
    /// Returns whether the test failed. A test suite can define its own codes, such as
    /// llvm-test-suite's `NOEXE`, and a report does not say which of those codes are failures. An
    /// unknown code therefore counts as a failure.
    pub fn failed(&self) -> bool {
        let not_run = ["", "UNSUPPORTED", "SKIPPED", "EXCLUDED", "UNTESTED"];
        !self.passed() && !not_run.contains(&&*self.code)
    }

    /// Returns whether the test passed. A result code that a suite defines counts as a pass if it ends
    /// in `_PASS`, like lit's example `CUSTOM_PASS`, and does not contain `UNEXPECTED`.
    pub fn passed(&self) -> bool {
        ["PASS", "FLAKYPASS", "XFAIL", "KFAIL", "NOCHANGE"].contains(&&*self.code)
            || self.code.ends_with("_PASS") && !self.code.contains("UNEXPECTED")
    }

    /// Returns a sort key for duplicate results of one test: failed ranks above passed, and passed ranks
    /// above not run.
    pub fn severity(&self) -> (bool, bool) {
        (self.failed(), self.passed())
    }

    /// Truncates the output to its last `length` bytes.
    pub(super) fn truncate_output(&mut self, length: usize) {
        if let Some(text) = self.output.as_mut().filter(|text| text.len() > length) {
            *text = text[text.ceil_char_boundary(text.len() - length)..].to_owned();
        }
    }
}

/// Removes duplicate results. If one step ran a test more than once with the same SDK, only the worst
/// result is kept.
pub fn worst_of_each(tests: Vec<Test>) -> Vec<Test> {
    let mut worst: HashMap<_, usize> = HashMap::new();
    for (index, test) in tests.iter().enumerate() {
        let kept = worst.entry((&test.step, &test.sdk, &test.name)).or_insert(index);
        if test.severity() > tests[*kept].severity() {
            *kept = index;
        }
    }
    let kept: HashSet<usize> = worst.into_values().collect();
    (0..).zip(tests).filter(|(index, _)| kept.contains(index)).map(|(_, test)| test).collect()
}

/// Escapes text so that a lit filter, which is a regular expression, matches the text literally.
pub fn literal(text: &str) -> String {
    let escape = |c: char| if c.is_ascii_punctuation() { format!("\\{c}") } else { c.to_string() };
    text.chars().map(escape).collect()
}

#[derive(Deserialize)]
struct Report {
    /// Defaults to empty, so that a JSON file that is not a lit report yields no tests.
    #[serde(default)]
    tests: Vec<Reported>,
}

/// A parsed test. Unless the test failed, its output is dropped during parsing, because the output of
/// `check-all` amounts to hundreds of megabytes.
#[derive(Deserialize)]
#[serde(from = "Entry")]
struct Reported(Test);

#[derive(Deserialize)]
struct Entry {
    name: String,
    code: String,
    elapsed: Option<f64>,
    output: Option<String>,
    metrics: Option<Value>,
}

impl From<Entry> for Reported {
    fn from(Entry { name, code, elapsed, output, mut metrics }: Entry) -> Self {
        metrics.iter_mut().for_each(redact::mask_json);
        let (name, code) = (redact::masked(name), code.trim().to_uppercase());
        let mut test = Test { name, code, seconds: elapsed, metrics, ..Test::default() };
        test.output = output.filter(|_| test.failed()).map(redact::masked);
        test.truncate_output(MAX_TEST_OUTPUT);
        Self(test)
    }
}

/// Appends the tests from a stream of concatenated reports. On an error, the tests of the earlier
/// reports remain in `tests`.
pub fn read(
    step: &str,
    sdk: Option<&str>,
    reports: impl Read,
    tests: &mut Vec<Test>,
) -> serde_json::Result<()> {
    let place =
        |Reported(test)| Test { step: step.to_owned(), sdk: sdk.map(str::to_owned), ..test };
    let mut reports = BufReader::new(PythonJson::new(reports));
    // A top-level array, as in `compile_commands.json`, is not a lit report.
    if reports.fill_buf().map_err(serde_json::Error::io)?.trim_ascii_start().starts_with(b"[") {
        return Ok(());
    }
    for report in serde_json::Deserializer::from_reader(reports).into_iter::<Report>() {
        tests.extend(report?.tests.into_iter().map(place));
    }
    Ok(())
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct TestCounts {
    pub passed: usize,
    pub failed: usize,
    /// The number of tests that were unsupported or skipped.
    pub not_run: usize,
}

impl TestCounts {
    pub fn of<'a>(tests: impl IntoIterator<Item = &'a Test>) -> Self {
        let mut tally = Self::default();
        for test in tests {
            match test {
                _ if test.passed() => tally.passed += 1,
                _ if test.failed() => tally.failed += 1,
                _ => tally.not_run += 1,
            }
        }
        tally
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reports_follow_each_other_and_may_hold_what_is_new() {
        let reports = r#"
            {"__version__": [22], "tests": [
                {"name": "a", "code": "XFAIL", "elapsed": null, "output": "dropped", "new": 1},
                {"name": "b", "code": "NOEXE", "elapsed": 1.5, "output": "kept"}]}
            {"tests": [{"name": "c", "code": "SKIPPED"}, {"name": "d", "code": "XPASS"}]}
            {"tests": [{"name": "cut sho"#;
        let mut tests = Vec::new();
        assert!(read("check", None, reports.as_bytes(), &mut tests).is_err());
        assert_eq!(TestCounts::of(&tests), TestCounts { passed: 1, failed: 2, not_run: 1 });
        assert_eq!([tests[0].output.as_deref(), tests[1].output.as_deref()], [None, Some("kept")]);
    }

    #[test]
    fn pythons_extensions_lose_no_test_and_the_worse_of_two_results_stands() {
        let report = r#"{"tests": [
            {"name": "NaN \udc80 \ud83d\ude00 \\ud800", "code": "PASS", "metrics": {"t\ud800": [NaN, -Infinity]}},
            {"name": "twice", "code": "PASS", "elapsed": Infinity}, {"name": "twice", "code": "fail"},
            {"name": "twice", "code": "UNSUPPORTED"}]}"#;
        let mut tests = Vec::new();
        read("check", None, report.as_bytes(), &mut tests).unwrap();
        let found =
            Vec::from_iter(worst_of_each(tests).into_iter().map(|it| it.code + " " + &it.name));
        assert_eq!(found, [r"PASS NaN \udc80 😀 \ud800", "FAIL twice"]);
    }

    #[test]
    fn a_code_that_is_not_known_to_be_harmless_is_a_failure() {
        for (code, failed, passed) in [
            ("CUSTOM", true, false),
            ("CUSTOM_FAILURE", true, false),
            ("UNEXPECTED_PASS", true, false),
            ("XPASS", true, false),
            ("CUSTOM_PASS", false, true),
            ("EXCLUDED", false, false),
        ] {
            let test = Test { code: code.into(), ..Test::default() };
            assert_eq!(test.severity(), (failed, passed), "{code}");
        }
    }

    #[test]
    fn names_that_are_not_unicode_stay_distinct_and_a_huge_number_loses_no_test() {
        let huge = "9".repeat(400);
        let test = |name: &[u8], number: &str| {
            let rest = format!(r#"", "code": "PASS", "metrics": {{"m": {number}}}}}]}}"#);
            [br#"{"tests": [{"name": ""#, name, rest.as_bytes(), b"\n"].concat()
        };
        let reports = [
            test(br"b\udc80", "1e999"),
            test(br"b\udc81", "-1.5E+999"),
            test(b"b\x80", &huge),
            test(b"b\x81", "1e-999"),
            test(b"1e999", "1e100"),
        ];
        let mut tests = Vec::new();
        read("check", None, &reports.concat()[..], &mut tests).unwrap();
        let describe = |test: Test| (test.name, test.metrics.unwrap()["m"].is_null());
        let wanted = [
            (r"b\udc80", true),
            (r"b\udc81", true),
            (r"b\x80", true),
            (r"b\x81", false),
            ("1e999", false),
        ];
        assert_eq!(
            Vec::from_iter(worst_of_each(tests).into_iter().map(describe)),
            wanted.map(|(name, is_null)| (name.to_owned(), is_null))
        );
    }
}
