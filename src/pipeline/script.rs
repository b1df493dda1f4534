//! A profile's script, generated or the user's own, and the ranges of it that can run.

use super::probe;
use super::render::render;
use crate::config::{Directory, Image, Loaded, Profile, ScriptFile};
use crate::error::{Error, Result};
use crate::ui;

#[derive(Clone)]
pub struct Script {
    pub text: String,
    /// Empty for a script of the user's own, whose steps are known only once it has run.
    pub steps: Vec<PlannedStep>,
    /// What a worker with a GPU runs first.
    pub probe: Option<String>,
}

#[derive(Clone)]
pub struct PlannedStep {
    pub name: String,
    pub part: Part,
    pub runs_tests: bool,
}

/// Where a step runs when several workers share one build.
#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    /// In every container.
    Start,
    /// Once.
    Build,
    /// On each device, with the toolchain installed.
    Test,
}

/// Some of a script's steps.
#[derive(Clone)]
pub struct Range {
    /// What tells the script so.
    pub arguments: Vec<String>,
    pub is_compile_only: bool,
    /// The whole run, of which these steps may be one container's part, gets its sources and configures.
    starts_afresh: bool,
    steps: Vec<PlannedStep>,
}

impl Script {
    pub fn of(directory: &Directory, profile: &Loaded<Profile>, image: &Image) -> Result<Self> {
        let (text, steps) = match directory.script_of(profile)? {
            Some(text) if text.starts_with("#!") => (text, Vec::new()),
            // A shell would do without the line, but a Buildbot worker does not.
            Some(text) => (format!("#!/bin/bash\n{text}"), Vec::new()),
            None => render(&profile.name, profile, image),
        };
        Ok(Self { text, steps, probe: probe::render(profile) })
    }

    /// A profile's script with the text that it had, which another botyard may have written. A
    /// generated one with no `text` is written afresh.
    pub fn recorded(profile: &Loaded<Profile>, image: &Image, text: Option<String>) -> Self {
        let (fresh, steps) = match profile.script {
            Some(ScriptFile::Own(_)) => Default::default(),
            _ => render(&profile.name, profile, image),
        };
        Self { text: text.unwrap_or(fresh), steps, probe: probe::render(profile) }
    }

    pub fn has_step(&self, name: &str) -> bool {
        self.steps.iter().any(|step| step.name == name)
    }

    pub fn range(&self, from: Option<&str>, to: Option<&str>) -> Result<Range> {
        let (first, last) = (
            from.map(|name| self.position(name)).transpose()?,
            to.map(|name| self.position(name)).transpose()?,
        );
        let steps =
            self.steps.get(first.unwrap_or(0)..last.map_or(self.steps.len(), |last| last + 1));
        let steps = steps.filter(|steps| steps.is_empty() == self.steps.is_empty());
        let steps =
            steps.ok_or_else(|| Error::input("the step of --from comes after the step of --to"))?;
        let option = |(flag, position): (&str, Option<usize>)| {
            Some(format!("{flag}={}", self.steps[position?].name))
        };
        let arguments = [("--from", first), ("--to", last)].into_iter().filter_map(option);
        let range = Range::new(arguments.collect(), steps.to_vec());
        Ok(Range {
            starts_afresh: steps.is_empty() || range.gets_sources() && range.configures(),
            ..range
        })
    }

    fn position(&self, name: &str) -> Result<usize> {
        if self.steps.is_empty() {
            return Err(Error::input("a profile's own script can only be run whole"));
        }
        let names: Vec<&str> = self.steps.iter().map(|step| &*step.name).collect();
        let found = names.iter().position(|known| known.eq_ignore_ascii_case(name.trim()));
        found.ok_or_else(|| {
            Error::input(format!("there is no step `{name}`")).hint(ui::choices(name, &names))
        })
    }
}

impl Range {
    fn new(arguments: Vec<String>, steps: Vec<PlannedStep>) -> Self {
        let is_compile_only = !steps.is_empty() && !steps.iter().any(|step| step.runs_tests);
        Self { arguments, is_compile_only, starts_afresh: false, steps }
    }

    /// Otherwise the steps use whatever an earlier run left.
    pub fn gets_sources(&self) -> bool {
        self.steps.iter().any(|step| step.name == "sources")
    }

    /// Whether the steps leave the work volume with some of an earlier run's files, and some of their own.
    pub fn takes_earlier_work(&self) -> bool {
        !self.starts_afresh && self.uses_work_volume()
    }

    /// A script of the user's own has no planned steps.
    pub fn uses_work_volume(&self) -> bool {
        self.steps.is_empty() || self.has(Part::Build) || self.has(Part::Test)
    }

    pub fn configures(&self) -> bool {
        self.steps.iter().any(|step| step.name.ends_with("configure") || step.name == "script")
    }

    pub fn has(&self, part: Part) -> bool {
        self.steps.iter().any(|step| step.part == part)
    }

    pub fn without(&self, part: Part) -> Self {
        self.skipping(|step| step.part == part)
    }

    /// None if it has no such step.
    pub fn tests_onward(&self) -> Option<Self> {
        let before = &self.steps[..self.steps.iter().position(|step| step.runs_tests)?];
        Some(self.skipping(|step| before.iter().any(|it| it.name == step.name)))
    }

    pub fn skipping(&self, is_skipped: impl Fn(&PlannedStep) -> bool) -> Self {
        let (skipped, kept): (Vec<_>, _) = self.steps.iter().cloned().partition(is_skipped);
        let skips = skipped.iter().map(|step| format!("--skip={}", step.name));
        let arguments = self.arguments.iter().cloned().chain(skips).collect();
        Self { starts_afresh: self.starts_afresh, ..Self::new(arguments, kept) }
    }
}
