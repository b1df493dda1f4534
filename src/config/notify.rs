//! `notify`: the webhook that a lab's workers call when they enter or leave quarantine.

use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::text_file::{read_text, warn_if_public};
use super::{PublicUrl, SingleLine};
use crate::error::{Error, Result};
use crate::redact;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields)]
#[serde(expecting = "expected an http or https URL with no login, or { from = \"FILE\" }")]
pub enum Notify {
    Url(PublicUrl),
    /// A file that holds the URL. Many services' webhook URLs are secrets.
    File {
        from: SingleLine,
    },
}

impl Notify {
    /// `root` is the lab's directory.
    pub fn url(&self, root: &Path) -> Result<String> {
        let from = match self {
            Self::Url(url) => return Ok(url.to_string()),
            Self::File { from } => from,
        };
        let path = root.join(&**from);
        let text = read_text(&path)?;
        let url = text.trim().parse().ok().filter(|_| text.split_whitespace().count() == 1);
        let url: PublicUrl = url.ok_or_else(|| {
            Error::input(format!("the file {from} does not hold a webhook's URL"))
                .hint("write one http or https URL in the file, with no login")
        })?;
        warn_if_public(&path, from);
        redact::register(url.to_string().as_bytes());
        Ok(url.to_string())
    }
}
