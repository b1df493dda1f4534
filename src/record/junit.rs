//! Renders records as JUnit XML, following Jenkins's `junit-10.xsd`. Each device gets one suite for
//! each SDK, and one suite for its steps.

use std::collections::BTreeMap;

use maud::{Markup, html};

use super::Record;
use crate::pipeline::{Test, TestCounts};
use crate::ui::printable;

/// Renders the XML document. `unfinished` lists the folders of the workers that left a log and no
/// record.
pub fn document<'a>(
    records: impl IntoIterator<Item = &'a Record>,
    unfinished: &[String],
) -> String {
    let suites = html! {
        testsuites name="botyard" {
            @for record in records { (suites(record)) }
            @for folder in unfinished { "\n" (unfinished_suite(folder)) }
            "\n"
        }
    };
    format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n{}\n", suites.into_string())
}

fn suites(record: &Record) -> Markup {
    // Steps are reported as tests, because a broken build has no failed test and would appear to pass.
    let mut steps = record.steps_as_tests();
    // A run can fail without a failed step, for example when its GPU is unusable.
    if !record.passed && !steps.iter().any(Test::failed) {
        steps.push(Test {
            step: "a step".into(),
            name: "finish".into(),
            code: "ERROR".into(),
            output: Some(record.ending.to_string()),
            ..Test::default()
        });
    }
    let mut suites = BTreeMap::from([("steps", Vec::from_iter(&steps))]);
    for test in &record.tests {
        suites.entry(test.sdk.as_deref().unwrap_or("tests")).or_default().push(test);
    }
    let scope = if record.compile_only { " (compile only)" } else { "" };
    html! {
        @for (part, tests) in suites {
            @let TestCounts { failed, not_run, .. } = TestCounts::of(tests.iter().copied());
            @let name = format!("{}, {}, {part}{scope}", record.profile_name, record.device());
            "\n"
            testsuite name=(printable(&name)) tests=(tests.len()) failures=(failed) errors="0" skipped=(not_run) {
                @for test in &tests { "\n" (case(test)) }
            }
        }
    }
}

fn unfinished_suite(folder: &str) -> Markup {
    html! {
        testsuite name=(printable(folder)) tests="1" failures="0" errors="1" skipped="0" {
            testcase classname="a step" name="finish" { error message="unfinished" {} }
        }
    }
}

fn case(test: &Test) -> Markup {
    let [step, name, code] = [&test.step, &test.name, &test.code].map(|text| printable(text));
    html! {
        testcase classname=(step) name=(name) time=[test.seconds.map(|it| format!("{:.3}", it.max(0.0)))] {
            @if test.failed() {
                failure message=(code) { (printable(test.output.as_deref().unwrap_or_default())) }
            } @else if !test.passed() {
                skipped message=(code) {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_without_steps_has_a_failure_unless_it_passed() {
        for passed in [false, true] {
            let record =
                Record::parse(include_bytes!("../../tests/formats/record-1.json")).unwrap();
            let record = Record { passed, steps: Vec::new(), tests: Vec::new(), ..record };
            assert_eq!(document([&record], &[]).contains("<failure "), !passed);
        }
    }
}
