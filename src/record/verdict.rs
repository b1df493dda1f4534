//! Decides whether a run passed, from its steps and the test reports that its script wrote.

use std::collections::BTreeSet;

use super::Record;
use crate::config::ScriptFile;
use crate::pipeline::{Status, Step};

impl Record {
    /// Fails each step that has a failed test, unless the script has marked that step as a warning.
    pub fn judge_tests(&mut self) {
        // An upstream script writes one report for all of its steps, and marks the failed step itself.
        let has_marked_its_own =
            matches!(self.profile.script, Some(ScriptFile::Upstream(_))) && !self.passed;
        let failed = self.tests.iter().filter(|test| test.failed() && !has_marked_its_own);
        for name in BTreeSet::from_iter(failed.map(|test| test.step.clone())) {
            if self
                .steps
                .iter()
                .filter(|step| step.is_called(&name))
                .all(|step| step.status == Status::Success)
            {
                self.fail_step(&name, None);
            }
        }
    }

    /// Fails the last step with this name. A report may match no step, in which case a step is added
    /// for it.
    pub fn fail_step(&mut self, name: &str, note: Option<String>) {
        let index = self.steps.iter().rposition(|step| step.is_called(name)).unwrap_or_else(|| {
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
    use crate::pipeline::{Reader, Test};

    #[test]
    fn a_failed_test_fails_its_step_unless_the_step_is_a_warning() {
        for (output, passed, wanted) in [
            ("@@@BUILD_STEP test@@@\n@@@BUILD_STEP tidy@@@", false, "test=Failure tidy=Success"),
            ("@@@BUILD_STEP Test@@@\n@@@STEP_WARNINGS@@@", true, "Test=Warnings"),
            ("@@@BUILD_STEP lint@@@\n@@@STEP_WARNINGS@@@", false, "lint=Warnings test=Failure"),
        ] {
            let mut record =
                Record::parse(include_bytes!("../../tests/formats/record-1.json")).unwrap();
            let mut reader = Reader::new();
            reader.feed(output.as_bytes(), 0.0);
            (record.steps, record.passed) = (reader.finish(false, 0.0), true);
            record.tests =
                vec![Test { step: "test".into(), code: "FAIL".into(), ..Test::default() }];
            record.judge_tests();
            let steps = Vec::from_iter(
                record.steps.iter().map(|it| format!("{}={:?}", it.name, it.status)),
            );
            assert_eq!((record.passed, &*steps.join(" ")), (passed, wanted));
        }
    }
}
