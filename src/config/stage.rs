//! `[[stage]]`: a throwaway image that builds something, and the paths that are copied out of it.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    AddedFile, BaseSource, Checkout, Command, Distro, Image, ImagePath, Line, Request, Setting,
    Variable,
};

/// The keys mean what they mean in an image.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct BuildStage {
    pub from: Option<BaseSource>,
    pub distro: Option<Distro>,
    #[serde(default)]
    pub packages: Vec<Request>,
    #[serde(default)]
    pub pip: Vec<Line>,
    #[serde(default)]
    pub env: BTreeMap<Variable, Setting>,
    #[serde(default, rename = "file")]
    pub files: Vec<AddedFile>,
    #[serde(default, rename = "git")]
    pub checkouts: Vec<Checkout>,
    #[serde(default)]
    pub commands: Vec<Command>,
    /// The files and directories to copy into the image.
    pub copy: Vec<StageOutput>,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StageOutput {
    pub from: ImagePath,
    /// The path in the image. Defaults to `from`.
    pub to: Option<ImagePath>,
}

impl BuildStage {
    /// Returns the stage as an image. A stage that names neither `from` nor `distro` starts as its
    /// parent does, with the parent's repositories and Python.
    pub fn image(&self, parent: &Image) -> Image {
        let platform =
            Image { arch: parent.arch, personality: parent.personality, ..Image::default() };
        let start = match (&self.from, self.distro) {
            (None, None) => Image {
                from: parent.from.clone(),
                distro: parent.distro,
                components: parent.components.clone(),
                mirror_key: parent.mirror_key.clone(),
                repositories: parent.repositories.clone(),
                install: parent.install.clone(),
                python: parent.python.clone(),
                ..platform
            },
            (from, distro) => Image { from: from.clone(), distro, ..platform },
        };
        let Self { packages, pip, env, files, checkouts, commands, .. } = self.clone();
        Image { packages, pip, env, files, checkouts, commands, ..start }
    }
}
