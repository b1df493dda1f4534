//! `secrets`: the file that holds each secret, and how a worker receives the value.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::values::checked_text;
use super::{SingleLine, Variable};
use crate::error::{Error, Result};

checked_text!(
    /// A path under the worker's home directory.
    HomePath,
    |text| {
        let path = text.trim_start_matches("~/");
        if path.split('/').all(|part| !["", ".", ".."].contains(&part)) && !path.contains(char::is_control) {
            return Ok(path.to_owned());
        }
        Err(format!("{text:?} is not a path under the worker's home directory\nwrite it like \".ssh/id_ed25519\""))
    }
);

/// One entry of `secrets`. The entry holds only the path of the secret's file, so it is safe to share.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SecretSource {
    /// The file that holds the value, relative to the working directory.
    pub from: SingleLine,
    pub variable: Option<Variable>,
    pub file: Option<HomePath>,
}

/// How a worker gets a secret.
#[derive(Clone, PartialEq)]
pub enum Delivery {
    Variable(Variable),
    File(HomePath),
}

impl SecretSource {
    pub fn delivery(&self) -> Result<Delivery> {
        match (&self.variable, &self.file) {
            (Some(name), None) => Ok(Delivery::Variable(name.clone())),
            (None, Some(path)) => Ok(Delivery::File(path.clone())),
            _ => Err(Error::input("a secret needs exactly one of `variable` and `file`")),
        }
    }
}
