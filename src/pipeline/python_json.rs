//! Converts the output of Python's `json` module to standard JSON. `NaN` and `Infinity` become `null`,
//! and a lone surrogate or an invalid UTF-8 byte becomes U+FFFD.

use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::sync::LazyLock;

use regex::{Captures, Regex};

/// lit writes each value on its own line, so this limit applies to the output of one test.
const MAX_JSON_LINE: u64 = 256 << 20;

static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let pair = r"\\u[dD][89abAB][[:xdigit:]]{2}\\u[dD][c-fC-F][[:xdigit:]]{2}";
    let lone = r"\\u[dD][89a-fA-F][[:xdigit:]]{2}";
    Regex::new(&format!(r#"{pair}|(?<lone>{lone})|\\.|"|(?<number>NaN|-?Infinity)"#))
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
            self.line = Cursor::new(standardized(
                String::from_utf8_lossy(&line).trim_start_matches('\u{feff}'),
            ));
        }
        self.line.read(buffer)
    }
}

/// Converts one line. A JSON string cannot span lines, so every line begins outside a string.
fn standardized(line: &str) -> String {
    if !["NaN", "Infinity", r"\ud", r"\uD"].iter().any(|word| line.contains(word)) {
        return line.to_owned();
    }
    let mut is_in_string = false;
    let replace = |token: &Captures| {
        is_in_string ^= &token[0] == "\"";
        match (token.name("lone"), token.name("number")) {
            (Some(_), _) => r"\ufffd".to_owned(),
            (_, Some(_)) if !is_in_string => "null".to_owned(),
            _ => token[0].to_owned(),
        }
    };
    TOKEN.replace_all(line, replace).into_owned()
}
