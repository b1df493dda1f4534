//! One worker's progress: a live line on a terminal, and plain lines elsewhere.

use std::io::Write;
use std::time::{Duration, Instant};

use indicatif::ProgressBar;

use crate::pipeline::Reader;
use crate::ui;

/// The shortest time between two plain progress lines within one step.
const LINE_INTERVAL: Duration = Duration::from_secs(30);

pub struct ProgressDisplay {
    title: String,
    /// `None` when the log is shown in place of the progress.
    bar: Option<ProgressBar>,
    steps_shown: usize,
    started: Instant,
    last_line: Instant,
}

impl ProgressDisplay {
    pub fn new(title: String, echo: bool) -> Self {
        let bar =
            || ui::bar("{prefix:.bold} {elapsed_precise} {wide_msg}").with_prefix(title.clone());
        let now = Instant::now();
        Self { bar: (!echo).then(bar), title, steps_shown: 0, started: now, last_line: now }
    }

    pub fn update(&mut self, reader: &Reader, output: &[u8]) {
        let Some(bar) = &self.bar else {
            // A closed standard error must not stop the run.
            std::io::stderr().write_all(output).ok();
            return;
        };
        let steps = reader.opened();
        let state = || {
            let name =
                steps.last().map_or("running".to_owned(), |step| ui::sanitize_line(&step.name));
            reader.count.map_or(name.clone(), |(done, total)| format!("{name} [{done}/{total}]"))
        };
        let lines = if ui::is_terminal() {
            return bar.set_message(state());
        } else if self.steps_shown < steps.len() {
            steps[self.steps_shown..].iter().map(|step| ui::sanitize_line(&step.name)).collect()
        } else if self.last_line.elapsed() > LINE_INTERVAL {
            vec![state()]
        } else {
            return;
        };
        let time = ui::duration(self.started.elapsed().as_secs_f64());
        lines.iter().for_each(|line| ui::say(format_args!("{} {time:>6} {line}", self.title)));
        (self.steps_shown, self.last_line) = (steps.len(), Instant::now());
    }
}
