//! The stages of a generated pipeline: `[build]`, `[[check]]` and `[[test-suite]]`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::source_names::{SOLLVE, TEST_SUITE, builtin_name};
use crate::config::values::keyword_enum;
use crate::config::{Name, SdkKind, Setting, SingleLine, Vendor};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case", default)]
pub struct Build {
    pub projects: Subprojects,
    /// The runtimes that the new clang builds for the host.
    pub runtimes: Subprojects,
    /// The runtimes that the new clang builds for the GPU's triple.
    pub gpu_runtimes: Subprojects,
    /// The LLVM back ends to build. An empty list builds all back ends.
    pub targets: Vec<SingleLine>,
    pub triple: Option<SingleLine>,
    /// The number of stages, 1 or 2. With 2, the first stage's clang builds the second stage.
    pub stages: u8,
    /// CMake cache scripts, relative to the source.
    pub caches: Vec<SingleLine>,
    pub cmake: BTreeMap<SingleLine, Setting>,
    /// The Ninja targets to build. An empty list builds the default target.
    pub ninja: Vec<SingleLine>,
    /// The Ninja targets that install the build. An empty list installs nothing.
    pub install: Vec<SingleLine>,
}

impl Default for Build {
    fn default() -> Self {
        Self {
            projects: Subprojects::default(),
            runtimes: Subprojects::default(),
            gpu_runtimes: Subprojects::default(),
            targets: Vec::new(),
            triple: None,
            stages: 1,
            caches: Vec::new(),
            cmake: BTreeMap::new(),
            ninja: Vec::new(),
            install: vec!["install".parse().expect("a line")],
        }
    }
}

impl Build {
    /// Whether the host's OpenMP runtime is built, as a project or as a runtime.
    pub fn has_openmp(&self) -> bool {
        self.projects.has("openmp") || self.runtimes.has("openmp")
    }
}

/// A list of top-level directories of llvm-project, as written in the profile.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Subprojects(Vec<SingleLine>);

impl Subprojects {
    /// Returns the names in LLVM's spelling. An entry may be a semicolon-separated CMake list.
    pub fn names(&self) -> Vec<String> {
        self.0.iter().flat_map(|it| it.split(';')).map(|it| it.trim().to_lowercase()).collect()
    }

    pub fn has(&self, name: &str) -> bool {
        self.names().iter().any(|it| it == name)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

keyword_enum! {
    #[derive(Default)]
    OnFailure, "`on-failure` value" {
        /// The run fails, and stops at this step.
        Halt = "halt",
        /// The run fails, but the later steps still run.
        #[default]
        Continue = "continue",
        /// The step gets a warning, and the run can still pass.
        Warn = "warn",
    }
}

impl OnFailure {
    /// Returns the value for a step that the tests depend on, such as the configure step. `Warn` becomes
    /// `Continue`, because a run must not pass when its tests could not run.
    pub fn for_prerequisite(self) -> Self {
        self.min(Self::Continue)
    }
}

/// The tests to exclude. Each key is a path in the suite, and each value is the reason.
pub type Exclusions = BTreeMap<SingleLine, SingleLine>;

/// Tests that come with LLVM: a Ninja `target`, or a directory of its build tree for `lit`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Check {
    pub target: Option<SingleLine>,
    pub lit: Option<SingleLine>,
    /// CMake options. Only the check of a GPU runtime accepts them, because it has its own build tree.
    #[serde(default)]
    pub cmake: BTreeMap<SingleLine, Setting>,
    #[serde(default)]
    pub exclude: Exclusions,
    #[serde(default)]
    pub on_failure: OnFailure,
}

keyword_enum! {
    /// The runtimes that look for the GPU when they are configured.
    GpuRuntime, "runtime" {
        Offload = "offload",
        Libc = "libc",
        CompilerRt = "compiler-rt",
    }
}

keyword_enum! {
    /// The directories of llvm-test-suite that run on a GPU, once for each SDK.
    External, "external suite" {
        Hip = "hip",
        Cuda = "cuda",
        Sollve = "sollve_vv" | "sollve-vv" | "sollve",
    }
}

impl External {
    pub fn runs_on(self, vendor: Vendor) -> bool {
        vendor.sdk().is_some_and(|kind| self == Self::Sollve || self == Self::native_to(kind))
    }

    pub(super) fn native_to(kind: SdkKind) -> Self {
        match kind {
            SdkKind::Rocm => Self::Hip,
            SdkKind::Cuda => Self::Cuda,
        }
    }
}

/// A CMake project that is built with the compiler under test, and run with lit.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case", default)]
pub struct TestSuite {
    pub name: Name,
    #[serde(deserialize_with = "Name::deserialize_as_key")]
    pub source: Name,
    /// The project's directory within the source.
    pub directory: Option<SingleLine>,
    pub external: Option<External>,
    /// Compiler flags, which replace the build type's `-O3`.
    pub flags: Option<Setting>,
    /// CMake cache scripts, relative to the project.
    pub caches: Vec<SingleLine>,
    pub cmake: BTreeMap<SingleLine, Setting>,
    pub ninja: Vec<SingleLine>,
    /// The directories of the build tree that lit runs. An empty list runs the whole tree.
    pub lit: Vec<SingleLine>,
    pub exclude: Exclusions,
    pub on_failure: OnFailure,
}

impl Default for TestSuite {
    fn default() -> Self {
        Self {
            name: builtin_name(TEST_SUITE),
            source: builtin_name(TEST_SUITE),
            directory: None,
            external: None,
            flags: None,
            caches: Vec::new(),
            cmake: BTreeMap::new(),
            ninja: Vec::new(),
            lit: Vec::new(),
            exclude: Exclusions::new(),
            on_failure: OnFailure::default(),
        }
    }
}

impl TestSuite {
    /// Returns whether the project accepts llvm-test-suite's CMake variables.
    pub fn is_like_upstream(&self) -> bool {
        self.external.is_some() || &*self.source == TEST_SUITE || self.is_smoke()
    }

    /// Returns whether the suite needs the SOLLVE tests, which are in a separate repository.
    pub fn needs_sollve(&self) -> bool {
        self.external == Some(External::Sollve) && !self.is_smoke()
    }

    pub(super) fn sources(&self) -> impl Iterator<Item = &str> {
        [&*self.source].into_iter().chain(self.needs_sollve().then_some(SOLLVE))
    }
}
