//! What an image or a profile may hold, given that locks, records and `deployed/` repeat all of it.

use serde::Serialize;
use serde_json::{Value, json};

use super::Loaded;
use crate::error::{Error, Result};
use crate::redact;

/// Linux passes a program no argument or variable of 128 KiB.
const LONGEST_VALUE: usize = 127 << 10;
const LONGEST_LIST: usize = 5_000;

/// `holder` names the place that has the credential.
pub fn credential_error(holder: &str) -> Error {
    Error::input(format!("{holder} has a credential, and would go into files that are meant to be shared"))
        .hint("put the value in a file, and name that file in `secrets`, in the profile or in the lab's group")
}

impl<T: Serialize> Loaded<T> {
    /// Refuses a credential, and a value past its limit.
    pub fn require_shareable(&self) -> Result<()> {
        require_shareable(&self.value).map_err(|(keys, error)| {
            if keys.is_empty() { error } else { error.at(self.place_of(&keys)) }
        })
    }
}

/// The error comes with the keys that lead to its cause.
pub(super) fn require_shareable(value: &impl Serialize) -> Result<(), (Vec<String>, Error)> {
    let document = json!(value);
    require_within_limits(&document, &mut Vec::new())?;
    redact::find_in_json(document).map_or(Ok(()), |keys| {
        let error = credential_error(&format!("`{}`", keys.join(".")));
        Err((keys, error))
    })
}

/// The error names the key in place of the line, which would be as long as the value.
fn require_within_limits(
    value: &Value,
    keys: &mut Vec<String>,
) -> Result<(), (Vec<String>, Error)> {
    let refuse = |problem: String| {
        Err((Vec::new(), Error::input(format!("`{}` {problem}", keys.join(".")))))
    };
    let children: Vec<(String, &Value)> = match value {
        Value::String(text) if text.len() > LONGEST_VALUE => {
            return refuse("is longer than the limit of 127 KiB".into());
        }
        Value::Array(items) if items.len() > LONGEST_LIST => {
            return refuse(format!("has more than the limit of {LONGEST_LIST} entries"));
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
