//! Prints a command's report to standard output, as text or as JSON.

use std::io::{self, Write};
use std::process::ExitCode;

use serde_json::Value;

use crate::error::{Doing, Result};
use crate::redact;

/// The version of every JSON document. Within a version, keys may be added but never removed or changed.
const VERSION: u32 = 1;

pub struct Output {
    pub json: bool,
}

impl Output {
    pub fn report(&self, text: &str, mut document: Value) -> Result<ExitCode> {
        redact::mask_json(&mut document);
        self.file(&redact::masked(text), document)
    }

    /// Prints a generated file. Credentials are not masked, because masking would change the file's
    /// meaning. The file's inputs must therefore have passed the check for credentials.
    pub fn file(&self, text: &str, mut document: Value) -> Result<ExitCode> {
        document["version"] = VERSION.into();
        let written = match text {
            _ if self.json => writeln!(io::stdout(), "{document:#}"),
            "" => Ok(()),
            text => writeln!(io::stdout(), "{}", text.trim_end_matches('\n')),
        };
        match written {
            // A reader such as `head` may close the pipe early, which is not an error.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(ExitCode::SUCCESS),
            written => written.map(|()| ExitCode::SUCCESS).doing("write to standard output"),
        }
    }
}

/// Formats aligned columns. A column whose heading and cells are all empty is omitted.
pub fn table<const N: usize>(
    heading: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let rows: Vec<[String; N]> = [heading.map(String::from)].into_iter().chain(rows).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        let cells: Vec<String> = row
            .iter()
            .zip(widths)
            .filter(|(_, width)| *width > 0)
            .map(|(cell, width)| format!("{cell:width$}"))
            .collect();
        cells.join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// Formats an optional value as a table cell, with `-` for `None`.
pub fn cell(value: Option<impl ToString>) -> String {
    value.map_or("-".to_owned(), |value| crate::ui::sanitize_line(&value.to_string()))
}

/// Returns `$COLUMNS`, or else the terminal's width, or else 80.
pub fn line_width() -> usize {
    let of_terminal = || Some(console::Term::stdout().size_checked()?.1.into());
    let chosen = std::env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok());
    chosen.or_else(of_terminal).unwrap_or(80)
}

/// Breaks each line that is longer than `line_width`, and indents the continuation.
pub fn wrapped(text: &str) -> String {
    let options = textwrap::Options::new(line_width())
        .subsequent_indent("  ")
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    // Mask first, because a credential that is broken over two lines would not be recognized.
    let lines = redact::masked(text);
    Vec::from_iter(lines.split('\n').map(|line| textwrap::fill(line, &options))).join("\n")
}
