//! The stored JSON format of images and profiles, as used in locks, records and `deployed/`.
//!
//! The digests of locks and deployed profiles cover this JSON. Keep the keys in their order, and omit
//! any new key while it has its default value, or existing digests will change.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroUsize;

use super::profile::{CpuFeature, External, Grant, OnFailure, Subprojects, Toolchain};
use super::secret_source::HomePath;
use super::{
    Address, Arch, Command, DebconfAnswer, Distro, Fingerprint, GpuArch, ImageName, ImagePath,
    Location, Name, Personality, PublicUrl, Reference, Request, SdkKind, SdkVersion, Setting,
    Shipped, SingleLine, Size, Timeout, Variable, Vendor, WorkerName,
};
use crate::format::{Stored, stored_as_is, stored_enum, stored_struct};
use crate::store::Digest;

stored_as_is!(
    Address,
    Arch,
    Command,
    Distro,
    External,
    Fingerprint,
    GpuArch,
    ImagePath,
    SingleLine
);
stored_as_is!(Location, Name, OnFailure, Personality, PublicUrl, Reference, Request, SdkKind);
stored_as_is!(SdkVersion, Setting, Shipped, Size, Subprojects, Timeout, Toolchain, Vendor);
stored_as_is!(CpuFeature, DebconfAnswer, Grant, HomePath, ImageName, Variable, WorkerName);

stored_struct! {
    #[serde(deny_unknown_fields)]
    pub struct Image for super::Image {
        #[serde(skip_serializing_if = "Option::is_none")]
        "from" => from: Option<BaseSource>,
        #[serde(skip_serializing_if = "Option::is_none")]
        "distro" => distro: Option<Distro>,
        #[serde(skip_serializing_if = "Option::is_none")]
        "arch" => arch: Option<Arch>,
        #[serde(skip_serializing_if = "Option::is_none")]
        "personality" => personality: Option<Personality>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        "components" => components: Vec<SingleLine>,
        #[serde(skip_serializing_if = "Option::is_none")]
        "mirror-key" => mirror_key: Option<Key>,
        #[serde(default)]
        "packages" => packages: Vec<Request>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        "commands" => commands: Vec<Command>,
        #[serde(skip_serializing_if = "Option::is_none")]
        "default-rocm" => default_rocm: Option<SdkVersion>,
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        "env" => env: BTreeMap<Variable, Setting>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        "repository" => repositories: Vec<ExtraRepository>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        "file" => files: Vec<AddedFile>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        "rocm" => rocm: Vec<Sdk>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        "cuda" => cuda: Vec<Sdk>,
        #[serde(default, skip_serializing_if = "Install::is_empty")]
        "install" => install: Install,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        "pip" => pip: Vec<SingleLine>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        "requirements" => requirements: Vec<SingleLine>,
        #[serde(skip_serializing_if = "Option::is_none")]
        "python" => python: Option<SingleLine>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        "git" => checkouts: Vec<Checkout>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        "stage" => stages: Vec<BuildStage>,
    } without { description }
}

#[derive(serde::Serialize, serde::Deserialize)]
#[serde(untagged, deny_unknown_fields)]
enum BaseSource {
    Registry(ImageName),
    Archive { path: SingleLine },
    Engine { engine: SingleLine },
}

impl Stored for BaseSource {
    type Working = super::BaseSource;

    fn store(working: &Self::Working) -> Self {
        match working.clone() {
            super::BaseSource::Registry(name) => Self::Registry(name),
            super::BaseSource::Archive { path } => Self::Archive { path },
            super::BaseSource::Engine { engine } => Self::Engine { engine },
        }
    }

    fn open(self) -> Self::Working {
        match self {
            Self::Registry(name) => super::BaseSource::Registry(name),
            Self::Archive { path } => super::BaseSource::Archive { path },
            Self::Engine { engine } => super::BaseSource::Engine { engine },
        }
    }
}

stored_struct! {
    #[derive(Default)]
    #[serde(deny_unknown_fields)]
    struct Install for super::Install {
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        "env" => env: BTreeMap<Variable, Setting>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        "debconf" => debconf: Vec<DebconfAnswer>,
    }
}

impl Install {
    fn is_empty(&self) -> bool {
        self.env.is_empty() && self.debconf.is_empty()
    }
}

stored_struct! {
    #[serde(deny_unknown_fields)]
    struct Checkout for super::Checkout {
        "url" => url: SingleLine,
        "revision" => revision: SingleLine,
        "to" => to: ImagePath,
    }
}

