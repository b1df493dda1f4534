//! A profile's script, generated or custom, and the selection of a range of its steps.

use super::plan::{Part, PlannedStep};
use super::probe;
use super::render::render;
use crate::config::{Directory, Image, Loaded, Profile, ScriptFile};
use crate::error::{Error, Result};
use crate::ui;

#[derive(Clone)]
pub struct Script {
    pub text: String,
    /// The planned steps. The list is empty for a custom script, whose steps are known only after it
    /// runs.
    pub steps: Vec<PlannedStep>,
    /// The device probe, which a worker with a GPU runs before the script.
    pub probe: Option<String>,
}

/// A selection of a script's steps.
#[derive(Clone)]
pub struct Range {
    /// The command-line arguments that make the script run only these steps.
    pub arguments: Vec<String>,
    pub is_compile_only: bool,
    /// Whether the whole run fetches its sources and configures. These steps may be only one container's
    /// share of that run.
    starts_afresh: bool,
    steps: Vec<PlannedStep>,
}

impl Script {
    pub fn of(directory: &Directory, profile: &Loaded<Profile>, image: &Image) -> Result<Self> {
        let (text, steps) = match directory.script_of(profile)? {
            Some(text) if text.starts_with("#!") => (text, Vec::new()),
            // A shell can run a script without a `#!` line, but a Buildbot worker cannot.
            Some(text) => (format!("#!/bin/bash\n{text}"), Vec::new()),
            None => render(&profile.name, profile, image),
        };
        tracing::debug!(planned_steps = steps.len(), "prepared the script of `{}`", profile.name);
        Ok(Self { text, steps, probe: probe::render(profile) })
    }

    /// Rebuilds a script from its recorded `text`, which another version of botyard may have generated.
    /// Without `text`, a generated script is rendered again.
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
            return Err(Error::input(
                "a profile's own script can only be run whole, without --from or --to",
            ));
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

    /// Returns whether the steps fetch the sources, rather than use the sources of an earlier run.
    pub fn gets_sources(&self) -> bool {
        self.steps.iter().any(|step| step.name == "sources")
    }

    /// Returns whether the steps build on files that an earlier run left in the work volume.
    pub fn takes_earlier_work(&self) -> bool {
        !self.starts_afresh && self.uses_work_volume()
    }

    /// Returns whether any step uses the work volume. A custom script has no planned steps, and is
    /// assumed to use the volume.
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

    /// Returns the steps from the first test step onward, or `None` if no step runs tests.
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
