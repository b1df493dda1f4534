//! `images/NAME.toml`: the contents of a worker's root filesystem.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::document::Document;
use super::{
    AddedFile, Arch, BaseSource, BuildStage, Checkout, Command, Distro, ExtraRepository, Install,
    Key, Location, Personality, Request, Sdk, SdkKeys, SdkKind, SdkSource, SdkVersion, Setting,
    SingleLine, Variable, local_path,
};
use crate::error::{Error, Result};
use crate::store::Digest;
use crate::ui;

/// Each SDK is one layer, and Docker allows at most 125 layers.
const MAX_SDKS: usize = 100;

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Image {
    #[serde(default, skip_serializing)]
    pub description: String,
    /// The base image. Without a base, the image is built from the packages of `distro`.
    pub from: Option<BaseSource>,
    /// The distribution release. With `from`, defaults to the base's release.
    pub distro: Option<Distro>,
    /// The CPU architecture. Defaults to the host's architecture.
    pub arch: Option<Arch>,
    /// The Linux personality. Defaults to `linux32` on a 32-bit architecture, and otherwise to `linux`.
    pub personality: Option<Personality>,
    /// The apt components to use in addition to `main` and, on Ubuntu, `universe`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub components: Vec<SingleLine>,
    /// The key of a mirror that signs its own indexes. Replaces the distribution's keys.
    pub mirror_key: Option<Key>,
    #[serde(default)]
    pub packages: Vec<Request>,
    #[serde(default, skip_serializing_if = "Install::is_empty")]
    pub install: Install,
    /// The Python requirements to install, such as `buildbot-worker==3.11.9`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pip: Vec<SingleLine>,
    /// The paths of pip's requirements files.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub requirements: Vec<SingleLine>,
    /// The interpreter that gets the Python packages, and runs Buildbot's worker.
    pub python: Option<SingleLine>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub commands: Vec<Command>,
    /// The version of the default ROCm. Defaults to the first `[[rocm]]` entry.
    pub default_rocm: Option<SdkVersion>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<Variable, Setting>,
    #[serde(default, skip_serializing_if = "Vec::is_empty", rename = "repository")]
    pub repositories: Vec<ExtraRepository>,
    #[serde(default, skip_serializing_if = "Vec::is_empty", rename = "file")]
    pub files: Vec<AddedFile>,
    #[serde(default, skip_serializing_if = "Vec::is_empty", rename = "git")]
    pub checkouts: Vec<Checkout>,
    #[serde(default, skip_serializing_if = "Vec::is_empty", rename = "stage")]
    pub stages: Vec<BuildStage>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rocm: Vec<SdkKeys>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cuda: Vec<SdkKeys>,
}

/// A file or directory that an image refers to by path or URL.
pub struct NamedInput {
    pub location: Location,
    pub sha256: Option<Digest>,
    /// The key path of the entry in the image's file, for error messages.
    pub key_path: Vec<String>,
}

impl Image {
    /// Returns the image in canonical form: defaults are filled in, the description is removed, and the
    /// components and packages are sorted and deduplicated.
    pub fn canonical(&self, host: Arch) -> Self {
        fn as_set<T: Ord + Clone>(items: &[T]) -> Vec<T> {
            BTreeSet::from_iter(items).into_iter().cloned().collect()
        }

        let arch = self.arch.unwrap_or(host);
        let usual = if arch.is_32_bit() { Personality::Linux32 } else { Personality::Linux };
        Self {
            description: String::new(),
            arch: Some(arch),
            personality: self.personality.or(Some(usual)),
            components: as_set(&self.components),
            packages: as_set(&self.packages),
            ..self.clone()
        }
    }

    /// Returns the SDKs in layer order.
    pub fn sdks(&self) -> impl Iterator<Item = Sdk> {
        let lists = [(SdkKind::Rocm, &self.rocm), (SdkKind::Cuda, &self.cuda)];
        lists.into_iter().flat_map(|(kind, list)| {
            (0..).zip(list).map(move |(position, keys)| Sdk { kind, position, keys: keys.clone() })
        })
    }

    pub fn default_rocm(&self) -> Option<Sdk> {
        let is_default = |sdk: &Sdk| {
            self.default_rocm.as_ref().is_none_or(|it| it.numbers() == sdk.keys.version.numbers())
        };
        self.sdks().filter(|sdk| sdk.kind == SdkKind::Rocm).find(is_default)
    }

    /// Returns the image's default SDK of this kind, for a profile that uses only one SDK. The default
    /// CUDA is the toolkit linked at `/opt/cuda`, or else the first toolkit.
    pub fn default_sdk(&self, kind: SdkKind) -> Option<Sdk> {
        let of_kind = || self.sdks().filter(|sdk| sdk.kind == kind);
        let is_linked = |sdk: &Sdk| sdk.keys.link.as_deref() == Some("/opt/cuda");
        match kind {
            SdkKind::Rocm => self.default_rocm(),
            SdkKind::Cuda => of_kind().find(is_linked).or_else(|| of_kind().next()),
        }
    }

    /// Returns the base image or the distribution, for a message.
    pub fn origin(&self) -> String {
        self.from
            .as_ref()
            .map(ToString::to_string)
            .or(self.distro.map(|it| it.to_string()))
            .unwrap_or_default()
    }

    /// Returns the command that starts the image's Python.
    pub fn python(&self) -> &str {
        self.python.as_deref().unwrap_or(if self.from.is_some() {
            "python3"
        } else {
            "/usr/bin/python3"
        })
    }

    pub fn uses_pip(&self) -> bool {
        !self.pip.is_empty() || !self.requirements.is_empty()
    }

    /// Returns the image of each build stage.
    pub fn stage_images(&self) -> impl Iterator<Item = Self> {
        self.stages.iter().map(|stage| Self::of_stage(stage, self))
    }

