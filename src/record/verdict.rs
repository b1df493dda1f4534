//! Decides whether a run passed, from its steps and the test reports that its script wrote.

use std::collections::BTreeSet;

use super::Record;
use crate::config::ScriptFile;
use crate::pipeline::{Status, Step};

impl Record {
    /// Fails each step that has a failed test, unless the script has marked that step as a warning.
    pub fn judge_tests(&mut self) {
        // An upstream script writes one report for all of its steps, so a failed test cannot be matched
        // to a step. LLVM's master reads only the markers. If the script has marked any step as a
        // warning or a failure, that marker is therefore taken to cover the failed tests.
        let is_upstream = matches!(self.profile.script, Some(ScriptFile::Upstream(_)));
        if is_upstream && self.steps.iter().any(|step| step.status != Status::Success) {
            return;
        }
        let failed = self.tests.iter().filter(|test| test.failed());
        let reports = BTreeSet::from_iter(failed.map(|test| (&test.step, test.sdk.as_deref())));
        let names = reports.into_iter().map(|(step, sdk)| self.step_of_report(step, sdk));
        for name in BTreeSet::from_iter(names) {
            // Any of the steps that share a name may have written the report.
            let steps = self.steps.iter().filter(|step| step.is_called(&name));
            let statuses = BTreeSet::from_iter(steps.map(|step| step.status));
            let has_failed = statuses.last() > Some(&Status::Warnings);
            if !has_failed && statuses != BTreeSet::from([Status::Warnings]) {
                self.fail_step(&name, None);
            }
        }
    }

    /// Returns the name of the step that wrote the report `STEP@SDK.json`. That name is normally `STEP`.
    /// A step's name may itself contain an `@`, so a step named `STEP@SDK` is preferred if the record
    /// has one.
    pub fn step_of_report(&self, step: &str, sdk: Option<&str>) -> String {
        let whole = sdk.map(|sdk| format!("{step}@{sdk}"));
        whole
            .filter(|name| self.steps.iter().any(|it| it.is_called(name)))
            .unwrap_or_else(|| step.to_owned())
    }

    /// Marks the last step with this name as failed. A step with warnings is chosen only if no other
    /// step has the name. If no step has the name, as can happen for a test report, a step is added.
    pub fn fail_step(&mut self, name: &str, note: Option<String>) {
        let named = self.steps.iter().enumerate().filter(|(_, step)| step.is_called(name));
        let found = named.max_by_key(|(_, step)| step.status != Status::Warnings);
        let index = found.map(|(index, _)| index).unwrap_or_else(|| {
            self.steps.push(Step {
                name: name.to_owned(),
                started: self.seconds,
                ..Step::default()
            });
            self.steps.len() - 1
        });
        let step = &mut self.steps[index];
        step.status = step.status.max(Status::Failure);
        step.text.extend(note);
        self.passed = false;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::UpstreamScript;
    use crate::pipeline::{Reader, Test};

    /// Judges a record with one failed test, whose report is named `report`. `script` lists the steps,
    /// with `!` after each step that has warnings.
    fn judge(script: &str, report: &str, file: Option<ScriptFile>) -> (bool, String) {
        let mut record =
            Record::parse(include_bytes!("../../tests/formats/record-1.json")).unwrap();
        let mut reader = Reader::new();
        for step in script.split(' ') {
            let warning = if step.ends_with('!') { "@@@STEP_WARNINGS@@@\n" } else { "" };
            let name = step.trim_end_matches('!');
            reader.feed(format!("@@@BUILD_STEP {name}@@@\n{warning}").as_bytes(), 0.0);
        }
        (record.steps, record.passed) = (reader.finish(false, 0.0), true);
        record.profile.script = file;
        let (step, sdk) =
            report.split_once('@').map_or((report, None), |(step, sdk)| (step, Some(sdk.into())));
        record.tests =
            vec![Test { step: step.into(), sdk, code: "FAIL".into(), ..Test::default() }];
        // The `report` command judges a stored record again, so a second call must change nothing.
        record.judge_tests();
        record.judge_tests();
        let steps = record.steps.iter().map(|it| format!("{}={:?}", it.name, it.status));
        (record.passed, Vec::from_iter(steps).join(" "))
    }

    #[test]
    fn a_failed_test_fails_its_step_unless_the_step_is_a_warning() {
        for (script, report, passed, wanted) in [
            ("test tidy", "test", false, "test=Failure tidy=Success"),
            ("Test!", "test", true, "Test=Warnings"),
            ("lint!", "test", false, "lint=Warnings test=Failure"),
            ("test! test", "test", false, "test=Warnings test=Failure"),
            ("test test!", "test", false, "test=Failure test=Warnings"),
            ("test test", "test", false, "test=Success test=Failure"),
            ("test! test!", "test", true, "test=Warnings test=Warnings"),
            ("test!", "test@gfx", true, "test=Warnings"),
            ("test! test@gfx", "test@gfx", false, "test=Warnings test@gfx=Failure"),
            ("test test@gfx!", "test@gfx", true, "test=Success test@gfx=Warnings"),
        ] {
            assert_eq!(judge(script, report, None), (passed, wanted.to_owned()), "{script}");
        }
    }

    #[test]
    fn an_upstream_script_excuses_its_failed_tests_with_a_warning_on_any_step() {
        for (script, passed) in [("script check!", true), ("script check", false)] {
            let (source, path) = ("llvm".parse().unwrap(), "bot.py".parse().unwrap());
            let file = ScriptFile::Upstream(UpstreamScript { source, path, arguments: Vec::new() });
            assert_eq!(judge(script, "script", Some(file)).0, passed, "{script}");
        }
    }
}
