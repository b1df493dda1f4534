//! lit's JSON reports (`lit -o`).

use std::io::{BufReader, Read};

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A failed test's output is kept up to this length, from its end.
const LONGEST_OUTPUT: usize = 1 << 16;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Test {
    pub step: String,
    /// The SDK that it was built with: `rocm-6.4.3`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sdk: Option<String>,
    /// `PASS` then means that it was built.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub compile_only: bool,
    /// `SUITE :: PATH`
    pub name: String,
    /// lit's own word: `PASS`, `XFAIL`, `TIMEOUT`…
    pub code: String,
    pub seconds: Option<f64>,
    /// Only a failed test's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metrics: Option<Value>,
}

impl Test {
    pub fn failed(&self) -> bool {
        // NOEXE is llvm-test-suite's word for a test that did not build.
        ["FAIL", "XPASS", "UNRESOLVED", "TIMEOUT", "NOEXE", "KPASS", "ERROR"].contains(&&*self.code)
    }

    pub fn passed(&self) -> bool {
        ["PASS", "FLAKYPASS", "XFAIL", "NOCHANGE"].contains(&&*self.code)
    }
}

/// Text as it stands for itself in one of lit's filters.
pub fn literal(text: &str) -> String {
    let escape = |c: char| if c.is_ascii_punctuation() { format!("\\{c}") } else { c.to_string() };
    text.chars().map(escape).collect()
}

#[derive(Deserialize)]
struct Report {
    tests: Vec<Reported>,
}

/// Drops output as each test is read: that of `check-all` comes to hundreds of megabytes.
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
    fn from(Entry { name, code, elapsed, output, metrics }: Entry) -> Self {
        let test = Test { name, code, seconds: elapsed, metrics, ..Test::default() };
        let end = |text: String| {
            text[text.ceil_char_boundary(text.len().saturating_sub(LONGEST_OUTPUT))..].to_owned()
        };
        Self(Test { output: output.filter(|_| test.failed()).map(end), ..test })
    }
}

/// Adds the tests of any number of reports, one after another. Those before an error stay.
pub fn read(
    step: &str,
    sdk: Option<&str>,
    reports: impl Read,
    tests: &mut Vec<Test>,
) -> serde_json::Result<()> {
    let place =
        |Reported(test)| Test { step: step.to_owned(), sdk: sdk.map(str::to_owned), ..test };
    for report in
        serde_json::Deserializer::from_reader(BufReader::new(reports)).into_iter::<Report>()
    {
        tests.extend(report?.tests.into_iter().map(place));
    }
    Ok(())
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Tally {
    pub passed: usize,
    pub failed: usize,
    /// Unsupported or skipped, and any code that is new to botyard.
    pub not_run: usize,
}

impl Tally {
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
            {"tests": [{"name": "c", "code": "FUTURE"}, {"name": "d", "code": "XPASS"}]}
            {"tests": [{"name": "cut sho"#;
        let mut tests = Vec::new();
        assert!(read("check", None, reports.as_bytes(), &mut tests).is_err());
        assert_eq!(Tally::of(&tests), Tally { passed: 1, failed: 2, not_run: 1 });
        assert_eq!([tests[0].output.as_deref(), tests[1].output.as_deref()], [None, Some("kept")]);
    }
}
