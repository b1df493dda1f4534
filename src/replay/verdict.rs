//! Compares each of the original's failures with the reproduction's result.

use std::collections::HashMap;

use serde::Serialize;

use super::Original;
use crate::pipeline::{PREAMBLE, Status, Test, failed_steps};
use crate::record::Record;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum ReplayVerdict {
    Same,
    Different,
    Passes,
    /// The test was built but not run.
    Compiles,
    NotRun,
    /// The test or step failed only in the reproduction.
    New,
}

impl ReplayVerdict {
    pub fn words(self) -> &'static str {
        match self {
            Self::Same => "fails the same way",
            Self::Different => "fails differently",
            Self::Passes => "passes",
            Self::Compiles => "compiles",
            Self::NotRun => "did not run",
            Self::New => "fails only here",
        }
    }
}

#[derive(Debug, Serialize)]
pub struct ReplayFinding {
    pub verdict: ReplayVerdict,
    pub step: String,
    pub sdk: Option<String>,
    /// The test's name, or `None` for a step that failed without a failed test.
    pub test: Option<String>,
}

impl Original {
    pub fn judge(&self, run: &Record) -> Vec<ReplayFinding> {
        let mut by_name: HashMap<&str, Vec<&Test>> = HashMap::new();
        run.tests.iter().for_each(|test| by_name.entry(&test.name).or_default().push(test));
        let mut findings = Vec::new();
        for old in &self.failed_tests {
            let same_name = by_name.entry(&old.name).or_default();
            let is_match = |new: &mut &Test| {
                (old.step.is_empty() || old.step == new.step)
                    && (old.sdk.is_none() || old.sdk == new.sdk)
            };
            let new = same_name.extract_if(.., is_match).max_by_key(|test| test.failed());
            findings.push(ReplayFinding::of_test(new.unwrap_or(old), of_test(old, new)));
        }
        let is_unmatched =
            |test: &&Test| by_name[&*test.name].iter().any(|it| std::ptr::eq(*it, *test));
        let new = run.tests.iter().filter(|test| test.failed()).filter(is_unmatched);
        findings.extend(new.map(|test| ReplayFinding::of_test(test, ReplayVerdict::New)));

        let has_tests =
            |step: &str| self.failed_tests.iter().any(|it| it.step == step || it.step.is_empty());
        for name in self.failed_steps.iter().filter(|step| !has_tests(step)) {
            let verdict = match run.steps.iter().find(|step| step.name == *name) {
                // A master's own step cannot be mapped to a step of the profile, so the whole run decides.
                None if self.has_foreign_steps && run.passed => ReplayVerdict::Passes,
                None if self.has_foreign_steps => ReplayVerdict::Different,
                // A record omits the preamble if the preamble passed without output.
                None if name == PREAMBLE => ReplayVerdict::Passes,
                None => ReplayVerdict::NotRun,
                Some(step) if step.status <= Status::Warnings => ReplayVerdict::Passes,
                Some(_) if self.ending.as_ref().is_none_or(|it| *it == run.ending) => {
                    ReplayVerdict::Same
                }
                Some(_) => ReplayVerdict::Different,
            };
            findings.push(ReplayFinding::of_step(name, verdict));
        }
        for step in failed_steps(&run.steps) {
            if !self.failed_steps.contains(&step.name)
                && findings.iter().all(|it| it.step != step.name)
            {
                findings.push(ReplayFinding::of_step(&step.name, ReplayVerdict::New));
            }
        }
        findings
    }
}

impl ReplayFinding {
    fn of_test(Test { step, sdk, name, .. }: &Test, verdict: ReplayVerdict) -> Self {
        Self { verdict, step: step.clone(), sdk: sdk.clone(), test: Some(name.clone()) }
    }

    fn of_step(step: &str, verdict: ReplayVerdict) -> Self {
        Self { verdict, step: step.to_owned(), sdk: None, test: None }
    }
}

fn of_test(old: &Test, new: Option<&Test>) -> ReplayVerdict {
    match new {
        Some(new) if new.failed() => {
            let outputs = old.output.as_deref().zip(new.output.as_deref());
            let is_same = old.code == new.code
                && outputs.is_none_or(|(a, b)| stable_words(a).eq(stable_words(b)));
            if is_same { ReplayVerdict::Same } else { ReplayVerdict::Different }
        }
        Some(new) if new.passed() && new.compile_only && !old.compile_only => {
            ReplayVerdict::Compiles
        }
        Some(new) if new.passed() => ReplayVerdict::Passes,
        _ => ReplayVerdict::NotRun,
    }
}

/// Returns the words of a test's output, without addresses, temporary files, process ids and times,
/// which change from run to run. Also maps a shared build's `/built/` to `/work/`.
fn stable_words(output: &str) -> impl Iterator<Item = String> {
    let is_stable = |word: &&str| {
        let is_time = word
            .trim_matches(|c: char| c.is_ascii_punctuation())
            .strip_suffix('s')
            .is_some_and(|it| it.trim_end_matches('m').parse::<f64>().is_ok());
        !(word.contains("0x") || word.contains("/tmp/") || word.starts_with("==") || is_time)
    };
    let lines = output.lines().filter(|line| !line.contains("(core dumped)"));
    lines
        .flat_map(str::split_whitespace)
        .filter(is_stable)
        .map(|it| it.replace("/built/", "/work/"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_is_the_same_if_its_code_and_its_stable_words_match() {
        let test = |code: &str, output: &str| Test {
            code: code.into(),
            output: Some(output.into()),
            ..Test::default()
        };
        let old = test("FAIL", "/built/install/bin/clang /tmp/a-1f.o at 0x7f01 in 0.31s: got 4");
        for (code, output, verdict) in [
            (
                "FAIL",
                "/work/install/bin/clang /tmp/a-c9.o at 0x5502 in 12ms: got 4",
                ReplayVerdict::Same,
            ),
            (
                "FAIL",
                "/work/install/bin/clang /tmp/a-c9.o at 0x5502 in 12ms: got 5",
                ReplayVerdict::Different,
            ),
            (
                "TIMEOUT",
                "/built/install/bin/clang /tmp/a-1f.o at 0x7f01 in 0.31s: got 4",
                ReplayVerdict::Different,
            ),
            ("XFAIL", "", ReplayVerdict::Passes),
            ("UNSUPPORTED", "", ReplayVerdict::NotRun),
        ] {
            assert_eq!(of_test(&old, Some(&test(code, output))), verdict, "{code} {output}");
        }
    }
}
