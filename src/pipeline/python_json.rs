//! Converts the output of Python's `json` module to standard JSON. `NaN`, `Infinity` and a number too
//! large for an `f64` become `null`. A lone surrogate or an invalid UTF-8 byte is spelt out, as in
//! `\udc80` or `\x80`, so that different test names stay different.

use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::sync::LazyLock;

use regex::{Captures, Regex};

/// lit writes each value on its own line, so this limit applies to the output of one test.
const MAX_JSON_LINE: u64 = 256 << 20;

static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let pair = r"\\u[dD][89abAB][[:xdigit:]]{2}\\u[dD][c-fC-F][[:xdigit:]]{2}";
    let lone = r"\\u[dD][89a-fA-F][[:xdigit:]]{2}";
    let number = r"NaN|-?Infinity|-?[0-9][0-9.]*(?:[eE][-+]?[0-9]+)?";
    Regex::new(&format!(r#"{pair}|(?<lone>{lone})|\\.|"|(?<number>{number})"#))
        .expect("the pattern is valid")
});

/// Matches every line that needs a change, and few others.
static SUSPECT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"NaN|Infinity|\\u[dD]|[0-9][eE]\+?[0-9]{3}|[0-9]{200}")
        .expect("the pattern is valid")
});

pub struct PythonJson<R> {
    input: BufReader<R>,
    line: Cursor<String>,
}

impl<R: Read> PythonJson<R> {
    pub fn new(input: R) -> Self {
        Self { input: BufReader::new(input), line: Cursor::default() }
    }
}

impl<R: Read> Read for PythonJson<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.line.fill_buf()?.is_empty() {
            let mut line = Vec::new();
            if self.input.by_ref().take(MAX_JSON_LINE).read_until(b'\n', &mut line)? as u64
                == MAX_JSON_LINE
            {
                return Err(io::Error::other("a line is longer than the limit of 256 MiB"));
            }
            self.line = Cursor::new(standardized(decoded(&line).trim_start_matches('\u{feff}')));
        }
        self.line.read(buffer)
    }
}

fn decoded(line: &[u8]) -> String {
    let mut text = String::with_capacity(line.len());
    for chunk in line.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().map(|byte| format!(r"\\x{byte:02x}")));
    }
    text
}

/// Converts one line. A JSON string cannot span lines, so every line begins outside a string.
fn standardized(line: &str) -> String {
    if !SUSPECT.is_match(line) {
        return line.to_owned();
    }
    let mut is_in_string = false;
    let replace = |token: &Captures| {
        is_in_string ^= &token[0] == "\"";
        match (token.name("lone"), token.name("number")) {
            (Some(_), _) => format!(r"\{}", &token[0]),
            (_, Some(_))
                if !is_in_string && token[0].parse().is_ok_and(|it: f64| !it.is_finite()) =>
            {
                "null".to_owned()
            }
            _ => token[0].to_owned(),
        }
    };
    TOKEN.replace_all(line, replace).into_owned()
}
