//! `profiles/NAME.toml`: one bot's image, devices, limits and pipeline.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroUsize;

use serde::{Deserialize, Serialize};

use super::document::Document;
use super::words::words;
use super::{GpuArch, Line, Name, Setting, Size, Source, Timeout, Variable};
use crate::error::{Error, Result};
use crate::ui;

/// The source that `[build]` builds.
pub const LLVM: &str = "llvm";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Profile {
    #[serde(default)]
    pub description: String,
    pub image: Name,
    /// A script of the user's own, in place of the generated pipeline.
    pub script: Option<Line>,
    /// Absent: one worker, with no device.
    pub gpu: Option<GpuWish>,
    #[serde(default)]
    pub limits: Limits,
    #[serde(default)]
    pub env: BTreeMap<Variable, Setting>,
    #[serde(default)]
    pub sources: BTreeMap<Name, Source>,
    #[serde(default)]
    pub build: Build,
    #[serde(default)]
    pub check: Vec<Check>,
    #[serde(default)]
    pub test_suite: Vec<TestSuite>,
}

words! {
    Vendor, "GPU vendor" {
        Amd = "amd",
        Nvidia = "nvidia",
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GpuWish {
    pub vendor: Vendor,
    /// Empty: any.
    #[serde(default)]
    pub arch: Vec<GpuArch>,
}

/// What one worker may use. Cores, memory and jobs default to its share of the host.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case", default)]
pub struct Limits {
    pub cores: Option<NonZeroUsize>,
    pub memory: Option<Size>,
    pub jobs: Option<NonZeroUsize>,
    pub link_jobs: Option<NonZeroUsize>,
    pub processes: NonZeroUsize,
    pub core_dump: Size,
    pub ccache: Size,
    pub test_timeout: Timeout,
    pub silence_timeout: Timeout,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            cores: None,
            memory: None,
            jobs: None,
            link_jobs: None,
            processes: const { NonZeroUsize::new(16_384).unwrap() },
            core_dump: Size(64 << 20),
            ccache: Size(20 << 30),
            test_timeout: Timeout::minutes(10),
            // What LLVM's master allows.
            silence_timeout: Timeout::minutes(20),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case", default)]
pub struct Build {
    pub projects: Vec<Line>,
    pub runtimes: Vec<Line>,
    /// LLVM's back ends. Empty: all of them.
    pub targets: Vec<Line>,
    pub triple: Option<Line>,
    /// CMake cache scripts, relative to the source.
    pub caches: Vec<Line>,
    pub cmake: BTreeMap<Line, Setting>,
    /// Ninja targets to build. Empty: the default one.
    pub ninja: Vec<Line>,
    /// Ninja targets that install. Empty: nothing is installed.
    pub install: Vec<Line>,
}

impl Default for Build {
    fn default() -> Self {
        Self {
            projects: Vec::new(),
            runtimes: Vec::new(),
            targets: Vec::new(),
            triple: None,
            caches: Vec::new(),
            cmake: BTreeMap::new(),
            ninja: Vec::new(),
            install: vec!["install".parse().expect("a line")],
        }
    }
}

words! {
    #[derive(Default)]
    OnFailure, "way to fail" {
        /// The run is red, and ends.
        Halt = "halt",
        /// The run is red, and goes on.
        #[default]
        Continue = "continue",
        /// The run stays green.
        Warn = "warn",
    }
}

/// Tests to leave out, by path in their suite, each with its reason.
pub type Exclusions = BTreeMap<Line, Line>;

/// Tests in LLVM's own build tree: a Ninja `target`, or a directory for `lit`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Check {
    pub target: Option<Line>,
    pub lit: Option<Line>,
    #[serde(default)]
    pub exclude: Exclusions,
    #[serde(default)]
    pub on_failure: OnFailure,
}

/// A CMake project that is built with the compiler just installed, and tested with lit.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case", default)]
pub struct TestSuite {
    pub name: Name,
    pub source: Name,
    /// Where the project is in its source.
    pub directory: Option<Line>,
    /// CMake cache scripts, relative to the project.
    pub caches: Vec<Line>,
    pub cmake: BTreeMap<Line, Setting>,
    pub ninja: Vec<Line>,
    /// Directories of the build tree for lit. Empty: all of it.
    pub lit: Vec<Line>,
    pub exclude: Exclusions,
    pub on_failure: OnFailure,
}

impl Default for TestSuite {
    fn default() -> Self {
        let name: Name = "test-suite".parse().expect("a name");
        Self {
            source: name.clone(),
            name,
            directory: None,
            caches: Vec::new(),
            cmake: BTreeMap::new(),
            ninja: Vec::new(),
            lit: Vec::new(),
            exclude: Exclusions::new(),
            on_failure: OnFailure::default(),
        }
    }
}

impl Profile {
    /// The sources that the pipeline reads. A script of the user's own fetches what it needs.
    pub fn used_sources(&self) -> impl Iterator<Item = (&Name, &Source)> {
        self.sources.iter().filter(|(name, _)| {
            self.script.is_none()
                && (&***name == LLVM || self.test_suite.iter().any(|suite| suite.source == **name))
        })
    }

    /// The rules that span more than one key.
    pub(super) fn validate(&self, document: &Document) -> Result<()> {
        let wrong = |keys: &[&str], error: Error| Err(error.at(document.place_of(keys)));
        if let Some(gpu) = &self.gpu {
            let is_foreign =
                |arch: &&GpuArch| arch.starts_with("gfx") != (gpu.vendor == Vendor::Amd);
            if let Some(arch) = gpu.arch.iter().find(is_foreign) {
                let message = format!("{arch} is not an architecture of {}", gpu.vendor);
                return wrong(&["gpu", "arch"], Error::input(message));
            }
        }
        if self.limits.memory.is_some_and(|memory| memory.0 < 16 << 20) {
            let error = Error::input("a worker needs 16 MiB of memory at the very least");
            return wrong(&["limits", "memory"], error);
        }
        if self.script.is_some() {
            return Ok(());
        }
        if !self.sources.keys().any(|name| &**name == LLVM) {
            let error = Error::input("the profile has nothing to run")
                .hint("give it `[sources.llvm]`, a `script`, or `extends = \"llvm\"`");
            return wrong(&[], error);
        }

        let mut seen = BTreeSet::new();
        for (index, check) in self.check.iter().enumerate() {
            let message = match (&check.target, &check.lit) {
                (Some(what), None) | (None, Some(what)) if seen.insert(what) => continue,
                (Some(what), None) | (None, Some(what)) => format!("`{what}` is checked twice"),
                _ => "a check needs either a `target` or a `lit` directory".to_owned(),
            };
            return wrong(&["check", &index.to_string()], Error::input(message));
        }

        let mut seen = BTreeSet::new();
        for (index, suite) in self.test_suite.iter().enumerate() {
            let error = if !self.sources.contains_key(&suite.source) {
                let known: Vec<&str> = self.sources.keys().map(|name| &**name).collect();
                Error::input(format!("there is no `[sources.{}]`", suite.source))
                    .hint(ui::choices(&suite.source, &known))
            } else if !seen.insert(&suite.name) {
                Error::input(format!("two test-suite stages are called `{}`", suite.name))
                    .hint("give each a `name`")
            } else if self.build.install.is_empty() {
                Error::input("a test-suite needs the new compiler, and `build.install` is empty")
            } else {
                continue;
            };
            return wrong(&["test-suite", &index.to_string()], error);
        }
        Ok(())
    }
}
