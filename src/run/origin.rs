//! Tracks which run filled a work volume. Volumes are named after the profile alone, so profiles of
//! the same name in two directories share their volumes.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use sysinfo::System;

use super::container::read_single_file;
use crate::config::{Directory, GpuArch, Profile, Toolchain};
use crate::engine::Container;
use crate::error::{Error, Result};
use crate::image::WORK;
use crate::pipeline::{Range, Status, Step};
use crate::store::Digest;
use crate::ui;

const FILE: &str = ".origin";

/// The settings of the run that filled a work volume. `launch.sh` writes them to `.origin` there.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct VolumeOrigin {
    /// A digest of the host name and the working directory. An untrusted script must not learn either.
    directory: Digest,
    /// The path of the toolchain that the step `sources` unpacked.
    toolchain: Option<String>,
    gpu_arch: Option<GpuArch>,
    /// The steps that have not run since the settings changed. The files that these steps left in the
    /// volume were made with the earlier settings.
    #[serde(default)]
    stale_steps: BTreeSet<String>,
}

impl VolumeOrigin {
    pub fn new(directory: &Directory, profile: &Profile, gpu_arch: Option<GpuArch>) -> Self {
        let toolchain = match &profile.toolchain {
            Some(Toolchain::Tree(path)) => Some(path.to_string()),
            _ => None,
        };
        let directory = Digest::of_value(&(System::host_name().ok(), directory.root.as_os_str()));
        Self { directory, toolchain, gpu_arch, stale_steps: BTreeSet::new() }
    }

    pub(super) fn text(&self) -> String {
        serde_json::json!(self).to_string()
    }

    /// Returns the settings to save in the container's work volume when `range` starts. Fails if `range`
    /// would reuse the work of a run from another directory, or of a run with another toolchain or
    /// `--gpu-arch`.
    pub(super) async fn enter(&self, container: &Container, range: &Range) -> Result<Self> {
        // A generated script cannot continue from a custom script's files. Marking `sources` as stale
        // makes a later run start from that step.
        if range.onward.is_empty() {
            return Ok(Self { stale_steps: ["sources".to_owned()].into(), ..self.clone() });
        }
        let text = container.download(&format!("{WORK}/{FILE}"), read_single_file).await?;
        match text.and_then(|text| serde_json::from_str(&text).ok()) {
            Some(earlier) => self.following(earlier, range),
            None => Ok(self.clone()),
        }
    }

    /// Records in the work volume which stale steps the run has redone. A failure to write is only a
    /// warning: the steps then stay marked as stale, which cannot make a later run pass by mistake.
    pub(super) async fn leave(&self, container: &Container, range: &Range, steps: &[Step]) {
        let origin = self.after(range, steps);
        if origin != *self {
            container.put(WORK, FILE, 0o644, origin.text()).await.unwrap_or_else(ui::warn);
        }
    }

    /// Returns the settings to save in a volume that holds the `earlier` run's work. The toolchain
    /// changes only if `range` fetches the sources, and the GPU architecture changes only if `range`
    /// configures. If `range` starts afresh, both take this run's values.
    fn following(&self, earlier: Self, range: &Range) -> Result<Self> {
        if range.takes_earlier_work() {
            self.require_match(&earlier, range)?;
        }
        let applied = |is_applied| if range.starts_afresh || is_applied { self } else { &earlier };
        let mut origin = Self {
            directory: self.directory,
            toolchain: applied(range.gets_sources()).toolchain.clone(),
            gpu_arch: applied(range.configures()).gpu_arch.clone(),
            stale_steps: earlier.stale_steps.clone(),
        };
        if origin.directory != earlier.directory
            || origin.toolchain != earlier.toolchain
            || origin.gpu_arch.is_some() && origin.gpu_arch != earlier.gpu_arch
        {
            origin.stale_steps.extend(range.onward.iter().cloned());
        }
        Ok(origin)
    }

    /// Returns the origin after the run, in which the redone steps are no longer stale. A step counts
    /// as redone if it passed, if it ran its tests, or if the script went on to a later step.
    fn after(&self, range: &Range, steps: &[Step]) -> Self {
        let mut origin = self.clone();
        let mut is_redone = false;
        for planned in range.steps.iter().rev() {
            let step = steps.iter().find(|step| step.name == planned.name);
            is_redone |= step.is_some_and(|it| planned.runs_tests || it.status <= Status::Warnings);
            if is_redone {
                origin.stale_steps.remove(&planned.name);
            }
            is_redone |= step.is_some();
        }
        origin
    }

