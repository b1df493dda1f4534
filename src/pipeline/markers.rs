//! Parses the step markers in a script's output as LLVM's Buildbot does (`AnnotatedCommand.py` in
//! llvm-zorg). Memory use is bounded, however much the script prints.

use std::ops::Range;

use serde::Serialize;

use crate::redact::masked;

/// The parser ignores the bytes of a line beyond this length.
const MAX_MARKER_LINE: usize = 4096;
/// The name of the implicit step that holds the output before the first marker.
pub const PREAMBLE: &str = "preamble";

/// Beyond these limits, further steps are merged into the last step, and further notes are dropped.
const MAX_STEPS: usize = 10_000;
const MAX_NOTES: usize = 10_000;

/// The result of a step, ordered from best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    #[default]
    Success,
    Warnings,
    Failure,
    Exception,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Step {
    pub name: String,
    pub status: Status,
    /// The start time, in seconds since the script began.
    pub started: f64,
    pub seconds: f64,
    /// The byte range of the step's output in the log.
    pub log: Range<u64>,
    pub text: Vec<String>,
    /// The summary lines. `STEP_SUMMARY_TEXT` is ignored until `STEP_SUMMARY_CLEAR` creates the list.
    pub summary: Option<Vec<String>>,
    pub links: Vec<Link>,
}

impl Step {
    /// Returns whether the step has this name. Case is ignored, because a test report's file name may
    /// spell the step's name in upper or lower case.
    pub fn is_called(&self, name: &str) -> bool {
        self.name.eq_ignore_ascii_case(name.trim())
    }
}