stored_struct! {
    #[serde(deny_unknown_fields)]
    struct BuildStage for super::BuildStage {
        #[serde(skip_serializing_if = "Option::is_none")]
        "from" => from: Option<BaseSource>,
        #[serde(skip_serializing_if = "Option::is_none")]
        "distro" => distro: Option<Distro>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        "packages" => packages: Vec<Request>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        "pip" => pip: Vec<SingleLine>,
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        "env" => env: BTreeMap<Variable, Setting>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        "file" => files: Vec<AddedFile>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        "git" => checkouts: Vec<Checkout>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        "commands" => commands: Vec<Command>,
        "copy" => copy: Vec<StageOutput>,
    }
}

stored_struct! {
    #[serde(deny_unknown_fields)]
    struct StageOutput for super::StageOutput {
        "from" => from: ImagePath,
        #[serde(skip_serializing_if = "Option::is_none")]
        "to" => to: Option<ImagePath>,
    }
}

stored_struct! {
    #[serde(deny_unknown_fields)]
    struct ExtraRepository for super::ExtraRepository {
        "url" => url: PublicUrl,
        #[serde(skip_serializing_if = "Option::is_none")]
        "suite" => suite: Option<SingleLine>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        "components" => components: Vec<SingleLine>,
        #[serde(skip_serializing_if = "Option::is_none")]
        "priority" => priority: Option<u16>,
        "key" => key: Key,
    }
}

stored_struct! {
    #[serde(deny_unknown_fields)]
    struct Key for super::Key {
        #[serde(skip_serializing_if = "Option::is_none")]
        "path" => path: Option<SingleLine>,
        #[serde(skip_serializing_if = "Option::is_none")]
        "url" => url: Option<PublicUrl>,
        "fingerprint" => fingerprint: Fingerprint,
    }
}

stored_struct! {
    #[serde(deny_unknown_fields)]
    struct AddedFile for super::AddedFile {
        #[serde(skip_serializing_if = "Option::is_none")]
        "path" => path: Option<SingleLine>,
        #[serde(skip_serializing_if = "Option::is_none")]
        "url" => url: Option<PublicUrl>,
        #[serde(skip_serializing_if = "Option::is_none")]
        "sha256" => sha256: Option<Digest>,
        "to" => to: ImagePath,
        #[serde(default)]
        "unpack" => unpack: bool,
        #[serde(default)]
        "strip" => strip: usize,
        #[serde(skip_serializing_if = "Option::is_none")]
        "executable" => executable: Option<bool>,
    }
}

stored_struct! {
    #[serde(deny_unknown_fields)]
    struct Sdk for super::SdkKeys {
        "version" => version: SdkVersion,
        #[serde(skip_serializing_if = "Option::is_none")]
        "debian" => debian: Option<Distro>,
        #[serde(skip_serializing_if = "Option::is_none")]
        "therock" => therock: Option<SingleLine>,
        #[serde(skip_serializing_if = "Option::is_none")]
        "path" => path: Option<SingleLine>,
        #[serde(skip_serializing_if = "Option::is_none")]
        "url" => url: Option<PublicUrl>,
        #[serde(skip_serializing_if = "Option::is_none")]
        "key" => key: Option<Key>,
        #[serde(skip_serializing_if = "Option::is_none")]
        "sha256" => sha256: Option<Digest>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        "packages" => packages: Vec<SingleLine>,
        #[serde(skip_serializing_if = "Option::is_none")]
        "link" => link: Option<ImagePath>,
    }
}

stored_struct! {
    #[serde(deny_unknown_fields)]
    pub struct Profile for super::Profile {
        "description" => description: String,
        "image" => image: Name,
        "script" => script: Option<ScriptFile>,
        "toolchain" => toolchain: Option<Toolchain>,
        #[serde(default)]
        "compile-only" => compile_only: bool,
        "gpu" => gpu: Option<Gpu>,
        #[serde(default, skip_serializing_if = "Cpu::is_empty")]
        "cpu" => cpu: Cpu,
        "limits" => limits: Limits,
        #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
        "grants" => grants: BTreeSet<Grant>,
        "env" => env: BTreeMap<Variable, Setting>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        "secrets" => secrets: Vec<SecretSource>,
        "sources" => sources: BTreeMap<Name, Source>,
        "build" => build: Build,
        "check" => check: Vec<Check>,
        "test-suite" => test_suite: Vec<TestSuite>,
    }
}

stored_struct! {
    #[serde(deny_unknown_fields)]
    struct SecretSource for super::SecretSource {
        "from" => from: SingleLine,
        "variable" => variable: Option<Variable>,
        "file" => file: Option<HomePath>,
    }
}

