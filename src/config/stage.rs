//! `[[stage]]`: a throwaway image that builds something, and the paths that are copied out of it.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    AddedFile, BaseSource, Checkout, Command, Distro, ImagePath, Request, Setting, SingleLine,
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
    pub pip: Vec<SingleLine>,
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
#[serde(deny_unknown_fields, expecting = "a table such as { from = \"/opt/tool\" }")]
pub struct StageOutput {
    pub from: ImagePath,
    /// The path in the image. Defaults to `from`.
    pub to: Option<ImagePath>,
}
