//! Records as JUnit XML: a suite for each device and SDK, and one for each device's steps.

use std::collections::BTreeMap;
use std::time::Duration;

use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use super::Record;
use crate::error::{Error, Result};
use crate::pipeline::{Status, Step, Test, failed_steps};
use crate::ui::printable;

pub fn document<'a>(records: impl IntoIterator<Item = &'a Record>) -> Result<String> {
    let mut report = Report::new("botyard");
    for record in records {
        // A build that broke has no failed test, and must not look green.
        let failed = failed_steps(&record.steps);
        let steps = record.steps.iter().filter(|it| it.status <= Status::Warnings).chain(failed);
        let mut suites = BTreeMap::from([("steps", steps.map(of_step).collect())]);
        for test in &record.tests {
            let cases: &mut Vec<_> =
                suites.entry(test.sdk.as_deref().unwrap_or("tests")).or_default();
            cases.push(of_test(test));
        }
        let scope = if record.compile_only { " (compile only)" } else { "" };
        for (part, cases) in suites {
            let name = format!("{}, {}, {part}{scope}", record.profile_name, record.device());
            let mut suite = TestSuite::new(printable(&name));
            suite.add_test_cases(cases);
            report.add_test_suite(suite);
        }
    }
    report.to_string().map_err(Error::environment)
}

fn of_step(step: &Step) -> TestCase {
    let mut status = match step.status {
        Status::Success | Status::Warnings => TestCaseStatus::success(),
        Status::Failure | Status::Exception => TestCaseStatus::non_success(NonSuccessKind::Error),
    };
    status.set_message("the step failed; its output is in the run's log");
    case("steps", &step.name, Some(step.seconds), status)
}

fn of_test(test: &Test) -> TestCase {
    let mut status = match test {
        _ if test.passed() => TestCaseStatus::success(),
        _ if test.failed() => TestCaseStatus::non_success(NonSuccessKind::Failure),
        _ => TestCaseStatus::skipped(),
    };
    status.set_message(printable(&test.code));
    if let Some(output) = &test.output {
        status.set_description(printable(output));
    }
    case(&test.step, &test.name, test.seconds, status)
}

fn case(class: &str, name: &str, seconds: Option<f64>, status: TestCaseStatus) -> TestCase {
    let mut case = TestCase::new(printable(name), status);
    case.set_classname(printable(class));
    case.time = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    case
}
