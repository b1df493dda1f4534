//! Checks that an image or profile is safe to share, because locks, records and `deployed/` copy all of
//! its content.

use serde::Serialize;
use serde_json::{Value, json};

use super::Loaded;
use crate::error::{Error, Result};
use crate::redact;

/// Linux rejects any single argument or environment variable of 128 KiB or more.
const MAX_VALUE_LENGTH: usize = 127 << 10;
const MAX_LIST_LENGTH: usize = 5_000;

/// Builds the error for a credential in shared content. `holder` names the key or line that has it.
pub fn credential_error(holder: &str) -> Error {
    Error::input(format!("{holder} has a credential, and would go into files that are meant to be shared"))
        .hint("put the value in a file, and name that file in `secrets`, in the profile or in the lab's group")
}

impl<T: Serialize> Loaded<T> {
    /// Rejects credentials, and strings or lists that exceed the size limits.
    pub fn require_shareable(&self) -> Result<()> {
        require_shareable(&self.value).map_err(|(keys, error)| {
            if keys.is_empty() { error } else { error.at(self.place_of(&keys)) }
        })
    }
}

/// Rejects credentials and oversized values. The error comes with the key path to point at, which is
/// empty for an oversized value.
pub(super) fn require_shareable(value: &impl Serialize) -> Result<(), (Vec<String>, Error)> {
    let document = json!(value);
    require_within_limits(&document, &mut Vec::new())?;
    redact::find_in_json(document).map_or(Ok(()), |keys| {
        let error = credential_error(&format!("`{}`", keys.join(".")));
        Err((keys, error))
    })
}

/// Rejects a string or list that exceeds its size limit. The error gives the key but quotes no source
/// line, because the line would be as long as the value.
fn require_within_limits(
    value: &Value,
    keys: &mut Vec<String>,
) -> Result<(), (Vec<String>, Error)> {
    let refuse = |problem: String| {
        Err((Vec::new(), Error::input(format!("`{}` {problem}", keys.join(".")))))
    };
    let children: Vec<(String, &Value)> = match value {
        Value::String(text) if text.len() > MAX_VALUE_LENGTH => {
            return refuse("is longer than the limit of 127 KiB".into());
        }
        Value::Array(items) if items.len() > MAX_LIST_LENGTH => {
            return refuse(format!("has more than the limit of {MAX_LIST_LENGTH} entries"));
        }
        Value::Array(items) => (0..).map(|index: usize| index.to_string()).zip(items).collect(),
        Value::Object(table) => table.iter().map(|(key, value)| (key.clone(), value)).collect(),
        _ => Vec::new(),
    };
    for (key, child) in children {
        keys.push(key);
        require_within_limits(child, keys)?;
        keys.pop();
    }
    Ok(())
}
