//! `script`: a custom script beside the profile, or an upstream script in one of the profile's sources.

use std::fmt;

use schemars::JsonSchema;
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use crate::config::{Name, Setting, SingleLine};

#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum ScriptFile {
    Own(SingleLine),
    Upstream(UpstreamScript),
}

/// One of the scripts that LLVM's Buildbot runs, from llvm-project or llvm-zorg.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct UpstreamScript {
    #[serde(deserialize_with = "Name::deserialize_as_key")]
    pub source: Name,
    pub path: SingleLine,
    #[serde(default)]
    pub arguments: Vec<Setting>,
}

/// `Deserialize` is implemented by hand. If the table had an error, the derived code for an untagged
/// enum would lose the error's message and location.
impl<'de> Deserialize<'de> for ScriptFile {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(PathOrTable)
    }
}

struct PathOrTable;

impl<'de> Visitor<'de> for PathOrTable {
    type Value = ScriptFile;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a path, or a table with `source` and `path`")
    }

    fn visit_str<E: de::Error>(self, path: &str) -> Result<ScriptFile, E> {
        path.parse().map(ScriptFile::Own).map_err(E::custom)
    }

    fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<ScriptFile, A::Error> {
        UpstreamScript::deserialize(MapAccessDeserializer::new(table)).map(ScriptFile::Upstream)
    }
}
