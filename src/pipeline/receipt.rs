//! The digests of a run's input, output and result files, as the container saw them. `run/launch.sh`
//! writes the receipt last, so botyard can detect data that was lost or changed in transit.

use std::collections::BTreeSet;

use crate::store::Digest;

#[derive(Debug, PartialEq)]
pub struct Receipt {
    pub input: Digest,
    pub output: Digest,
    /// The digests of the other files in the results directory.
    pub results: BTreeSet<Digest>,
    /// The names of the pipes and sockets in the results directory, which a download leaves out.
    pub special_files: Vec<String>,
    /// Whether the end of the script's output may be missing, because the launcher had to kill a filter
    /// that the output passes through.
    pub is_output_cut: bool,
    pub is_out_of_memory: bool,
    pub status: i64,
}

impl Receipt {
    /// The receipt's file name in the results directory.
    pub const FILE: &str = ".receipt";

    /// Parses lines of the form `KEY VALUE`, ignoring any text after the value. Returns `None` if the
    /// receipt is incomplete.
    pub fn parse(text: &str) -> Option<Self> {
        let values = |key: &'static str| {
            text.lines().filter_map(move |line| {
                line.strip_prefix(key)?.strip_prefix(' ')?.split(' ').next()
            })
        };
        // sha256sum puts a backslash before the digest of a file whose name it has escaped.
        let digests = |key| values(key).map(|it| it.trim_start_matches('\\').parse().ok());
        Some(Self {
            input: digests("input").next()??,
            output: digests("output").next()??,
            results: digests("result").collect::<Option<_>>()?,
            special_files: text
                .lines()
                .filter_map(|line| line.strip_prefix("special "))
                .map(str::to_owned)
                .collect(),
            is_output_cut: values("cut").any(|flag| flag != "0"),
            is_out_of_memory: values("oom_kill").any(|count| count != "0"),
            status: values("status").next()?.parse().ok()?,
        })
    }
}
