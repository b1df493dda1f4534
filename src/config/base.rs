//! `from`: the existing base image on which an image is built.

use std::fmt::{self, Display};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::SingleLine;
use super::values::checked_text;

checked_text!(
    /// An image in a registry, as in a Dockerfile: `[REGISTRY/]NAME[:TAG][@DIGEST]`.
    ImageName,
    |text| match text.parse::<oci_client::Reference>() {
        Ok(_) => Ok(text.to_owned()),
        Err(_) => Err(format!(
            "`{text}` is not an image's name\nwrite it like \"quay.io/pypa/manylinux_2_28_x86_64:latest\", or write {{ path = \"FILE\" }}"
        )),
    }
);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields)]
#[serde(
    expecting = "expected an image's name in a registry, { path = \"FILE\" } or { engine = \"NAME\" }"
)]
pub enum BaseSource {
    Registry(ImageName),
    /// An archive from `docker save`, or an OCI archive.
    Archive {
        path: SingleLine,
    },
    /// An image that the engine has.
    Engine {
        engine: SingleLine,
    },
}

impl Display for BaseSource {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Registry(name) => name.fmt(formatter),
            Self::Archive { path } => path.fmt(formatter),
            Self::Engine { engine } => write!(formatter, "{engine} in the engine"),
        }
    }
}
