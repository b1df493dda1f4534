//! Standard error: status lines, warnings and progress bars, kept out of each other's way.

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
    // Work goes on when nobody is reading its progress.
    BARS.suspend(|| writeln!(io::stderr(), "{line}").ok());
}

/// Each warning is given once, however many tasks come upon its cause.
pub fn warn(line: impl Display) {
    static GIVEN: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if GIVEN.lock().is_ok_and(|mut given| given.insert(line.to_string())) {
        say(format_args!("{} {line}", style("warning:").for_stderr().yellow().bold()));
    }
}

/// With nobody to ask, the answer is no.
pub fn agrees(question: impl Display) -> io::Result<bool> {
    if !io::stdin().is_terminal() {
        return Ok(false);
    }
    say(format_args!("{question} [y/N]"));
    let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
    Ok(["y", "yes"].contains(&&*answer.trim().to_lowercase()))
}

/// Whether bars are drawn at all.
pub fn is_terminal() -> bool {
    !BARS.is_hidden()
}

/// A live line in indicatif's template language. It vanishes when dropped.
pub fn bar(template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("templates are constants");
    let bar = ProgressBar::hidden().with_style(style).with_finish(ProgressFinish::AndClear);
    let bar = BARS.add(bar);
    if is_terminal() {
        bar.enable_steady_tick(Duration::from_millis(250));
    }
    bar
}

/// Work that can take minutes: a live line on a terminal, and elsewhere a line as it begins.
pub fn stage(doing: impl Display) -> ProgressBar {
    announced(doing, "{msg} {elapsed}")
}

/// The same, for work that counts its steps.
pub fn counted_stage(doing: impl Display, steps: usize) -> ProgressBar {
    let bar = announced(doing, "{msg} {wide_bar} {percent}% {elapsed}");
    bar.set_length(steps as u64);
    bar
}

fn announced(doing: impl Display, template: &str) -> ProgressBar {
    if !is_terminal() {
        say(&doing);
    }
    bar(template).with_message(redact::masked(doing))
}

/// What a command is waiting for: a live line on a terminal, and elsewhere a line at each change.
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

/// The last `lines` lines of a program's output, indented, with nothing in them that a terminal obeys.
pub fn quote_end(output: &[u8], lines: usize) -> String {
    let text = String::from_utf8_lossy(output);
    let all: Vec<&str> = text.trim_end().lines().collect();
    let quote = |line: &&str| format!("  | {}", harmless(line));
    all[all.len().saturating_sub(lines)..].iter().map(quote).collect::<Vec<_>>().join("\n")
}

/// One line of someone else's text, cut to a readable length and without control codes.
pub fn harmless(line: &str) -> String {
    // The cut could leave a part of a credential, which `say` would not recognize.
    let plain = redact::masked(console::strip_ansi_codes(line));
    plain.chars().filter(|c| !c.is_control() || *c == '\t').take(300).collect()
}

/// A program's output without its colours and credentials. A code that is cut short takes no more than its line with it.
pub fn printable(text: &str) -> String {
    let lines = text.split('\n').map(console::strip_ansi_codes);
    redact::masked(without_controls(&Vec::from_iter(lines).join("\n")))
}

/// With only the characters that XML and HTML allow, and that no terminal obeys.
pub fn without_controls(text: &str) -> String {
    text.replace(
        |c: char| c.is_control() && !"\n\t".contains(c) || "\u{fffe}\u{ffff}".contains(c),
        "",
    )
}

/// `4.2s`, `3m07s` or `1h02m`.
pub fn duration(seconds: f64) -> String {
    match seconds as u64 {
        0..60 => format!("{seconds:.1}s"),
        whole @ 60..3600 => format!("{}m{:02}s", whole / 60, whole % 60),
        whole => format!("{}h{:02}m", whole / 3600, whole / 60 % 60),
    }
}

/// `a`, `a and b` or `a, b and c`.
pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    match items.split_last() {
        Some((last, rest)) if !rest.is_empty() => format!("{} and {last}", rest.join(", ")),
        _ => items.concat(),
    }
}

/// `1 test` or `2 tests`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// "did you mean …?", when one of `known` is near enough to `typed`.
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

/// The nearest of a few known words, or else all of them.
pub fn choices(typed: &str, known: &[impl AsRef<str>]) -> String {
    let known = || known.iter().map(AsRef::as_ref);
    suggestion(typed, known()).unwrap_or_else(|| format!("the choices are {}", list(known())))
}
