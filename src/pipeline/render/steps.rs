//! Builders for the steps of a generated script.

use super::shell::quote;
use crate::config::{Exclusions, OnFailure, Profile};
use crate::pipeline::literal;
use crate::pipeline::plan::{Part, PlannedStep};

pub struct ScriptBuilder<'a> {
    pub profile: &'a Profile,
    pub text: String,
    pub planned: Vec<PlannedStep>,
}

/// A step under construction. `add` supplies the commands and appends the step to the script.
#[must_use]
pub struct StepBuilder<'s, 'a> {
    steps: &'s mut ScriptBuilder<'a>,
    step: PlannedStep,
    on_failure: OnFailure,
    needs: Option<String>,
    wrapper: Option<&'static str>,
}

impl<'a> ScriptBuilder<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        Self { profile, text: String::new(), planned: Vec::new() }
    }

    /// Starts a step that by default halts the run on failure. The name is made unique, and safe for a
    /// marker and a file name.
    pub fn step(&mut self, name: &str, part: Part) -> StepBuilder<'_, 'a> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "._+".contains(c);
        let words: Vec<&str> =
            name.split(|c| !is_plain(c)).filter(|word| !word.is_empty()).collect();
        let mut name: String = words.join("-").chars().take(100).collect();
        while self.planned.iter().any(|step| step.name == name) {
            name += &format!("-{}", self.planned.len() + 1);
        }
        let step = PlannedStep { name, part, runs_tests: false };
        StepBuilder { steps: self, step, on_failure: OnFailure::Halt, needs: None, wrapper: None }
    }

    /// Returns the commands that run `command` with lit's timeout and exclusions, and fail if no test
    /// ran.
    pub fn run_tests(&self, command: &str, exclusions: &Exclusions) -> Vec<String> {
        let paths: Vec<String> =
            exclusions.keys().map(|path| literal(path.trim_end_matches('/'))).collect();
        // lit matches the pattern against `SUITE :: PATH`. A directory excludes every test below it.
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

impl StepBuilder<'_, '_> {
    pub fn on_failure(self, on_failure: OnFailure) -> Self {
        Self { on_failure, ..self }
    }

    /// Skips this step if the step named `step` has failed.
    pub fn needs(self, step: Option<&str>) -> Self {
        Self { needs: step.map(str::to_owned), ..self }
    }

    /// Runs the step through the bash function `wrapper`, which gets the step's function as its
    /// argument.
    pub fn wrapped_in(self, wrapper: Option<&'static str>) -> Self {
        Self { wrapper, ..self }
    }

    pub fn runs_tests(mut self) -> Self {
        self.step.runs_tests = !self.steps.profile.compile_only;
        self
    }

    /// Appends the step to the script, and returns the step's final name.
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
