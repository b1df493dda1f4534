//! Commands with their whole output, in a form that is the same in every run, for `insta` snapshots.

use regex::Regex;

use super::{Lab, Outcome};

/// The parts of the output that change from run to run, each with its placeholder.
const VOLATILE: [(&str, &str); 10] = [
    (r"(?-u:\b)[0-9a-f]{12}(?:[0-9a-f]{52})?(?-u:\b)", "[DIGEST]"),
    (r"[0-9]{8}T[0-9]{6}Z-[0-9]+", "[RUN]"),
    (
        r"[0-9]{4}-[0-9][0-9]-[0-9][0-9] [0-9][0-9]:[0-9][0-9] UTC +[^ \n].*?@[^ \n]+",
        "[TIME] [USER]",
    ),
    (r"(?-u:\b)(?:[0-9]+\.[0-9]|[0-9]+m[0-9][0-9])s(?-u:\b)", "[DURATION]"),
    (r"(?-u:\b)[0-9]+\.[0-9] [KMGT]iB(?-u:\b)", "[SIZE]"),
    (r"127\.0\.0\.1:[0-9]+", "127.0.0.1:[PORT]"),
    (r"(?m)^Waiting for .*\n", ""),
    // This warning depends on the umask.
    (r"(?m)^warning: other users can read .*\n", ""),
    (r"(?m) +$", ""),
    // The widths of a table's columns depend on the lab's name.
    (r"([^ \n│])  +", "$1  "),
];

impl Lab {
    /// Runs the commands in turn, and returns each command with its output and its exit status.
    pub fn transcript(&self, commands: &[&str]) -> String {
        let run = |arguments: &&str| {
            let Outcome { status, stdout, stderr } = self.run(arguments);
            let status = status
                .filter(|status| *status != 0)
                .map(|status| format!("[exit status {status}]\n"));
            format!("$ botyard {arguments}\n{stderr}{stdout}{}\n", status.unwrap_or_default())
        };
        let text = String::from_iter(commands.iter().map(run))
            .replace(self.path("").to_str().unwrap().trim_end_matches('/'), "[LAB]")
            .replace(env!("CARGO_TARGET_TMPDIR"), "[TMP]")
            .replace(&self.name, "@");
        VOLATILE.iter().fold(text, |text, (pattern, placeholder)| {
            Regex::new(pattern).unwrap().replace_all(&text, *placeholder).into_owned()
        })
    }
}
