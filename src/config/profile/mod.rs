//! `profiles/NAME.toml`: one bot's image, devices, limits and pipeline.

mod cpu;
mod gpu;
mod grants;
mod limits;
mod names;
mod rules;
mod script;
mod sharing;
mod smoke;
mod source_names;
mod stages;
mod toolchain;

use std::collections::{BTreeMap, BTreeSet};

pub use cpu::{CpuFeature, CpuNeeds};
pub use gpu::{GpuSelector, Probe};
pub use grants::Grant;
pub use limits::Limits;
use schemars::JsonSchema;
pub use script::{ScriptFile, UpstreamScript};
use serde::{Deserialize, Serialize};
pub use source_names::{LLVM, SOLLVE, TOOLCHAIN};
use source_names::{TEST_SUITE, builtin_name};
pub use stages::{
    Build, Check, Exclusions, External, GpuRuntime, OnFailure, Subprojects, TestSuite,
};
pub use toolchain::Toolchain;

use super::{GpuArch, Name, SdkKind, SecretSource, Setting, Source, Variable};

const GPU_TRIPLES: [&str; 3] = ["amdgcn-amd-amdhsa", "amdgpu-amd-amdhsa", "nvptx64-nvidia-cuda"];

/// The environment variable that holds the architecture of a worker's GPU.
pub const GPU_ARCH: &str = "BOTYARD_GPU_ARCH";

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Profile {
    #[serde(default)]
    pub description: String,
    pub image: Name,
    /// A script to run instead of the generated pipeline.
    pub script: Option<ScriptFile>,
    /// An existing compiler to test. The pipeline then skips the LLVM build and runs only the tests.
    pub toolchain: Option<Toolchain>,
    /// Whether to build the tests without running them. Such a profile uses no GPU.
    #[serde(default)]
    pub compile_only: bool,
    /// The GPUs to run on. Without this table, the profile runs as one worker with no GPU.
    pub gpu: Option<GpuSelector>,
    #[serde(default)]
    pub cpu: CpuNeeds,
    #[serde(default)]
    pub limits: Limits,
    #[serde(default)]
    pub grants: BTreeSet<Grant>,
    #[serde(default)]
    pub env: BTreeMap<Variable, Setting>,
    #[serde(default)]
    pub secrets: Vec<SecretSource>,
    #[serde(default)]
    pub sources: BTreeMap<Name, Source>,
    #[serde(default)]
    pub build: Build,
    #[serde(default)]
    pub check: Vec<Check>,
    #[serde(default)]
    pub test_suite: Vec<TestSuite>,
}

impl Profile {
    /// Returns the sources that the pipeline reads. A custom script fetches its own sources.
    pub fn used_sources(&self) -> BTreeMap<Name, Source> {
        let mut used = self.sources.clone();
        used.retain(|name, _| self.uses(name));
        if let Some(Toolchain::Tree(path)) = &self.toolchain {
            used.insert(builtin_name(TOOLCHAIN), Source::Path { path: path.clone() });
        }
        used
    }

    fn uses(&self, source: &str) -> bool {
        match &self.script {
            Some(ScriptFile::Own(_)) => false,
            Some(ScriptFile::Upstream(script)) => {
                [LLVM, TEST_SUITE, &script.source].contains(&source)
            }
            None => {
                let needs_llvm = self.toolchain.is_none() || self.gpu_checks().next().is_some();
                (source == LLVM && needs_llvm)
                    || self.test_suite.iter().any(|suite| suite.sources().any(|it| it == source))
            }
        }
    }

    /// Returns the kind of SDK with which the generated pipeline compiles for the profile's GPUs.
    pub fn sdk_kind(&self) -> Option<SdkKind> {
        self.gpu.as_ref()?.vendor.sdk()
    }

    /// Returns the checks that run in LLVM's own build tree.
    pub fn host_checks(&self) -> impl Iterator<Item = &Check> {
        self.check.iter().filter(|check| self.runtime_of(check).is_none())
    }

    /// Returns the checks that each worker configures for its own GPU.
    pub fn gpu_checks(&self) -> impl Iterator<Item = (GpuRuntime, &Check)> {
        self.check.iter().filter_map(|check| Some((self.runtime_of(check)?, check)))
    }

    fn runtime_of(&self, check: &Check) -> Option<GpuRuntime> {
        self.sdk_kind()?;
        let target = check.target.as_ref()?.strip_prefix("check-")?;
        let for_gpu = GPU_TRIPLES.iter().find_map(|it| target.strip_suffix(it)?.strip_suffix('-'));
        let has_libc = self.build.gpu_runtimes.has("libc");
        match (target, for_gpu) {
            ("offload" | "libomptarget", _) => Some(GpuRuntime::Offload),
            ("libc", _) | (_, Some("libc")) if has_libc => Some(GpuRuntime::Libc),
            (_, Some("compiler-rt")) if has_libc => Some(GpuRuntime::CompilerRt),
            _ => None,
        }
    }

    /// Returns the directories of llvm-test-suite that the generated pipeline builds for the GPU.
    pub fn externals(&self) -> impl Iterator<Item = External> {
        self.test_suite.iter().filter(|_| self.script.is_none()).filter_map(|suite| suite.external)
    }

    /// Whether one build can serve the tests on every device.
    pub fn can_share_its_build(&self) -> bool {
        let is_for_one_gpu =
            self.build.cmake.values().any(|it| it.to_string().contains("{gpu-arch"));
        let has_later_tests = !self.test_suite.is_empty() || self.gpu_checks().next().is_some();
        // If the GPU's vendor has no SDK, the GPU tests run as checks in LLVM's own build tree, so the
        // build needs the GPU.
        let build_needs_gpu = is_for_one_gpu || self.gpu.is_some() && self.sdk_kind().is_none();
        self.script.is_none() && self.toolchain.is_none() && has_later_tests && !build_needs_gpu
    }

    /// Returns the selector for the workers' GPUs, or `None` if the workers use no GPU.
    pub fn devices(&self) -> Option<&GpuSelector> {
        self.gpu.as_ref().filter(|_| !self.compile_only)
    }

    /// Returns what the processor must have. A run that only compiles needs nothing.
    pub fn cpu_needs(&self) -> Option<&CpuNeeds> {
        Some(&self.cpu).filter(|cpu| !cpu.is_empty() && !self.compile_only)
    }

    /// Returns the check that the device probe runs after it has identified the GPU.
    pub fn probe(&self) -> Probe {
        let asked = self.gpu.as_ref().and_then(|gpu| gpu.probe.clone());
        asked.unwrap_or(Probe::Kernel(self.script.is_none() && self.sdk_kind().is_some()))
    }

    pub fn has_gpu_tests(&self) -> bool {
        self.externals().next().is_some()
            || self.script.is_none() && self.gpu_checks().next().is_some()
    }

    /// Returns the GPU architecture that `[env]` sets to override the detected architecture.
    pub fn given_arch(&self) -> Option<Result<GpuArch, String>> {
        let (_, arch) = self.env.iter().find(|(name, _)| &***name == GPU_ARCH)?;
        Some(arch.to_string().parse())
    }

    /// Returns whether anything is compiled for the GPU, which requires an SDK and a GPU architecture.
    pub fn compiles_for_gpu(&self) -> bool {
        self.launches_kernel() || self.gpu.is_some() && self.has_gpu_tests()
    }

    /// Whether the device probe compiles and runs botyard's own kernel.
    pub fn launches_kernel(&self) -> bool {
        self.devices().is_some() && self.probe() == Probe::Kernel(true)
    }
}
