//! A profile's script, generated or the user's own, and the ranges of it that can run.

use super::render::render;
use crate::config::{Directory, Loaded, Profile};
use crate::error::{Error, Result};
use crate::ui;

pub struct Script {
    pub text: String,
    /// Empty for a script of the user's own, whose steps are known only once it has run.
    pub steps: Vec<PlannedStep>,
}

pub struct PlannedStep {
    pub name: String,
    pub runs_tests: bool,
}

/// Some of a script's steps.
pub struct Range {
    /// What tells the script so.
    pub arguments: Vec<String>,
    pub is_compile_only: bool,
    /// Otherwise the steps use whatever an earlier run left.
    pub gets_sources: bool,
}

impl Script {
    pub fn of(directory: &Directory, profile: &Loaded<Profile>) -> Result<Self> {
        match directory.script_of(profile)? {
            Some(text) => Ok(Self { text, steps: Vec::new() }),
            None => Ok(render(&profile.name, profile, &directory.image_of(profile)?.value)),
        }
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
        Ok(Range {
            arguments: [("--from", first), ("--to", last)].into_iter().filter_map(option).collect(),
            gets_sources: steps.iter().any(|step| step.name == "sources"),
            is_compile_only: !steps.is_empty() && !steps.iter().any(|step| step.runs_tests),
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
