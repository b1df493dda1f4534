//! The result of a check.

use std::fmt::Display;

use serde::Serialize;

use crate::error::Error;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Ok,
    /// A run can start, but may fail or be slow.
    Warning,
    Failure,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub verdict: Verdict,
    pub found: String,
    /// The suggested fix. Present for every verdict except `Ok`.
    pub cure: Option<String>,
    /// The GPUs or profiles to which the finding applies.
    pub subjects: Vec<String>,
}

impl Finding {
    fn new(verdict: Verdict, found: impl Display, cure: Option<String>) -> Self {
        Self { check: "", verdict, found: found.to_string(), cure, subjects: Vec::new() }
    }

    pub(super) fn ok(found: impl Display) -> Self {
        Self::new(Verdict::Ok, found, None)
    }

    pub(super) fn warning(found: impl Display, cure: impl Display) -> Self {
        Self::new(Verdict::Warning, found, Some(cure.to_string()))
    }

    pub(super) fn failure(found: impl Display, cure: impl Display) -> Self {
        Self::new(Verdict::Failure, found, Some(cure.to_string()))
    }

    /// Converts an error to a failure. The error's hint is the fix, and `cure` is the fallback.
    pub(super) fn of_error(error: &Error, cure: &str) -> Self {
        Self::failure(error, error.hint_text().unwrap_or(cure))
    }

    pub(super) fn about(mut self, subject: impl Display) -> Self {
        self.subjects.push(subject.to_string());
        self
    }
}
