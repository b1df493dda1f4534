//! Writes status lines, warnings and progress bars to standard error without interleaving them.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use console::style;
use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};

use crate::redact;

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// The target under which the diagnostic log receives botyard's messages.
pub const LOG_TARGET: &str = "botyard::message";

/// Prints a message on standard error, and adds the message to the diagnostic log.
pub fn say(line: impl Display) {
    tracing::info!(target: LOG_TARGET, "{}", printable(&line.to_string()));
    print(line);
}

/// Prints a line on standard error without logging the line.
pub fn print(line: impl Display) {
    let line = redact::masked(line);
    // A write error is ignored, so that work continues when standard error is closed.
    BARS.suspend(|| writeln!(io::stderr(), "{line}").ok());
}

/// Prints a warning. An identical warning is printed only once per process.
pub fn warn(line: impl Display) {
    static GIVEN: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if GIVEN.lock().is_ok_and(|mut given| given.insert(line.to_string())) {
        say(format_args!("{} {line}", style("warning:").for_stderr().yellow().bold()));
    }
}

/// Asks a yes-or-no question. Returns false without asking if standard input is not a terminal.
pub fn confirm(question: impl Display) -> io::Result<bool> {
    if !io::stdin().is_terminal() {
        return Ok(false);
    }
    say(format_args!("{question} [y/N]"));
    let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
    Ok(["y", "yes"].contains(&&*answer.trim().to_lowercase()))
}

/// Returns whether progress bars are visible.
pub fn is_terminal() -> bool {
    !BARS.is_hidden()
}

/// Creates a progress bar from an indicatif template. The bar is cleared when dropped.
pub fn bar(template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("templates are constants");
    let bar = ProgressBar::hidden().with_style(style).with_finish(ProgressFinish::AndClear);
    let bar = BARS.add(bar);
    if is_terminal() {
        bar.enable_steady_tick(Duration::from_millis(250));
    }
    bar
}

/// Shows a long-running activity: a live line on a terminal, or else one line at the start.
pub fn activity(doing: impl Display) -> ProgressBar {
    start_activity(doing, "{msg} {elapsed}")
}

/// Like `activity`, but with a progress bar of `steps` steps.
pub fn counted_activity(doing: impl Display, steps: usize) -> ProgressBar {
    let bar = start_activity(doing, "{msg} {wide_bar} {percent}% {elapsed}");
    bar.set_length(steps as u64);
    bar
}

fn start_activity(doing: impl Display, template: &str) -> ProgressBar {
    if !is_terminal() {
        say(&doing);
    }
    bar(template).with_message(redact::masked(doing))
}

/// Shows what a command is waiting for: a live line on a terminal, or else one line per change.
pub struct Waiting(ProgressBar);

impl Waiting {
    pub fn new() -> Self {
        Self(bar("{msg}"))
    }

    pub fn show(&self, line: String) {
        let line = redact::masked(line);
        if !is_terminal() && self.0.message() != line {
            say(&line);
        }
        self.0.set_message(line);
    }
}

/// Returns the last `lines` lines of a program's output, indented and without control codes.
pub fn quote_end(output: &[u8], lines: usize) -> String {
    let text = String::from_utf8_lossy(output);
    let all: Vec<&str> = text.trim_end().lines().collect();
    let quote = |line: &&str| format!("  | {}", sanitize_line(line));
    all[all.len().saturating_sub(lines)..].iter().map(quote).collect::<Vec<_>>().join("\n")
}

/// Makes one line of untrusted text safe to print: masks credentials, removes control codes, and
/// truncates the line to 300 characters.
pub fn sanitize_line(line: &str) -> String {
    // Mask first, because truncation could leave a partial credential that `say` would not recognize.
    let plain = redact::masked(console::strip_ansi_codes(line));
    plain.chars().filter(|c| !c.is_control() || *c == '\t').take(300).collect()
}

/// Removes colours and control codes from a program's output, and masks credentials. Each line is
/// stripped separately, so a truncated escape sequence cannot swallow the next lines.
pub fn printable(text: &str) -> String {
    let lines = text.split('\n').map(console::strip_ansi_codes);
    redact::masked(without_controls(&Vec::from_iter(lines).join("\n")))
}

/// Removes the characters that XML or HTML forbids or that a terminal interprets, except newline and
/// tab.
pub fn without_controls(text: &str) -> String {
    text.replace(
        |c: char| c.is_control() && !"\n\t".contains(c) || "\u{fffe}\u{ffff}".contains(c),
        "",
    )
}

/// Formats a duration as `4.2s`, `3m07s` or `1h02m`.
pub fn duration(seconds: f64) -> String {
    match seconds as u64 {
        0..60 => format!("{seconds:.1}s"),
        whole @ 60..3600 => format!("{}m{:02}s", whole / 60, whole % 60),
        whole => format!("{}h{:02}m", whole / 3600, whole / 60 % 60),
    }
}

/// Formats a list as `a`, `a and b` or `a, b and c`.
pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    match items.split_last() {
        Some((last, rest)) if !rest.is_empty() => format!("{} and {last}", rest.join(", ")),
        _ => items.concat(),
    }
}

/// Formats a count as `1 test` or `2 tests`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Returns "did you mean …?" if a word in `known` is similar enough to `typed`.
pub fn suggestion<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<String> {
    let typed = typed.to_lowercase();
    known
        .into_iter()
        .filter(|word| word.len().abs_diff(typed.len()) <= typed.len())
        .map(|word| (strsim::normalized_damerau_levenshtein(&typed, &word.to_lowercase()), word))
        .filter(|(likeness, _)| *likeness >= 0.5)
        .max_by(|a, b| a.0.total_cmp(&b.0).then(b.1.cmp(a.1)))
        .map(|(_, word)| format!("did you mean `{word}`?"))
}

/// Suggests the known word that is most similar to `typed`, or lists all known words if none is similar.
pub fn choices(typed: &str, known: &[impl AsRef<str>]) -> String {
    let known = || known.iter().map(AsRef::as_ref);
    suggestion(typed, known()).unwrap_or_else(|| format!("the choices are {}", list(known())))
}