    fn require_match(&self, earlier: &Self, range: &Range) -> Result<()> {
        let stale = range.earlier.iter().find(|step| earlier.stale_steps.contains(&step.name));
        let problem = if earlier.directory != self.directory {
            "the work volume holds the work of a run from another directory"
        } else if self.toolchain.is_some()
            && earlier.toolchain != self.toolchain
            && !range.gets_sources()
        {
            "the work volume has another toolchain, and these steps would not unpack the requested toolchain"
        } else if self.gpu_arch.is_some()
            && earlier.gpu_arch != self.gpu_arch
            && !range.configures()
        {
            "these steps would ignore --gpu-arch, because an earlier run has configured the build"
        } else if let Some(step) = stale {
            let name = &step.name;
            return Err(Error::input(format!(
                "the work volume has the files of the step `{name}` from another directory, toolchain or --gpu-arch"
            ))
            .hint(format!("run the profile with `--from {name}`")));
        } else {
            return Ok(());
        };
        Err(Error::input(problem).hint("run the profile from its first step"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pipeline::{Part, PlannedStep, Script};

    /// Simulates a series of runs on one volume, and returns whether the last run is accepted. Each run
    /// is written as `DIRECTORY TOOLCHAIN GPU_ARCH FROM FAILING_STEP`, with `-` for none.
    fn is_accepted(runs: &[&str]) -> bool {
        let planned =
            ["container", "sources", "configure", "build", "check"].map(|name| PlannedStep {
                name: name.to_owned(),
                part: if name == "container" { Part::Start } else { Part::Build },
                runs_tests: name == "check",
            });
        let script =
            Script { text: String::new(), steps: planned.to_vec(), probes: Default::default() };
        let mut volume: Option<VolumeOrigin> = None;
        for (index, run) in runs.iter().enumerate() {
            let words = Vec::from_iter(run.split(' ').map(|word| (word != "-").then_some(word)));
            let wanted = VolumeOrigin {
                directory: Digest::of_value(&words[0]),
                toolchain: words[1].map(str::to_owned),
                gpu_arch: words[2].map(|arch| arch.parse().unwrap()),
                stale_steps: BTreeSet::new(),
            };
            let range = script.range(words[3], None).unwrap();
            let Ok(origin) = wanted.following(volume.unwrap_or(wanted.clone()), &range) else {
                assert_eq!(index + 1, runs.len(), "{runs:?}");
                return false;
            };
            let names = range.steps.iter().map(|step| &*step.name);
            let passed =
                names.take_while(|name| Some(*name) != words[4]).map(|it| (it, Status::Success));
            let steps = passed.chain(words[4].map(|name| (name, Status::Failure)));
            let steps =
                steps.map(|(name, status)| Step { name: name.into(), status, ..Step::default() });
            volume = Some(origin.after(&range, &Vec::from_iter(steps)));
        }
        true
    }

    #[test]
    fn a_run_continues_only_work_that_was_done_with_its_own_settings() {
        for (runs, wanted) in [
            (&["a - - - -", "b - - check -"][..], false),
            (&["a - - - -", "b - - - container", "b - - check -"], false),
            (&["a - - - -", "b - - - sources", "b - - configure -"], false),
            (&["a - - - -", "b - - - build", "b - - check -"], false),
            (&["a - - - -", "b - - - build", "b - - build -", "b - - check -"], true),
            (&["a - - - -", "b - - - sources", "a - - check -"], false),
            (&["a - - - -", "a - - - sources", "a - - check -"], true),
            (&["a x - - -", "a y - - sources", "a y - check -"], false),
            (&["a - gfx90a - -", "a - gfx908 - container", "a - gfx908 check -"], false),
            (&["a x gfx90a - -", "a - - check -", "a x gfx90a check -"], true),
            (&["a - gfx90a - -", "a - - configure -", "a - gfx90a check -"], false),
        ] {
            assert_eq!(is_accepted(runs), wanted, "{runs:?}");
        }
    }
}