stored_enum! {
    #[serde(untagged)]
    enum ScriptFile for super::ScriptFile {
        "own" => Own(path: SingleLine),
        "upstream" => Upstream(script: UpstreamScript),
    }
}

stored_struct! {
    #[serde(deny_unknown_fields)]
    struct UpstreamScript for super::UpstreamScript {
        "source" => source: Name,
        "path" => path: SingleLine,
        "arguments" => arguments: Vec<Setting>,
    }
}

stored_struct! {
    #[serde(deny_unknown_fields)]
    struct Gpu for super::GpuSelector {
        "vendor" => vendor: Vendor,
        "arch" => arch: Vec<GpuArch>,
        #[serde(default)]
        "extra-arch" => extra_arch: Vec<GpuArch>,
        "probe" => probe: Option<Probe>,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        "vulkan" => vulkan: bool,
    }
}

stored_struct! {
    #[derive(Default, PartialEq)]
    #[serde(deny_unknown_fields)]
    struct Cpu for super::CpuNeeds {
        "aarch32" => aarch32: bool,
        "features" => features: BTreeSet<CpuFeature>,
        "sve-bits" => sve_bits: Option<u16>,
    }
}

impl Cpu {
    fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

stored_enum! {
    #[serde(untagged)]
    enum Probe for super::Probe {
        "kernel" => Kernel(is_on: bool),
        "command" => Command(command: String),
    }
}

stored_struct! {
    #[serde(deny_unknown_fields)]
    struct Limits for super::Limits {
        "cores" => cores: Option<NonZeroUsize>,
        "memory" => memory: Option<Size>,
        "jobs" => jobs: Option<NonZeroUsize>,
        "link-jobs" => link_jobs: Option<NonZeroUsize>,
        "processes" => processes: NonZeroUsize,
        "core-dump" => core_dump: Size,
        #[serde(skip_serializing_if = "Option::is_none")]
        "shm" => shm: Option<Size>,
        #[serde(skip_serializing_if = "Option::is_none")]
        "open-files" => open_files: Option<NonZeroUsize>,
        #[serde(skip_serializing_if = "Option::is_none")]
        "locked-memory" => locked_memory: Option<Size>,
        "ccache" => ccache: Size,
        "test-timeout" => test_timeout: Timeout,
        "silence-timeout" => silence_timeout: Timeout,
    }
}

stored_enum! {
    #[serde(untagged, deny_unknown_fields, expecting = "expected a source")]
    pub enum Source for super::Source {
        "git" => Git { "git" => git: SingleLine, "revision" => revision: SingleLine },
        "path" => Path { "path" => path: SingleLine },
        "debian" => Debian { "debian" => debian: SingleLine, "distro" => distro: Option<Distro> },
        "shipped" => Shipped { "shipped" => shipped: Shipped },
    }
}

stored_struct! {
    #[serde(deny_unknown_fields)]
    struct Build for super::Build {
        "projects" => projects: Subprojects,
        "runtimes" => runtimes: Subprojects,
        #[serde(default)]
        "gpu-runtimes" => gpu_runtimes: Subprojects,
        "targets" => targets: Vec<SingleLine>,
        "triple" => triple: Option<SingleLine>,
        #[serde(default = "one")]
        "stages" => stages: u8,
        "caches" => caches: Vec<SingleLine>,
        "cmake" => cmake: BTreeMap<SingleLine, Setting>,
        "ninja" => ninja: Vec<SingleLine>,
        "install" => install: Vec<SingleLine>,
    }
}

stored_struct! {
    #[serde(deny_unknown_fields)]
    struct Check for super::Check {
        "target" => target: Option<SingleLine>,
        "lit" => lit: Option<SingleLine>,
        #[serde(default)]
        "cmake" => cmake: BTreeMap<SingleLine, Setting>,
        "exclude" => exclude: BTreeMap<SingleLine, SingleLine>,
        "on-failure" => on_failure: OnFailure,
    }
}

stored_struct! {
    #[serde(deny_unknown_fields)]
    struct TestSuite for super::TestSuite {
        "name" => name: Name,
        "source" => source: Name,
        "directory" => directory: Option<SingleLine>,
        "external" => external: Option<External>,
        "flags" => flags: Option<Setting>,
        "caches" => caches: Vec<SingleLine>,
        "cmake" => cmake: BTreeMap<SingleLine, Setting>,
        "ninja" => ninja: Vec<SingleLine>,
        "lit" => lit: Vec<SingleLine>,
        "exclude" => exclude: BTreeMap<SingleLine, SingleLine>,
        "on-failure" => on_failure: OnFailure,
    }
}

fn one() -> u8 {
    1
}
