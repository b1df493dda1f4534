//! A record in a few lines: the verdict, and for a failure the step, the tests and the log's end.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use console::style;

use super::{Ending, Record};
use crate::pipeline::{CacheUse, Status, Step, Tally};
use crate::ui;

const MOST_STEPS: usize = 3;
const MOST_TESTS: usize = 10;
const LOG_LINES: usize = 20;
const LOG_BYTES: u64 = 8192;

impl Record {
    pub fn summary(&self, title: &str, log: &Path) -> String {
        let mut lines = vec![format!("{}: {}", style(title).bold(), self.verdict())];
        if !matches!(self.ending, Ending::Exited { status: 0 | 1 }) {
            lines.push(format!("  {}", self.ending));
        }
        let troubled: Vec<&Step> =
            self.steps.iter().filter(|step| step.status > Status::Success).collect();
        for step in troubled.iter().take(MOST_STEPS) {
            lines.extend(self.trouble(step, log));
        }
        if troubled.len() > MOST_STEPS {
            lines.push(format!("  and {}", ui::count(troubled.len() - MOST_STEPS, "more step")));
        }
        lines.join("\n")
    }

    fn verdict(&self) -> String {
        let word = match (self.passed, self.compile_only) {
            (true, false) => style("passed").green(),
            (true, true) => style("passed (compile only)").yellow(),
            (false, false) => style("FAILED").red().bold(),
            (false, true) => style("FAILED (compile only)").red().bold(),
        };
        let mut parts = vec![format!("{word} in {}", ui::duration(self.seconds))];
        if !self.tests.is_empty() {
            parts.push(Tally::of(&self.tests).to_string());
        }
        if let Some(CacheUse { hits, misses }) =
            self.ccache.filter(|used| *used != CacheUse::default())
        {
            let all = hits + misses;
            parts.push(format!("ccache hit {hits} of {all} ({}%)", 100 * hits / all));
        }
        parts.join("; ")
    }

    fn trouble(&self, step: &Step, log: &Path) -> Vec<String> {
        let verb = if step.status == Status::Warnings { "has warnings" } else { "failed" };
        let mut lines = vec![format!("  step `{}` {verb}", ui::harmless(&step.name))];
        let failed: Vec<_> =
            self.tests.iter().filter(|test| test.step == step.name && test.failed()).collect();
        for test in failed.iter().take(MOST_TESTS) {
            lines.push(format!("    {}: {}", test.code, ui::harmless(&test.name)));
        }
        if failed.len() > MOST_TESTS {
            lines.push(format!("    and {}", ui::count(failed.len() - MOST_TESTS, "more test")));
        }
        if step.status > Status::Warnings && !step.log.is_empty() {
            lines.push(
                end_of(step, log).unwrap_or_else(|error| format!("  cannot read its log: {error}")),
            );
        }
        lines
    }
}

fn end_of(step: &Step, log: &Path) -> std::io::Result<String> {
    let length = (step.log.end - step.log.start).min(LOG_BYTES);
    let mut bytes = vec![0; length as usize];
    File::open(log)?.read_exact_at(&mut bytes, step.log.end - length)?;
    Ok(ui::quote_end(&bytes, LOG_LINES))
}
