//! The steps of a script, as they are written.

use super::words::quote;
use crate::config::{Exclusions, OnFailure, Profile};
use crate::pipeline::literal;
use crate::pipeline::script::{Part, PlannedStep};

pub struct Steps<'a> {
    pub profile: &'a Profile,
    pub text: String,
    pub planned: Vec<PlannedStep>,
}

/// A step that has no commands yet.
#[must_use]
pub struct Draft<'s, 'a> {
    steps: &'s mut Steps<'a>,
    step: PlannedStep,
    on_failure: OnFailure,
    needs: Option<String>,
    wrapper: Option<&'static str>,
}

impl<'a> Steps<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        Self { profile, text: String::new(), planned: Vec::new() }
    }

    /// One that halts if it fails. Its name is made fit for a marker and a file, and unlike any other.
    pub fn step(&mut self, name: &str, part: Part) -> Draft<'_, 'a> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "._+".contains(c);
        let words: Vec<&str> =
            name.split(|c| !is_plain(c)).filter(|word| !word.is_empty()).collect();
        let mut name: String = words.join("-").chars().take(100).collect();
        while self.planned.iter().any(|step| step.name == name) {
            name += &format!("-{}", self.planned.len() + 1);
        }
        let step = PlannedStep { name, part, runs_tests: false };
        Draft { steps: self, step, on_failure: OnFailure::Halt, needs: None, wrapper: None }
    }

    /// The commands that run `command` under lit's limits, and fail if no test ran.
    pub fn run_tests(&self, command: &str, exclusions: &Exclusions) -> Vec<String> {
        let paths: Vec<String> =
            exclusions.keys().map(|path| literal(path.trim_end_matches('/'))).collect();
        // lit searches `SUITE :: PATH`. A directory stands for all that is in it.
        let pattern = if paths.is_empty() {
            String::new()
        } else {
            format!("(^| :: )({})($|/)", paths.join("|"))
        };
        let timeout = self.profile.limits.test_timeout.duration().as_secs();
        let reasons = exclusions.iter().map(|(path, reason)| {
            format!("echo {}", quote(&format!("Leaving out {path}: {reason}")))
        });
        reasons.chain([format!("run_tests {timeout} {} {command}", quote(&pattern))]).collect()
    }
}

impl Draft<'_, '_> {
    pub fn on_failure(self, on_failure: OnFailure) -> Self {
        Self { on_failure, ..self }
    }

    /// It is skipped if that step has failed.
    pub fn needs(self, step: Option<&str>) -> Self {
        Self { needs: step.map(str::to_owned), ..self }
    }

    /// A function of the script's is given the step's own, to call.
    pub fn through(self, wrapper: Option<&'static str>) -> Self {
        Self { wrapper, ..self }
    }

    pub fn runs_tests(mut self) -> Self {
        self.step.runs_tests = !self.steps.profile.compile_only;
        self
    }

    /// Returns the step's name.
    pub fn add(self, commands: impl IntoIterator<Item = String>) -> String {
        let Self { steps, step, on_failure, needs, wrapper } = self;
        let (name, function) = (step.name.clone(), format!("step_{}", steps.planned.len() + 1));
        let action = wrapper.map_or(function.clone(), |wrapper| format!("'{wrapper} {function}'"));
        let needs = needs.map(|step| format!(" {step}")).unwrap_or_default();
        let body = Vec::from_iter(commands).join("\n  ");
        steps.text +=
            &format!("\nstep {name} {on_failure} {action}{needs}\n{function}() {{\n  {body}\n}}\n");
        steps.planned.push(step);
        name
    }
}
