//! What stands between a host and a working bot: named checks, each a pure function of what was
//! observed.

mod devices;
mod observe;
mod platform;
mod resources;
mod support;
pub mod upgrade;

use std::fmt::Display;

pub use observe::{Bot, Machine};
use serde::Serialize;

use crate::error::Error;

/// In the order in which to cure them.
const CHECKS: [(&str, Check); 14] = [
    ("engine", Check::Host(platform::engine)),
    ("cards", Check::Host(devices::cards)),
    ("devices", Check::Host(devices::drivers_and_nodes)),
    ("permissions", Check::Host(devices::permissions)),
    ("cdi", Check::Host(devices::cdi)),
    ("workers", Check::Bot(resources::workers)),
    ("gpu-support", Check::Bot(support::gpus)),
    ("driver-support", Check::Bot(support::driver)),
    ("clang-support", Check::Bot(support::compiler)),
    ("execution", Check::Bot(platform::execution)),
    ("cores", Check::Bot(resources::cores)),
    ("memory", Check::Bot(resources::memory)),
    ("disk", Check::Bot(resources::disk)),
    ("mirror", Check::Bot(platform::mirror)),
];

enum Check {
    Host(fn(&Machine) -> Vec<Finding>),
    Bot(fn(&Machine, &Bot) -> Vec<Finding>),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Ok,
    /// A run can start, and may go badly.
    Warning,
    Failure,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub verdict: Verdict,
    pub found: String,
    /// Every verdict but `Ok` has one.
    pub cure: Option<String>,
    /// The GPUs or the profiles of which it is true.
    pub subjects: Vec<String>,
}

impl Finding {
    fn new(verdict: Verdict, found: impl Display, cure: Option<String>) -> Self {
        Self { check: "", verdict, found: found.to_string(), cure, subjects: Vec::new() }
    }

    fn ok(found: impl Display) -> Self {
        Self::new(Verdict::Ok, found, None)
    }

    fn warning(found: impl Display, cure: impl Display) -> Self {
        Self::new(Verdict::Warning, found, Some(cure.to_string()))
    }

    fn failure(found: impl Display, cure: impl Display) -> Self {
        Self::new(Verdict::Failure, found, Some(cure.to_string()))
    }

    /// `cure` serves for an error that has no hint.
    fn of_error(error: &Error, cure: &str) -> Self {
        Self::failure(error, error.advice().unwrap_or(cure))
    }

    fn about(mut self, subject: impl Display) -> Self {
        self.subjects.push(subject.to_string());
        self
    }
}

/// What is true of several GPUs or profiles is said once.
pub fn examine(machine: &Machine, bots: &[Bot]) -> Vec<Finding> {
    let mut findings: Vec<Finding> = Vec::new();
    for (name, check) in CHECKS {
        for new in check.run(machine, bots) {
            let says_the_same = |old: &&mut Finding| {
                (old.check, &old.found, &old.cure) == (name, &new.found, &new.cure)
            };
            match findings.iter_mut().find(says_the_same) {
                Some(old) => {
                    old.subjects.extend(new.subjects);
                    old.subjects.dedup();
                }
                None => findings.push(Finding { check: name, ..new }),
            }
        }
    }
    findings
}

impl Check {
    fn run(&self, machine: &Machine, bots: &[Bot]) -> Vec<Finding> {
        match self {
            Self::Host(check) => check(machine),
            Self::Bot(check) => bots
                .iter()
                .flat_map(|bot| check(machine, bot).into_iter().map(|it| it.about(&bot.name)))
                .collect(),
        }
    }
}

/// The numbers with which a version begins, fit for comparing.
fn numbers(version: &str) -> Vec<u32> {
    version.split(|c: char| !c.is_ascii_digit()).map_while(|part| part.parse().ok()).collect()
}