/// Returns the failed steps. A generated script's final `verdict` step only repeats earlier failures, so
/// it is omitted unless no other step failed.
pub fn failed_steps(steps: &[Step]) -> Vec<&Step> {
    let mut failed = Vec::from_iter(steps.iter().filter(|step| step.status > Status::Warnings));
    if failed.len() > 1 {
        failed.pop_if(|step| step.name == "verdict");
    }
    failed
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Link {
    pub label: String,
    pub url: String,
}

pub struct Reader {
    /// The steps so far. The first step is always the preamble.
    steps: Vec<Step>,
    line: Vec<u8>,
    line_start: u64,
    offset: u64,
    notes: usize,
    halts_on_failure: bool,
    /// Whether a marker has ended the run. All later markers are ignored.
    pub must_stop: bool,
    /// Ninja's latest `[done/total]` progress in the current step.
    pub count: Option<(u64, u64)>,
}

impl Reader {
    pub fn new() -> Self {
        Self {
            steps: vec![Step { name: PREAMBLE.to_owned(), ..Step::default() }],
            line: Vec::new(),
            line_start: 0,
            offset: 0,
            notes: 0,
            halts_on_failure: false,
            must_stop: false,
            count: None,
        }
    }

    /// The steps that markers have opened so far.
    pub fn opened(&self) -> &[Step] {
        &self.steps[1..]
    }

    /// Parses the next chunk of output, which may begin or end within a line. `now` is in seconds since
    /// the script began.
    pub fn feed(&mut self, chunk: &[u8], now: f64) {
        for piece in chunk.split_inclusive(|byte| *byte == b'\n') {
            self.line.extend(&piece[..piece.len().min(MAX_MARKER_LINE - self.line.len())]);
            self.offset += piece.len() as u64;
            if piece.ends_with(b"\n") {
                self.end_line(now);
            }
        }
    }

    /// Closes the last step and returns all steps. If the script `failed`, the last step fails too.
    pub fn finish(mut self, failed: bool, now: f64) -> Vec<Step> {
        self.end_line(now);
        if failed {
            self.raise_status(Status::Failure);
        }
        self.close(self.offset, now);
        let preamble = &self.steps[0];
        if self.steps.len() > 1 && preamble.status == Status::Success && preamble.log.end <= 1 {
            self.steps.remove(0);
        }
        self.steps
    }

    fn end_line(&mut self, now: f64) {
        match self.line.first() {
            Some(b'@') if !self.must_stop => {
                let line = String::from_utf8_lossy(&self.line).into_owned();
                line.strip_prefix("@@@").and_then(|marker| self.apply_marker(marker, now));
            }
            Some(b'[') => self.count = ninja_count(&self.line).or(self.count),
            _ => {}
        }
        self.line.clear();
        self.line_start = self.offset;
    }

    /// Applies one marker. Text may follow a marker, and a marker's argument extends to the last `@@@`.
    fn apply_marker(&mut self, marker: &str, now: f64) -> Option<()> {
        match marker.split_once("@@@")?.0 {
            "STEP_WARNINGS" | "BUILD_WARNINGS" => self.raise_status(Status::Warnings),
            "STEP_FAILURE" | "BUILD_FAILED" => self.raise_status(Status::Failure),
            "STEP_EXCEPTION" | "BUILD_EXCEPTION" => self.raise_status(Status::Exception),
            "HALT_ON_FAILURE" => self.halts_on_failure = true,
            "STEP_CLEAR" => self.current().text.clear(),
            "STEP_SUMMARY_CLEAR" => self.current().summary = Some(Vec::new()),
            _ => {
                let (whole, _) = marker.rsplit_once("@@@")?;
                match whole.strip_prefix("BUILD_STEP ") {
                    Some(name) => self.open(name.trim(), now),
                    None => self.note(whole)?,
                }
            }
        }
        Some(())
    }

    fn note(&mut self, marker: &str) -> Option<()> {
        let (kind, argument) = marker.split_once('@').filter(|_| self.notes < MAX_NOTES)?;
        match kind {
            "STEP_TEXT" => self.current().text.push(masked(argument)),
            "STEP_SUMMARY_TEXT" => self.current().summary.as_mut()?.push(masked(argument)),
            "STEP_LINK" | "link" if !self.opened().is_empty() => {
                // Mask before splitting, because a login in the URL contains an `@` too.
                let argument = masked(argument);
                let (label, url) = argument.rsplit_once('@')?;
                self.current().links.push(Link { label: label.to_owned(), url: url.to_owned() });
            }
            _ => return None,
        }
        self.notes += 1;
        Some(())
    }

    fn open(&mut self, name: &str, now: f64) {
        if self.current().status == Status::Exception {
            self.must_stop = true;
        } else if self.steps.len() <= MAX_STEPS {
            self.close(self.line_start, now);
            let log = self.line_start..self.line_start;
            self.steps.push(Step { name: masked(name), started: now, log, ..Step::default() });
            self.count = None;
        }
    }

    fn close(&mut self, offset: u64, now: f64) {
        let step = self.current();
        step.log.end = offset;
        step.seconds = now - step.started;
    }

    fn raise_status(&mut self, status: Status) {
        let step = self.current();
        step.status = step.status.max(status);
        self.must_stop |= self.halts_on_failure && status >= Status::Failure;
    }

    fn current(&mut self) -> &mut Step {
        self.steps.last_mut().expect("the preamble is always there")
    }
}

fn ninja_count(line: &[u8]) -> Option<(u64, u64)> {
    let inside = line[1..].split(|byte| *byte == b']').next()?;
    let (done, total) = str::from_utf8(inside).ok()?.split_once('/')?;
    Some((done.parse().ok()?, total.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(output: &str) -> Reader {
        let mut reader = Reader::new();
        reader.feed(output.as_bytes(), 0.0);
        reader
    }

    fn verdicts(steps: &[Step]) -> String {
        let verdicts: Vec<_> =
            steps.iter().map(|it| format!("{}={:?}", it.name, it.status)).collect();
        verdicts.join(" ")
    }

    #[test]
    fn markers_count_at_column_zero_and_in_their_own_case() {
        for (output, wanted) in [
            ("@@@BUILD_STEP  a @@@\r\n@@@STEP_WARNINGS@@@ and more\n", "a=Warnings"),
            ("@@@BUILD_STEP a@@@\n @@@STEP_FAILURE@@@\n@@@step_failure@@@\n", "a=Success"),
            ("@@@BUILD_STEP a@@@\n@@@BUILD_FAILED@@@\n@@@BUILD_WARNINGS@@@\n", "a=Failure"),
            ("@@@BUILD_STEP a@@@b@@@", "a@@@b=Success"),
            ("hello\n@@@STEP_FAILURE@@@\n@@@BUILD_STEP a@@@\n", "preamble=Failure a=Success"),
            ("", "preamble=Success"),
        ] {
            assert_eq!(verdicts(&read(output).finish(false, 0.0)), wanted, "{output}");
        }
    }

    #[test]
    fn a_failed_script_fails_its_last_step() {
        let steps = read("@@@BUILD_STEP a@@@\n@@@BUILD_STEP b@@@\n").finish(true, 0.0);
        assert_eq!(verdicts(&steps), "a=Success b=Failure");
    }

    #[test]
    fn halting_stays_on_and_does_not_look_back() {
        for (output, must_stop) in [
            ("@@@STEP_FAILURE@@@\n@@@HALT_ON_FAILURE@@@\n", false),
            ("@@@HALT_ON_FAILURE@@@\n@@@STEP_WARNINGS@@@\n", false),
            ("@@@HALT_ON_FAILURE@@@\n@@@BUILD_STEP a@@@\n@@@STEP_FAILURE@@@\n", true),
            ("@@@STEP_EXCEPTION@@@\n", false),
            ("@@@STEP_EXCEPTION@@@\n@@@BUILD_STEP a@@@\n", true),
        ] {
            assert_eq!(read(output).must_stop, must_stop, "{output}");
        }
    }

    #[test]
    fn notes_belong_to_the_open_step() {
        let reader = read(
            "@@@STEP_LINK@early@http://a@@@\n@@@BUILD_STEP a@@@\n@@@STEP_LINK@x@y@http://b@@@\n\
             @@@STEP_TEXT@old@@@\n@@@STEP_CLEAR@@@\n@@@STEP_TEXT@new@@@\n\
             @@@STEP_SUMMARY_TEXT@lost@@@\n@@@STEP_SUMMARY_CLEAR@@@\n@@@STEP_SUMMARY_TEXT@kept@@@\n\
             [12/345] Building\n",
        );
        let step = &reader.opened()[0];
        assert_eq!(step.links, [Link { label: "x@y".into(), url: "http://b".into() }]);
        assert_eq!((&step.text, &step.summary), (&vec!["new".into()], &Some(vec!["kept".into()])));
        assert_eq!((reader.steps[0].links.len(), reader.count), (0, Some((12, 345))));
    }

    #[test]
    fn where_the_output_is_cut_makes_no_difference() {
        let long = "x".repeat(2 * MAX_MARKER_LINE);
        let pieces = ["@@@BUILD_STEP a@@@", "@@@STEP_FAILURE@@@", "\n", "\n", "é", "@@", &long];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let output: String = (0..30).map(|_| random.choice(pieces).unwrap()).collect();
            let mut reader = Reader::new();
            output.as_bytes().chunks(random.usize(1..40)).for_each(|chunk| reader.feed(chunk, 0.0));
            let [cut, whole] = [reader, read(&output)].map(|it| it.finish(false, 0.0));
            assert_eq!(format!("{cut:?}"), format!("{whole:?}"));
            assert_eq!(cut.last().unwrap().log.end, output.len() as u64);
        }
    }
}
