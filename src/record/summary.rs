//! Summarizes a record in a few lines: the result, and any failed steps and tests with the end of
//! their output.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use console::style;

use super::{Ending, Record};
use crate::pipeline::{CacheUse, Status, Step, TestCounts};
use crate::ui;

const MAX_STEPS_SHOWN: usize = 3;
const MAX_TESTS_SHOWN: usize = 10;
const LOG_LINES: usize = 20;
const LOG_BYTES: u64 = 8192;

impl Record {
    pub fn summary(&self, title: &str, log: &Path) -> String {
        let mut lines = vec![format!("{}: {}", style(title).bold(), self.headline())];
        for (sdk, tally) in self.tallies_by_sdk() {
            lines.push(format!("  {}: {}", ui::sanitize_line(sdk), self.describe_tally(tally)));
        }
        if !matches!(self.ending, Ending::Exited { status: 0 | 1 }) {
            lines.push(format!("  {}", self.ending));
        }
        if self.out_of_memory && self.ending != Ending::OutOfMemory {
            lines.push(format!("  {}, and a process was killed", Ending::OutOfMemory));
        }
        let problem_steps: Vec<&Step> =
            self.steps.iter().filter(|step| step.status > Status::Success).collect();
        for step in problem_steps.iter().take(MAX_STEPS_SHOWN) {
            lines.extend(self.describe_step(step, log));
        }
        if problem_steps.len() > MAX_STEPS_SHOWN {
            lines.push(format!(
                "  and {}",
                ui::count(problem_steps.len() - MAX_STEPS_SHOWN, "more step")
            ));
        }
        lines.join("\n")
    }

    pub(super) fn headline(&self) -> String {
        let scope = match (self.profile.is_smoke() && !self.tests.is_empty(), self.compile_only) {
            (false, false) => "",
            (false, true) => " (compile only)",
            (true, false) => " the smoke suite",
            (true, true) => " the smoke suite (compile only)",
        };
        let word = match (self.passed, self.compile_only) {
            (true, false) => style(format!("passed{scope}")).green(),
            (true, true) => style(format!("passed{scope}")).yellow(),
            (false, _) => style(format!("FAILED{scope}")).red().bold(),
        };
        let mut parts = vec![format!("{word} in {}", ui::duration(self.seconds))];
        if !self.tests.is_empty() {
            parts.push(self.describe_tally(TestCounts::of(&self.tests)));
        }
        if let Some(CacheUse { hits, misses }) =
            self.ccache.filter(|used| *used != CacheUse::default())
        {
            let (hits, all) = (u128::from(hits), u128::from(hits) + u128::from(misses));
            parts.push(format!("ccache hit {hits} of {all} ({}%)", 100 * hits / all));
        }
        parts.join("; ")
    }

    fn describe_tally(&self, TestCounts { passed, failed, not_run }: TestCounts) -> String {
        let verb = if self.compile_only { "compiled" } else { "passed" };
        let counts = format!("{} {verb}, {failed} failed", ui::count(passed, "test"));
        if not_run > 0 { format!("{counts}, {not_run} not run") } else { counts }
    }

    fn describe_step(&self, step: &Step, log: &Path) -> Vec<String> {
        let verb = if step.status == Status::Warnings { "has warnings" } else { "failed" };
        let mut lines = vec![format!("  step `{}` {verb}", ui::sanitize_line(&step.name))];
        let failed: Vec<_> = self
            .tests
            .iter()
            .filter(|test| {
                test.failed()
                    && step.is_called(&self.step_of_report(&test.step, test.sdk.as_deref()))
            })
            .collect();
        for test in failed.iter().take(MAX_TESTS_SHOWN) {
            lines.push(format!("    {}: {}", test.code, ui::sanitize_line(&test.name)));
        }
        if failed.len() > MAX_TESTS_SHOWN {
            lines.push(format!(
                "    and {}",
                ui::count(failed.len() - MAX_TESTS_SHOWN, "more test")
            ));
        }
        if step.status > Status::Warnings {
            // A test's own output is preferred, because a test step's log ends with only lit's totals.
            let end = match failed.first().and_then(|test| test.output.as_ref()) {
                Some(output) => ui::quote_end(output.as_bytes(), LOG_LINES),
                None => log_tail(step, log)
                    .unwrap_or_else(|it| format!("  cannot read the step's log: {it}")),
            };
            lines.extend((!end.is_empty()).then_some(end));
        }
        lines
    }
}

fn log_tail(step: &Step, log: &Path) -> std::io::Result<String> {
    let length = (step.log.end - step.log.start).min(LOG_BYTES);
    let mut bytes = vec![0; length as usize];
    File::open(log)?.read_exact_at(&mut bytes, step.log.end - length)?;
    Ok(ui::quote_end(&bytes, LOG_LINES))
}
