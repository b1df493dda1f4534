//! A worker's password. The type can be neither printed nor serialized, which prevents accidental leaks.

use super::text_file::{read_text, warn_if_public};
use super::{Directory, Group, WorkerName};
use crate::error::{Error, Result};
use crate::ui;

pub struct Password(String);

impl Password {
    pub fn read(directory: &Directory, group: &Group, name: &WorkerName) -> Result<Self> {
        let path = &group.password_path(name);
        let hint = "the file holds the password that the master has for this name, on one line";
        let text = read_text(&directory.root.join(path)).map_err(|error| error.hint(hint))?;
        let password = text.trim_end_matches(['\r', '\n']);
        let wrong =
            |problem| Error::input(format!("the password file {path} {problem}")).hint(hint);
        if password.trim().is_empty() {
            return Err(wrong("is empty"));
        }
        if password.contains(['\r', '\n']) {
            return Err(wrong("has more than one line"));
        }
        if password.trim() != password {
            ui::warn(format_args!(
                "{path} starts or ends with whitespace, which counts as part of the password"
            ));
        }
        warn_if_public(&directory.root.join(path), &group.password_file);
        Ok(Self(password.to_owned()))
    }

    pub fn reveal(&self) -> &str {
        &self.0
    }
}
