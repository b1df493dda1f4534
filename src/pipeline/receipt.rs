//! What a run's container says that it got and gave. `run/launch.sh` writes the receipt last, so it shows
//! whether anything was lost or changed between botyard and the container.

use std::collections::BTreeSet;

use crate::store::Digest;

#[derive(Debug, PartialEq)]
pub struct Receipt {
    pub input: Digest,
    pub output: Digest,
    /// Of the other files in the results directory.
    pub results: BTreeSet<Digest>,
    pub is_out_of_memory: bool,
    pub status: i64,
}

impl Receipt {
    /// Its name in the results directory.
    pub const FILE: &str = ".receipt";

    /// Each line is a word and a value, with any more text after them. None for a receipt that is not whole.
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
            is_out_of_memory: values("oom_kill").any(|count| count != "0"),
            status: values("status").next()?.parse().ok()?,
        })
    }
}
