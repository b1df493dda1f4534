//! Reads a build from a Buildbot master: its revision, its worker's variables, and its failures.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::case::{FailedStep, MasterBuild};
use super::log::StepLog;
use super::master::{LogInfo, MasterApi};
use super::{Case, Original};
use crate::config::{GPU_ARCH, LLVM, ScriptFile, Setting, Source};
use crate::error::{Error, Result};
use crate::git::is_commit_hash;
use crate::image::Facts;
use crate::record::Revision;
use crate::ui;
use crate::worker::SCRIPT;

/// Buildbot's results FAILURE and EXCEPTION.
const FAILED_RESULTS: [u8; 2] = [2, 4];
const HEADER_LINES: u64 = 300;
/// Only this many lines are read from the end of a longer log.
const MAX_LOG_LINES: u64 = 1_000_000;

impl FailedStep {
    /// Returns whether the step ran botyard's script. Only the command's first word is compared,
    /// because llvm-zorg appends `--jobs`.
    fn ran_the_script(&self) -> bool {
        self.command.as_deref().and_then(|it| it.split(' ').next()) == Some(SCRIPT)
    }
}

#[derive(Deserialize)]
struct StepInfo {
    stepid: u64,
    name: String,
    results: Option<u8>,
}

/// The information collected from the logs of a build's steps.
#[derive(Default)]
pub struct BuildLogs {
    pub variables: BTreeMap<String, String>,
    commits: BTreeMap<String, String>,
    original: Original,
}

/// Returns the build and its id on the master.
pub async fn read_build(master: &MasterApi<'_>, path: &str) -> Result<(MasterBuild, u64)> {
    let found: Value = master.one(path, "builds", "property=*").await?;
    let builder: Value =
        master.one(&format!("builders/{}", found["builderid"]), "builders", "").await?;
    let worker: Value =
        master.one(&format!("workers/{}", found["workerid"]), "workers", "").await?;
    let text = |value: &Value| value.as_str().map(str::to_owned).filter(|it| !it.is_empty());
    let [revision, got_revision] =
        ["revision", "got_revision"].map(|name| text(&found["properties"][name][0]));
    let build = MasterBuild {
        builder: text(&builder["name"]).unwrap_or_default(),
        number: found["number"].as_u64().unwrap_or_default(),
        revision,
        got_revision,
        worker: text(&worker["name"]).unwrap_or_default(),
        host: text(&worker["workerinfo"]["host"]).unwrap_or_default(),
        ..MasterBuild::default()
    };
    Ok((build, found["buildid"].as_u64().unwrap_or_default()))
}

/// Reads the whole log of each failed step. For the other steps, reads only the log's header, and only
/// until the worker's variables have been found. Also sets the build's revision and failed steps.
pub async fn read_steps(
    master: &MasterApi<'_>,
    id: u64,
    build: &mut MasterBuild,
) -> Result<BuildLogs> {
    let _bar = ui::bar("Reading the build's logs {elapsed}");
    let (mut logs, steps) = (
        BuildLogs::default(),
        master.all::<StepInfo>(&format!("builds/{id}/steps"), "steps").await?,
    );
    let mut command = None;
    for step in &steps {
        let has_failed = step.results.is_some_and(|result| FAILED_RESULTS.contains(&result));
        if !has_failed && !logs.variables.is_empty() {
            continue;
        }
        let mut step_log = read_step(master, step, has_failed).await?;
        logs.variables.append(&mut step_log.variables);
        logs.commits.append(&mut step_log.commits);
        if !has_failed {
            continue;
        }
        // llvm-zorg creates a step for each marker. Such a step has no command, and its log repeats a
        // part of the log of the step that ran the script.
        let is_of_marker = step_log.command.is_none() && command.is_some();
        command = step_log.command.take().or(command);
        build.failed.push(FailedStep { name: step.name.clone(), command: command.clone() });
        if !is_of_marker {
            logs.original.failed_tests.append(&mut step_log.failed_tests);
            logs.original.failed_steps.extend(step_log.failed_steps());
        }
    }
    let checked_out = build.got_revision.take().filter(|_| is_llvm_checked_out_last(&steps));
    build.revision = logs.commits.get(LLVM).cloned().or(checked_out).or(build.revision.take());
    Ok(logs)
}

async fn read_step(master: &MasterApi<'_>, step: &StepInfo, is_whole: bool) -> Result<StepLog> {
    let mut step_log = StepLog::new();
    let logs = master.all::<LogInfo>(&format!("steps/{}/logs", step.stepid), "logs").await?;
    if let Some(log) = logs.iter().find(|log| log.name == "stdio").or(logs.first()) {
        let rest = HEADER_LINES.max(log.num_lines.saturating_sub(MAX_LOG_LINES))..log.num_lines;
        for lines in std::iter::once(0..HEADER_LINES).chain(is_whole.then_some(rest)) {
            master.read(log, lines, |is_header, line| step_log.add(is_header, line)).await?;
        }
    }
    Ok(step_log)
}

/// Returns false if the build's last checkout was of a repository other than LLVM. In llvm-zorg, the
/// step that checks out LLVM is called `checkout`. The steps for other repositories have `Checkout` in
/// their names, or begin with `update-annotate`.
fn is_llvm_checked_out_last(steps: &[StepInfo]) -> bool {
    let is_foreign = |name: &str| name.contains("Checkout") || name.starts_with("update-annotate");
    let mut names = steps.iter().map(|step| &*step.name);
    !names.rfind(|name| name.ends_with("checkout") || is_foreign(name)).is_some_and(is_foreign)
}

impl BuildLogs {
    pub fn apply(self, case: &mut Case, build: MasterBuild) -> Result<()> {
        let Self { variables, mut commits, mut original } = self;
        let commit = build.revision.clone().filter(|it| is_commit_hash(it));
        commits.extend(commit.map(|commit| (LLVM.to_owned(), commit)));
        for (name, Revision { source, commit, .. }) in &mut case.sources {
            let Source::Git { revision, .. } = source else { continue };
            *commit = commits.get(&**name).cloned();
            if let (Some(wanted), LLVM) = (&build.revision, &**name) {
                *revision = wanted.parse().map_err(Error::input)?;
            }
        }
        if matches!(case.profile.script, Some(ScriptFile::Own(_))) {
            for (name, value) in variables.iter().filter(|(name, _)| name.starts_with("BUILDBOT_"))
            {
                case.profile.env.insert(
                    name.parse().map_err(Error::input)?,
                    Setting::Text(value.replace('\0', "")),
                );
            }
        } else if !build.failed.iter().all(FailedStep::ran_the_script) {
            // The master ran its own steps, whose names do not match the profile's steps.
            original.failed_tests.iter_mut().for_each(|test| test.step.clear());
            original.has_foreign_steps = true;
            original.failed_steps = build.failed.iter().map(|step| step.name.clone()).collect();
        }
        case.gpu_arch = variables.get(GPU_ARCH).and_then(|arch| arch.parse().ok());

        let kernel = build.host.split_once(": Linux ").and_then(|(_, rest)| rest.split(' ').next());
        let known = json!({"device": {"arch": case.gpu_arch}, "host": {"kernel": kernel}, "jobs": variables.get("BOTYARD_JOBS")});
        let mut conditions = Facts::default();
        conditions.add_values("", &known);
        case.original = Original { conditions, build: Some(build), ..original };
        Ok(())
    }
}
