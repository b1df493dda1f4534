//! A profile's script, generated or custom, and the selection of a range of its steps.

use std::io::Write;
use std::process::{Command, Stdio};

use super::plan::{Part, PlannedStep};
use super::probe::Probes;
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
    /// What a worker runs before the script.
    pub probes: Probes,
}

/// A selection of a script's steps.
#[derive(Clone)]
pub struct Range {
    /// The command-line arguments that make the script run only these steps.
    pub arguments: Vec<String>,
    pub is_compile_only: bool,
    /// Whether the run includes both the `sources` step and a configure step, and so needs no files from
    /// an earlier run. When several containers share a run, this is true even if another container runs
    /// those two steps. Always true for a custom script.
    pub starts_afresh: bool,
    pub steps: Vec<PlannedStep>,
    /// The steps before `--from`, whose files an earlier run must have left in the work volume.
    pub earlier: Vec<PlannedStep>,
    /// The names of the script's steps from `--from` onward, whatever `--to` is. The list is empty for
    /// a custom script.
    pub onward: Vec<String>,
}

impl Script {
    pub fn of(directory: &Directory, profile: &Loaded<Profile>, image: &Image) -> Result<Self> {
        let (text, steps) = match directory.script_of(profile)? {
            Some(text) if text.starts_with("#!") => (text, Vec::new()),
            // A shell can run a script without a `#!` line, but a Buildbot worker cannot.
            Some(text) => (format!("#!/bin/bash\n{text}"), Vec::new()),
            None => render(&profile.name, profile, image),
        };
        if let Some(ScriptFile::Own(path)) = &profile.script
            && ends_in_here_document(&text)
        {
            return Err(Error::input(format!("{path} ends inside a here-document, so the script would not run whole"))
                .hint("add the here-document's closing line; `bash -n` shows where the here-document begins")
                .at(profile.place_of(&["script"])));
        }
        tracing::debug!(planned_steps = steps.len(), "prepared the script of `{}`", profile.name);
        Ok(Self { text, steps, probes: Probes::of(profile) })
    }

    /// Rebuilds a script from its recorded `text`, which another version of botyard may have generated.
    /// Without `text`, a generated script is rendered again.
    pub fn recorded(profile: &Loaded<Profile>, image: &Image, text: Option<String>) -> Self {
        let (fresh, steps) = match profile.script {
            Some(ScriptFile::Own(_)) => Default::default(),
            _ => render(&profile.name, profile, image),
        };
        Self { text: text.unwrap_or(fresh), steps, probes: Probes::of(profile) }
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
        let (earlier, onward) = self.steps.split_at(first.unwrap_or(0));
        Ok(Range {
            starts_afresh: steps.is_empty() || range.gets_sources() && range.configures(),
            earlier: earlier.iter().filter(|step| step.part != Part::Start).cloned().collect(),
            onward: onward.iter().map(|step| step.name.clone()).collect(),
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

/// Returns whether the script ends inside an unterminated here-document. That is the only kind of
/// truncation that a shell does not report as a syntax error.
///
/// This function appends a deliberate syntax error to the script, and runs `bash -n`. bash succeeds only
/// if the appended text became part of a here-document. bash's own warning about an unterminated
/// here-document cannot be used, because bash also prints that warning for a valid here-document that
/// ends in `END)`.
fn ends_in_here_document(text: &str) -> bool {
    let mut words = text.lines().next().unwrap_or_default().split([' ', '\t', '/', '!']);
    if !words.any(|word| ["sh", "bash", "dash"].contains(&word)) {
        return false;
    }
    let parse = || {
        let mut bash = Command::new("bash")
            .args(["--norc", "-n", "-O", "extglob"])
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        // The write fails if bash stops at an earlier syntax error, which the run then reports.
        bash.stdin.take().map(|mut input| write!(input, "{text}\n\n&& &&\n"));
        bash.wait()
    };
    parse().is_ok_and(|status| status.success())
}

impl Range {
    fn new(arguments: Vec<String>, steps: Vec<PlannedStep>) -> Self {
        let is_compile_only = !steps.is_empty() && !steps.iter().any(|step| step.runs_tests);
        let (earlier, onward) = Default::default();
        Self { arguments, is_compile_only, starts_afresh: false, steps, earlier, onward }
    }

    /// Returns whether the steps fetch the sources, rather than use the sources of an earlier run.
    pub fn gets_sources(&self) -> bool {
        self.steps.iter().any(|step| step.name == "sources")
    }

    /// Returns whether the steps build on files that an earlier run left in the work volume.
    pub fn takes_earlier_work(&self) -> bool {
        !self.starts_afresh && (self.uses_work_volume() || !self.earlier.is_empty())
    }

    /// Returns whether any step uses the work volume. A custom script has no planned steps, and is
    /// assumed to use the volume.
    pub fn uses_work_volume(&self) -> bool {
        self.onward.is_empty() || self.has(Part::Build) || self.has(Part::Test)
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
        let (skipped, kept): (Vec<_>, _) = self.steps.iter().cloned().partition(&is_skipped);
        let skips = skipped.iter().map(|step| format!("--skip={}", step.name));
        let arguments = self.arguments.iter().cloned().chain(skips).collect();
        Self {
            starts_afresh: self.starts_afresh,
            earlier: self.earlier.iter().filter(|step| !is_skipped(step)).cloned().collect(),
            onward: self.onward.clone(),
            ..Self::new(arguments, kept)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_shell_script_that_ends_inside_a_here_document_is_refused() {
        for (text, is_refused) in [
            ("#!/bin/bash\ncat <<X\nexit 1\n", true),
            ("#!/bin/sh -e\ncat <<X\n  X\nexit 1", true),
            ("#!/usr/bin/env bash\nshopt -s extglob\nls @(a|b)\ncat <<X", true),
            ("#!/bin/bash\ncat <<X\ntext\nX", false),
            ("#!/bin/bash\ntext=$(cat <<X\ntext\nX)\n", false),
            ("#!/bin/bash\necho $((1 << 2)) \\", false),
            ("#!/bin/bash\nexit\n) a payload", false),
            ("#!/usr/bin/python3\nmask = 1 <<shift\n", false),
        ] {
            assert_eq!(ends_in_here_document(text), is_refused, "{text}");
        }
    }
}