    /// Returns the stage as an image. `parent` is the image that contains the stage. A stage that sets
    /// neither `from` nor `distro` inherits both from `parent`, along with the apt and Python settings.
    fn of_stage(stage: &BuildStage, parent: &Self) -> Self {
        let platform =
            Self { arch: parent.arch, personality: parent.personality, ..Self::default() };
        let start = match (&stage.from, stage.distro) {
            (None, None) => Self {
                from: parent.from.clone(),
                distro: parent.distro,
                components: parent.components.clone(),
                mirror_key: parent.mirror_key.clone(),
                repositories: parent.repositories.clone(),
                install: parent.install.clone(),
                python: parent.python.clone(),
                ..platform
            },
            (from, distro) => Self { from: from.clone(), distro, ..platform },
        };
        let BuildStage { packages, pip, env, files, checkouts, commands, .. } = stage.clone();
        Self { packages, pip, env, files, checkouts, commands, ..start }
    }

    /// Returns the inputs of the image and of its stages.
    pub fn named_inputs(&self) -> impl Iterator<Item = NamedInput> {
        let named = |location, sha256, keys: &[&dyn Display]| NamedInput {
            location,
            sha256,
            key_path: keys.iter().map(ToString::to_string).collect(),
        };
        let mut inputs = Vec::new();
        if let Some(BaseSource::Archive { path }) = &self.from {
            inputs.push(named(Location::Path(path.clone()), None, &[&"from"]));
        }
        for (position, path) in self.requirements.iter().enumerate() {
            inputs.push(named(Location::Path(path.clone()), None, &[&"requirements", &position]));
        }
        for (position, file) in self.files.iter().enumerate() {
            inputs.extend(
                file.location().ok().map(|it| named(it, file.sha256, &[&"file", &position])),
            );
        }
        for sdk in self.sdks() {
            if let Ok(SdkSource::Tree(location)) = sdk.source() {
                inputs.push(named(location, sdk.keys.sha256, &[&sdk.kind, &sdk.position]));
            }
        }
        for (position, stage) in self.stage_images().enumerate() {
            for mut input in stage.named_inputs() {
                input.key_path.splice(..0, ["stage".to_owned(), position.to_string()]);
                inputs.push(input);
            }
        }
        inputs.into_iter()
    }

    /// Returns each OpenPGP key, paired with its key path in the image's file.
    pub fn keys(&self) -> impl Iterator<Item = (Vec<String>, Key)> {
        let in_list = |list: &dyn Display, position: usize| {
            vec![list.to_string(), position.to_string(), "key".to_owned()]
        };
        let mirror = self.mirror_key.clone().map(|key| (vec!["mirror-key".to_owned()], key));
        let repositories = (0..).zip(&self.repositories).map(move |(position, repository)| {
            (in_list(&"repository", position), repository.key.clone())
        });
        let sdks = self
            .sdks()
            .filter_map(move |sdk| Some((in_list(&sdk.kind, sdk.position), sdk.keys.key?)));
        mirror.into_iter().chain(repositories).chain(sdks)
    }

    /// Checks the rules that involve more than one key.
    pub(super) fn validate(&self, document: &Document) -> Result<()> {
        let at = |keys: &[&str], problem: &str| Error::input(problem).at(document.place_of(keys));
        if self.distro.is_none() && self.from.is_none() {
            return Err(Error::input("`distro` is missing")
                .at(document.place_of(&[""; 0]))
                .hint("name a distribution release in `distro`, or a base image in `from`"));
        }
        let require_servers = |table: &[&str], checkouts: &[Checkout]| {
            let Some(position) = checkouts.iter().position(|it| local_path(&it.url).is_some())
            else {
                return Ok(());
            };
            Err(at(
                &[table, &["git", &position.to_string(), "url"]].concat(),
                "`url` must name a git server",
            )
            .hint("add a local checkout with `[[file]]`"))
        };
        require_servers(&[], &self.checkouts)?;
        for (position, stage) in self.stages.iter().enumerate() {
            let keys = ["stage", &position.to_string()];
            require_servers(&keys, &stage.checkouts)?;
            let problem = stage.files.iter().find_map(|file| file.location().err());
            let is_whole_root = stage.copy.iter().any(|it| &*it.from == "/");
            let problem =
                problem.or(is_whole_root.then_some("`copy` cannot take a stage's whole root"));
            problem.map_or(Ok(()), |problem| Err(at(&keys, problem)))?;
        }
        for (key_path, key) in self.keys() {
            key.location().map_err(|it| Error::input(it).at(document.place_of(&key_path)))?;
        }
        for (position, file) in self.files.iter().enumerate() {
            file.location().map_err(|problem| at(&["file", &position.to_string()], problem))?;
        }

        let mut roots = BTreeSet::new();
        for sdk in self.sdks() {
            let (list, position) = (&*sdk.kind.to_string(), &*sdk.position.to_string());
            sdk.source().map_err(|problem| at(&[list, position], problem))?;
            let problem = match roots.insert(sdk.root()) {
                false => format!("two SDKs would be at {}", sdk.root()),
                true if roots.len() > MAX_SDKS => format!("the limit is {MAX_SDKS} SDKs"),
                true => continue,
            };
            return Err(at(&[list, position, "version"], &problem));
        }
        if let (Some(version), None) = (&self.default_rocm, self.default_rocm()) {
            let known: Vec<&str> = self.rocm.iter().map(|keys| &*keys.version).collect();
            let hint = (!known.is_empty()).then(|| format!("the image has {}", ui::list(known)));
            let problem = format!("the image has no ROCm {version}");
            return Err(at(&["default-rocm"], &problem).hint_if(hint));
        }
        Ok(())
    }
}
